"""What lies where in a memory, and during which stages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilec.ir.memories import Memory
from tilec.planner.planning import Planned
from tilec.plans.results import buffer_labels


@dataclass(frozen=True)
class Occupant:
    """From the start of stage `start` to that of `stop`. A result that takes its input's place does so halfway."""

    name: str
    kind: str
    offset: int
    bytes: int
    start: float
    stop: float


@dataclass(frozen=True)
class Peak:
    stage: int
    bytes: int
    occupants: list[Occupant]


def occupants(planned: Planned, memory: Memory) -> list[Occupant]:
    timeline, options, labels = planned.timeline, planned.choice.options, buffer_labels(planned.schedule)
    stage_at = [stage for stage, option in enumerate(options) for _ in option.group.members] or [0]
    overwritten = {option.overwrites for option in options}
    overwriting = {option.group.root.outputs[0].buffer for option in options if option.overwrites}
    found = [
        Occupant(
            labels.get(buffer, buffer.name),
            "whole tensors",
            home.offset,
            timeline.aligned(buffer.nbytes),
            stage_at[timeline.lifetimes[buffer].first] + (buffer in overwriting) / 2,
            stage_at[timeline.lifetimes[buffer].last] + 1 - (buffer in overwritten) / 2,
        )
        for buffer, home in planned.schedule.homes.items()
        if home.memory == memory and not buffer.is_constant
    ]
    for area in planned.layout.placed(planned.choice):
        if area.memory != memory or area.role == "tensor":
            continue
        if area.buffer is None:
            name, kind = "partial sums" if area.role == "partial" else area.role, "scratch and partial sums"
        else:
            name = labels.get(area.buffer, area.buffer.name)
            kind = "fused results" if area.role == "fused" else "activation tiles"
            kind = "weight tiles" if area.buffer.is_constant else kind
        found.append(Occupant(name, kind, area.offset, area.block.size, area.block.first, area.block.last + 1))
    return [occupant for occupant in found if occupant.bytes]


def peak(found: Sequence[Occupant]) -> Peak:
    """The first stage with most bytes in use."""
    live = np.zeros(max([int(x.stop) + 1 for x in found], default=1), np.int64)
    for occupant in found:
        live[int(np.ceil(occupant.start)) : int(np.ceil(occupant.stop))] += occupant.bytes
    stage = int(live.argmax())
    alive = sorted((x for x in found if x.start < stage + 1 and x.stop > stage), key=lambda x: (x.offset, x.start))
    return Peak(stage, int(live[stage]), alive)
