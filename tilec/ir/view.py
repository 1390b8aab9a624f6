"""Flat buffers and strided views of them. Reshape, Transpose, Slice and Expand only change the view."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tilec.ir.dtypes import Array, DType

Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: int
    name: str = ""
    data: Array | None = None  # Flat, for a constant.
    bounds: tuple[int, int] | None = None  # Of an integer buffer's values, where tighter than its type's.
    is_packed: bool = False  # Of weights that their file declares narrower than a byte. The chip stores them so.

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {self.dtype}, {self.size})"


@dataclass(eq=False, frozen=True)
class Counter:
    """The iteration number of a `Repeat`, from 0 to below `limit`."""

    limit: int


@dataclass(frozen=True)
class View:
    """Element `i` lies at `offset + sum(i * strides)`, plus `stride * counter` for each of `steps`."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    steps: tuple[tuple[Counter, int], ...] = ()

    @staticmethod
    def dense(buffer: Buffer, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        """All of `buffer`, with axes stored in `order`, outermost first."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride *= shape[axis]
        return View(buffer, tuple(shape), tuple(strides))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def order(self) -> Shape:
        """Axes from outermost to innermost in memory. Broadcast and one-element axes come first."""
        moves = [extent > 1 and stride > 0 for extent, stride in zip(self.shape, self.strides)]
        return tuple(sorted(range(len(moves)), key=lambda axis: (moves[axis], -self.strides[axis] * moves[axis])))

    @property
    def distinct_size(self) -> int:
        return prod(extent for extent, stride in zip(self.shape, self.strides) if stride)

    @property
    def is_row_major(self) -> bool:
        dense = View.dense(self.buffer, self.shape).strides
        return all(extent == 1 or mine == other for extent, mine, other in zip(self.shape, self.strides, dense))

    @property
    def covers_buffer(self) -> bool:
        """Whether it holds each element of its buffer exactly once."""
        return self.size == self.buffer.size and not self.steps and self.permute(self.order).is_row_major

    def permute(self, axes: Sequence[int]) -> View:
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def expand(self, shape: Shape) -> View:
        added = len(shape) - len(self.shape)
        kept = tuple(stride if old == new else 0 for old, new, stride in zip(self.shape, shape[added:], self.strides))
        return replace(self, shape=shape, strides=(0,) * added + kept)

    def slice(self, ranges: Sequence[range]) -> View:
        """One range per axis, each with a positive step."""
        return replace(
            self,
            shape=tuple(map(len, ranges)),
            strides=tuple(stride * part.step for stride, part in zip(self.strides, ranges)),
            offset=self.offset + sum(stride * part.start for stride, part in zip(self.strides, ranges)),
        )

    def at_step(self, counter: Counter, reverse: bool) -> View:
        """The item of the first axis that the current iteration selects."""
        stride = self.strides[0]
        offset = self.offset + (stride * (self.shape[0] - 1) if reverse else 0)
        step = ((counter, -stride if reverse else stride),) if stride else ()
        return View(self.buffer, self.shape[1:], self.strides[1:], offset, self.steps + step)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in a new shape, or None if strides cannot express that."""
        runs: list[list[int]] = []  # [extent, stride] of each run of axes that step through memory as one.
        for extent, stride in zip(self.shape, self.strides):
            if extent != 1 and runs and runs[-1][1] == extent * stride:
                runs[-1] = [runs[-1][0] * extent, stride]
            elif extent != 1:
                runs.append([extent, stride])
        strides = [0] * len(shape)
        for axis in reversed(range(len(shape))):
            if shape[axis] > 1 and self.size:
                extent, strides[axis] = runs.pop()
                if extent % shape[axis]:
                    return None
                if extent > shape[axis]:
                    runs.append([extent // shape[axis], strides[axis] * shape[axis]])
        return replace(self, shape=shape, strides=tuple(strides))

    def array(self, flat: Array, counters: Mapping[Counter, int] | None = None) -> Array:
        """This view of `flat`, which holds the buffer's elements."""
        if self.size == 0:
            return np.empty(self.shape, flat.dtype)
        offset = self.offset + sum(stride * (counters or {})[counter] for counter, stride in self.steps)
        strides = tuple(stride * flat.itemsize for stride in self.strides)
        if flat.dtype.hasobject:
            return np.lib.stride_tricks.as_strided(flat[offset:], self.shape, strides)
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), offset * flat.itemsize, strides)
