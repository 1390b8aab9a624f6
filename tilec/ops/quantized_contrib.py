"""The QLinear operators of onnxruntime's quantiser. Each is a standard one between Dequantize and Quantize."""

from collections.abc import Sequence
from typing import Any, Literal

from tilec.frontend.registry import NodeInfo, apply_standard, op
from tilec.frontend.tensor import Tensor, full
from tilec.ir.errors import ModelError
from tilec.ops.quantization import dequantize_linear, quantize_linear
from tilec.ops.windows import AutoPad

_DOMAIN = "com.microsoft"
_OPSET = 19


def _quantized(y: Tensor, scale: Tensor | None, zero_point: Tensor | None, like: Tensor) -> Tensor:
    if scale is None:
        raise ModelError("the output's scale is missing; connect it")
    return quantize_linear(y, scale, full((), 0, like.dtype) if zero_point is None else zero_point)


def _unary(
    name: str, inputs: Sequence[Any], *, channels_last: bool = False, opset: int = _OPSET, **given: Any
) -> Tensor:
    """`inputs` are the data, its scale and zero point, and those of the output."""
    x = dequantize_linear(*inputs[:3])
    attributes = {key: value for key, value in given.items() if value is not None}
    y = apply_standard(name, opset, [x.move_axis(-1, 1) if channels_last else x], attributes)
    y = _quantized(y, inputs[3], inputs[4], inputs[0])
    return y.move_axis(1, -1) if channels_last else y


@op("QLinearAdd", domain=_DOMAIN)
@op("QLinearMul", domain=_DOMAIN)
def binary(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    node: NodeInfo,
) -> Tensor:
    if b is None or b_scale is None:
        raise ModelError("the second operand or its scale is missing; connect it")
    operands = [dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero)]
    return _quantized(apply_standard(node.op_type.removeprefix("QLinear"), _OPSET, operands), scale, zero, a)


def _five(inputs: Sequence[Any]) -> list[Any]:
    if len(inputs) not in (4, 5):
        raise ModelError(f"it has {len(inputs)} inputs; give the data, then scale and zero point of input and output")
    return [*inputs, None][:5]


@op("QLinearSigmoid", domain=_DOMAIN)
def sigmoid(*inputs: Tensor) -> Tensor:
    return _unary("Sigmoid", _five(inputs))


@op("QLinearLeakyRelu", domain=_DOMAIN)
def leaky_relu(*inputs: Tensor, alpha: float = 0.01) -> Tensor:
    return _unary("LeakyRelu", _five(inputs), alpha=alpha)


@op("QLinearSoftmax", domain=_DOMAIN)
def softmax(*inputs: Tensor, opset: int, axis: int = -1) -> Tensor:
    return _unary("Softmax", _five(inputs), opset=opset, axis=axis)


@op("QLinearGlobalAveragePool", domain=_DOMAIN)
def global_average_pool(*inputs: Tensor, channels_last: bool = False) -> Tensor:
    return _unary("GlobalAveragePool", _five(inputs), channels_last=channels_last)


@op("QLinearReduceMean", domain=_DOMAIN)
def reduce_mean(*inputs: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return _unary("ReduceMean", _five(inputs), opset=13, axes=axes, keepdims=keepdims)


@op("QLinearAveragePool", domain=_DOMAIN)
def average_pool(
    *inputs: Tensor,
    node: NodeInfo,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    dilations: Sequence[Literal[1]] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    return _unary("AveragePool", _five(inputs), **node.attributes)


@op("QLinearConcat", domain=_DOMAIN)
def concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3:
        raise ModelError(f"it has {len(triples) + 2} inputs; give each part its scale and zero point")
    parts = list(map(dequantize_linear, triples[::3], triples[1::3], triples[2::3]))
    return quantize_linear(apply_standard("Concat", _OPSET, parts, {"axis": axis}), scale, zero)


@op("QLinearWhere", domain=_DOMAIN)
def select(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    sides = [quantize_linear(dequantize_linear(*x), scale, zero) for x in ((a, a_scale, a_zero), (b, b_scale, b_zero))]
    return apply_standard("Where", _OPSET, [condition, *sides])  # type: ignore[no-any-return]
