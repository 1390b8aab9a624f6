"""The host has no accelerator, so it computes a chain's layer in one call, for the same tiles in the same order.

    chip   wait; barrier; gather t+1; start t+1; await t; store t-1; load t+2; finish t
    host   wait; barrier; compute t; store t-1; load t+2

Every transfer stays, of the chip's own bytes. The layer's constants are read from plain copies, behind the weights.
"""

from dataclasses import replace

from tilec.host.rewriting import MoreWeights, with_stages
from tilec.ir.graph import Nest, Operand
from tilec.ir.memories import Memory
from tilec.ir.schedule import Await, Barrier, Call, Home, Schedule, Span, Stage, Tile


def with_whole_layers(schedule: Schedule) -> Schedule:
    joiner = _Joiner(schedule)
    body = with_stages(schedule.body, joiner.stage)
    return replace(schedule, body=body, homes=joiner.homes, sizes=joiner.weights.sizes)


class _Joiner:
    def __init__(self, schedule: Schedule) -> None:
        self.homes, self.weights = dict(schedule.homes), MoreWeights(schedule)

    def stage(self, stage: Stage) -> Stage:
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
        box = tuple(ranges[access.plain_loop] for access in operand.accesses if access.plain_loop is not None)
        if len(box) == len(view.shape) > 1 and view.covers_buffer and all(map(_cuts_into_pieces, box)):
            return operand, self.weights.stacked(operand.buffer, box)
        home = self.homes[buffer] = Home(Memory.WEIGHTS, self.weights.place(buffer.nbytes))
        start, whole = home.offset + view.offset * buffer.dtype.itemsize, tuple(map(Span.whole, view.shape))
        tile = Tile(buffer, home.memory, start, whole, view.strides, view.steps)
        return replace(operand, view=replace(view, buffer=buffer)), tile


def _cuts_into_pieces(span: Span) -> bool:
    """Whether its tiles lie one after another."""
    return not span.first and span.divisor == 1 and [step for _, step in span.terms] in ([], [span.last + 1])


def _reach(operand: Operand) -> object:
    """What it may read. A part numbers the inputs that a lookup uses in its own way."""
    return operand.view, [replace(access, position=None) for access in operand.accesses]
