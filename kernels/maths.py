"""float32 exp, tanh and erf as plain arithmetic: vectors on the host, no library call on the chip, equal bits on both.

Each is within a few units in the last place. exp gives 0 below 2.4e-38.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from tilec.ir.arithmetic import clamp, fma, minimum, where
from tilec.ir.dtypes import FLOAT32, INT32
from tilec.ir.expr import Expr, const

_ROUNDER = 1.5 * 2**23  # Adding this rounds to a whole number, and leaves that in the low bits.
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12  # Few enough bits that its multiples are exact.


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    # Rounded, so that the kernels do not depend on the last bits of this machine's linear algebra.
    return [float(f"{value:.8e}") for value in series.convert(kind=np.polynomial.Polynomial).coef]


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    value = const(coefficients[-1], FLOAT32)
    for coefficient in coefficients[-2::-1]:
        value = fma(value, x, coefficient)
    return value


def _twice_exp(x: float) -> float:
    return 2 * math.exp(x)


def _tanh_ratio(square: float) -> float:
    return math.tanh(math.sqrt(square)) / math.sqrt(square)


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc_past_one(x: float) -> float:
    return math.log(math.erfc(1 + x))


def exp(x: Expr) -> Expr:
    held = clamp(x, -86.6, 89.0)
    shifted = fma(held, 1 / math.log(2), _ROUNDER)
    power = shifted - _ROUNDER
    rest = fma(power, _LN2_HIGH - math.log(2), fma(power, -_LN2_HIGH, held))
    half_scale = ((shifted.bitcast(INT32) + 126) << 23).bitcast(FLOAT32)  # Halved, as 2**128 is no float32.
    return where(x < -86.6, 0.0, _polynomial(rest, _fit(_twice_exp, -0.35, 0.35, 6)) * half_scale)


def tanh(x: Expr) -> Expr:
    far = 1.0 - 2.0 / (exp(abs(x) * 2.0) + 1.0)
    return where(abs(x) < 0.6, x * _polynomial(x * x, _fit(_tanh_ratio, 0, 0.36, 5)), where(x < 0.0, -far, far))


def erf(x: Expr) -> Expr:
    far = 1.0 - exp(_polynomial(minimum(abs(x), 4.0) - 1.0, _fit(_log_erfc_past_one, 0, 3, 8)))
    return where(abs(x) < 1.0, x * _polynomial(x * x, _fit(_erf_ratio, 0, 1, 6)), where(x < 0.0, -far, far))


FLOAT32_FORMS: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "tanh": tanh, "erf": erf}
