"""Convolutions, dense layers and batched products."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, cast

from tilec.frontend.primitives import Window, channels_last, flip
from tilec.frontend.quantized import Dequantized
from tilec.frontend.reach import Reach
from tilec.frontend.registry import apply_standard
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, Array, is_integer
from tilec.ir.errors import ModelError
from tilec.ops.conv import Transposed, per_channel
from tilec.ops.matmul import oriented
from tilec.ops.quantized_products import integer_matmul, quantized_conv
from tilec.ops.windows import Sliding
from tilec.readers.tflite.file import Declared
from tilec.readers.tflite.ops.levels import (
    Activation,
    activated,
    channel_parameters,
    is_quantized,
    level_range,
    real,
    rounded_once,
    rounded_twice,
    rounded_wide,
    split_multiplier,
)
from tilec.readers.tflite.ops.windows import Padding, auto_pad, channels_first
from tilec.readers.tflite.registry import FLOAT, LEVELS, Node, builtin

BiasType: TypeAlias = Literal["float32", "int32", "int64"]  # The first is the schema's way to say nothing.


def counted_from(x: Tensor, zero_point: Array | int) -> Dequantized:
    """`x - zero_point`, in the form that the quantised products take."""
    return Dequantized(x, full((), 1, FLOAT32), constant(zero_point, INT32))


def plus_bias(sums: Dequantized, bias: Tensor | None) -> tuple[Tensor, Reach]:
    """In the wider of their types. As in LiteRT, what does not fit that wraps."""
    if bias is None:
        return sums.centred, sums.reach
    if not is_integer(bias.dtype):
        raise ModelError(f"its bias has the type {bias.dtype}; make it int32")
    reach = sums.reach + Reach.of(bias)
    dtype = INT64 if sums.values.dtype == INT64 or (bias.dtype == INT64 and not reach.fits(INT32)) else INT32
    return sums.values.cast(dtype) + (bias.cast(dtype) - sums.zero_point.cast(dtype)), reach


def dense_sums(x: Tensor, zero_point: int, w: Tensor, w_zero: Array | int, bias: Tensor | None) -> tuple[Tensor, Reach]:
    """Of the rows of `x` with the rows of `w`."""
    if not (is_quantized(x) and w.dtype.itemsize == 1 and w.rank == 2 and x.size and w.size):
        raise ModelError(f"it multiplies {x.dtype} {x.shape} by {w.dtype} {w.shape}; use a matrix of int8 weights")
    if bias is not None and bias.shape != w.shape[:1]:
        raise ModelError(f"its bias has the shape {bias.shape}; give one value for each of {w.shape[0]} outputs")
    weights = cast(Dequantized, counted_from(w, w_zero).transpose([1, 0]))
    return plus_bias(integer_matmul(counted_from(x, zero_point), weights), bias)


def _weights(w: Tensor, declared: Declared, axis: int) -> tuple[Dequantized, Array]:
    """And their scales, as a vector."""
    if w.dtype not in (INT8, UINT8):
        raise ModelError(f"its weights have the type {w.dtype}, but its input is quantised; make them int8")
    scales, zero_points = channel_parameters(declared, w.shape, axis)
    return counted_from(w, zero_points), scales.ravel()


def _ending(
    node: Node, source: Declared, scales: Array, bias: Tensor | None, activation: str, bias_type: BiasType
) -> Callable[[Tensor], Tensor]:
    """From a convolution's sums, with channels first, to its levels."""
    output = node.output
    multiplier = (scales.astype(FLOAT64) * source.scale / output.scale).reshape(-1, 1, 1)
    is_wide = source.dtype == INT16 and (bias_type if bias is None else bias.dtype.name) != "int32"
    result = output.dtype, level_range(output, activation), output.zero_point

    def finish(y: Tensor) -> Tensor:
        sums = y if isinstance(y, Dequantized) else counted_from(full(y.shape, 0, INT32), 0)
        total, reach = plus_bias(sums, None if bias is None else per_channel(bias, y))
        if is_wide:
            return rounded_wide(total, multiplier, *result)
        return rounded_twice(total, reach, split_multiplier(multiplier), *result)

    return finish


def _convolved(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    channel_axis: int,
    sliding: Sliding,
    activation: str,
    bias_type: BiasType = "float32",
) -> Tensor:
    """The weights have their output channels on `channel_axis`, and their input channels at the other end."""
    order = (0, w.rank - 1, *range(1, w.rank - 1)) if channel_axis == 0 else (3, 0, 1, 2)
    data, groups = channels_first(x), x.shape[-1] // w.shape[order[1]]
    if not is_quantized(x):
        attributes = {"auto_pad": sliding.auto_pad, "strides": sliding.strides, "dilations": sliding.dilations}
        y = apply_standard(
            "Conv", 13, [data, real(w, node.input(1)).transpose(order), bias], attributes | {"group": groups}
        )
        return activated(y, activation, node.output).move_axis(1, -1)
    weights, scales = _weights(w, node.input(1), channel_axis)
    weights = cast(Dequantized, weights.transpose(order))
    sums = quantized_conv(
        counted_from(data, node.input().zero_point), weights, sliding.windows(data.shape, weights.shape), groups
    )
    return _ending(node, node.input(), scales, bias, activation, bias_type)(sums).move_axis(1, -1)


@builtin("CONV_2D", FLOAT + LEVELS, ranks=(4, 4), layer="Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
    quantized_bias_type: BiasType,
) -> Tensor:
    sliding = Sliding(None, [stride_h, stride_w], [dilation_h_factor, dilation_w_factor], None, auto_pad(padding))
    return _convolved(node, x, w, bias, 0, sliding, fused_activation_function, quantized_bias_type)


