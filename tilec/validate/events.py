"""Numbers every step that a schedule executes, and notes when each access to a tile starts and is known to be over.

    moment   0      1      2         3      4
    step     load   wait   barrier   call   barrier

The load starts at 0. For the first core, which starts all transfers, it is over at the wait; the other cores know that
only at the barrier after it. The call starts at 3, and is over for everyone at 4. An accelerator is a third
actor: its call is over as a transfer is, with an Await for the wait. An Await that leaves the latest call running ends
only those before it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.memories import Channel
from tilec.ir.schedule import Await, Barrier, Begin, Call, Move, Rerun, Schedule, Stage, Step, Tile, Wait
from tilec.validate.clock import Clock, clock_of

NEVER = 2**62
# Who acts, which decides what ends an access: a channel's wait, an engine's Await by its name, or the cores' barrier.
Actor = Channel | str | None


@dataclass
class Accesses:
    """What one step does to one tile, each time that it runs."""

    stage: Stage
    step: Move | Call
    starts: Array
    numbers: Array  # Of the tiles acted on.
    blocks: Array  # Which filling of the tile each of them uses.
    writes: bool
    actor: Actor
    over_for_dma: Array = field(init=False)  # From then on, the first core may start a conflicting transfer ...
    over_for_cores: Array = field(init=False)  # ... and any core a conflicting kernel.


@dataclass
class Trace:
    accesses: dict[Tile, list[Accesses]] = field(default_factory=lambda: defaultdict(list))
    stages: dict[Stage, range] = field(default_factory=dict)
    reruns: list[tuple[Rerun, range]] = field(default_factory=list)  # Inner ones first. Each body is traced once.
    kernel_only: set[Tile] = field(default_factory=set)  # Partial sums and scratch.
    ends: dict[Actor, Array] = field(default_factory=dict)  # The moments at which each actor is awaited.
    begins: dict[Channel, Array] = field(default_factory=dict)
    now: int = 0

    def following(self, actor: Actor, moments: Array) -> Array:
        """When `actor` is next awaited."""
        ends = self.ends.get(actor, np.array([NEVER]))
        return np.asarray(ends[np.searchsorted(ends, moments)])


@dataclass
class _Marks:
    ends: dict[Actor, list[Array]] = field(default_factory=lambda: defaultdict(list))
    begins: dict[Channel, list[Array]] = field(default_factory=lambda: defaultdict(list))
    calls: dict[Actor, list[Array]] = field(default_factory=lambda: defaultdict(list))  # That an accelerator starts.
    partial_ends: dict[Actor, list[Array]] = field(default_factory=lambda: defaultdict(list))


def _sorted(moments: Sequence[Array]) -> Array:
    return np.sort(np.concatenate([*moments, [NEVER]]), kind="stable")


def trace(schedule: Schedule) -> Trace:
    found, marks = Trace(), _Marks()
    _trace_items(schedule.body, found, marks)
    found.ends = {actor: _sorted(moments) for actor, moments in marks.ends.items()}
    calls = {actor: _sorted(moments) for actor, moments in marks.calls.items()}
    partial_ends = {actor: _sorted(marks.partial_ends[actor]) for actor in calls}
    found.begins = {channel: np.sort(np.concatenate(x), kind="stable") for channel, x in marks.begins.items()}
    for accesses in chain.from_iterable(found.accesses.values()):
        accesses.over_for_dma = found.following(accesses.actor, accesses.starts)
        if accesses.actor in calls:
            started, ends = calls[accesses.actor], partial_ends[accesses.actor]
            next_calls = started[np.searchsorted(started, accesses.starts, side="right")]
            accesses.over_for_dma = np.minimum(accesses.over_for_dma, ends[np.searchsorted(ends, next_calls)])
        accesses.over_for_cores = accesses.over_for_dma
        if accesses.actor is not None:
            accesses.over_for_cores = found.following(None, accesses.over_for_dma)
    return found


def _trace_items(items: Sequence[Stage | Rerun], found: Trace, marks: _Marks) -> None:
    for item in items:
        begin = found.now
        if isinstance(item, Rerun):
            _trace_items(item.body, found, marks)
            found.reruns.append((item, range(begin, found.now)))
            continue
        clock = clock_of(item)
        count = clock.period(item.tiles)
        for steps, numbers in replace(item, tiles=count).parts:
            for place, step in enumerate(steps):
                trigger = clock.trigger(step.trigger)
                tiles = np.arange(trigger.phase, count, trigger.period)
                turns = tiles - trigger.shift - numbers.start  # When it acts on each, from the part's start.
                fires = (turns >= 0) & (turns < len(numbers))
                if fires.any():
                    moments = found.now + turns[fires] * len(steps) + place
                    _note(item, clock, step, moments, tiles[fires], found, marks)
            found.now += len(numbers) * len(steps)
        found.stages[item] = range(begin, found.now)


def _note(stage: Stage, clock: Clock, step: Step, moments: Array, numbers: Array, found: Trace, marks: _Marks) -> None:
    def access(step: Move | Call, tile: Tile, numbers: Array, writes: bool, actor: Actor) -> None:
        blocks = numbers // clock.period(tile.period)
        found.accesses[tile].append(Accesses(stage, step, moments, numbers, blocks, writes, actor))

    match step:
        case Wait(channel):
            marks.ends[channel].append(moments)
        case Await(method):
            (marks.partial_ends if step.but_latest else marks.ends)[method.engine].append(moments)
        case Barrier():
            marks.ends[None].append(moments)
        case Begin(channel):
            marks.begins[channel].append(moments)
        case Move():
            numbers = numbers * (not step.for_next_stage)
            for tile, writes in ((step.near, step.inbound), (step.far, not step.inbound)):
                access(step, tile, numbers, writes, step.channel)
        case Call():
            actor = step.method.engine if step.method.is_awaited else None
            if actor:
                marks.calls[actor].append(moments)
            private = [tile for tile in (step.partial, step.scratch) if tile]
            found.kernel_only.update(private)
            for tiles, writes in ((dict.fromkeys(step.inputs), False), ([*step.outputs, *private], True)):
                for tile in tiles:
                    access(step, tile, numbers, writes, actor)
