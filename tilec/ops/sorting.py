"""Operators that order, filter or group elements."""

from collections.abc import Callable
from math import prod

from tilec.frontend.counts import Counted, counted
from tilec.frontend.primitives import take
from tilec.frontend.registry import op
from tilec.frontend.routines import Cells, routine
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.arithmetic import equal, not_equal, where
from tilec.ir.dtypes import BOOL, INT32, INT64, is_text
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, as_expr
from tilec.ir.statements import Code
from tilec.ops import count_rules


def _less(a: Expr, b: Expr) -> Expr:
    """NaN is the greatest number."""
    return (a < b) | (not_equal(b, b) & equal(a, a))


def _first_in_order(code: Code, order: Cells, total: int, precedes: Callable[[Expr, Expr], Expr]) -> None:
    """Fill `order` with the foremost of the numbers below `total`, by heapsort. The heap's root is its last."""
    size = order.shape[0]

    def sink(item: Expr, start: Expr | int, end: Expr | int) -> None:
        hole = code.variable(start)
        child = code.variable(hole * 2 + 1)
        with code.repeat_while(child < end):
            with code.when(child + 1 < end):
                code.set(child, where(precedes(order[child], order[child + 1]), child + 1, child))
            with code.when(precedes(item, order[child])):
                order[hole] = order[child]
                code.set(hole, child)
                code.set(child, hole * 2 + 1)
            with code.otherwise():
                code.set(child, end)
        order[hole] = item

    with code.loop(size) as step:
        sink(size - 1 - step, size - 1 - step, size)
    with code.loop(total, start=size) as item, code.when(precedes(item, order[0])):
        sink(item, 0, size)
    with code.loop(size - 1) as step:
        end = size - 1 - step
        item = code.variable(order[end])
        order[end] = order[0]
        sink(item, 0, end)


@op("TopK", since=10, counts=count_rules.top_k)
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted_: bool = True) -> tuple[Tensor, Tensor]:
    rows, count = x.move_axis(axis, -1), int(k.item())
    if not 0 <= count <= rows.shape[-1]:
        raise ModelError(f"k is {count}, but axis {axis} has {rows.shape[-1]} elements; use 0 to {rows.shape[-1]}")

    def body(code: Code, row: Cells, values: Cells, order: Cells) -> None:
        def precedes(i: Expr, j: Expr) -> Expr:
            a, b = (row[j], row[i]) if largest else (row[i], row[j])
            return _less(a, b) | (~_less(b, a) & (i < j))

        _first_in_order(code, order, row.shape[0], precedes)
        with code.loop(count) as place:
            values[place] = row[order[place]]

    shape = (*rows.shape[:-1], count)
    values, order = routine(body, [rows], [(shape, rows.stored().dtype), (shape, INT32)], batch_rank=x.rank - 1)
    return values.move_axis(-1, axis), order.move_axis(-1, axis).cast(INT64)


@op("TopK")
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return top_k(x, constant(k, INT64), axis=axis)


def _true_positions(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The coordinates of the true elements, one row per axis, and how many there are."""

    def body(code: Code, flags: Cells, places: Cells, count: Cells) -> None:
        found = code.variable(0)
        with code.loops(flags.shape) as index, code.when(flags[tuple(index)]):
            for axis, place in enumerate(index):
                places[axis, found] = place
            code.set(found, found + 1)
        count[()] = found

    if mask.size == 0:
        return full((mask.rank, 0), 0, INT32), constant(0, INT32)
    places, count = routine(body, [mask], [((mask.rank, mask.size), INT32), ((), INT32)])
    return places, count


@op("NonZero")
def non_zero(x: Tensor) -> Tensor | Counted:
    places, count = _true_positions(constant(x.value != "") if is_text(x.dtype) else x.cast(BOOL))
    return counted(places.cast(INT64), 1, count)


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor | Counted:
    x, axis = (x.reshape((x.size,)), 0) if axis is None else (x, x.axis(axis))
    if is_text(x.dtype):
        return constant(x.value.compress(condition.value, axis))
    places, count = _true_positions(condition.reshape((condition.size,)).cast(BOOL))
    if count.is_constant:
        return take(x, places.select(0, 0).slice(0, 0, count.item()), axis)
    return counted(take(x, places.select(0, 0), axis), axis, count)


@op("Unique", limits="Not on text.")
def unique(x: Tensor, *, axis: int | None = None, sorted_: bool = True) -> tuple[Tensor | Counted, ...]:
    x, axis = (x.reshape((x.size,)), 0) if axis is None else (x, x.axis(axis))
    total, width = x.shape[axis], prod(x.shape[:axis] + x.shape[axis + 1 :])
    if total == 0:
        return x, *(full((0,), 0, INT64),) * 3

    def body(code: Code, rows: Cells, firsts: Cells, groups: Cells, sizes: Cells, count: Cells, order: Cells) -> None:
        def compare(i: Expr, j: Expr) -> Expr:
            sign, column = code.variable(0), code.variable(0)
            with code.repeat_while(equal(sign, 0) & (column < width)):
                a, b = rows[i, column], rows[j, column]
                code.set(sign, where(_less(a, b), -1, _less(b, a).cast(INT32)))
                code.set(column, column + 1)
            return sign

        def precedes(i: Expr, j: Expr) -> Expr:
            sign = compare(i, j)
            return (sign < 0) | (equal(sign, 0) & (i < j))

        _first_in_order(code, order, total, precedes)
        leader = code.variable(order[0])
        with code.loop(total) as place:  # For now, a row's group is the first row that equals it.
            with code.when(not_equal(compare(leader, order[place]), 0)):
                code.set(leader, order[place])
            groups[order[place]] = leader
        found = code.variable(0)
        with code.loop(total) as place:  # A first row is met before the rest of its group, in either order.
            row = code.variable(order[place] if sorted_ else as_expr(place))
            with code.when(equal(groups[row], row)):
                firsts[found], groups[row] = row, found
                code.set(found, found + 1)
            with code.otherwise():
                groups[row] = groups[groups[row]]
            sizes[groups[row]] = sizes[groups[row]] + 1
        count[()] = found

    column = ((total,), INT32)
    rows = x.move_axis(axis, 0).reshape((total, width))
    firsts, groups, sizes, count, _ = routine(body, [rows], [column, column, column, ((), INT32), column])
    values = counted(take(x, firsts, axis), axis, count)
    return values, counted(firsts.cast(INT64), 0, count), groups.cast(INT64), counted(sizes.cast(INT64), 0, count)
