"""Operators that rearrange or pick elements. Levels pass through them as they are."""

from collections.abc import Sequence
from itertools import chain
from operator import mul
from typing import Any, Literal

import numpy as np

from tilec.frontend.primitives import compute, concatenate, flip, take, wrapped
from tilec.frontend.registry import apply_standard
from tilec.frontend.tensor import Tensor, common, constant, full
from tilec.ir.arithmetic import clamp, maximum, minimum, where
from tilec.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ops import shape as standard
from tilec.ops.gather import check_indices, gather_nd, one_hot
from tilec.ops.padding import Margins, padded
from tilec.readers.tflite.file import Declared
from tilec.readers.tflite.ops.levels import channel_parameters, every_level, is_quantized, looked_up, nearest
from tilec.readers.tflite.registry import FLOAT, Node, builtin


@builtin("RESHAPE")
def reshape(x: Tensor, shape: Tensor | None = None, *, new_shape: Sequence[int] = ()) -> Tensor:
    if shape is not None and shape.rank == 1:
        return x.reshape(shape.ints())
    return x.reshape(() if list(new_shape) == [0] else new_shape)  # How old converters wrote a scalar.


@builtin("SQUEEZE")
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return standard.squeeze_by_attribute(x, axes=squeeze_dims or None)


@builtin("EXPAND_DIMS")
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return x.unsqueeze(int(axis.item()))


@builtin("TRANSPOSE")
def transpose(x: Tensor, axes: Tensor) -> Tensor:
    return x.transpose(axes.ints())


@builtin("SHAPE")
def shape_(x: Tensor, *, node: Node, out_type: str = "") -> Tensor:
    return constant(x.shape, INT64 if node.output.dtype == INT64 else INT32)


@builtin("RANK")
def rank(x: Tensor) -> Tensor:
    return constant(x.rank, INT32)


@builtin("FILL", data=1)
def fill(shape: Tensor, value: Tensor) -> Tensor:
    return value.reshape(()).expand(standard.extents_in(shape))


@builtin("ZEROS_LIKE", (*FLOAT, "int32", "int64"))
def zeros_like(x: Tensor) -> Tensor:
    return full(x.shape, 0, x.dtype)


@builtin("RANGE", (*FLOAT, "int32", "int64"))
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Any:
    return apply_standard("Range", 11, [start, limit, delta])


@builtin("BROADCAST_TO")
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return x.expand(standard.extents_in(shape))


@builtin("BROADCAST_ARGS", ("int32", "int64"))
def broadcast_args(a: Tensor, b: Tensor) -> Tensor:
    return constant(standard.expand(full(standard.extents_in(a), 0, BOOL), b).shape, a.dtype)


builtin("TILE")(standard.tile)


@builtin("REVERSE_V2", layer="Reverse")
def reverse(x: Tensor, axes: Tensor) -> Tensor:
    return flip(x, axes.ints())


@builtin("SLICE", ranks=(None, 1, 1))
def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    if not begin.size == size.size == x.rank:
        raise ModelError(f"it has {begin.size} starts and {size.size} sizes for {x.shape}; give one of each per axis")
    sizes = size.ints()
    if not begin.is_constant and min(sizes) >= 0:
        starts = check_indices(begin).cast(INT32)
        return compute(sizes, lambda *index: x.at(*(i + starts.at(n) for n, i in enumerate(index))), dtype=x.dtype)
    for axis, (start, count) in enumerate(zip(begin.ints(), sizes)):
        x = x.slice(axis, start, x.shape[axis] if count == -1 else start + count)
    return x


@builtin("STRIDED_SLICE", ranks=(None, 1, 1, 1), layer="Slice")
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """NumPy's indexing, where a mask has a bit for each item between the brackets."""
    if not begin.size == end.size == strides.size or 0 in strides.ints():
        raise ModelError("its starts, ends and strides do not agree; give as many of each, and no stride of 0")
    axis = 0
    for item, step in enumerate(strides.ints()):
        if ellipsis_mask >> item & 1:
            axis = max(axis, x.rank - sum(not new_axis_mask >> later & 1 for later in range(item + 1, begin.size)))
        elif new_axis_mask >> item & 1:
            x, axis = x.unsqueeze(axis), axis + 1
        elif shrink_axis_mask >> item & 1:
            x = take(x, constant(0) if begin_mask >> item & 1 else check_indices(begin).select(0, item), axis)
        else:
            start, stop = (
                None if mask >> item & 1 else y.ints()[item] for mask, y in ((begin_mask, begin), (end_mask, end))
            )
            stop = stop + begin.ints()[item] if offset and stop is not None else stop
            part = range(x.shape[x.axis(axis)])[start:stop:step]
            x = (
                x.slice(axis, min(part[0], part[-1]), max(part[0], part[-1]) + 1, abs(step))
                if part
                else x.slice(axis, 0, 0)
            )
            x, axis = flip(x, [axis]) if step < 0 and len(part) > 1 else x, axis + 1
    return x


