"""How a run-time count passes through an operator. Each operator names its rule: `op(..., counts=rule)`.

NonZero gives `[2, N]` with the count on axis 1. Transpose moves it to axis 0, and a sum over axis 1 leaves it there.
A sum over axis 0 would add up the unused rows too, so its rule answers None.
"""

from collections.abc import Sequence
from typing import Any

from tilec.frontend.counts import Counted, CountedCall, padded
from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import is_integer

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


def slice_(call: CountedCall) -> Results:
    return _across(call, call.axes(3), keepdims=True)


def split(call: CountedCall) -> Results:
    return _across(call, [call.keywords.get("axis", 0)], keepdims=True)


def _across(call: CountedCall, axes: Sequence[int], *, keepdims: bool) -> Results:
    """For an operator that works on `axes` alone."""
    x = call.x
    axes = [x.padded.axis(axis) for axis in axes]
    if not axes or x.axis in axes or not call.counts_only_first:
        return None
    return call.counted_along(x.axis if keepdims else x.axis - sum(axis < x.axis for axis in axes))


def concat(call: CountedCall) -> Results:
    x = call.x
    alike = all(isinstance(value, Counted) and value.axis == x.axis for value in call.inputs)
    return call.counted_along(x.axis) if alike and x.padded.axis(call.keywords.get("axis", 0)) != x.axis else None


def gather(call: CountedCall) -> Results:
    x, (data, indices) = call.x, call.inputs
    axis = padded(data).axis(call.keywords.get("axis", 0))
    if isinstance(data, Tensor):
        return call.counted_along(axis + x.axis, [data, x.zero_padded()]) if data.size else None
    if not isinstance(indices, Tensor) or axis == x.axis:
        return None
    return call.counted_along(x.axis if x.axis < axis else x.axis + indices.rank - 1)


def gather_nd(call: CountedCall) -> Results:
    x, data = call.x, call.inputs[0]
    if not (isinstance(data, Tensor) and data.size and is_integer(x.padded.dtype)):
        return None
    lists_indices = call.keywords.get("batch_dims", 0) <= x.axis < x.padded.rank - 1
    return call.counted_along(x.axis, [data, x.zero_padded()]) if lists_indices else None
