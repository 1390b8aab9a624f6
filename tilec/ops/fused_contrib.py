"""What onnxruntime's optimiser writes. Each operator is a few standard ones, which tilec fuses again."""

from collections.abc import Sequence
from typing import Any, Literal

from tilec.frontend.registry import apply_standard, op
from tilec.frontend.tensor import Tensor
from tilec.ir.errors import ModelError
from tilec.ops.activation import sigmoid
from tilec.ops.conv import conv
from tilec.ops.matmul import gemm, matrix_product, oriented
from tilec.ops.real import as_real
from tilec.ops.windows import AutoPad

_DOMAIN = "com.microsoft"
_OPSET = 10  # The last in which Clip has attributes.
_PARAMETERS = {"LeakyRelu": ("alpha",), "Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta")}

ConvActivation = Literal["", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"]
GemmActivation = Literal[
    "", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"
]


def _activated(x: Tensor, name: str, attributes: dict[str, float]) -> Any:
    if attributes and not name:
        raise ModelError("it has the parameters of an activation, but names none; set activation")
    return apply_standard(name, _OPSET, [x], attributes) if name else x


@op("FusedConv", domain=_DOMAIN)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: ConvActivation = "",
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Any:
    names = _PARAMETERS.get(activation, ())
    if len(activation_params) != len(names):
        raise ModelError(f"activation_params is {list(activation_params)}; give {len(names)} for {activation!r}")
    sliding = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = conv(x, w, bias, auto_pad=auto_pad, group=group, **sliding)
    return _activated(y if residual is None else y + residual, activation, dict(zip(names, activation_params)))


@op("FusedGemm", domain=_DOMAIN)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: GemmActivation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Any:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, {name: value for name, value in given.items() if value is not None})


@op("FusedMatMul", domain=_DOMAIN)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    """With `transBatch`, an operand's rows are its first axis."""
    a, b = (x.move_axis(0, -2) if moves else x for x, moves in ((a, transBatchA), (b, transBatchB)))
    y = matrix_product(oriented(a, transA), oriented(b, transB))
    return y if alpha == 1 else y * alpha


@op("QuickGelu", domain=_DOMAIN)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    x = as_real(x)
    return x * sigmoid(x if alpha == 1 else x * alpha)