@builtin("DYNAMIC_UPDATE_SLICE", layer="Update")
def dynamic_update_slice(x: Tensor, update: Tensor, begin: Tensor) -> Tensor:
    if begin.shape != (x.rank,) or update.rank != x.rank or any(a > b for a, b in zip(update.shape, x.shape)):
        raise ModelError(f"an update of {update.shape} at {begin.size} starts does not fit {x.shape}; check the shapes")
    x, update = common(x, update)

    def item(*index: Expr) -> Expr:
        places, inside = list(index), const(True, BOOL)
        for axis, (extent, size) in enumerate(zip(x.shape, update.shape)):
            if size < extent:
                place = index[axis] - clamp(begin.at(axis), 0, extent - size).cast(INT32)
                places[axis], inside = clamp(place, 0, size - 1), inside & (place >= 0) & (place < size)
        return where(inside, update.at(*places), x.at(*index))

    return compute(x.shape, item, dtype=x.dtype) if update.size else x


@builtin("SPLIT", data=1)
def split(axis: Tensor, x: Tensor, *, node: Node, num_splits: int) -> tuple[Tensor, ...]:
    chosen, count = x.axis(int(axis.item())), max(len(node.outputs), 1)
    return tuple(standard.pieces(x, chosen, [x.shape[chosen] // count] * count))


@builtin("SPLIT_V", layer="Split")
def split_by_sizes(x: Tensor, sizes: Tensor, axis: Tensor, *, num_splits: int) -> tuple[Tensor, ...]:
    chosen, counts = x.axis(int(axis.item())), sizes.ints()
    return tuple(standard.pieces(x, chosen, [x.shape[chosen] - sum(counts) - 1 if n == -1 else n for n in counts]))


@builtin("UNPACK")
def unpack(x: Tensor, *, node: Node, num: int, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(part.select(axis, 0) for part in standard.pieces(x, axis, [1] * len(node.outputs)))


@builtin("CONCATENATION", layer="Concat")
def concatenation(first: Tensor, *rest: Tensor, node: Node, axis: int = 0) -> Tensor:
    parts, output = common(first, *rest), node.output
    for number, x in enumerate(parts):
        source = node.input(number)
        if (
            is_quantized(x)
            and source.scales.size
            and (source.scale32, source.zero_point) != (output.scale32, output.zero_point)
        ):
            parts[number] = _on_scale_of(x, source, output)
    return concatenate(parts, axis)


def _on_scale_of(x: Tensor, source: Declared, output: Declared) -> Tensor:
    """Older converters left this to the concatenation of uint8 tensors."""
    if x.dtype != UINT8:
        raise ModelError(f"its input {source.name!r} has another scale than its output; quantise the model again")
    gain = source.scale32 * (np.float32(1) / output.scale32)
    steps = every_level(UINT8).astype(FLOAT32) * gain + np.float32(-source.zero_point) * gain
    return looked_up(x, np.clip(nearest(steps) + output.zero_point, 0, 255).astype(UINT8))


@builtin("PACK")
def pack(first: Tensor, *rest: Tensor, values_count: int, axis: int = 0) -> Tensor:
    return concatenate([x.unsqueeze(axis) for x in common(first, *rest)], axis)


def _margins(pads: Tensor, count: int) -> Margins:
    amounts = pads.ints()
    if pads.shape != (count, 2) or min(amounts, default=0) < 0:
        raise ModelError(f"its paddings are {amounts[:16]}; give two for each of {count} axes, none negative")
    return list(zip(amounts[::2], amounts[1::2]))


def _zero(x: Tensor, node: Node) -> Tensor:
    return constant(node.output.zero_point if is_quantized(x) and node.output.scales.size else 0, x.dtype)


@builtin("PADV2", layer="Pad")
@builtin("PAD")
def pad(x: Tensor, pads: Tensor, value: Tensor | None = None, *, node: Node) -> Tensor:
    return padded(x, _margins(pads, x.rank), _zero(x, node) if value is None else common(x, value)[1].reshape(()))


@builtin("MIRROR_PAD", layer="Pad")
def mirror_pad(x: Tensor, pads: Tensor, *, mode: Literal["REFLECT", "SYMMETRIC"] = "REFLECT") -> Tensor:
    margins, repeats = _margins(pads, x.rank), int(mode == "SYMMETRIC")
    if any(max(margin) >= extent + repeats for margin, extent in zip(margins, x.shape)):
        raise ModelError(f"its paddings {margins} are wider than the shape {x.shape} can mirror; use smaller ones")

    def source(place: Expr, extent: int, margin: tuple[int, int]) -> Expr:
        place -= margin[0]
        return minimum(maximum(place, -repeats - place), 2 * extent - 2 + repeats - place) if any(margin) else place

    shape = [extent + sum(margin) for extent, margin in zip(x.shape, margins)]
    return compute(shape, lambda *index: x.at(*map(source, index, x.shape, margins)), order=x.order, dtype=x.dtype)


@builtin("GATHER")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    axis, batch = x.axis(axis), batch_dims + check_indices(indices).rank * (batch_dims < 0)
    if batch == 0:
        return take(x, indices, axis)
    if not 0 < batch <= min(axis, indices.rank) or x.shape[:batch] != indices.shape[:batch]:
        raise ModelError(f"indices of shape {indices.shape} do not fit {x.shape}; check them and batch_dims")
    end = axis + indices.rank - batch

    def item(*index: Expr) -> Expr:
        place = wrapped(indices.at(*index[:batch], *index[axis:end]), x.shape[axis])
        return x.at(*index[:axis], place, *index[end:])

    return compute(x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :], item, dtype=x.dtype)


@builtin("GATHER_ND", layer="GatherND")
def gather_by_coordinates(x: Tensor, indices: Tensor) -> Tensor:
    return gather_nd(x, indices)


@builtin("EMBEDDING_LOOKUP", (*FLOAT, "int8"), data=1, ranks=(1,), layer="Gather")
def embedding_lookup(indices: Tensor, table: Tensor, *, node: Node) -> Tensor:
    rows = take(table, check_indices(indices), 0)
    if rows.dtype == node.output.dtype:
        return rows
    scales, _ = channel_parameters(node.input(1), table.shape, 0)
    return rows.cast(FLOAT32) * (take(constant(scales), indices, 0) if scales.ndim else constant(scales))


@builtin("ONE_HOT", ("int32", "int64"))
def one_hot_(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = 0) -> Tensor:
    values = concatenate([x.reshape((1,)) for x in common(off, on)], 0)
    return one_hot(where(indices < 0, depth.reshape(()).cast(indices.dtype), indices), depth, values, axis=axis)


def _block(block_size: int, *extents: int) -> int:
    if block_size < 1 or any(extent % block_size for extent in extents):
        raise ModelError(f"a block of {block_size} does not divide the extents {list(extents)}; use one that does")
    return block_size


@builtin("SPACE_TO_DEPTH", ranks=(4,))
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    (batch, height, width, _), size = x.shape, _block(block_size, *x.shape[1:3])
    blocks = x.reshape((batch, height // size, size, width // size, -1))
    return blocks.transpose((0, 1, 3, 2, 4)).reshape((batch, height // size, width // size, -1))


@builtin("DEPTH_TO_SPACE", ranks=(4,))
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    (batch, height, width, _), size = x.shape, _block(block_size, x.shape[3])
    blocks = x.reshape((batch, height, width, size, -1))
    return blocks.transpose((0, 1, 3, 2, 4)).reshape((batch, height * size, width * size, -1))


def _blocks(x: Tensor, block: Tensor) -> list[int]:
    if block.size != x.rank - 2 or not x.size:
        raise ModelError(f"it has {block.size} block sizes for the shape {x.shape}; give one for each spatial axis")
    return [_block(size) for size in block.ints()]


@builtin("SPACE_TO_BATCH_ND", layer="SpaceToBatch")
def space_to_batch(x: Tensor, block: Tensor, pads: Tensor, *, node: Node) -> Tensor:
    sizes = _blocks(x, block)
    x = padded(x, [(0, 0), *_margins(pads, len(sizes)), (0, 0)], _zero(x, node))
    counts = [extent // _block(size, extent) for size, extent in zip(sizes, x.shape[1:])]
    parts = x.reshape((x.shape[0], *chain(*zip(counts, sizes)), x.shape[-1]))
    order = (*range(2, parts.rank - 1, 2), 0, *range(1, parts.rank, 2))
    return parts.transpose(order).reshape((-1, *counts, x.shape[-1]))


@builtin("BATCH_TO_SPACE_ND", layer="BatchToSpace")
def batch_to_space(x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    sizes = _blocks(x, block)
    parts, rank = x.reshape((*sizes, -1, *x.shape[1:])), len(sizes)
    order = (rank, *chain(*((rank + 1 + axis, axis) for axis in range(rank))), -1)
    y = parts.transpose(order).reshape((-1, *map(mul, x.shape[1:], sizes), x.shape[-1]))
    for axis, (before, after) in enumerate(_margins(crops, rank), 1):
        y = y.slice(axis, before, y.shape[axis] - after)
    return y
