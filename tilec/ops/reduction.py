"""Reductions over whole axes."""

from collections.abc import Callable, Sequence
from math import prod

from tilec.frontend.counts import CountRule
from tilec.frontend.primitives import compute, reduce
from tilec.frontend.registry import NodeCall, op
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import equal, exp, log, not_equal, sqrt, where
from tilec.ir.dtypes import BOOL, FLOAT64, INT64, UINT8, compute_type, is_float, is_storage_only
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.graph import Reducer
from tilec.ops import count_rules
from tilec.ops.real import as_real

Reduction = Callable[[Tensor, Sequence[int]], Tensor]  # It keeps the reduced axes.


def reduction(
    name: str, axes_input_since: int = 18, *, real: bool = False, counts: CountRule | None = count_rules.reduction
) -> Callable[[Reduction], Reduction]:
    """Declare both spellings of a Reduce operator. With `real`, integers are reduced as doubles."""

    def register(function: Reduction) -> Reduction:
        def over(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
            chosen = [x.axis(axis) for axis in axes]
            x = as_real(x) if real else x
            if real and not is_float(x.dtype):
                result = function(x.cast(FLOAT64), chosen).cast(x.dtype)
            elif is_storage_only(x.dtype):
                result = function(x.cast(compute_type(x.dtype)), chosen).retyped(x.dtype)
            else:
                result = function(x, chosen)
            return result if keepdims else result.reshape([n for axis, n in enumerate(x.shape) if axis not in chosen])

        @op(name, counts=counts)
        def by_attribute(x: Tensor, *, axes: Sequence[int] = (), keepdims: bool = True) -> Tensor:
            return over(x, axes or range(x.rank), keepdims)

        @op(name, since=axes_input_since)
        def by_input(
            x: Tensor, axes: Tensor | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
        ) -> Tensor:
            chosen = [] if axes is None else axes.ints()
            return over(x, chosen if chosen or noop_with_empty_axes else range(x.rank), keepdims)

        return function

    return register


def reduced_axes(call: NodeCall, x: Tensor, axes: Tensor | None) -> Sequence[int]:
    """Of a Reduce node in either spelling, for its integer forms."""
    chosen: Sequence[int] = call.keywords.get("axes", ()) if axes is None else axes.ints()
    return chosen if chosen or call.keywords.get("noop_with_empty_axes") else range(x.rank)


@reduction("ReduceSum", axes_input_since=13)
def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(x, "add", axes)


@reduction("ReduceMean")
def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(x, "add", axes) / prod(x.shape[axis] for axis in axes)


@reduction("ReduceProd")
def reduce_product(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(as_real(x), "mul", axes)


@reduction("ReduceMax")
def reduce_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    return _extreme(x, "max", axes)


@reduction("ReduceMin")
def reduce_min(x: Tensor, axes: Sequence[int]) -> Tensor:
    return _extreme(x, "min", axes)


def _extreme(x: Tensor, reducer: Reducer, axes: Sequence[int]) -> Tensor:
    if x.dtype == BOOL:
        return not_equal(reduce(x.cast(UINT8), reducer, axes), 0)
    return reduce(x, reducer, axes)


@reduction("ReduceL1")
def reduce_l1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(abs(x), "add", axes)


@reduction("ReduceSumSquare", counts=None)
def reduce_sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(x * x, "add", axes)


@reduction("ReduceL2", real=True)
def reduce_l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sqrt(reduce_sum_square(x, axes))


@reduction("ReduceLogSum", real=True, counts=None)
def reduce_log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return log(reduce(x, "add", axes))


@reduction("ReduceLogSumExp", real=True, counts=None)
def reduce_log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduce(x.stored(), "max", axes)
    shift = where(abs(peak) < float("inf"), peak, 0).stored()  # So that exp cannot overflow.
    return log(reduce(exp(x - shift), "add", axes)) + shift


def _position_of(reducer: Reducer) -> Callable[..., Tensor]:
    def lowering(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
        axis = x.axis(axis)
        extent = x.shape[axis]
        if extent == 0:
            raise ModelError(f"axis {axis} of {x.shape} is empty, so it has no extreme; give it elements")
        best = _extreme(x.stored(), reducer, [axis])

        def candidate(*index: Expr) -> Expr:
            *place, step = index
            value = x.at(*place[:axis], step, *place[axis + 1 :])
            matches = equal(value, best.at(*place).cast(value.dtype)) | not_equal(value, value)
            return where(matches, step, 0 if select_last_index else extent - 1)

        found = compute(best.shape, candidate, over=[extent], reducer="max" if select_last_index else "min")
        return (found if keepdims else found.select(axis, 0)).cast(INT64)

    return lowering


op("ArgMax")(_position_of("max"))
op("ArgMin")(_position_of("min"))
