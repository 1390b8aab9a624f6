"""The meaning of every scalar operation, in NumPy. Both back ends print these and nothing else.

Integers wrap. `div` truncates and `rem` takes the dividend's sign, as in C, and both give 0 for an integer divisor
of 0. A shift takes its amount modulo the width. `min` and `max` return their first operand if either is NaN.
A float outside an integer type's range casts to an unspecified value.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.ir.dtypes import FLOAT64, INT64, UINT64, Array, DType, is_float, is_integer


def _divide(a: Array, b: Array) -> Any:
    return a / b if is_float(a.dtype) else np.where(b == 0, 0, (a - np.fmod(a, b)) // b)


def _shift_amount(amount: Array) -> Any:
    return amount & amount.dtype.type(amount.dtype.itemsize * 8 - 1)


LIBM: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "pow": np.power,
    "atan2": np.arctan2,
}
COMPARISONS: dict[str, Callable[..., Any]] = {"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal}
FLOAT_ONLY: dict[str, Callable[..., Any]] = LIBM | {
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "trunc": np.trunc,
    "fma": lambda a, b, c: a.astype(FLOAT64) * b + c,
}
BITWISE: dict[str, Callable[..., Any]] = {
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": lambda a, b: a << _shift_amount(b),
    "shr": lambda a, b: a >> _shift_amount(b),
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mulh": lambda a, b: (a.astype(INT64) * b) >> 32,
    "div": _divide,
    "rem": np.fmod,
}
SELECTIONS: dict[str, Callable[..., Any]] = {
    "min": lambda a, b: np.where(b < a, b, a),
    "max": lambda a, b: np.where(a < b, b, a),
    "where": np.where,
}
MEANINGS = COMPARISONS | FLOAT_ONLY | BITWISE | ARITHMETIC | SELECTIONS
CONVERSIONS = ("cast", "bitcast")


def compute(op: str, dtype: DType, operands: list[Array]) -> Array:
    """Apply one operation, giving an array of `dtype`."""
    with np.errstate(all="ignore"):
        if op == "bitcast":
            return operands[0].view(dtype)
        if op == "cast":
            through_int64 = is_float(operands[0].dtype) and is_integer(dtype) and dtype != UINT64
            return (operands[0].astype(INT64) if through_int64 else operands[0]).astype(dtype)
        return np.asarray(MEANINGS[op](*operands)).astype(dtype, copy=False)
