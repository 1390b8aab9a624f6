"""What the host's passes over a schedule share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from tilec.ir.expr import Expr, const
from tilec.ir.memories import Memory
from tilec.ir.schedule import Call, Move, Rerun, Schedule, Span, Stage, Step, Tile
from tilec.ir.view import Buffer

CACHE_LINE = 64
Body = tuple[Stage | Rerun, ...]


@dataclass(frozen=True)
class Counted(Move):
    """It is counted, but copies nothing: the kernels use the far side."""


@dataclass(frozen=True, eq=False)
class Stacked(Tile):
    """Every tile of a constant has a slot, filled before the first run. A kernel can have it in any order."""

    def address(self, t: Expr, position: Sequence[Expr] | None = None) -> Expr:
        slot = const(0)
        for digit in (digit for span in self.box for digit, _ in span.terms):
            slot = slot * digit.count + digit.at(t)
        return Tile(self.buffer, self.memory, self.offset, self.box).address(t, position) + slot * self.slot_bytes


class MoreWeights:
    """Hands out places behind a schedule's weights."""

    def __init__(self, schedule: Schedule) -> None:
        self.sizes = dict(schedule.sizes)

    def place(self, size: int) -> int:
        offset = in_lines(self.sizes[Memory.WEIGHTS])
        self.sizes[Memory.WEIGHTS] = offset + size
        return offset

    def stacked(self, buffer: Buffer, box: tuple[Span, ...]) -> Stacked:
        slots = prod(digit.count for span in box for digit, _ in span.terms)
        size = in_lines(prod(span.max_extent for span in box) * buffer.dtype.itemsize)
        return Stacked(buffer, Memory.WEIGHTS, self.place(slots * size), box, slots=slots, slot_bytes=size)


def in_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def steps_of(stage: Stage) -> Iterator[Step]:
    return (step for steps, _ in stage.parts for step in steps)


def conditions_in(body: Body) -> list[Tile]:
    reruns = [item for item in body if isinstance(item, Rerun)]
    return [tile for x in reruns for tile in (*filter(None, [x.condition]), *conditions_in(x.body))]


def with_stages(body: Body, change: Callable[[Stage], Stage]) -> Body:
    return tuple(change(x) if isinstance(x, Stage) else replace(x, body=with_stages(x.body, change)) for x in body)


def with_steps(body: Body, change: Callable[[Step], Step]) -> Body:
    return with_stages(body, lambda stage: Stage(stage.tiles, *(tuple(map(change, x)) for x, _ in stage.parts)))


def tiles_of(step: Step) -> list[Tile]:
    """Those that it touches."""
    if isinstance(step, Call):
        return [*step.inputs, *step.outputs, *filter(None, [step.partial])]
    return [step.near, step.far] if isinstance(step, Move) and not isinstance(step, Counted) else []


def with_tiles(step: Step, change: Callable[[Tile], Tile]) -> Step:
    if isinstance(step, Call):
        inputs, outputs = tuple(map(change, step.inputs)), tuple(map(change, step.outputs))
        return replace(step, inputs=inputs, outputs=outputs, partial=step.partial and change(step.partial))
    if isinstance(step, Move) and not isinstance(step, Counted):
        return replace(step, near=change(step.near), far=change(step.far))
    return step
