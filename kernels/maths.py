"""float32 exp, sigmoid, tanh and erf as plain arithmetic: vectors on the host, and equal bits on the chip.

None divides, as the chip's eight cores share one slow divider. Each is within eight units in the last place. exp and
sigmoid give 0 below 1.7e-38.
"""

import math
from collections.abc import Callable, Sequence

from tilec.ir.arithmetic import clamp, fma
from tilec.ir.dtypes import FLOAT32, INT32
from tilec.ir.expr import Expr, const

# Adding this rounds to a whole number, and leaves that in the low bits, as the exponent of half its power of two.
_ROUNDER = 1.5 * 2**23 + 126
_UNDERFLOW = -87.4  # That exponent is 0 here.
_RECIPROCAL_BITS = 0x7EF311C7 - 2**31  # Less the bits of x, they are those of -1 / x to 5%.

# Minimax fits, from the constant term up. Each ratio is of polynomials in x^2, and its limit is where it first gives 1.
_TWICE_EXP = (2.0, 1.9999994, 0.99998295, 0.33335274, 0.083796196, 0.016580567)
_TANH = (
    7.9689045,
    (1.0, 0.13422126, 0.0035445988, 2.1427315e-05, 1.4521294e-08),
    (1.0, 0.46755454, 0.026062889, 0.0003366235, 8.246417e-07),
)
_ERF = (
    3.6205242,
    (1.1283792, 0.18744199, 0.052421127, 0.0036546201, 0.00028528317, 2.1125006e-06),
    (1.0, 0.49944916, 0.112941995, 0.01474652, 0.0011408778, 3.8754795e-05),
)


def _polynomial(x: Expr, coefficients: Sequence[float], sign: int = 1) -> Expr:
    value = const(sign * coefficients[-1], FLOAT32)
    for coefficient in coefficients[-2::-1]:
        value = fma(value, x, sign * coefficient)
    return value


def _quotient(minus_top: Expr, bottom: Expr) -> Expr:
    """For a `bottom` from 1 to 1e30. One step cubes the error of the first guess, and the next squares it."""
    guess = (_RECIPROCAL_BITS - bottom.bitcast(INT32)).bitcast(FLOAT32)
    error = fma(bottom, guess, 1.0)
    minus_reciprocal = fma(fma(error, error, error), guess, guess)
    near = minus_top * minus_reciprocal
    return fma(fma(bottom, near, minus_top), minus_reciprocal, near)


def _signed_exp(x: Expr, limit: float, sign: int) -> Expr:
    held = clamp(x, _UNDERFLOW, limit)
    shifted = fma(held, 1 / math.log(2), _ROUNDER)
    rest = fma(shifted - _ROUNDER, -math.log(2), held)
    half_scale = (shifted.bitcast(INT32) << 23).bitcast(FLOAT32)  # Halved, as 2**128 is no float32.
    return _polynomial(rest, _TWICE_EXP, sign) * half_scale


def _odd_ratio(x: Expr, limit: float, top: Sequence[float], bottom: Sequence[float]) -> Expr:
    held = clamp(x, -limit, limit)
    return held * _quotient(_polynomial(held * held, top, -1), _polynomial(held * held, bottom))


def exp(x: Expr) -> Expr:
    return _signed_exp(x, 89.0, 1)


def sigmoid(x: Expr) -> Expr:
    minus_odds = _signed_exp(x, 20.0, -1)
    return _quotient(minus_odds, 1.0 - minus_odds)


def tanh(x: Expr) -> Expr:
    return _odd_ratio(x, *_TANH)


def erf(x: Expr) -> Expr:
    return _odd_ratio(x, *_ERF)


FLOAT32_FORMS: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "sigmoid": sigmoid, "tanh": tanh, "erf": erf}
