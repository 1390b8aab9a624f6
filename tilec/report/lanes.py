"""When the cores, the accelerator, the DMA and L3 are busy.

The schedule's steps are played in order, each call and transfer taking what the cost model gives it. Each stage is then
stretched to its predicted cycles, so a stage in a loop shows one step across the time of all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.memories import Channel, Memory
from tilec.ir.schedule import TILE, Await, Call, Move, Span, Stage, Step, Wait
from tilec.ir.transfers import over_tiles
from tilec.ir.view import Buffer
from tilec.planner.footprints import Footprints, StreamCost
from tilec.planner.planning import Planned
from tilec.planner.spans import TileLoops
from tilec.plans.results import buffer_labels

CORES, DMA, L3 = "cores", "DMA", "L3"
_MOST_BARS = 2500  # In a lane; a browser is slow to draw more.
_Route = tuple[Buffer, bool, tuple[Span, ...], bool]  # Whether it is inbound, the box, and whether it ends in L3.


@dataclass(frozen=True)
class Busy:
    start: float
    cycles: float
    what: str
    kind: str  # "work", "load" or "store".


def lanes(planned: Planned, starts: Sequence[int]) -> dict[str, list[Busy]]:
    """`starts` has each stage's first cycle, then the end."""
    player, target, played = _Player(planned), planned.schedule.target, [0.0]
    for stage, option in zip(planned.schedule.stages, planned.choice.options):
        player.now += target.cluster.stage_cycles + sum(method.start_cycles() for method in option.group.methods)
        player.play(stage)
        played.append(player.now)
    found = {}
    for lane, bars in player.bars.items():
        begins, ends = (np.interp([bar[side] for bar in bars], played, starts) for side in (0, 1))
        found[lane] = list(_thinned(begins, ends - begins, bars, starts))
    return found


def _thinned(begins: Array, cycles: Array, bars: Sequence["_Bar"], starts: Sequence[int]) -> Iterator[Busy]:
    """Where a stage has too many, neighbours become one bar as long as they are together."""
    edges = np.searchsorted(begins, [*starts[:-1], np.inf])
    counts = np.diff(edges)
    share = max(_MOST_BARS // max(int(np.count_nonzero(counts)), 1), 2) if len(bars) > _MOST_BARS else _MOST_BARS
    for first, count in zip(edges.tolist(), counts.tolist()):
        size = max(-(-count // share), 1)
        for place in range(first, first + count, size):
            stop = min(place + size, first + count)
            *_, describe, tile, kind = bars[place]
            what = describe(tile) + (f", and the next {stop - place - 1:,}" if stop > place + 1 else "")
            yield Busy(float(begins[place]), float(cycles[place:stop].sum()), what, kind)


_Bar = tuple[float, float, Callable[[int], str], int, str]  # From, to, its text for a tile, that tile, its kind.


class _Player:
    def __init__(self, planned: Planned) -> None:
        self._target, self._labels = planned.schedule.target, buffer_labels(planned.schedule)
        self._costs = dict(_transfer_costs(planned))
        self.now = 0.0  # Of the first core.
        self.bars: dict[str, list[_Bar]] = {CORES: [], DMA: []}
        self._done = defaultdict[Channel, float](float)

    def play(self, stage: Stage) -> None:
        for steps, numbers in stage.parts:
            tiles = np.arange(numbers.start, numbers.stop)
            actions = [
                (action, over_tiles(step.trigger.fires(TILE, stage.tiles), tiles).tolist())
                for step in steps
                if (action := self._action(step, stage))
            ]
            for place, t in enumerate(numbers):
                for action, fires in actions:
                    if fires[place]:
                        action(t)
                self.now += self._target.cluster.tile_cycles * (steps is stage.body)

    def _action(self, step: Step, stage: Stage) -> Callable[[int], None] | None:
        """What the step does, for a value of `t`."""
        match step:
            case Move():
                return self._moving(step, stage)
            case Call():
                return self._calling(step, stage)
            case Wait(channel):
                return lambda _: self._until(self._done[channel])
            case Await(method, _, but_latest):
                return lambda _: self._until(self._free(method.engine, but_latest))
        return None

    def _until(self, time: float) -> None:
        self.now = max(self.now, time)

    def _free(self, lane: str, but_latest: bool = False) -> float:
        bars = self.bars.setdefault(lane, [])
        return bars[-1 - but_latest][1] if len(bars) > but_latest else 0

    def _occupy(self, lane: str, cycles: float, describe: Callable[[int], str], tile: int, kind: str) -> float:
        """Gives when that starts."""
        start = max(self.now, self._free(lane))
        self.bars[lane].append((start, start + cycles, describe, tile, kind))
        return start

    def _moving(self, move: Move, stage: Stage) -> Callable[[int], None]:
        buffer, is_far = move.far.buffer, move.far.memory == Memory.L3
        cost, link = self._costs[buffer, move.inbound, move.near.box, is_far], self._target.link_from(move.far.memory)
        tiles = np.arange(1 if move.for_next_stage else stage.tiles)
        sizes = prod(_extents(move.near.box, tiles), start=np.full(len(tiles), move.near.itemsize)).tolist()
        cycles_per_byte, issue = float(cost.cycles[0] / max(cost.mean_bytes[0], 1)), float(cost.issue_cycles[0])
        steps = move.trigger.first_step.limit if move.trigger.first_step else 1  # A loop's steps share it.
        kind, name = "load" if move.inbound else "store", self._labels.get(buffer, buffer.name)

        def describe(tile: int) -> str:
            once = ", in the first step only" if steps > 1 else ""
            return f"{'prefetch' if move.for_next_stage else kind} {name}: {sizes[tile]:,} bytes{once}"

        def act(t: int) -> None:
            tile, lane = 0 if move.for_next_stage else t + move.trigger.shift, L3 if is_far else DMA
            self._occupy(lane, sizes[tile] * cycles_per_byte / steps, describe, tile, kind)
            self._done[move.channel] = self._free(lane) + link.latency_cycles
            self.now += issue

        return act

    def _calling(self, call: Call, stage: Stage) -> Callable[[int], None]:
        method, extents = call.method, [np.maximum(x, 1) for x in _extents(call.ranges, np.arange(stage.tiles))]
        cycles = np.broadcast_to(method.call_cycles(extents), stage.tiles).tolist()
        held = np.broadcast_to(method.blocking_cycles(extents), stage.tiles).tolist() if method.is_awaited else cycles

        def describe(tile: int) -> str:
            return f"{call.name} by {method.name}, tile {tile + 1:,} of {stage.tiles:,}"

        def act(t: int) -> None:
            tile, lane = t + call.trigger.shift, method.engine if method.is_awaited else CORES
            start = self._occupy(lane, cycles[tile], describe, tile, "work")
            self.now = (start if held[tile] else self.now) + held[tile]

        return act


def _extents(box: Sequence[Span], tiles: Array) -> list[Array]:
    return [over_tiles(span.extent(TILE), tiles) for span in box]


def _transfer_costs(planned: Planned) -> Iterator[tuple[_Route, StreamCost]]:
    for option in planned.choice.options:
        near = TileLoops.of(option)
        far = [(Memory.L3, near.widened(option.tiling.style))] if option.in_l3 else []
        for memory, loops in [(Memory.L2, near), *far]:
            footprints = Footprints([x.extent for x in loops.loops], np.array(loops.sizes, np.int64)[:, np.newaxis])
            for stream in option.group.streams:
                route = stream.buffer, stream.inbound, loops.box(stream.box), memory == Memory.L3
                yield route, footprints.transfer(stream, planned.schedule.target.link_from(memory))
