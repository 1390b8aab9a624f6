"""Writing elements by index, and running totals."""

from collections.abc import Callable
from contextlib import nullcontext
from math import prod
from typing import Literal

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.primitives import compute, concatenate
from tilec.frontend.registry import op
from tilec.frontend.routines import Cells, require, routine
from tilec.frontend.tensor import Tensor, common, constant, full
from tilec.ir.arithmetic import where
from tilec.ir.dtypes import BOOL, INT32, INT64, compute_type, is_float
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.graph import Reducer, identity
from tilec.ir.statements import Code
from tilec.ops.gather import check_element_indices, check_indices
from tilec.ops.padding import padded
from tilec.ops.real import as_real
from tilec.ops.reduction import reduce_min
from tilec.ops.scatter_rows import flat_places, has_few_rows, narrowed_index, with_known_rows, with_rows

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_CORES, _LONG_AXIS = 8, 1024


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

    def body(code: Code, source: Cells, places: Cells, values: Cells, *rest: Cells) -> None:
        *start, result = rest
        with code.loops(source.shape) as index:
            result[tuple(index)] = source[tuple(index)]
        with code.loops(values.shape) as index:
            spot, value = code.variable(places[tuple(index)].cast(INT32)), values[tuple(index)].cast(result.dtype)
            combine = _ON_BOOLEANS.get(reduction, "") if x.dtype == BOOL else reduction
            if start:  # Each core has a piece of a long axis, and skips what goes to the others'.
                code.require((spot >= 0) & (spot < extent))
                code.set(spot, spot - start[0][()].cast(INT32))
            with code.when((spot >= 0) & (spot < length)) if start else nullcontext():
                place = (*index[:-1], spot)
                result[place] = value if reduction == "none" else Expr.apply(combine, result[place], value)

    if updates.size == 0:
        return x
    extent = x.shape[-1]
    shares = _CORES if prod(x.shape[:batch_rank]) < _CORES and extent >= _LONG_AXIS else 1
    length = -(-extent // shares)
    if shares == 1:
        return routine(body, [x, indices, updates], [(x.shape, x.dtype)], batch_rank=batch_rank)[0]
    whole = padded(x, [(0, 0)] * (x.rank - 1) + [(0, shares * length - extent)], None)
    pieces = whole.reshape((*x.shape[:-1], shares, length)).move_axis(-2, batch_rank)
    starts = constant(np.arange(shares) * length, INT32).reshape((*[1] * batch_rank, shares))
    operands = [pieces, indices.unsqueeze(batch_rank), updates.unsqueeze(batch_rank), starts]
    (result,) = routine(body, operands, [(pieces.shape, x.dtype)], batch_rank=batch_rank + 1)
    return result.move_axis(batch_rank, -2).reshape(whole.shape).slice(-1, 0, extent)


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    axis = x.axis(axis)
    check_element_indices(x, indices, axis)
    if updates.shape != indices.shape:
        raise ModelError(f"the updates have the shape {updates.shape}; give them that of the indices, {indices.shape}")
    places = compute(indices.shape, lambda *i: narrowed_index(indices.at(*i), x.shape[axis]), order=indices.order)
    rows, places, updates = (item.move_axis(axis, -1) for item in (x, places, updates))
    batch_rank = next((other for other in range(x.rank - 1) if places.shape[other] != rows.shape[other]), x.rank - 1)
    return _scattered(rows, places, updates, reduction, batch_rank).move_axis(-1, axis)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    depth = check_indices(indices).shape[indices.axis(-1)]
    if depth > x.rank or updates.shape != indices.shape[:-1] + x.shape[depth:]:
        raise ModelError(f"indices {indices.shape} and updates {updates.shape} do not fit {x.shape}; check the shapes")
    count, width = prod(indices.shape[:-1]), prod(x.shape[depth:])
    table, rows = indices.reshape((count, depth)), updates.reshape((count, *x.shape[depth:]))
    if reduction == "none" and updates.size and x.size and depth:
        if table.is_constant:
            return with_known_rows(x, table.value, rows)
        if has_few_rows(x, count):
            return with_rows(x, table, rows)
    places = flat_places(table, x.shape, [prod(x.shape[axis + 1 : depth]) for axis in range(depth)])
    columns = x.reshape((prod(x.shape[:depth]), width)).transpose((1, 0))
    values = updates.reshape((count, width)).transpose((1, 0))
    result = _scattered(columns, places.unsqueeze(0), values, reduction, batch_rank=1)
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

    if update.size and has_few_rows(cache, cache.shape[0] * length):
        items = constant(np.arange(cache.shape[0]).reshape(-1, 1), INT32).expand((cache.shape[0], length))
        times = (first.cast(INT32).unsqueeze(1) + constant(np.arange(length), INT32)) % capacity
        table = concatenate([part.cast(INT32).reshape((-1, 1)) for part in (items, times)], 1)
        by_time, rows = cache.move_axis(axis, 1), update.move_axis(axis, 1)
        return with_rows(by_time, table, rows.reshape((-1, *rows.shape[2:]))).move_axis(1, axis)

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
