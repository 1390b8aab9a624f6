"""Operators that only rearrange elements. Most change a view and cost nothing."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any, Literal

from tilec.frontend.primitives import concatenate, flip
from tilec.frontend.registry import NodeInfo, op
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import INT64
from tilec.ir.errors import ModelError
from tilec.ops import count_rules


@op("Identity", counts=count_rules.elementwise)
def identity(x: Any) -> Any:
    return x


@op("Reshape", since=5, counts=count_rules.reshape)
def reshape(x: Tensor, shape: Tensor, *, allowzero: bool = False) -> Tensor:
    extents = shape.ints()
    if not allowzero:
        if 0 in extents[x.rank :]:
            raise ModelError(f"a 0 in {extents} copies an axis that {x.shape} lacks; give the extent, or set allowzero")
        extents = [extent or x.shape[axis] for axis, extent in enumerate(extents)]
    return x.reshape(extents)


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape((prod(x.shape[:axis]), prod(x.shape[axis:])))


@op("Transpose", counts=count_rules.transpose)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@op("Squeeze", since=13, counts=count_rules.squeeze)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return squeeze_by_attribute(x, axes=None if axes is None else axes.ints())


@op("Squeeze")
def squeeze_by_attribute(x: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    dropped = {axis for axis in range(x.rank) if x.shape[axis] == 1} if axes is None else set(map(x.axis, axes))
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ModelError(f"axes {sorted(dropped)} of {x.shape} cannot be removed; name only axes of extent 1")
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in dropped])


@op("Unsqueeze", since=13, counts=count_rules.unsqueeze)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return x.unsqueeze(*axes.ints())


@op("Unsqueeze")
def unsqueeze_by_attribute(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    return x.unsqueeze(*axes)


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return x.expand(broadcast_shape(x.shape, extents_in(shape)))


def extents_in(operand: Tensor) -> list[int]:
    extents = operand.ints()
    if min(extents, default=0) < 0:
        raise ModelError(f"the extents {extents} hold a negative one; use 0 or more")
    return extents


@op("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = extents_in(repeats)
    if len(counts) != x.rank:
        raise ModelError(f"repeats is {counts} for the shape {x.shape}; give one count per axis")
    for axis, count in enumerate(counts):
        before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x = x.unsqueeze(axis).expand((*before, count, extent, *after)).reshape((*before, count * extent, *after))
    return x


@op("Slice", since=10, counts=count_rules.slice_)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    chosen = range(starts.size) if axes is None else axes.ints()
    strides = [1] * starts.size if steps is None else steps.ints()
    if not starts.size == ends.size == len(set(map(x.axis, chosen))) == len(strides) or 0 in strides:
        raise ModelError("starts, ends, axes and steps do not agree; give one of each per axis, and no step of 0")
    backwards = []
    for axis, start, end, step in zip(chosen, starts.ints(), ends.ints(), strides):
        extent = x.shape[axis]
        part = range(extent)[max(start, -extent) : end : step]
        if step < 0 and len(part) > 1:
            backwards.append(axis)
        ascending = part if step > 0 else part[::-1]
        x = x.slice(axis, ascending[0], ascending[-1] + 1, min(abs(step), extent)) if part else x.slice(axis, 0, 0)
    return flip(x, backwards) if backwards else x


@op("Slice")
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return slice_(x, constant(starts, INT64), constant(ends, INT64), None if axes is None else constant(axes, INT64))


@op("Concat", counts=count_rules.concat)
def concat(first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    return concatenate([first, *rest], axis)


@op("Split", since=13, counts=count_rules.split)
def split(
    x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None, node: NodeInfo
) -> tuple[Tensor, ...]:
    if num_outputs not in (None, len(node.outputs)):
        raise ModelError(f"num_outputs is {num_outputs}, but it has {len(node.outputs)} outputs; make them agree")
    return split_by_attribute(x, axis=axis, split=None if sizes is None else sizes.ints(), node=node)


@op("Split")
def split_by_attribute(
    x: Tensor, *, axis: int = 0, split: Sequence[int] | None = None, node: NodeInfo
) -> tuple[Tensor, ...]:
    extent, count = x.shape[x.axis(axis)], len(node.outputs)
    share = -(-extent // count)
    return tuple(pieces(x, axis, split or [max(min(share, extent - share * part), 0) for part in range(count)]))


def pieces(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    if sum(sizes) != x.shape[x.axis(axis)] or min(sizes, default=0) < 0:
        raise ModelError(f"the sizes {list(sizes)} do not divide axis {axis} of {x.shape}; make them add up to it")
    x = x.shared()
    return [x.slice(axis, end - size, end) for size, end in zip(sizes, accumulate(sizes))]


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = image_shape(x)
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape((batch, blocksize, blocksize, depth, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, depth, blocksize, blocksize, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, depth, height * blocksize, width * blocksize))


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = image_shape(x)
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape((batch, channels * blocksize**2, rows, columns))


def image_shape(x: Tensor) -> tuple[int, ...]:
    if x.rank != 4:
        raise ModelError(f"the input has the shape {x.shape}; pass batch, channels, height and width")
    return x.shape
