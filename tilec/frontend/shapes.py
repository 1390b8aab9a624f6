"""Shapes, and the operations that rearrange a tensor's elements by changing only its views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Generic, TypeVar, cast

from tilec.ir.errors import ModelError
from tilec.ir.view import Shape, View

Moved = TypeVar("Moved", bound="Shaped[Any]")


class Shaped(Generic[Moved]):
    """The shape operations of a Tensor. All go through `moved`, so a subclass that overrides it follows them all."""

    shape: Shape

    def moved(self, shape: Shape, change: Callable[[View], View | None]) -> Moved:
        """Apply `change` to every view. It answers None for one that must be copied to row-major order first."""
        raise NotImplementedError

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def axis(self, axis: int, rank: int | None = None) -> int:
        """`axis` counted from the front, among `rank` axes."""
        rank = self.rank if rank is None else rank
        if not -rank <= axis < rank:
            raise ModelError(f"axis {axis} does not exist in shape {self.shape}; use {-rank} to {rank - 1}")
        return int(axis) % rank

    def reshape(self, shape: Sequence[int]) -> Moved:
        """One extent may be -1."""
        known = prod(extent for extent in shape if extent != -1)
        target = tuple(self.size // known if extent == -1 and known else int(extent) for extent in shape)
        if prod(target) != self.size or min(target, default=0) < 0 or list(shape).count(-1) > 1:
            raise ModelError(f"shape {self.shape} cannot become {tuple(shape)}; keep its {self.size} elements")
        if target == self.shape:
            return cast(Moved, self)
        return self.moved(target, lambda view: view.reshape(target))

    def transpose(self, axes: Sequence[int]) -> Moved:
        order = [self.axis(axis) for axis in axes]
        if sorted(order) != list(range(self.rank)):
            raise ModelError(f"{list(axes)} is no permutation of the axes of {self.shape}; name each axis once")
        return self.moved(tuple(self.shape[axis] for axis in order), lambda view: view.permute(order))

    def move_axis(self, source: int, destination: int) -> Moved:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), source)
        return self.transpose(order)

    def expand(self, shape: Sequence[int]) -> Moved:
        """Broadcast to exactly `shape`."""
        target = tuple(map(int, shape))
        if broadcast_shape(self.shape, target) != target:
            raise ModelError(f"shape {self.shape} does not broadcast to {target}; make each extent equal or 1")
        if target == self.shape:
            return cast(Moved, self)
        return self.moved(target, lambda view: view.expand(target))

    def unsqueeze(self, *axes: int) -> Moved:
        """Insert axes of extent 1, numbered as in the result."""
        added = {self.axis(axis, self.rank + len(axes)) for axis in axes}
        if len(added) < len(axes):
            raise ModelError(f"axes {list(axes)} repeat an axis; name each once")
        old = iter(self.shape)
        return self.reshape([1 if axis in added else next(old) for axis in range(self.rank + len(axes))])

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Moved:
        """`range(start, stop, step)` of one axis, which must lie within it. For a negative step see `flip`."""
        ranges = [range(extent) for extent in self.shape]
        ranges[self.axis(axis)] = part = range(start, stop, step)
        if step < 1 or (part and not (start >= 0 and part[-1] < self.shape[axis])):
            raise ModelError(f"{start}:{stop}:{step} lies outside axis {axis} of {self.shape}; check the sizes")
        return self.moved(tuple(map(len, ranges)), lambda view: view.slice(ranges))

    def select(self, axis: int, index: int) -> Moved:
        """One position of an axis, without that axis."""
        axis = self.axis(axis)
        return cast(Moved, self.slice(axis, index, index + 1).reshape(self.shape[:axis] + self.shape[axis + 1 :]))


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    columns = [set(column) - {1} for column in zip(*aligned)]
    if any(len(column) > 1 for column in columns):
        listed = " and ".join(str(tuple(shape)) for shape in shapes)
        raise ModelError(f"the shapes {listed} do not broadcast; make each extent equal or 1")
    return tuple(column.pop() if column else 1 for column in columns)
