"""Operators that need statements: sorting, scattering, elimination. They tile over their batch axes only."""

from collections.abc import Callable, Sequence
from typing import Any

from tilec.frontend.builder import current
from tilec.frontend.nests import finish
from tilec.frontend.tensor import Tensor, full
from tilec.ir.dtypes import BOOL, DType, compute_type
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, as_expr, const
from tilec.ir.graph import Access, Loop, Operand, Routine, element, loop_index
from tilec.ir.statements import Code
from tilec.ir.view import View


class Cells:
    """One batch item of a routine's operand, indexed like an array. Out of range is an index error."""

    def __init__(self, code: Code, number: int, view: View, batch: Sequence[Expr]) -> None:
        self._code, self._number, self._view, self._batch = code, number, view, batch
        self.shape = view.shape[len(batch) :]
        self.dtype = compute_type(view.buffer.dtype)

    def _element(self, index: Any) -> Expr:
        places = [*self._batch, *map(as_expr, index if isinstance(index, tuple) else (index,))]
        assert len(places) == len(self._view.shape)
        return element(self._number, self._view.buffer.dtype, [places[axis] for axis in self._view.order])

    def __getitem__(self, index: Any) -> Expr:
        return self._element(index).cast(self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._code.set(self._element(index), as_expr(value, self.dtype).cast(self.dtype))


def routine(
    body: Callable[..., object],
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[Sequence[int], DType]],
    *,
    batch_rank: int = 0,
) -> list[Tensor]:
    """Run `body(code, *inputs, *outputs)` once per batch item, with a `Cells` for each operand.

    All operands share their first `batch_rank` extents, except that every item sees an input of extent 1.
    Outputs start as zeros; a spare one serves as scratch.
    """
    for shape, _ in outputs:
        if min(shape, default=0) < 0:
            raise ModelError(f"its result would have the shape {tuple(shape)}; use no negative size")
    builder, code = current(), Code("r")
    sources = [x.unbroadcast_view for x in inputs]
    targets = [builder.allocate(dtype, shape) for shape, dtype in outputs]
    if not any(view.size for view in targets):
        return [full(shape, 0, dtype) for shape, dtype in outputs]
    views = [view if view.size else _placeholder(view, batch_rank) for view in sources + targets]
    batch = [axis for axis in range(batch_rank) if views[-1].shape[axis] > 1]

    def loop_of(view: View, axis: int) -> int | None:
        return batch.index(axis) if axis in batch and view.shape[axis] > 1 else None

    def item(view: View) -> list[Expr]:
        return [const(0) if (loop := loop_of(view, axis)) is None else loop_index(loop) for axis in range(batch_rank)]

    cells = [Cells(code, number, view, item(view)) for number, view in enumerate(views)]
    for output in cells[len(inputs) :]:
        with code.loops(output.shape) as index:
            output[tuple(index)] = 0
    for cell, view in zip(cells, sources + targets):
        cell.shape = view.shape[batch_rank:]
    body(code, *cells)

    def operand(view: View) -> Operand:
        axes = view.order
        accesses = (
            Access.whole(view.shape[axis]) if (loop := loop_of(view, axis)) is None else Access.along(loop)
            for axis in axes
        )
        return Operand(view.permute(axes), tuple(accesses))

    loops = tuple(Loop(f"b{axis}", views[-1].shape[axis]) for axis in batch)
    operands = tuple(map(operand, views))
    draft = Routine(builder.source, loops, operands[: len(inputs)], operands[len(inputs) :], code.block)
    return finish(draft, targets)


def require(condition: Tensor) -> None:
    """Stop the run with an index error unless the Boolean scalar `condition` holds."""

    def check(code: Code, holds: Cells, _: Cells) -> None:
        code.require(holds[()])

    if not (condition.is_constant and condition.item()):
        current().guards.append(routine(check, [condition.reshape(())], [((), BOOL)])[0].view.buffer)


def _placeholder(view: View, batch_rank: int) -> View:
    """Stands in for an empty operand, which the body never touches."""
    shape = view.shape[:batch_rank] + (1,) * (len(view.shape) - batch_rank)
    if view.buffer.is_constant:
        return full(shape, 0, view.buffer.dtype).view
    return current().allocate(view.buffer.dtype, shape)
