"""Writes a placed choice down as a Schedule: which transfer starts, and is awaited, when.

With one buffer, each tile goes through `wait; barrier; call; barrier; store it; load the next`. With two, it is
`wait; barrier; store the one before; load the next; call`. A tile in L3 has its L2 tile fetched one L2 tile ahead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilec.ir.dtypes import UINT8
from tilec.ir.graph import Nest, Node, Repeat
from tilec.ir.memories import PATHS, Channel, Memory
from tilec.ir.schedule import (
    Await,
    Barrier,
    Call,
    Move,
    ReadFlag,
    Rerun,
    Schedule,
    Span,
    Stage,
    Step,
    Tile,
    Trigger,
    Wait,
)
from tilec.ir.target import Target
from tilec.ir.view import Buffer, View
from tilec.planner.batches import with_batches
from tilec.planner.layout import Layout
from tilec.planner.options import Option
from tilec.planner.solver import Choice
from tilec.planner.spans import TileLoops
from tilec.planner.timeline import Timeline


def write_schedule(timeline: Timeline, choice: Choice, layout: Layout, target: Target) -> Schedule:
    writers = [_StageWriter(timeline, number, option, layout, target) for number, option in enumerate(choice.options)]
    stages = {
        timeline.layers[writer.option.group.last]: writer.stage(following.prefetched if following else [])
        for writer, following in zip(writers, [*writers[1:], None])
    }

    def body(nodes: Sequence[Node]) -> Iterator[Stage | Rerun]:
        for node in nodes:
            if isinstance(node, Repeat):
                condition = _home(node.condition, layout) if node.condition else None
                # The second barrier keeps the first core from reusing the flag's byte before the others have read it.
                head = (Barrier(), ReadFlag(), Barrier()) if condition else ()
                yield Rerun(node.counter, condition, tuple(body(node.body)), head)
            elif node in stages:
                yield stages[node]

    return Schedule(timeline.graph, target, tuple(body(timeline.nodes)), layout.homes, layout.sizes)


def _home(view: View, layout: Layout) -> Tile:
    home = layout.homes[view.buffer]
    offset = home.offset + view.offset * view.buffer.dtype.itemsize
    return Tile(view.buffer, home.memory, offset, tuple(map(Span.whole, view.shape)), view.strides, view.steps)


class _StageWriter:
    def __init__(self, timeline: Timeline, number: int, option: Option, layout: Layout, target: Target) -> None:
        self._timeline, self._number, self.option, self._layout = timeline, number, option, layout
        self._loops = TileLoops.of(option)
        self._moves: list[Move] = []
        self._tiles: list[Tile] = []  # What the kernels use, for each stream.
        for which, stream in enumerate(option.group.streams):
            tile = _home(stream.view, layout)
            while (path := PATHS.get(tile.memory)) and (near := self._area(path.near.name.lower(), which, tile.buffer)):
                link, channel = target.link_from(tile.memory), path.loads if stream.inbound else path.stores
                limits = link.max_bytes, link.max_row_bytes, link.max_stride_bytes
                self._moves.append(Move(near, tile, stream.inbound, channel, *limits))
                tile = near
            self._tiles.append(tile)
        early = [move for move in self._moves if move.far.memory == Memory.WEIGHTS]
        self.prefetched = early if option.prefetched else []

    def _area(self, role: str, which: int | Buffer | None, buffer: Buffer) -> Tile | None:
        key = (self._number, role, which)
        if (area := self._layout.areas.get(key)) is None:
            return None
        offset = self._layout.offsets[key]
        return Tile(buffer, area.memory, offset, area.box, None, (), area.period, area.slots, area.slot_bytes)

    def _calls(self) -> Iterator[Step]:
        group, root = self.option.group, self.option.group.root
        fused = {buffer: self._area("fused", buffer, buffer) for buffer in group.internal}
        scratch = self._area("scratch", None, Buffer(UINT8, 0, "scratch"))
        for member, method in zip(group.members, group.methods):
            layer, ranges, partial = member.layer, self._loops.box(member.box), None
            tiles = tuple(
                fused.get(operand.buffer) or self._tiles[group.stream_of(member, number)]
                for number, operand in enumerate(layer.inputs + layer.outputs)
            )
            if layer is root and isinstance(root, Nest) and root.term is not None:
                partial = self._area("partial", None, Buffer(root.term.dtype, 0, "partial sums"))
            name = self._timeline.name_at(member.position)
            inputs, trigger = len(layer.inputs), Trigger(0, self._loops.period(ranges))
            own_scratch = scratch if self._loops.scratch_bytes(member, method) else None
            yield Call(name, method, layer, ranges, tiles[:inputs], tiles[inputs:], partial, own_scratch, trigger)
            if method.is_awaited:
                yield Await(method, trigger)
            if layer is not root:
                yield Barrier(trigger)

    def _starts(self, channel: Channel, inbound: bool, shift: int) -> list[Move]:
        """The moves for tile `t + shift`: a load if its operand changes there, a store if it is complete there."""
        return [
            replace(move, trigger=Trigger(shift, move.near.period, 0 if inbound else move.near.period - 1))
            for move in self._moves
            if (move.channel, move.inbound) == (channel, inbound)
        ]

    def _repeated(self, channel: Channel, inbound: bool, shift: int) -> list[Move]:
        """Those of `_starts` that happen more than once."""
        return [move for move in self._starts(channel, inbound, shift) if move.near.period < self._loops.tiles]

    def _next_l2_tiles(self, shift: int) -> list[Step]:
        """As tile `t + shift` enters an L2 tile: await that one, and fetch the one after it."""
        moves = self._repeated(Channel.L3_IN, True, shift)
        waits = [Wait(Channel.L3_IN, Trigger(shift, min(move.near.period for move in moves)))] if moves else []
        return [*waits, *(replace(move, trigger=Trigger(shift + move.near.period, move.near.period)) for move in moves)]

    def _flush_l2_tiles(self, shift: int) -> list[Step]:
        """Send out the L2 tile that `t + shift` completed, once the one before it has left."""
        moves = self._repeated(Channel.L3_OUT, False, shift)
        return [*(Wait(Channel.L3_OUT, move.trigger) for move in moves), *moves]

    def stage(self, ahead: Sequence[Move]) -> Stage:
        tiles, wait = self._loops.tiles, Wait(Channel.TILES)
        prologue: list[Step] = list(self._starts(Channel.L3_IN, True, 0))
        if prologue:
            prologue += [Wait(Channel.L3_IN), *(s for s in self._next_l2_tiles(0) if isinstance(s, Move))]
        early = {move.near for move in self.prefetched}
        prologue += [move for move in self._starts(Channel.TILES, True, 0) if move.near not in early]
        prologue += [Wait(Channel.PREFETCH)] if early else []
        last = Trigger(0, tiles, tiles - 1)
        prefetch = [replace(move, channel=Channel.PREFETCH, trigger=last, for_next_stage=True) for move in ahead]
        loads = [*self._next_l2_tiles(1), *self._repeated(Channel.TILES, True, 1)]
        body: list[Step] = [wait, Barrier()]
        if self.option.tiling.style.double and tiles > 1:
            body += [*self._flush_l2_tiles(-2), *self._repeated(Channel.TILES, False, -1), *loads]
            body += [*prefetch, *self._calls()]
            epilogue = [wait, Barrier(), *self._flush_l2_tiles(-1), *self._starts(Channel.TILES, False, 0), wait]
        else:
            body += [*self._flush_l2_tiles(-1), *prefetch, *self._calls(), Barrier()]
            body += [*self._starts(Channel.TILES, False, 0), *loads]
            epilogue = [wait]
        if flushes := self._starts(Channel.L3_OUT, False, 0):
            epilogue += [*flushes, Wait(Channel.L3_OUT)]
        return with_batches(Stage(tiles, tuple(prologue), tuple(body), tuple(epilogue)))
