"""The figures of a plan's loops and branches."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilec.ir.schedule import Move, Rerun, Schedule, Stage, stages_in
from tilec.ir.transfers import stage_traffic
from tilec.ir.view import Buffer
from tilec.plans.figures import StageFigures
from tilec.plans.results import buffer_labels


@dataclass(frozen=True)
class LoopFigures:
    """A branch is a loop of one step, with a condition. A step includes the loops inside it."""

    id: str
    depth: int
    first_stage: int
    last_stage: int
    steps: int
    conditional: bool  # Whether it may take fewer.
    cycles: int
    step_cycles: int
    step_dma_bytes: int
    step_l3_traffic_bytes: int
    step_moves: dict[str, int]  # The DMA's bytes, by tensor.


def loop_figures(schedule: Schedule, stages: Sequence[StageFigures]) -> list[LoopFigures]:
    places, seen = {stage: place for place, stage in enumerate(schedule.stages)}, Counter[str]()
    labels, found = buffer_labels(schedule), []
    for rerun, depth, runs in _reruns(schedule.body):
        body = list(stages_in(rerun.body))
        own, moves = [stages[places[stage]] for stage, _ in body], Counter[str]()
        for stage, count in body:
            for buffer, moved in _dma_bytes(stage, count * runs):
                moves[labels.get(buffer, buffer.name)] += moved // runs
        conditional = rerun.condition is not None and rerun.position is None
        kind = "branch" if conditional and rerun.counter.limit == 1 else "loop"
        seen[kind] += 1
        cycles = sum(stage.cycles for stage in own)
        found.append(
            LoopFigures(
                id=f"{kind} #{seen[kind]}",  # A Loop's own copies have ids such as `loop1`.
                depth=depth,
                first_stage=places[body[0][0]],
                last_stage=places[body[-1][0]],
                steps=rerun.counter.limit,
                conditional=conditional,
                cycles=cycles,
                step_cycles=cycles // runs,
                step_dma_bytes=sum(stage.dma_bytes for stage in own) // runs,
                step_l3_traffic_bytes=sum(stage.l3_traffic_bytes for stage in own) // runs,
                step_moves=dict((+moves).most_common()),
            )
        )
    return found


def _reruns(items: Sequence[Stage | Rerun], depth: int = 0, runs: int = 1) -> Iterator[tuple[Rerun, int, int]]:
    """Each one that has a stage, with its depth and how many steps it takes in all."""
    for item in items:
        if isinstance(item, Rerun) and any(stages_in(item.body)):
            yield item, depth, runs * item.counter.limit
            yield from _reruns(item.body, depth + 1, runs * item.counter.limit)


def _dma_bytes(stage: Stage, runs: int) -> Iterator[tuple[Buffer, int]]:
    parts = [[step for step in steps if isinstance(step, Move)] for steps, _ in stage.parts]
    for buffer in dict.fromkeys(move.far.buffer for moves in parts for move in moves):
        alone = Stage(stage.tiles, *(tuple(x for x in moves if x.far.buffer is buffer) for moves in parts))
        yield buffer, sum(traffic.dma_bytes for traffic in stage_traffic(alone, runs))
