"""Replacing whole rows, as a cache does, by copies instead of a routine."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.primitives import compute, concatenate, wrapped
from tilec.frontend.regions import write_rows
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import clamp, maximum, where
from tilec.ir.dtypes import BOOL, INT32, INT64, Array
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const

_ROW_WORTH = 128  # A routine scatters so many elements in the time that one row takes to copy by itself.


def narrowed_index(index: Expr, extent: int) -> Expr:
    """As int32, counted from the front. What was out of range still is."""
    return clamp(wrapped(index, extent), -1, extent).cast(INT32)


def flat_places(table: Tensor, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """For each row of indices, their sum by `strides`, or -1 if one is out of range."""

    def place(number: Expr) -> Expr:
        flat, valid = const(0), const(True, BOOL)
        for axis, (extent, stride) in enumerate(zip(shape, strides)):
            index = narrowed_index(table.at(number, axis), extent)
            flat, valid = flat + index * stride, valid & (index >= 0) & (index < extent)
        return where(valid, flat, -1)

    return compute(table.shape[:1], place)


def has_few_rows(x: Tensor, count: int) -> bool:
    return count * _ROW_WORTH <= x.size and not current().types.stands_for_float(x.dtype)


def with_rows(x: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    """A copy of `x`, with each of `rows` where its row of `table` says. A carried `x` later loses the copy."""
    (x, rows), storage = current().types.joint_storage([x, rows])
    result, depth = current().allocate(storage.dtype, x.shape, x.order), table.shape[1]
    x.write(result)
    first = result.permute(range(depth, x.rank))
    write_rows(rows, first, flat_places(table, x.shape, result.strides[:depth]))
    return Tensor.of(result)


def with_known_rows(x: Tensor, table: Array, rows: Tensor) -> Tensor:
    extents, table = x.shape[: table.shape[1]], table.astype(INT64)
    if (wrong := table[(table < np.negative(extents)) | (table >= extents)]).size:
        raise ModelError(f"index {wrong[0]} is outside {x.shape}; use indices within its first axes, {extents}")
    table %= extents
    starts, sizes = table.min(0).tolist(), (np.ptp(table, 0) + 1).tolist()
    if len(table) == prod(sizes) and (table - starts == np.indices(sizes).reshape(len(sizes), -1).T).all():
        return _with_box(x, rows.reshape((*sizes, *rows.shape[1:])), starts)
    numbers = np.full(extents, -1, INT32)
    numbers[tuple(table.T)] = np.arange(len(table))
    sources, depth = constant(numbers), len(extents)
    (x, rows), storage = current().types.joint_storage([x, rows])

    def item(*index: Expr) -> Expr:
        number = sources.at(*index[:depth])
        new, old = rows.at(maximum(number, 0), *index[depth:]), x.at(*index)
        wide = old.dtype if old.dtype == new.dtype else INT64
        return where(number < 0, old.cast(wide), new.cast(wide))

    return compute(x.shape, item, order=x.order, dtype=storage.dtype)


def _with_box(x: Tensor, box: Tensor, starts: Sequence[int]) -> Tensor:
    axis = next((axis for axis in range(len(starts)) if box.shape[axis] < x.shape[axis]), None)
    if axis is None:
        return box
    start, stop = starts[axis], starts[axis] + box.shape[axis]
    before, within, after = (x.slice(axis, *ends) for ends in ((0, start), (start, stop), (stop, x.shape[axis])))
    return concatenate([before, _with_box(within, box, starts), after], axis)
