"""Softmax and its relatives. Before opset 13, all axes from `axis` onwards form one distribution."""

from collections.abc import Callable, Sequence
from math import prod

from tilec.frontend.primitives import compute, reduce
from tilec.frontend.quantized import Derived
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import equal, exp, log1p, where
from tilec.ir.dtypes import FLOAT32
from tilec.ir.expr import Expr
from tilec.ops.real import narrowed, widened


class Shares(Derived):
    """`weights` times the `factors` of their rows. A product of them has fewer results to scale."""

    def __init__(self, weights: Tensor, factors: Tensor) -> None:
        super().__init__(weights * factors)
        self.weights, self.factors = weights, factors


def softmax_over(x: Tensor, axes: Sequence[int]) -> Tensor:
    weights = exp(_shifted(x, axes)).stored()
    factors = 1 / reduce(weights, "add", axes)
    if x.dtype == FLOAT32 and list(axes) == [x.rank - 1]:
        return Shares(weights, factors)
    return narrowed(weights * factors, x)


def log_softmax_over(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The greatest term, 1, stays out of the sum, which would otherwise lose the small ones."""
    shifted = _shifted(x, axes)
    others = reduce(where(shifted >= 0, 0, exp(shifted)), "add", axes)
    ties = reduce((shifted >= 0).cast(shifted.dtype), "add", axes) - 1
    return narrowed(shifted - log1p(others + ties), x)


def _shifted(x: Tensor, axes: Sequence[int]) -> Tensor:
    """At most 0, so that exp cannot overflow."""
    wide = widened(x.shared())
    return wide - reduce(wide, "max", axes)


def hardmax_over(x: Tensor, axes: Sequence[int]) -> Tensor:
    length = prod(x.shape[axis] for axis in axes)
    rows = x.reshape((prod(x.shape[: axes[0]]), length, prod(x.shape[axes[-1] + 1 :]))).stored()
    top = reduce(rows, "max", [1])

    def candidate(outer: Expr, inner: Expr, place: Expr) -> Expr:
        return where(rows.at(outer, place, inner) < top.at(outer, 0, inner), length, place)

    first = compute(rows.shape[::2], candidate, over=[length], reducer="min")

    def item(outer: Expr, place: Expr, inner: Expr) -> Expr:
        return equal(first.at(outer, inner).cast(place.dtype), place).cast(x.expr.dtype)

    return compute(rows.shape, item, dtype=x.dtype).reshape(x.shape)


def _declare(name: str, function: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    @op(name, since=13)
    def along_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, [x.axis(axis)])

    @op(name)
    def from_axis(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(x, range(x.axis(axis), x.rank))


_declare("Softmax", softmax_over)
_declare("LogSoftmax", log_softmax_over)
_declare("Hardmax", hardmax_over)
