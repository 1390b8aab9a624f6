"""The dialect's float operators: the way into and out of integers, and training."""

from math import pi, sqrt
from typing import Any, Literal

from tilec.frontend.builder import current
from tilec.frontend.primitives import compute, reduce
from tilec.frontend.registry import NodeInfo
from tilec.frontend.tensor import Tensor, elementwise
from tilec.ir import arithmetic
from tilec.ir.arithmetic import equal, erf, exp, minimum, where
from tilec.ir.dtypes import FLOAT32, INT32, narrowest
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ops.normalization import moments, rms_normalization
from tilec.ops.pulp.dialect import dialect, in_integer_graph, read_loosely
from tilec.ops.real import mean, widened
from tilec.ops.softmax import log_softmax_over


@dialect("Quant")
def quant(
    x: Tensor,
    *,
    scale: float,
    zero_point: float,
    bit_width: int,
    signed: bool = True,
    min_val: int | None = None,
    max_val: int | None = None,
) -> Tensor:
    """`scale` is the reciprocal of the step, and ties go away from zero."""
    if not 1 <= bit_width <= 24:
        raise ModelError(f"bit_width is {bit_width}; use 1 to 24")
    least = -(2 ** (bit_width - 1)) if signed else 0
    low = least if min_val is None else max(least, min_val)
    high = min(least + 2**bit_width - 1, 2**24 if max_val is None else max_val)

    def level(value: Expr) -> Expr:
        steps = value * scale + zero_point
        whole = arithmetic.trunc(steps + where(steps < 0, -0.5, 0.5))
        return minimum(Expr.apply("max", low, whole), high)  # In this order NaN gives `low`.

    y = elementwise(level, x.cast(FLOAT32))
    return y.cast(INT32).cast(narrowest(low, high)) if in_integer_graph() else y


@dialect("Dequant")
def dequant(x: Tensor, *, scale: float, zero_point: float, bit_width: int, signed: bool = True) -> Tensor:
    """`bit_width` and `signed` describe the input, and do not change the value."""
    return (x.cast(FLOAT32) - zero_point) * scale


@dialect("DebugPrint", limits="prints nothing")
def debug_print(x: Any) -> Any:
    current().notice("DebugPrint passes its input on and prints nothing; make that tensor an output to see it")
    return x


@dialect("RMSNorm")
def rms_norm(x: Tensor, weight: Tensor, *, eps: float = 1e-6) -> Tensor:
    return rms_normalization(x, weight, epsilon=eps)


@dialect("SGD")
def sgd(weights: Tensor, gradient: Tensor, *, lr: float) -> Tensor:
    return weights - gradient * lr


def _declares_log_probabilities(node: NodeInfo) -> bool:
    """ONNX's reduced loss is a scalar."""
    shape = node.declared_shapes[0] if len(node.outputs) == 1 else None
    return shape is not None and len(shape) > 1 and node.attributes.get("reduction", "mean") != "none"


@dialect("SoftmaxCrossEntropyLoss", _declares_log_probabilities)
def log_probabilities(logits: Tensor, labels: Tensor, *, node: NodeInfo, reduction: Literal["mean"] = "mean") -> Tensor:
    read_loosely(node, "its output is declared with the shape of the log-probabilities")
    return log_softmax_over(logits, [logits.axis(-1)])


@dialect("SoftmaxCrossEntropyLossGrad")
def cross_entropy_gradient(log_prob: Tensor, labels: Tensor, *, reduction: Literal["mean"] = "mean") -> Tensor:
    """The dialect really divides by the batch size twice."""
    if log_prob.rank != 2 or labels.size != log_prob.shape[0]:
        raise ModelError(f"the shapes {log_prob.shape} and {labels.shape} disagree; give one label per row")
    classes = labels.reshape((-1,))

    def item(row: Expr, column: Expr) -> Expr:
        value, label = exp(log_prob.at(row, column)), classes.at(row)
        return (value - equal(label.cast(INT32), column).cast(value.dtype)) / log_prob.shape[0] ** 2

    return compute(log_prob.shape, item, dtype=log_prob.dtype)


@dialect("SoftmaxGrad")
def softmax_gradient(dy: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return y.stored() * (dy.stored() - reduce(dy * y, "add", [axis]))


@dialect("GeluGrad")
def gelu_gradient(dy: Tensor, x: Tensor) -> Tensor:
    return dy * (0.5 * (1 + erf(x * sqrt(0.5))) + x * exp(x * x * -0.5) * (1 / sqrt(2 * pi)))


@dialect("LayerNormalizationGrad")
def layer_normalization_gradient(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    axis: int = -1,
    stash_type: Literal[1] = 1,
) -> Tensor:
    """With respect to `x`, which the bias does not affect."""
    axes = range(x.axis(axis), x.rank)
    centre, variance = moments(widened(x.stored()), axes)
    inverse = (1 / arithmetic.sqrt(variance + epsilon)).stored()
    normal, scaled = (x - centre) * inverse, dy.stored() * weight
    return inverse * (scaled - mean(scaled, axes) - normal * mean(scaled * normal, axes))
