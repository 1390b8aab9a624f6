"""The host has no accelerator, so it computes a chain's layer in one call, for the same tiles in the same order.

    chip   wait; barrier; gather t+1; start t+1; await t; store t-1; load t+2; finish t
    host   wait; barrier; compute t; store t-1; load t+2

Every transfer stays, of the chip's own bytes. The layer's constants are read from plain copies, behind the weights.
"""

from dataclasses import replace
from math import prod

from tilec.ir.graph import Nest, Operand
from tilec.ir.memories import Memory
from tilec.ir.schedule import Await, Barrier, Call, Home, Rerun, Schedule, Span, Stage, Tile

_ALIGNMENT = 64


def with_whole_layers(schedule: Schedule) -> Schedule:
    joiner = _Joiner(schedule)
    return replace(schedule, body=joiner.items(schedule.body), homes=joiner.homes, sizes=joiner.sizes)


class _Joiner:
    def __init__(self, schedule: Schedule) -> None:
        self.homes, self.sizes = dict(schedule.homes), dict(schedule.sizes)

    def items(self, items: tuple[Stage | Rerun, ...]) -> tuple[Stage | Rerun, ...]:
        return tuple(self._stage(x) if isinstance(x, Stage) else replace(x, body=self.items(x.body)) for x in items)

    def _stage(self, stage: Stage) -> Stage:
        if not any(call.chain for call in stage.calls):
            return stage
        calls = [self._joined([x for x in stage.calls if x.whole is last.whole]) for last in stage.last_calls]
        prologue, body = (
            [x for x in steps if not isinstance(x, Call | Await)] for steps in (stage.prologue, stage.body)
        )
        arrived = body.index(Barrier()) + 1
        return replace(stage, prologue=tuple(prologue), body=(*body[:arrived], *calls, *body[arrived:]))

    def _joined(self, parts: list[Call]) -> Call:
        first, last, layer = parts[0], parts[-1], parts[-1].whole.plain
        call = replace(last, method=last.whole, trigger=replace(last.trigger, shift=0), chain=None)
        if last.chain is None:
            return call
        assert isinstance(layer, Nest)
        shared = last.chain.shared_loops
        ranges = last.ranges[:shared] + tuple(Span.whole(loop.extent) for loop in layer.loops[shared:])
        operands, tiles = list(layer.inputs), []
        for number, operand in enumerate(layer.inputs):
            if operand.buffer.is_constant:
                operands[number], tile = self._plain_copy(operand, ranges)
            else:  # The last part reads it, or else it is the data that the first one starts from.
                alike = (tile for x, tile in zip(last.layer.inputs, last.inputs) if _reach(x) == _reach(operand))
                tile = next(alike, first.inputs[0])
            tiles.append(tile)
        return replace(call, layer=replace(layer, inputs=tuple(operands)), ranges=ranges, inputs=tuple(tiles))

    def _plain_copy(self, operand: Operand, ranges: tuple[Span, ...]) -> tuple[Operand, Tile]:
        buffer, view = replace(operand.buffer), operand.view
        offset = -(-self.sizes[Memory.WEIGHTS] // _ALIGNMENT) * _ALIGNMENT
        self.homes[buffer], self.sizes[Memory.WEIGHTS] = Home(Memory.WEIGHTS, offset), offset + buffer.nbytes
        start, whole = offset + view.offset * buffer.dtype.itemsize, tuple(map(Span.whole, view.shape))
        tile = Tile(buffer, Memory.WEIGHTS, start, whole, view.strides, view.steps)
        loops = [access.plain_loop for access in operand.accesses]
        box = tuple(ranges[loop] for loop in loops if loop is not None)
        if len(box) == len(whole) > 1 and box[1:] == whole[1:] and view.covers_buffer and view.is_row_major:
            tile = _in_slots(tile, box) or tile
        return replace(operand, view=replace(view, buffer=buffer)), tile


def _in_slots(home: Tile, box: tuple[Span, ...]) -> Tile | None:
    """Tiles of whole rows already lie one after another. As such, a kernel can have them in the order it likes."""
    rows, size = box[0], box[0].last + 1
    if rows.first or rows.floor or [step for _, step in rows.terms] not in ([], [size]):
        return None
    period, slots = (rows.terms[0][0].period, rows.terms[0][0].count) if rows.terms else (1, 1)
    slot_bytes = size * prod(span.ceiling for span in box[1:]) * home.itemsize
    return replace(home, box=box, strides=None, period=period, slots=slots, slot_bytes=slot_bytes)


def _reach(operand: Operand) -> object:
    """What it may read. A part numbers the inputs that a lookup uses in its own way."""
    return operand.view, [replace(access, position=None) for access in operand.accesses]
