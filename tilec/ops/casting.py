"""Conversions between element types."""

from typing import Any, Literal

import ml_dtypes
import numpy as np

from tilec.frontend.protos import element_type
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.arithmetic import clamp, not_equal, where
from tilec.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    UINT8,
    DType,
    compute_type,
    float_info,
    is_float,
    is_integer,
    is_storage_only,
    is_text,
    value_range,
)
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ops import count_rules
from tilec.ops.real import as_real

RoundMode = Literal["up", "down", "nearest"]
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)


@op("Cast", counts=count_rules.elementwise)
def cast(x: Tensor, *, to: int, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    return converted(x, element_type(to), saturate, round_mode)


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    return converted(x, as_real(like).dtype, saturate, round_mode)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    if dtype.itemsize != x.dtype.itemsize or is_text(dtype) or is_text(x.dtype):
        raise ModelError(f"{x.dtype} cannot be read as {dtype}; choose a numeric type of the same width")
    if x.is_constant:
        return constant(np.array(x.value).view(dtype))
    source = x.stored().dtype
    if BOOL in (source, dtype):
        return bit_cast(x.cast(UINT8), to=to) if source == BOOL else not_equal(x, 0)
    return elementwise(lambda value: value.cast(source).bitcast(dtype), x)


def converted(x: Tensor, dtype: DType, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    if dtype == x.dtype:
        return x
    if dtype.kind == "c":
        raise ModelError("complex tensors are not supported; keep real and imaginary parts on a last axis of 2")
    if is_text(dtype):
        return constant(np.vectorize(_printed, otypes=[object])(x.value))
    if is_text(x.dtype):
        return converted(_parsed(x, dtype), dtype, saturate, round_mode)
    if dtype == _POWERS_OF_TWO:
        return elementwise(lambda value: _power_of_two(value.cast(FLOAT32), saturate, round_mode), x)
    if saturate and dtype.name.startswith("float8"):
        largest = float(float_info(dtype).max)
        x = clamp(x.cast(compute_type(dtype)), -largest, largest)
    if is_float(x.dtype) and is_integer(dtype) and is_storage_only(dtype):
        low, high = value_range(dtype)  # ONNX leaves the rest undefined; this is what ml_dtypes gives.
        x = where((x > low - 1) & (x < high + 1), x, 0)
    return x.cast(dtype)


def _power_of_two(value: Expr, saturate: bool, round_mode: RoundMode) -> Expr:
    """The format is float32's exponent field alone; 255 is NaN."""
    bits = value.bitcast(INT32) & 0x7FFFFFFF
    carry = {"up": 0x7FFFFF, "nearest": 0x400000, "down": 0}[round_mode]
    # The least value, 2**-127, is subnormal in float32, so its fraction starts one bit lower.
    exponent = where(bits + carry // 2 < 0x800000, 0, (bits + carry) >> 23)
    if saturate:
        exponent = where(bits > 0x7F800000, 255, clamp(exponent, 0, 254))
    else:
        exponent = where((bits < 0x400000) | (bits >= 0x7F800000), 255, exponent)
    return exponent.cast(UINT8).bitcast(_POWERS_OF_TWO)


def _printed(number: Any) -> str:
    text = f"{number:.8g}" if isinstance(number, float) else str(int(number))
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _parsed(x: Tensor, dtype: DType) -> Tensor:
    try:
        if is_float(dtype) or not all(text.lstrip("+-").isdigit() for text in x.value.flat):
            return constant(x.value.astype(FLOAT64))
        return constant(x.value.astype(compute_type(dtype) if dtype != BOOL else INT32))
    except (ValueError, OverflowError) as error:
        raise ModelError(f"text cannot become {dtype} ({error}); pass numbers that fit") from None
