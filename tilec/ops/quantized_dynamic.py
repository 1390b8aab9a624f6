"""What onnxruntime makes of a model that `quantize_dynamic` wrote: 8-bit products of data quantised at run time."""

from collections.abc import Sequence

from tilec.frontend.quantized import BYTES, Dequantized
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor
from tilec.ir.errors import ModelError
from tilec.ops.quantization import dynamic_quantize_linear
from tilec.ops.quantized_products import byte_operand, byte_product, quantized_matmul
from tilec.ops.recurrent import Direction, Recurrence, lstm_of

_DOMAIN = "com.microsoft"


@op("MatMulIntegerToFloat", domain=_DOMAIN)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = byte_product(byte_operand(a, a_scale, a_zero, -2), byte_operand(b, b_scale, b_zero, -1))
    return (y if bias is None else y + bias.cast(y.dtype)).retyped(a_scale.dtype)


@op("DynamicQuantizeMatMul", domain=_DOMAIN)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    values, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(values, b, scale, b_scale, zero_point, b_zero, bias)


def _dynamic_product(x: Tensor, weights: Tensor) -> Tensor:
    values, scale, zero_point = dynamic_quantize_linear(x)
    y = quantized_matmul(Dequantized(values.stored(), scale, zero_point), weights)
    if y is None:
        raise ModelError(f"shapes {x.shape} and {weights.shape} cannot be multiplied; give non-empty matrices")
    return y


def _gate_weights(values: Tensor, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    """As LSTM has them, from `[directions, inputs, gates]` with a scale for each direction, or for each column."""
    if scale is None or zero_point is None:
        raise ModelError("a scale or zero point of the weights is missing; connect all four")
    shapes = (values.shape[:1], values.shape[::2])
    if values.dtype not in BYTES or values.rank != 3 or scale.shape not in shapes or zero_point.shape not in shapes:
        raise ModelError(
            f"{values.dtype} weights of shape {values.shape} have a scale of shape {scale.shape} and a zero point of "
            f"shape {zero_point.shape}; give bytes with 3 axes, and one value for each direction or column"
        )
    scale, zero_point = (part.reshape((values.shape[0], 1, -1)) for part in (scale, zero_point))
    return Dequantized(values, scale, zero_point).transpose([0, 2, 1])


@op("DynamicQuantizeLSTM", domain=_DOMAIN)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    w_scale: Tensor | None = None,
    w_zero: Tensor | None = None,
    r_scale: Tensor | None = None,
    r_zero: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
) -> tuple[Tensor, ...]:
    """The whole input is quantised once, and the state at each step."""
    w, r = _gate_weights(w, w_scale, w_zero), _gate_weights(r, r_scale, r_zero)
    net = Recurrence(4, x, w, r, b, sequence_lens, direction, hidden_size, False, clip, _dynamic_product)
    functions = net.activations(activations, ["Sigmoid", "Tanh", "Tanh"], activation_alpha, activation_beta)
    return lstm_of(net, functions, [initial_h, initial_c], peepholes, input_forget)
