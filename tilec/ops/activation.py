"""Activation functions. Each fuses into the layer before it."""

import math
from typing import Literal

from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import clamp, erf, exp, expm1, log1p, logistic, maximum, minimum, tanh, where
from tilec.ir.dtypes import FLOAT32, FLOAT64, DType, float_info, is_float
from tilec.ops import count_rules
from tilec.ops.real import as_real


@op("Relu", counts=count_rules.elementwise)
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@op("Clip", since=11, counts=count_rules.elementwise)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    low, high = (None if limit is None else limit.reshape(()) for limit in (low, high))
    return _clipped(x, low, high, x.dtype)


@op("Clip")
def clip_by_attributes(x: Tensor, *, min_: float | None = None, max_: float | None = None) -> Tensor:
    return _clipped(x, min_, max_, FLOAT32)


def _clipped(x: Tensor, low: Tensor | float | None, high: Tensor | float | None, limit_type: DType) -> Tensor:
    """A limit that is left out is the largest finite number of `limit_type`, so an infinity does not pass."""
    if is_float(x.dtype):
        largest = float(float_info(limit_type).max)
        low, high = -largest if low is None else low, largest if high is None else high
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@op("Sigmoid", counts=count_rules.elementwise)
def sigmoid(x: Tensor) -> Tensor:
    return logistic(x)


@op("LeakyRelu", counts=count_rules.elementwise)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return where(x < 0, x * alpha, x)


@op("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * slope.expand(x.shape), x)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, expm1(x) * alpha, x)


@op("Selu", since=6)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@op("Selu")
def selu_with_short_defaults(x: Tensor, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Tensor:
    return selu(x, alpha=alpha, gamma=gamma)


@op("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return maximum(x, 0) + minimum(expm1(as_real(x) / alpha) * alpha, 0)


@op("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "tanh":
        return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@op("Gelu", domain="com.microsoft")
def exact_gelu(x: Tensor) -> Tensor:
    return gelu(x)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(x * alpha + beta, 0, 1)


@op("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * sigmoid(x * alpha)


@op("Softplus")
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + log1p(exp(-abs(x)))  # Rearranged so that exp cannot overflow.


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    x = as_real(x)
    return x / (1 + abs(x))


@op("Mish")
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@op("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    x = as_real(x)
    real = x if is_float(x.dtype) else x.cast(FLOAT64)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).cast(x.dtype)
