"""Classification losses."""

from typing import Literal, TypeAlias

from tilec.frontend.primitives import compute, reduce
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import equal, where
from tilec.ir.dtypes import BOOL, INT64
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ops.real import narrowed, widened
from tilec.ops.softmax import log_softmax_over

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@op("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    target_fits = x.rank >= 2 and target.shape == (x.shape[0], *x.shape[2:])
    if not target_fits or (weight is not None and weight.shape != x.shape[1:2]):
        raise ModelError(f"the target {target.shape} or the weights do not suit {x.shape}; classes lie along axis 1")
    dtype = widened(x).dtype

    def label(*index: Expr) -> tuple[Expr, Expr]:
        """Whether the item is ignored, and a class that is safe to look up."""
        given = target.at(*index)
        ignored = const(False, BOOL) if ignore_index is None else equal(given.cast(INT64), ignore_index)
        return ignored, where(ignored, 0, given)

    def share(*index: Expr) -> Expr:
        ignored, chosen = label(*index)
        return where(ignored, 0, const(1, dtype) if weight is None else weight.at(chosen).cast(dtype))

    def loss(*index: Expr) -> Expr:
        ignored, chosen = label(*index)
        return where(ignored, 0, -x.at(index[0], chosen, *index[1:]).cast(dtype) * share(*index))

    losses = compute(target.shape, loss)
    if reduction == "none":
        return narrowed(losses, x)
    total = reduce(losses, "add", range(target.rank), keepdims=False)
    if reduction == "mean":
        equal_shares = weight is None and ignore_index is None
        total = total / (target.size if equal_shares else compute((), share, over=target.shape))
    return narrowed(total, x)


@op("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> tuple[Tensor, Tensor]:
    log_prob = log_softmax_over(scores, [scores.axis(1)])
    return negative_log_likelihood(log_prob, labels, weights, ignore_index=ignore_index, reduction=reduction), log_prob
