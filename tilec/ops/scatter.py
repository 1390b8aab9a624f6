"""Writing elements by index, and running totals."""

from collections.abc import Callable
from math import prod
from typing import Literal

from tilec.frontend.builder import current
from tilec.frontend.primitives import compute, wrapped
from tilec.frontend.registry import op
from tilec.frontend.routines import Cells, require, routine
from tilec.frontend.tensor import Tensor, common, constant, full
from tilec.ir.arithmetic import clamp, where
from tilec.ir.dtypes import BOOL, INT32, INT64, compute_type, is_float
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Reducer, identity
from tilec.ir.statements import Code
from tilec.ops.gather import check_element_indices, check_indices
from tilec.ops.real import as_real
from tilec.ops.reduction import reduce_min

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _narrowed(index: Expr, extent: int) -> Expr:
    """As int32, counted from the front. What was out of range still is."""
    return clamp(wrapped(index, extent), -1, extent).cast(INT32)


def _scattered(x: Tensor, indices: Tensor, updates: Tensor, reduction: Reduction, batch_rank: int) -> Tensor:
    """`indices` are positions on the last axis of `x`."""
    if reduction in ("mean", "mul"):
        x, updates = as_real(x), as_real(updates)
    x, updates = common(x, updates)
    if reduction == "mean":
        wide = compute_type(x.dtype) if is_float(x.dtype) else INT64
        total = _scattered(x.cast(wide), indices, updates.cast(wide), "add", batch_rank)
        count = _scattered(full(x.shape, 1, wide), indices, full(updates.shape, 1, wide), "add", batch_rank)
        return (total / count if is_float(wide) else total // count).cast(x.dtype)

    def body(code: Code, source: Cells, places: Cells, values: Cells, result: Cells) -> None:
        with code.loops(source.shape) as index:
            result[tuple(index)] = source[tuple(index)]
        with code.loops(values.shape) as index:
            place, value = (*index[:-1], code.variable(places[tuple(index)])), values[tuple(index)].cast(result.dtype)
            combine = _ON_BOOLEANS.get(reduction, "") if x.dtype == BOOL else reduction
            result[place] = value if reduction == "none" else Expr.apply(combine, result[place], value)

    if updates.size == 0:
        return x
    return routine(body, [x, indices, updates], [(x.shape, x.dtype)], batch_rank=batch_rank)[0]


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    axis = x.axis(axis)
    check_element_indices(x, indices, axis)
    if updates.shape != indices.shape:
        raise ModelError(f"the updates have the shape {updates.shape}; give them that of the indices, {indices.shape}")
    places = compute(indices.shape, lambda *i: _narrowed(indices.at(*i), x.shape[axis]), order=indices.order)
    rows, places, updates = (item.move_axis(axis, -1) for item in (x, places, updates))
    batch_rank = next((other for other in range(x.rank - 1) if places.shape[other] != rows.shape[other]), x.rank - 1)
    return _scattered(rows, places, updates, reduction, batch_rank).move_axis(-1, axis)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    depth = check_indices(indices).shape[indices.axis(-1)]
    if depth > x.rank or updates.shape != indices.shape[:-1] + x.shape[depth:]:
        raise ModelError(f"indices {indices.shape} and updates {updates.shape} do not fit {x.shape}; check the shapes")
    count, width = prod(indices.shape[:-1]), prod(x.shape[depth:])
    table = indices.reshape((count, depth))

    def flat_place(_: Expr, number: Expr) -> Expr:
        flat, valid = const(0), const(True, BOOL)
        for axis, extent in enumerate(x.shape[:depth]):
            place = _narrowed(table.at(number, axis), extent)
            flat, valid = flat * extent + place, valid & (place >= 0) & (place < extent)
        return where(valid, flat, -1)

    columns = x.reshape((prod(x.shape[:depth]), width)).transpose((1, 0))
    values = updates.reshape((count, width)).transpose((1, 0))
    result = _scattered(columns, compute((1, count), flat_place), values, reduction, batch_rank=1)
    return result.transpose((1, 0)).reshape(x.shape)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = cache.axis(axis)
    capacity, length = cache.shape[axis], update.shape[update.axis(axis)]
    if axis == 0 or length > capacity or update.shape != (*cache.shape[:axis], length, *cache.shape[axis + 1 :]):
        raise ModelError(f"an update of shape {update.shape} does not fit {cache.shape}; only axis {axis} may differ")
    first = constant(0, INT64).expand(cache.shape[:1]) if starts is None else starts.reshape(cache.shape[:1])
    if mode == "linear":
        require(reduce_min((first >= 0) & (first <= capacity - length), [0]))
    first = (first % capacity).cast(INT32).stored()

    def item(*index: Expr) -> Expr:
        step = (index[axis] - first.at(index[0]).cast(INT32)) % capacity
        written = update.at(*index[:axis], step, *index[axis + 1 :], fill=0)
        return where(step < length, written, cache.at(*index))

    return compute(cache.shape, item, order=cache.order, dtype=cache.dtype)


def _running(reducer: Reducer) -> Callable[..., Tensor]:
    def lowering(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        x = as_real(x) if reducer == "mul" else x.cast(current().types.sum_type(x.dtype))
        rows, dtype = x.move_axis(axis.item(), -1), x.dtype

        def body(code: Code, row: Cells, result: Cells) -> None:
            total = code.variable(identity(reducer, result.dtype))
            with code.loop(row.shape[0]) as step:
                place = row.shape[0] - 1 - step if reverse else step
                following = code.variable(Expr.apply(reducer, total, row[place].cast(result.dtype)))
                result[place] = total if exclusive else following
                code.set(total, following)

        return routine(body, [rows], [(rows.shape, dtype)], batch_rank=x.rank - 1)[0].move_axis(-1, axis.item())

    return lowering


cumulative_sum = op("CumSum")(_running("add"))
op("CumProd")(_running("mul"))
