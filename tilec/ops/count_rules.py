"""How a run-time count passes through an operator. Each operator names its rule: `op(..., counts=rule)`.

NonZero gives `[2, N]` with the count on axis 1. Transpose moves it to axis 0, and a sum over axis 1 leaves it there.
A sum over axis 0 would add up the unused rows too, so its rule answers None.
"""

from collections.abc import Sequence
from math import inf, nan
from typing import Any

import numpy as np

from tilec.frontend.counts import Counted, CountedCall, counted, mixes_counts, padded
from tilec.frontend.primitives import take
from tilec.frontend.routines import require
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import minimum, where
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_integer, value_range

Results = tuple[Counted, ...] | None


def elementwise(call: CountedCall) -> Results:
    from_end = call.x.axis - call.x.padded.rank
    for value in call.inputs:
        if isinstance(value, Counted) and value.axis - value.padded.rank != from_end:
            return None
        if isinstance(value, Tensor) and value.rank >= -from_end and value.shape[from_end] != 1:
            return None
    rank = max(x.rank for x in map(padded, call.inputs) if isinstance(x, Tensor))
    return call.counted_along(rank + from_end)


def shape(call: CountedCall) -> Any:
    x = call.x
    axes = range(x.padded.rank)[call.keywords.get("start", 0) : call.keywords.get("end")]
    return x.shape().slice(0, axes.start, axes.stop) if x.axis in axes else call.run([x.padded])


def transpose(call: CountedCall) -> Results:
    x = call.x.padded
    order = [x.axis(axis) for axis in call.keywords.get("perm", range(x.rank)[::-1])]
    return call.counted_along(order.index(call.x.axis))


def reshape(call: CountedCall) -> Results:
    """The counted axis must be the -1, with the same extents on either side of it."""
    if not call.counts_only_first:
        return None
    old, new = call.x.padded.shape, call.inputs[1].ints()
    if -1 not in new or 0 in new:
        return None
    same = _sides(old, call.x.axis) == _sides(new, new.index(-1))
    return call.counted_along(new.index(-1)) if same else None


def _sides(extents: Sequence[int], axis: int) -> list[list[int]]:
    return [[extent for extent in side if extent != 1] for side in (extents[:axis], extents[axis + 1 :])]


def unsqueeze(call: CountedCall) -> Results:
    x, axes = call.x.padded, call.axes(1)
    if not (axes and call.counts_only_first):
        return None
    rank = x.rank + len(axes)
    old_axes = sorted(set(range(rank)) - {x.axis(axis, rank) for axis in axes})
    return call.counted_along(old_axes[call.x.axis])


def squeeze(call: CountedCall) -> Results:
    return _across(call, call.axes(1), keepdims=False)


def reduction(call: CountedCall) -> Results:
    return _across(call, call.axes(1), keepdims=call.keywords.get("keepdims", True))


def slice_(call: CountedCall) -> Any:
    return _across(call, call.axes(3), keepdims=True) or _first_items(call)


def _first_items(call: CountedCall) -> Any:
    """For `x[:n]` on the counted axis."""
    x, *given = call.inputs
    if not call.counts_only_first or not all(isinstance(value, Tensor) and value.is_constant for value in given):
        return None
    lists = {**call.keywords, **dict(zip(("starts", "ends", "axes", "steps"), map(Tensor.ints, given)))}
    starts, ends, steps = (list(lists.get(name) or [1]) for name in ("starts", "ends", "steps"))
    axes = [x.padded.axis(axis) for axis in lists.get("axes") or [0]]
    if (starts, axes, steps) != ([0], [x.axis], [1]) or ends[0] < 0:
        return None
    y = call.run([x.padded, *given])
    return counted(y, x.axis, minimum(x.count, y.shape[x.axis]).stored())


def split(call: CountedCall) -> Results:
    return _across(call, [call.keywords.get("axis", 0)], keepdims=True)


def _across(call: CountedCall, axes: Sequence[int], *, keepdims: bool) -> Results:
    """For an operator that works on `axes` alone."""
    x = call.x
    axes = [x.padded.axis(axis) for axis in axes]
    if not axes or x.axis in axes or not call.counts_only_first:
        return None
    return call.counted_along(x.axis if keepdims else x.axis - sum(axis < x.axis for axis in axes))


