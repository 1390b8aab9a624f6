"""Convolutions and matrix products of 8-bit weights, with data of 8 or 16 bits.

They are summed in int32 where that is proven to fit, else in int64.

The zero points stay out of the inner loop: `sum((x - zx) * w)` is `sum(x * w) - zx * sum(w)`, and for constant weights
the second term joins the bias.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tilec.frontend.primitives import (
    Window,
    as_matrices,
    channels_last,
    convolve,
    flip,
    matmul,
    note,
    packed,
    reduce,
    without_added_axes,
)
from tilec.frontend.quantized import BYTES, IN_FLOAT, Blocked, Dequantized, Quantizable, Quantizer
from tilec.frontend.reach import Reach
from tilec.frontend.registry import NodeCall, integer_form, op
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor, full
from tilec.ir.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, compute_type, is_storage_only, narrowest, value_range
from tilec.ir.errors import ModelError
from tilec.ops.conv import Transposed, per_channel
from tilec.ops.matmul import oriented
from tilec.ops.padding import absorb_padding, padded
from tilec.ops.quantization import quantize_linear, spread
from tilec.ops.quantized_forms import weighted_sum
from tilec.ops.windows import AutoPad, Sliding


def _is_zero(x: Tensor) -> bool:
    return x.expr.equals(0)


def _factors_out(x: Tensor, summed: Sequence[int], other: Tensor) -> bool:
    """Whether `x` has levels that suit its `other` factor, and one scale and zero point all along the `summed` axes."""
    if not (isinstance(x, Dequantized) and x.is_narrow and x.size):
        return False
    if not (x.is_bytes or (isinstance(other, Dequantized) and other.is_bytes and other.is_constant)):
        return False
    return all(x.scale.shape[axis] == x.zero_point.shape[axis] == 1 for axis in summed)


def _bytes(x: Dequantized) -> tuple[Tensor, Tensor]:
    """Values and zero point. Constants take their zero point in where they still fit their bits."""
    values, zero_point = x.values.cast(compute_type(x.values.dtype)), x.zero_point
    is_packed = x.is_constant and is_storage_only(x.values.dtype)
    if x.is_constant and not _is_zero(zero_point):
        centred = x.centred
        low, high = centred.bounds
        if (dtype := narrowest(low, high)) in BYTES and not (
            is_packed and high - low > np.ptp(value_range(x.values.dtype))
        ):
            values, zero_point = centred.cast(dtype), full(zero_point.shape, 0, INT32)
        elif values.dtype == UINT8:  # The tuned kernels prefer signed weights.
            values, zero_point = (values.cast(INT32) - 128).cast(INT8), zero_point - 128
    return packed(values) if is_packed else values, zero_point


def _reach_of_sums(weights: Dequantized, summed: Sequence[int], data: Dequantized) -> Reach:
    return (weights.reach * data.reach.overall()).summed(weights.shape, summed)


def quantized_conv(x: Tensor, w: Dequantized, windows: Sequence[Window], groups: int) -> Tensor:
    """`x` is a float tensor, or dequantised with one scale."""
    by_filter, taps = (1, -1, *[1] * len(windows)), range(1, w.rank)
    weights, weight_zero = _bytes(w)
    if not _is_zero(weight_zero) and w.shape[1] == 1:  # Depthwise: few weights, but a window sum for every output.
        weights, weight_zero = w.centred.cast(INT16), full((), 0, INT32)
    data, fill, dtype = x, 0, x.dtype
    if isinstance(x, Dequantized):
        reach = _reach_of_sums(w, taps, x).reshape(by_filter)
        dtype = reach.accumulator
        data, zero = x.values.cast(compute_type(x.values.dtype)), x.zero_point.reshape(())
        fill = zero.item() if zero.is_constant else 0
        if not zero.is_constant:
            data, windows = _padded_for(data, windows, zero)
    data, windows = absorb_padding(data, windows, fill)
    total = convolve(data, weights, windows, groups=groups, fill=fill, dtype=dtype).cast(dtype)
    if not _is_zero(weight_zero):
        ones = full((groups, *w.shape[1:]), 1, INT8)
        sums = convolve(data, ones, windows, groups=groups, fill=fill, dtype=dtype).cast(dtype)
        grouped = (total.shape[0], groups, -1, *total.shape[2:])
        zeros = weight_zero.reshape(by_filter).cast(dtype).expand(total.shape).reshape(grouped)
        total = (total.reshape(grouped) - zeros * sums.unsqueeze(2)).reshape(total.shape)
    if not isinstance(x, Dequantized):
        return total * w.scale.reshape(by_filter)
    offset = zero.cast(dtype) * reduce(w.centred.cast(dtype), "add", taps).reshape(by_filter)
    return Dequantized(total, x.scale.reshape(()) * w.scale.reshape(by_filter), offset, reach)


def _padded_for(x: Tensor, windows: Sequence[Window], value: Tensor) -> tuple[Tensor, list[Window]]:
    """A border whose value is known only at run time has to be stored."""
    margins = [(0, 0), (0, 0)]
    for window, extent in zip(windows, x.shape[2:]):
        span = (window.count - 1) * window.stride + (window.size - 1) * window.dilation + 1
        margins.append((window.pad, max(0, span - window.pad - extent)))
    return padded(x, margins, value), [replace(window, pad=0) for window in windows]


def quantized_matmul(a: Tensor, b: Tensor) -> Tensor | None:
    """None unless one operand at least is 8-bit data whose scale factors out."""
    if not (a.rank and b.rank):
        return None
    left, right = as_matrices(a, b)
    rows = left if isinstance(left, Dequantized) and _factors_out(left, [-1], right) else None
    columns = right if isinstance(right, Dequantized) and _factors_out(right, [-2], left) else None
    suits_blocks = left.dtype == FLOAT32 and left.size and left.shape[-1] == right.shape[0]
    if isinstance(right, Blocked) and right.axis_of_blocks == 0 and suits_blocks:
        y = _by_blocks(left, right)
    elif rows is not None and columns is not None:
        y = integer_matmul(rows, columns)
    elif columns is not None and columns.is_constant and left.dtype == FLOAT32:
        if isinstance(left, Dequantized):
            note(IN_FLOAT)
        weights, zero = _bytes(columns)
        y = matmul(left, weights)
        y = (y if _is_zero(zero) else y - zero.cast(FLOAT32) * reduce(left, "add", [-1])) * columns.scale
    elif rows is not None and rows.is_constant and right.dtype == FLOAT32:
        weights, zero = _bytes(rows)
        y = matmul(weights, right)
        y = (y if _is_zero(zero) else y - zero.cast(FLOAT32) * reduce(right, "add", [-2])) * rows.scale
    else:
        _note_float_weights(a, b)
        return None
    return without_added_axes(y, a, b)


def _note_float_weights(*factors: Tensor) -> None:
    if any(isinstance(x, Dequantized | Blocked) and x.is_constant for x in factors):
        note("its weights are stored as floats, as their type or their scales suit no integer form")


def weighed(x: Tensor, weights: Tensor) -> Tensor:
    """A matrix product whose weights stay bytes, if they are."""
    y = quantized_matmul(x, weights)
    return matmul(x, weights) if y is None else y


def _by_blocks(x: Tensor, weights: Blocked) -> Tensor:
    """Each block of the sum has scales of its own."""
    blocks = weights.blocks
    rows = Tensor.of(x.view).reshape((-1, *blocks.shape[:2])).transpose([1, 0, 2])
    parts = cast(Tensor, quantized_matmul(rows, blocks))
    return reduce(parts.stored(), "add", [0], keepdims=False).reshape((*x.shape[:-1], -1))


def integer_matmul(rows: Dequantized, columns: Dequantized) -> Dequantized:
    reach = _reach_of_sums(rows, [-1], columns) if rows.is_constant else _reach_of_sums(columns, [-2], rows)
    first, first_zero = _bytes(rows)
    second, second_zero = _bytes(columns)
    dtype = reach.accumulator
    total = matmul(first, second, dtype=dtype).cast(dtype)
    offset = first_zero.cast(dtype) * reduce(columns.centred.cast(dtype), "add", [-2])
    if not _is_zero(second_zero):
        total = total - second_zero.cast(dtype) * reduce(first.cast(dtype), "add", [-1])
    if not offset.is_constant and offset.size == total.size:  # As a zero point it would be stored by itself.
        total, offset = total - offset, full((), 0, dtype)
    return Dequantized(total, rows.scale * columns.scale, offset, reach)


def _plus_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else weighted_sum([y, bias], [1, 1])


@integer_form("Conv")
def conv(call: NodeCall, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if not (isinstance(w, Dequantized) and _factors_out(w, range(1, w.rank), x) and x.dtype == FLOAT32):
        _note_float_weights(w)
        return None
    if isinstance(x, Dequantized) and not _factors_out(x, range(x.rank), w):
        note(IN_FLOAT)
        x = Tensor.of(x.view)
    attributes = dict(call.keywords)
    groups = attributes.pop("group", 1)
    y = quantized_conv(x, w, Sliding(**attributes).windows(x.shape, w.shape), groups)
    return _plus_bias(y, None if bias is None else per_channel(bias, y))


@integer_form("ConvTranspose")
def conv_transpose(call: NodeCall, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if not (isinstance(x, Dequantized) and x.quantizer() and isinstance(w, Dequantized)):
        return None
    given = dict(call.keywords)
    groups, padding, shape = given.pop("group", 1), given.pop("output_padding", None), given.pop("output_shape", None)
    transposed = Transposed(x.shape, w.shape, Sliding(**given), groups, padding, shape)
    filters = transposed.filters(w)
    if not (isinstance(filters, Dequantized) and _factors_out(filters, range(1, w.rank), x) and _factors_out(x, (), w)):
        return None

    def levels(quantizer: Quantizer) -> Tensor:
        data = x.holding(x.values.laid_out(channels_last(x.rank)))
        return transposed.run(
            filters.holding(flip(filters.values, range(2, w.rank))),
            lambda taps, windows: quantized_conv(data, cast(Dequantized, taps), windows, groups),
            lambda y: quantizer(_plus_bias(y, None if bias is None else per_channel(bias, y))),
        )

    return Quantizable(call.standard(x, w, bias), levels)


@integer_form("MatMul")
def matrix_product(call: NodeCall, a: Tensor, b: Tensor) -> Tensor | None:
    return quantized_matmul(a, b)


@integer_form("Gemm")
def gemm(call: NodeCall, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor | None:
    given = call.keywords
    y = quantized_matmul(oriented(a, given.get("transA", False)), oriented(b, given.get("transB", False)))
    if y is None:
        return None
    alpha, beta = given.get("alpha", 1), given.get("beta", 1)
    return weighted_sum([y], [alpha]) if c is None or beta == 0 else weighted_sum([y, c.expand(y.shape)], [alpha, beta])


def byte_operand(x: Tensor, scale: Tensor | None, zero_point: Tensor | None, axis: int | None) -> Dequantized:
    """`axis` is where a vector of scales or zero points lies; None if there must be only one."""
    if x.dtype not in BYTES:
        raise ModelError(f"an operand has the type {x.dtype}; make it int8 or uint8")

    def shaped(part: Tensor) -> Tensor:
        if part.size == 1:
            return part.reshape(())
        if axis is None or (part.rank > 1 and (axis == 0 or part.shape[-3 - axis] > 1)):
            raise ModelError(f"a scale or zero point of shape {part.shape} varies along the sum; give one value")
        return part if part.rank > 1 else spread(part, x, axis)

    factor = full((), 1, FLOAT32) if scale is None else shaped(scale).cast(FLOAT32)
    return Dequantized(x, factor, full((), 0, INT32) if zero_point is None else shaped(zero_point))


def byte_product(a: Dequantized, b: Dequantized) -> Dequantized:
    y = quantized_matmul(a, b)
    if not isinstance(y, Dequantized):
        raise ModelError(f"shapes {a.shape} and {b.shape} cannot be multiplied; give non-empty matrices")
    return y


def _with_integer_bias(y: Dequantized, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if (exact := y.plus_levels(bias.cast(INT32))) is not None:
        return exact
    levels = bias.cast(INT32).expand(broadcast_shape(bias.shape, y.scale.shape))
    return _plus_bias(y, Dequantized(levels, y.scale, full((), 0, INT32)))


@op("MatMulInteger", since=10)
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return byte_product(byte_operand(a, None, a_zero, -2), byte_operand(b, None, b_zero, -1)).centred.cast(INT32)


@op("QLinearMatMul", since=10, limits="int8 and uint8 operands")
def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    y = byte_product(byte_operand(a, a_scale, a_zero, -2), byte_operand(b, b_scale, b_zero, -1))
    return quantize_linear(y, scale.cast(FLOAT32), zero, axis=-2)


@op("QGemm", domain="com.microsoft")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    left = byte_operand(oriented(a, transA), a_scale, a_zero, None)
    right = byte_operand(oriented(b, transB), b_scale, b_zero, -1)
    y = weighted_sum([_with_integer_bias(byte_product(left, right), bias)], [alpha])
    return y if scale is None else quantize_linear(y, scale, zero)


@op("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    windows = Sliding(kernel_shape, strides, dilations, pads, auto_pad).windows(x.shape, w.shape)
    y = quantized_conv(byte_operand(x, None, x_zero, None), byte_operand(w, None, w_zero, 0), windows, group)
    return cast(Dequantized, y).centred.cast(INT32)


@op("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    windows = Sliding(kernel_shape, strides, dilations, pads, auto_pad).windows(x.shape, w.shape)
    y = quantized_conv(byte_operand(x, x_scale, x_zero, None), byte_operand(w, w_scale, w_zero, 0), windows, group)
    levels = None if bias is None else per_channel(bias, y)
    return quantize_linear(_with_integer_bias(cast(Dequantized, y), levels), scale, zero)
