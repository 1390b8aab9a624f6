"""Writes a placed choice down as a Schedule: which transfer starts, and is awaited, when.

With one buffer, each tile goes through `wait; barrier; call; barrier; store it; load the next`. With two, it is
`wait; barrier; store the one before; load the next; call`. A tile in L3 has its L2 tile fetched one L2 tile ahead.
An accelerator, and whatever feeds it, is one more tile ahead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilec.ir.dtypes import UINT8
from tilec.ir.engine import Chain
from tilec.ir.graph import Nest, Node, Repeat
from tilec.ir.memories import PATHS, PREFETCHES, Channel, Memory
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

_Parts = tuple[list[Step], list[Step], list[Step]]  # What is particular to a prologue, a body and an epilogue.
_WAIT = Wait(Channel.TILES)


def write_schedule(timeline: Timeline, choice: Choice, layout: Layout, target: Target) -> Schedule:
    writers = [_StageWriter(timeline, number, option, layout, target) for number, option in enumerate(choice.options)]
    stages = {
        timeline.layers[writer.option.group.last]: writer.stage(following)
        for writer, following in zip(writers, [*writers[1:], None])
    }

    def body(nodes: Sequence[Node]) -> Iterator[Stage | Rerun]:
        for node in nodes:
            if isinstance(node, Repeat):
                condition = _home(node.condition, layout) if node.condition else None
                # The second barrier keeps the first core from reusing the flag's byte before the others have read it.
                head = (Barrier(), ReadFlag(), Barrier()) if condition else ()
                yield Rerun(node.counter, condition, tuple(body(node.body)), head, node.position)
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
        self._leading_moves: list[Move] = []
        self._kept_moves: list[Move] = []
        self._tiles: list[Tile] = []  # What the kernels use, for each stream.
        for which, stream in enumerate(option.group.streams):
            tile = _home(stream.view, layout)
            while (path := PATHS.get(tile.memory)) and (near := self._area(path.near.name.lower(), which, tile.buffer)):
                link, channel = target.link_from(tile.memory), path.loads if stream.inbound else path.stores
                limits = link.max_bytes, link.max_row_bytes, link.max_stride_bytes
                move = Move(near, tile, stream.inbound, channel, *limits)
                if which in option.tiling.style.kept:
                    self._kept_moves.append(move)
                else:
                    self._moves.append(move)
                    self._leading_moves += [move] * stream.leads
                tile = near
            self._tiles.append(tile)
        # The DMA queues few commands. With the largest last, the first core waits least for a free place.
        for moves in (self._moves, self._leading_moves):
            moves.sort(key=lambda move: move.near.slot_bytes)
        early = [move for move in self._moves if move.far.memory == Memory.WEIGHTS]
        self.prefetched = early if option.prefetched else []

    def _area(self, role: str, which: int | Buffer | None, buffer: Buffer) -> Tile | None:
        key = (self._number, role, which)
        if (area := self._layout.areas.get(key)) is None:
            return None
        offset = self._layout.offsets[key]
        return Tile(buffer, area.memory, offset, area.box, None, (), area.period, area.slots, area.slot_bytes)

    def _calls(self) -> Iterator[Call]:
        group, root = self.option.group, self.option.group.root
        fused = {buffer: self._area("fused", buffer, buffer) for buffer in group.internal}
        scratch = self._area("scratch", None, Buffer(UINT8, 0, "scratch"))
        methods = [(part, x if isinstance(x, Chain) else None) for x in group.methods for part in x.parts]
        for order, (part, (method, chain)) in enumerate(zip(group.parts, methods)):
            layer, ranges, partial = part.layer, self._loops.box(part.box), None
            tiles = tuple(
                fused.get(operand.buffer) or self._tiles[group.stream_of(order, number)]
                for number, operand in enumerate(layer.inputs + layer.outputs)
            )
            if layer is root and isinstance(root, Nest) and root.term is not None:
                partial = self._area("partial", None, Buffer(root.term.dtype, 0, "partial sums"))
            name, trigger = self._timeline.name_at(part.position), Trigger(0, self._loops.period(ranges))
            inputs, outputs = tiles[: len(layer.inputs)], tiles[len(layer.inputs) :]
            own_scratch = scratch if self._loops.scratch_bytes(part) else None
            yield Call(name, method, layer, ranges, inputs, outputs, partial, own_scratch, trigger, chain)

    def _starts(self, channel: Channel, inbound: bool, shift: int, moves: Sequence[Move] | None = None) -> list[Move]:
        """The moves for tile `t + shift`: a load if its operand changes there, a store if it is complete there."""
        return [
            replace(move, trigger=Trigger(shift, move.near.period, 0 if inbound else move.near.period - 1))
            for move in (self._moves if moves is None else moves)
            if (move.channel, move.inbound) == (channel, inbound)
        ]

    def _repeated(self, channel: Channel, inbound: bool, shift: int, moves: Sequence[Move]) -> list[Move]:
        """Those of `_starts` that happen more than once."""
        return [move for move in self._starts(channel, inbound, shift, moves) if move.near.period < self._loops.tiles]

    def _next_l2_tiles(self, shift: int, among: Sequence[Move]) -> list[Step]:
        """As tile `t + shift` enters an L2 tile: await that one, and fetch the one after it."""
        moves = self._repeated(Channel.L3_IN, True, shift, among)
        waits = [Wait(Channel.L3_IN, Trigger(shift, min(move.near.period for move in moves)))] if moves else []
        return [*waits, *(replace(move, trigger=Trigger(shift + move.near.period, move.near.period)) for move in moves)]

    def _flush_l2_tiles(self, shift: int) -> list[Step]:
        """Send out the L2 tile that `t + shift` completed, once the one before it has left."""
        moves = self._repeated(Channel.L3_OUT, False, shift, self._moves)
        return [*(Wait(Channel.L3_OUT, move.trigger) for move in moves), *moves]

    def _loads(self, shift: int, moves: Sequence[Move]) -> list[Step]:
        return [*self._next_l2_tiles(shift, moves), *self._repeated(Channel.TILES, True, shift, moves)]

    def _stores(self, shift: int) -> list[Step]:
        return [*self._flush_l2_tiles(shift - 1), *self._starts(Channel.TILES, False, shift)]

    def _kept_loads(self, channel: Channel) -> list[Step]:
        once = Trigger(0, self._loops.tiles, first_step=self._timeline.counter_at(self.option.group.last))
        moves = [replace(move, channel=channel, trigger=once) for move in self._kept_moves]
        return [*moves, Wait(channel, once)] if moves else []

    def _first_loads(self) -> list[Step]:
        steps: list[Step] = list(self._starts(Channel.L3_IN, True, 0))
        if steps:
            steps += [Wait(Channel.L3_IN), *(s for s in self._next_l2_tiles(0, self._moves) if isinstance(s, Move))]
        early = {move.near for move in self.prefetched}
        return steps + [move for move in self._starts(Channel.TILES, True, 0) if move.near not in early]

    def stage(self, following: "_StageWriter | None") -> Stage:
        tiles, ahead = self._loops.tiles, following.prefetched if following else []
        own, channel = PREFETCHES[self._number % 2], PREFETCHES[(self._number + 1) % 2]
        prefetch = [replace(move, channel=channel, trigger=self._last, for_next_stage=True) for move in ahead]
        first, top = self._kept_loads(own) + self._first_loads(), list[Step]()
        if following and 2 * following.option.cost.early_cycles > self.option.cost.idle_cycles:
            # Where the DMA sets the pace, it gets its next commands before it has finished the last.
            (first if tiles == 1 else top).extend(prefetch)
            prefetch = []
        first += [Wait(own)] * bool(self.prefetched)
        if tiles == 1 or not self.option.tiling.style.double:
            prologue, body, epilogue = self._with_one_buffer(prefetch)
        elif self.option.group.leading:
            prologue, body, epilogue = self._with_accelerator_ahead(prefetch)
        else:
            prologue, body, epilogue = self._with_two_buffers(prefetch)
        epilogue.append(_WAIT)
        if flushes := self._starts(Channel.L3_OUT, False, 0):
            epilogue += [*flushes, Wait(Channel.L3_OUT)]
        return with_batches(Stage(tiles, (*first, *prologue), (*top, _WAIT, Barrier(), *body), tuple(epilogue)))

    @property
    def _last(self) -> Trigger:
        return Trigger(0, self._loops.tiles, self._loops.tiles - 1)

    def _with_one_buffer(self, prefetch: Sequence[Step]) -> _Parts:
        """The prefetch is issued while an accelerator runs, or else before the cores start."""
        work = _in_turn(list(self._calls()))
        spot = next((place for place, step in enumerate(work) if isinstance(step, Await)), 0)
        work[spot:spot] = prefetch
        stores = self._starts(Channel.TILES, False, 0)
        return [], [*self._flush_l2_tiles(-1), *work, Barrier(), *stores, *self._loads(1, self._moves)], []

    def _with_two_buffers(self, prefetch: Sequence[Step]) -> _Parts:
        stores = [*self._flush_l2_tiles(-2), *self._repeated(Channel.TILES, False, -1, self._moves)]
        body = [*stores, *self._loads(1, self._moves), *prefetch, *_in_turn(list(self._calls()))]
        return [], body, [_WAIT, Barrier(), *self._stores(0)]

    def _with_accelerator_ahead(self, prefetch: Sequence[Step]) -> _Parts:
        calls, count = list(self._calls()), self.option.group.leading
        *starting, job_done = _in_turn(calls[:count])
        assert isinstance(job_done, Await)
        prologue = [_WAIT, Barrier(), *self._loads(1, self._leading_moves), *starting]
        starts: list[Step] = [replace(step, trigger=replace(step.trigger, shift=1)) for step in starting]
        other_moves = [move for move in self._moves if move not in self._leading_moves]
        loads = [*self._loads(1, other_moves), *self._loads(2, self._leading_moves)]
        if self.option.cost.dma_cycles > self.option.cost.compute_cycles:  # Then the DMA gets its next work first.
            body, loads = [job_done, *loads, *starts], []
        else:
            waits = replace(job_done, trigger=Trigger(1), but_latest=True), replace(job_done, trigger=self._last)
            body = [*starts, *waits]
        if count == len(calls):
            return prologue, [*body, *self._stores(0), *loads, *prefetch], []
        body += [Barrier(), *self._stores(-1), *loads, *prefetch, *_in_turn(calls[count:])]
        return prologue, body, [_WAIT, Barrier(), *self._stores(0)]


def _in_turn(calls: Sequence[Call]) -> list[Step]:
    """Each call is over before the next starts."""
    steps: list[Step] = []
    for call in calls:
        steps.append(call)
        if call.method.is_awaited:
            steps.append(Await(call.method, call.trigger))
        if call is not calls[-1]:
            steps.append(Barrier(call.trigger))
    return steps