@builtin("DEPTHWISE_CONV_2D", FLOAT + LEVELS, ranks=(4, 4), layer="Conv")
def depthwise_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
    depth_multiplier: int,  # The shapes decide, as in LiteRT.
) -> Tensor:
    sliding = Sliding(None, [stride_h, stride_w], [dilation_h_factor, dilation_w_factor], None, auto_pad(padding))
    return _convolved(node, x, w, bias, 3, sliding, fused_activation_function)


@builtin("CONV_3D", FLOAT, ranks=(5, 5), layer="Conv")
def conv_3d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
) -> Tensor:
    dilations = [dilation_d_factor, dilation_h_factor, dilation_w_factor]
    sliding = Sliding(None, [stride_d, stride_h, stride_w], dilations, None, auto_pad(padding))
    return _convolved(node, x, w.move_axis(-1, 0), bias, 0, sliding, fused_activation_function)


@builtin("TRANSPOSE_CONV", FLOAT + LEVELS, data=2, ranks=(1, 4, 4), layer="ConvTranspose")
def transpose_conv(
    shape: Tensor,
    w: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    fused_activation_function: Activation,
    quantized_bias_type: BiasType,
) -> Tensor:
    strides, extents = [stride_h, stride_w], shape.ints()[1:3]
    if shape.size != 4 or min(*extents, *strides) < 1:
        raise ModelError(f"the output shape {shape.ints()} and the strides {strides} make no image; convert it again")
    # The padding is that of the convolution which this one undoes, and all of the rest is at the end.
    forward = Sliding(w.shape[1:3], strides, auto_pad=auto_pad(padding)).windows((1, 1, *extents))
    reached = [(n - 1) * window.stride + window.size - window.pad for n, window in zip(x.shape[1:3], forward)]
    pads = [*(window.pad for window in forward), *(max(end - n, 0) for end, n in zip(reached, extents))]
    extra = [max(n - end, 0) for end, n in zip(reached, extents)]
    data = channels_first(x).laid_out(channels_last(4))
    if not is_quantized(x):
        inputs = [data, real(w, node.input(1)).transpose((3, 0, 1, 2)), bias]
        y = apply_standard("ConvTranspose", 13, inputs, {"strides": strides, "pads": pads, "output_padding": extra})
        return activated(y, fused_activation_function, node.output).move_axis(1, -1)
    weights, scales = _weights(w, node.input(1), 0)
    levels = counted_from(data, node.input(2).zero_point)

    def convolution(taps: Tensor, windows: Sequence[Window]) -> Tensor:
        return quantized_conv(levels, counted_from(taps, weights.zero_point.value), windows, 1)

    transposed = Transposed(data.shape, w.move_axis(-1, 0).shape, Sliding(None, strides, None, pads), 1, extra, None)
    finish = _ending(node, node.input(2), scales, bias, fused_activation_function, quantized_bias_type)
    return transposed.run(flip(w.move_axis(-1, 1), [2, 3]), convolution, finish).move_axis(1, -1)


@builtin("FULLY_CONNECTED", FLOAT + LEVELS, ranks=(None, 2), layer="Dense")
def fully_connected(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    fused_activation_function: Activation = "NONE",
    keep_num_dims: bool = False,
    quantized_bias_type: BiasType = "float32",
    asymmetric_quantize_inputs: bool = False,  # A float input is never rounded here.
) -> Tensor:
    rows, output = x.reshape((-1, w.shape[1])), node.output
    bias = None if bias is None else bias.reshape(w.shape[:1])
    if is_quantized(x):
        weights, scales = _weights(w, node.input(1), 0)
        total, reach = dense_sums(rows, node.input().zero_point, w, weights.zero_point.value, bias)
        multiplier = node.input().scale * scales.astype(FLOAT64) / output.scale
        limits = level_range(output, fused_activation_function)
        y = rounded_once(total, reach, multiplier, output.dtype, limits, output.zero_point)
    else:
        y = apply_standard("Gemm", 13, [rows, real(w, node.input(1)), bias], {"transB": True})
        y = activated(y, fused_activation_function, output)
    return y.reshape((*x.shape[:-1], w.shape[0])) if keep_num_dims else y


@builtin("BATCH_MATMUL", (*FLOAT, "int8", "int16"), layer="MatMul")
def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    node: Node,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    if min(a.rank, b.rank) < 2 or not (a.size and b.size):
        raise ModelError(f"shapes {a.shape} and {b.shape} are not both matrices; give each two axes or more")
    left, right, output = node.input(0), node.input(1), node.output
    if not is_quantized(a):
        return cast(Tensor, apply_standard("MatMul", 13, [oriented(a, adj_x), oriented(real(b, right), adj_y)]))
    if not is_quantized(b):
        raise ModelError(f"operands have the types {a.dtype} and {b.dtype}; quantise both")
    rows, columns = (
        counted_from(oriented(a, adj_x), left.zero_point),
        counted_from(oriented(b, adj_y), right.zero_point),
    )
    sums = integer_matmul(rows, columns)
    multiplier = left.scale * right.scale / output.scale
    result = output.dtype, level_range(output), output.zero_point
    if a.dtype == INT16:
        return rounded_wide(sums.centred, multiplier, *result)
    return rounded_twice(sums.centred, sums.reach, split_multiplier(multiplier), *result)
