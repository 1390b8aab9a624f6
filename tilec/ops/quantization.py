"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from functools import reduce as fold
from math import inf

import numpy as np

from tilec.frontend.primitives import reduce, take
from tilec.frontend.protos import element_type
from tilec.frontend.quantized import Blocked, Dequantized, Quantizer
from tilec.frontend.registry import op
from tilec.frontend.saturation import notice_saturated_input
from tilec.frontend.tensor import Tensor, constant, elementwise, full
from tilec.ir.arithmetic import clamp, equal, maximum, where
from tilec.ir.dtypes import FLOAT32, INT32, UINT8, DType, compute_type, float_info, is_float, is_integer, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.requantization import saturated
from tilec.ops.real import as_real


@op("QuantizeLinear", since=10)
@op("QuantizeLinear", domain="com.microsoft")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else UINT8 if zero_point is None else zero_point.dtype
    if zero_point is not None and zero_point.dtype != dtype:
        raise ModelError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}; make them agree")
    if is_integer(dtype) and dtype.itemsize > 2:
        raise ModelError(f"it quantises to {dtype}; use a type of at most 16 bits")
    exact = _division_type(scale, precision)
    factor, zero = (spread(part, x, axis, block_size) for part in (scale, _zero(zero_point, dtype)))
    if exact == FLOAT32 and is_integer(dtype) and (quantizer := _static(factor, zero)):
        notice_saturated_input(x, quantizer)
        return quantizer(x.cast(FLOAT32))
    steps = x.cast(exact) / factor.cast(exact)
    if is_float(dtype):
        return _to_float_format(steps.cast(FLOAT32), zero, saturate)

    def level(value: Expr, offset: Expr) -> Expr:
        rounded = value.cast(exact).cast(value.dtype)
        return saturated(rounded, offset.cast(INT32), *value_range(dtype)).cast(compute_type(dtype))

    return elementwise(level, steps, zero, dtype=dtype)


def _division_type(scale: Tensor, precision: int) -> DType:
    if not precision and scale.dtype.name == "float8_e8m0fnu":  # It holds only powers of two.
        return FLOAT32
    dtype = element_type(precision) if precision else scale.dtype
    return dtype if is_float(dtype) else FLOAT32


def _zero(zero_point: Tensor | None, dtype: DType) -> Tensor:
    return full((), 0, dtype) if zero_point is None else zero_point


def _is_all_zero(x: Tensor) -> bool:
    return x.is_constant and not x.value.any()


def _static(scale: Tensor, zero_point: Tensor) -> Quantizer | None:
    if all(part.is_constant and part.size == 1 for part in (scale, zero_point)) and 0 < float(scale.item()) < inf:
        return Quantizer(float(scale.item()), int(zero_point.item()), zero_point.dtype, *value_range(zero_point.dtype))
    return None


def _to_float_format(steps: Tensor, zero_point: Tensor, saturate: bool) -> Tensor:
    dtype, limit = zero_point.dtype, float(float_info(zero_point.dtype).max)
    shifted = steps if zero_point.expr.equals(0) else steps + zero_point.cast(FLOAT32)
    return (clamp(shifted, -limit, limit) if saturate else shifted).cast(dtype)


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A per-tensor, per-axis or blocked parameter, shaped to broadcast to `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = x.axis(axis)
    extent = x.shape[axis]
    wanted = (*x.shape[:axis], -(-extent // block_size), *x.shape[axis + 1 :]) if block_size > 0 else (extent,)
    if parameter.shape != wanted or block_size < 0:
        raise ModelError(
            f"a scale or zero point of shape {parameter.shape} does not suit axis {axis} of {x.shape}; "
            f"give one value or the shape {wanted}, or correct axis and block_size"
        )
    if block_size:
        return take(parameter, constant(np.arange(extent) // block_size), axis)
    return parameter.reshape((extent, *[1] * (x.rank - 1 - axis)))


@op("DequantizeLinear", since=10)
@op("DequantizeLinear", domain="com.microsoft")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    factor, zero = (spread(part, x, axis, block_size) for part in (scale, _zero(zero_point, x.dtype)))
    centres = is_integer(x.dtype) and (x.dtype.itemsize < 4 or (x.dtype == INT32 and _is_all_zero(zero)))
    if centres and dtype == FLOAT32 and not block_size:
        return Dequantized(x.stored(), factor.cast(FLOAT32), zero)
    is_weights = x.is_constant and factor.is_constant and zero.is_constant and x.rank == 2 and x.dtype.itemsize == 1
    if centres and dtype == FLOAT32 and is_weights and x.size and x.shape[axis] % block_size == 0:
        parts = (part.expand(x.shape).move_axis(axis, 0) for part in (x, factor.cast(FLOAT32), zero))
        values, scales, zeros = (part.reshape((-1, block_size, part.shape[1])) for part in parts)
        return Blocked(Dequantized(values, scales, zeros), x.axis(axis))
    return ((x.cast(FLOAT32) - zero.cast(FLOAT32)) * factor.cast(FLOAT32)).cast(dtype)


def _ends_of_range(x: Tensor) -> list[Tensor]:
    """How far it reaches below and above 0. One pass finds both, in quarters, so that eight cores share it."""
    parts = x.transpose(x.order).reshape((4 if x.size and x.size % 4 == 0 else 1, -1, 1))
    ends = maximum(reduce(parts * constant([-1, 1], x.dtype), "max", [1], keepdims=False), 0).stored()
    return [fold(maximum, (ends.select(0, part).select(0, end) for part in range(ends.shape[0]))) for end in range(2)]


@op("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x = as_real(x.shared())
    below, above = _ends_of_range(x)
    width = below + above
    scale = where(equal(width, 0), 1, width / 255).stored()
    zero_point = quantize_linear(below, scale).stored()
    return quantize_linear(x, scale, zero_point), scale, zero_point