@mixes_counts
def concat(call: CountedCall) -> Results:
    x = call.x
    alike = all(isinstance(value, Counted) and value.axis == x.axis and value.count is x.count for value in call.inputs)
    if x.padded.axis(call.keywords.get("axis", 0)) != x.axis:
        return call.counted_along(x.axis) if alike else None
    if any(isinstance(value, Counted) and value.axis != x.axis for value in call.inputs):
        return None
    # On the counted axis, the parts are joined whole, and their unused positions then skipped.
    whole = call.run(list(map(padded, call.inputs)))
    capacity = whole.shape[x.axis]
    places, count, end = constant(np.arange(capacity), INT32), constant(capacity, INT32), 0
    for value in call.inputs:
        end += padded(value).shape[x.axis]
        if isinstance(value, Counted):
            gap = (value.padded.shape[x.axis] - value.count).stored()
            places, count = where(places < end - gap, places, places + gap), count - gap
    return (Counted(take(whole, minimum(places, capacity - 1), x.axis), x.axis, count.stored()),)


def pad(call: CountedCall) -> Results:
    """The unused positions take the padding's value, so that it follows the used ones directly."""
    x, *given = call.inputs
    if not call.counts_only_first or not all(value.is_constant for value in given if isinstance(value, Tensor)):
        return None
    pads, value, *_ = [*(value if isinstance(value, Tensor) else None for value in given), None, None]
    widths = call.keywords.get("pads", ()) if pads is None else pads.ints()
    if call.keywords.get("mode", "constant") != "constant" or min(widths, default=0) < 0:
        return None
    fill = value.item() if value is not None and value.size else call.keywords.get("value", 0)
    y = call.run([x.padded_with(fill), *given])
    added = y.shape[x.axis] - x.padded.shape[x.axis]
    return (Counted(y, x.axis, (x.count + added).stored() if added else x.count),)


def top_k(call: CountedCall) -> Any:
    """On the counted axis, the unused positions take the worst value. They lose its ties, as they come last."""
    x, dtype, given = call.x, call.x.padded.dtype, list(call.inputs[1:])
    if not call.counts_only_first or not all(isinstance(k, Tensor) and k.size == 1 for k in given):
        return None
    if x.padded.axis(call.keywords.get("axis", -1)) != x.axis:
        return call.counted_along(x.axis)
    if not (is_integer(dtype) or dtype in (FLOAT32, FLOAT64)):
        return None
    least, greatest = value_range(dtype) if is_integer(dtype) else (-inf, nan)
    items = x.padded_with(least if call.keywords.get("largest", True) else greatest)
    if all(k.is_constant for k in given):
        values, places = call.run([items, *given])
        require(x.count >= values.shape[x.axis])
        return values, places
    k = given[0].reshape(())  # Such as the lesser of a limit and the count. All items are sorted.
    require((k >= 0) & (k <= x.count.cast(k.dtype)))
    count = k.cast(INT32).stored()
    return tuple(Counted(y, x.axis, count) for y in call.run([items, constant([items.shape[x.axis]], INT64)]))


@mixes_counts
def gather(call: CountedCall) -> Any:
    x, (data, indices) = call.x, call.inputs
    axis = padded(data).axis(call.keywords.get("axis", 0))
    if isinstance(data, Tensor):
        return call.counted_along(axis + x.axis, [data, x.zero_padded()]) if data.size else None
    if not is_integer(padded(indices).dtype):
        return None
    if axis == x.axis:
        return _gather_among_counted(call, indices)
    if isinstance(indices, Counted):
        return None
    return call.counted_along(x.axis if x.axis < axis else x.axis + indices.rank - 1)


def _gather_among_counted(call: CountedCall, indices: Tensor | Counted) -> Any:
    """An index past the count becomes one past the capacity, which is an error."""
    x, count = call.x, call.x.count.cast(INT64)
    places = padded(indices).cast(INT64)
    places = where(places < 0, places + count, places)
    places = where((places >= 0) & (places < count), places, x.padded.shape[x.axis])
    if isinstance(indices, Tensor):
        return call.run([x.padded, places])
    y = call.run([x.padded, Counted(places, indices.axis, indices.count).zero_padded()])
    return Counted(y, x.axis + indices.axis, indices.count)


def gather_nd(call: CountedCall) -> Results:
    x, data = call.x, call.inputs[0]
    if not (isinstance(data, Tensor) and data.size and is_integer(x.padded.dtype)):
        return None
    lists_indices = call.keywords.get("batch_dims", 0) <= x.axis < x.padded.rank - 1
    return call.counted_along(x.axis, [data, x.zero_padded()]) if lists_indices else None
