"""Numbers every step that a schedule executes, and notes when each access to a tile starts and is known to be over."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.schedule import Barrier, Call, Channel, Move, Rerun, Schedule, Stage, Step, Tile, Wait

NEVER = 2**62


@dataclass
class Accesses:
    """What one step does to one tile, each time that it runs."""

    stage: Stage
    starts: Array
    numbers: Array  # Of the tiles acted on.
    writes: bool
    channel: Channel | None  # None for the cores.
    over_for_dma: Array = field(init=False)  # From then on, the first core may start a conflicting transfer ...
    over_for_cores: Array = field(init=False)  # ... and any core a conflicting kernel.


@dataclass
class Trace:
    accesses: dict[Tile, list[Accesses]] = field(default_factory=lambda: defaultdict(list))
    stages: dict[Stage, range] = field(default_factory=dict)
    reruns: list[tuple[Rerun, range]] = field(default_factory=list)  # Inner ones first. Each body is traced once.
    kernel_only: set[Tile] = field(default_factory=set)  # Partial sums and scratch.
    now: int = 0


def trace(schedule: Schedule) -> Trace:
    found = Trace()
    marks: dict[Channel | None, list[Array]] = defaultdict(list)  # Waits by channel, and barriers.
    _trace_items(schedule.body, found, marks)
    times = {key: np.sort(np.concatenate([*marks[key], [NEVER]])) for key in (*Channel, None)}

    def following(key: Channel | None, moments: Array) -> Array:
        return np.asarray(times[key][np.searchsorted(times[key], moments)])

    for accesses in (accesses for listed in found.accesses.values() for accesses in listed):
        accesses.over_for_dma = following(accesses.channel, accesses.starts)
        accesses.over_for_cores = following(None, accesses.over_for_dma)
    return found


def _trace_items(items: Sequence[Stage | Rerun], found: Trace, marks: dict[Channel | None, list[Array]]) -> None:
    for item in items:
        begin = found.now
        if isinstance(item, Rerun):
            _trace_items(item.body, found, marks)
            found.reruns.append((item, range(begin, found.now)))
            continue
        for steps, numbers in item.parts:
            t = np.arange(numbers.start, numbers.stop)
            for place, step in enumerate(steps):
                tile = t + step.trigger.shift
                fires = (tile >= 0) & (tile < item.tiles) & (tile % step.trigger.period == step.trigger.phase)
                moments = found.now + (t[fires] - numbers.start) * len(steps) + place
                if moments.size:
                    _note(item, step, moments, tile[fires], found, marks)
            found.now += len(numbers) * len(steps)
        found.stages[item] = range(begin, found.now)


def _note(
    stage: Stage, step: Step, moments: Array, numbers: Array, found: Trace, marks: dict[Channel | None, list[Array]]
) -> None:
    match step:
        case Wait(channel):
            marks[channel].append(moments)
        case Barrier():
            marks[None].append(moments)
        case Move():
            numbers = numbers * (not step.for_next_stage)
            for tile, writes in ((step.near, step.inbound), (step.far, not step.inbound)):
                found.accesses[tile].append(Accesses(stage, moments, numbers, writes, step.channel))
        case Call():
            private = [tile for tile in (step.partial, step.scratch) if tile]
            found.kernel_only.update(private)
            for tile in dict.fromkeys([*step.inputs, *step.outputs, *private]):
                found.accesses[tile].append(Accesses(stage, moments, numbers, tile not in step.inputs, None))
