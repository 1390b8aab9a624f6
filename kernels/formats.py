"""Casts to and from the types that C lacks, as branch-free integer and float32 arithmetic.

Each element has its own byte, or two. Rounding, overflow and NaN follow ml_dtypes, which also describes the formats.
"""

import ml_dtypes
import numpy as np

from tilec.ir.arithmetic import equal, maximum, minimum, where
from tilec.ir.dtypes import BFLOAT16, FLOAT32, INT32, DType, bits_type, compute_type, float_info, is_float, value_range
from tilec.ir.expr import Expr

_FRACTION_BITS = 23
_BIAS = 127
_INFINITY = 0x7F800000
_QUIET_NAN = 0x7FC00000
_MAGNITUDE = 0x7FFFFFFF
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_LEAST_POWER = 0x400000  # 2**-127, which is subnormal in float32.


def decode(bits: Expr, dtype: DType) -> Expr:
    """The value, in `compute_type(dtype)`, of an element that was read as an unsigned integer."""
    code = bits.cast(INT32)
    if not is_float(dtype):
        low, high = value_range(dtype)
        return (((code - low) & (high - low)) + low).cast(compute_type(dtype))
    if dtype == BFLOAT16:
        return (code << 16).bitcast(FLOAT32)
    if dtype == _POWERS_OF_TWO:
        return where(equal(code, 255), _QUIET_NAN, maximum(code << _FRACTION_BITS, _LEAST_POWER)).bitcast(FLOAT32)
    info = float_info(dtype)
    sign_bit: int = 1 << (info.bits - 1)
    size = code & (sign_bit - 1)
    normal = (size << (_FRACTION_BITS - info.nmant)) + _rebias(dtype)
    subnormal = (size.cast(FLOAT32) * float(info.smallest_subnormal)).bitcast(INT32)
    result = where(size < (1 << info.nmant), subnormal, normal)
    largest, overflow = _code(float(info.max), dtype), _code(np.inf, dtype)
    if largest < sign_bit - 1:
        result = where(size > largest, _QUIET_NAN, result)
    if np.isinf(np.float32(np.inf).astype(dtype)):
        result = where(equal(size, overflow), _INFINITY, result)
    if overflow == sign_bit:  # NaN takes the place of negative zero.
        result = where(equal(code, sign_bit), _QUIET_NAN, result)
    signed: Expr = result | ((code & sign_bit) << (32 - info.bits))
    return signed.bitcast(FLOAT32)


def encode(value: Expr, dtype: DType) -> Expr:
    """The unsigned integer that stores `value` as `dtype`."""
    value = value.cast(compute_type(dtype))
    if not is_float(dtype):
        low, high = value_range(dtype)
        return (value.cast(INT32) & (high - low)).cast(bits_type(dtype))
    code = _power_of_two(value.bitcast(INT32)) if dtype == _POWERS_OF_TWO else _rounded_float(value, dtype)
    return code.cast(bits_type(dtype))


def _rounded_float(value: Expr, dtype: DType) -> Expr:
    info, bits = float_info(dtype), value.bitcast(INT32)
    size, dropped = bits & _MAGNITUDE, _FRACTION_BITS - info.nmant
    finite = minimum(size, _INFINITY)
    code = (finite + ((1 << (dropped - 1)) - 1 - _rebias(dtype)) + ((finite >> dropped) & 1)) >> dropped
    if dtype != BFLOAT16:
        # Adding a number whose last place is the least subnormal makes the hardware round to even.
        anchor = np.float32(float(info.smallest_subnormal) * 2**_FRACTION_BITS)
        subnormal = (abs(value) + float(anchor)).bitcast(INT32) - int(anchor.view(INT32))
        code = minimum(where(abs(value) < float(info.smallest_normal), subnormal, code), _code(np.inf, dtype))
    sign = (bits >> 31) & (1 << (info.bits - 1))
    if _code(-0.0, dtype) == 0:
        sign = where(equal(code, 0), 0, sign)
    nan = where(bits < 0, _code(-np.nan, dtype), _code(np.nan, dtype))
    return where(size > _INFINITY, nan, code | sign)


def _power_of_two(bits: Expr) -> Expr:
    code = where(bits < _LEAST_POWER * 3 // 2, 0, (minimum(bits, _INFINITY) + _LEAST_POWER) >> _FRACTION_BITS)
    return where(bits <= 0, 255, code)


def _rebias(dtype: DType) -> int:
    """What float32's exponent field exceeds the format's by, in place."""
    least_exponent = int(np.log2(float(float_info(dtype).smallest_normal)))
    return (_BIAS - 1 + least_exponent) << _FRACTION_BITS


def _code(number: float, dtype: DType) -> int:
    with np.errstate(all="ignore"):
        return int(np.array(number, FLOAT32).astype(dtype).view(bits_type(dtype)))
