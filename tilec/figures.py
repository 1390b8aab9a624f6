"""The figures of a plan: per stage, and in total."""

from dataclasses import dataclass
from typing import Any

from tilec.ir.graph import Layer
from tilec.ir.schedule import Memory, Stage, stages_in
from tilec.ir.transfers import Traffic, stage_traffic
from tilec.planner.compute_cost import least_cycles
from tilec.planner.options import Option
from tilec.planner.planning import Planned

_L1_BOUND_SHARE = 1.15  # A stage whose tiles make it move this much more than it must is held back by L1.


@dataclass(frozen=True)
class LayerFigures:
    id: str
    ops: tuple[str, ...]
    node: str
    output: str
    dtype: str
    extents: dict[str, int]
    tile: dict[str, int]
    reductions: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class StageFigures:
    """One layer, or several fused ones. Traffic and cycles count every run of it, at a loop's greatest count."""

    layers: tuple[LayerFigures, ...]
    loop_order: tuple[str, ...]
    tiles: int
    runs: int
    buffering: str
    output_in: str
    l1_bytes: int
    dma_bytes: int
    dma_commands: int
    l3_traffic_bytes: int
    cycles: int
    compute_cycles: int
    dma_cycles: int
    limited_by: str


def stage_figures(planned: Planned) -> list[StageFigures]:
    schedule, timeline, choice = planned.schedule, planned.timeline, planned.choice
    resident = timeline.live_bytes(list(choice.resident))
    figures, prefetched = [], Traffic()
    for (stage, runs), option, cycles in zip(stages_in(schedule.body), choice.options, choice.cycles):
        own, ahead = stage_traffic(stage)
        cost, group, style = option.cost, option.group, option.tiling.style
        dma_bytes = own.dma_bytes + prefetched.dma_bytes
        shared = option.overwrites.nbytes if option.overwrites in option.resident and option.overwrites else 0
        figures.append(
            StageFigures(
                tuple(_layers(stage, option)),
                tuple(group.loops[loop].name for loop in style.order),
                stage.tiles,
                runs,
                "double" if style.double and stage.tiles > 1 else "single",
                schedule.homes[group.root.outputs[0].buffer].memory.name,
                cost.l1_bytes + int(resident[group.last]) - shared,
                dma_bytes * runs,
                (own.dma_commands + prefetched.dma_commands) * runs,
                own.l3_bytes * runs,
                cycles * runs,
                cost.compute_cycles * runs,
                cost.dma_cycles * runs,
                _limit(option, dma_bytes, stage.tiles),
            )
        )
        prefetched = ahead
    return figures


def _layers(stage: Stage, option: Option) -> list[LayerFigures]:
    def notes(layer: Layer) -> tuple[str, ...]:
        return layer.source.notes + ("works on L2 directly",) * bool(option.tiling.style.direct)

    return [
        LayerFigures(
            call.name,
            call.layer.source.op_types,
            call.layer.source.node_name,
            call.layer.source.output_name,
            call.layer.outputs[0].dtype.name,
            {loop.name: loop.extent for loop in call.layer.loops},
            {loop.name: span.max_extent for loop, span in zip(call.layer.loops, call.ranges)},
            tuple(loop.name for loop in call.layer.loops if loop.reduces),
            notes(call.layer),
        )
        for call in stage.calls
    ]


def _limit(option: Option, dma_bytes: int, tiles: int) -> str:
    cost, style = option.cost, option.tiling.style
    moved = [stream for number, stream in enumerate(option.group.streams) if number not in style.resident]
    compulsory = sum(stream.view.size * stream.buffer.dtype.itemsize for stream in moved)
    if cost.dma_cycles <= cost.compute_cycles and cost.cycles <= _L1_BOUND_SHARE * cost.compute_cycles:
        return "compute"
    if tiles > 1 and (dma_bytes > _L1_BOUND_SHARE * compulsory or not style.double):
        return "L1"
    return "compute" if cost.dma_cycles <= cost.compute_cycles else "L3" if style.in_l3 else "DMA"


def totals(planned: Planned, stages: list[StageFigures]) -> dict[str, Any]:
    schedule, timeline = planned.schedule, planned.timeline
    target, cycles = schedule.target, sum(stage.cycles for stage in stages)
    certain = [(layer, runs) for layer, runs, sure in zip(timeline.layers, timeline.runs, timeline.certain) if sure]
    compute = sum(least_cycles(layer, target.cluster) * runs for layer, runs in certain)
    # What affine accesses read of the constants and inputs must cross to L1 at least once.
    outside, needed = {*timeline.constants, *timeline.inputs}, {}
    for operand in (x for layer, _ in certain for x in layer.inputs if x.buffer in outside and x.is_affine):
        needed[operand.buffer] = operand.view.size * operand.dtype.itemsize
    from_l3 = sum(size for buffer, size in needed.items() if schedule.homes[buffer].memory == Memory.L3)
    bound = max(compute, sum(needed.values()) / target.dma.bytes_per_cycle, from_l3 / target.l3_dma.bytes_per_cycle)
    return {
        "target": target.name,
        "l1_bytes": schedule.sizes[Memory.L1],
        "l2_bytes": schedule.sizes[Memory.L2],
        "l3_bytes": schedule.sizes[Memory.L3],
        "weight_bytes": sum(timeline.aligned(buffer.nbytes) for buffer in timeline.constants),
        "l2_weight_bytes": schedule.sizes[Memory.WEIGHTS],
        "dma_bytes": sum(stage.dma_bytes for stage in stages),
        "dma_commands": sum(stage.dma_commands for stage in stages),
        "l3_traffic_bytes": sum(stage.l3_traffic_bytes for stage in stages),
        "cycles": cycles,
        "cycles_bound": int(bound),
        "milliseconds": round(cycles / target.clock_mhz / 1000, 6),
        "solver_status": "optimal" if planned.choice.proven else "feasible",
        "solver_gap": round(planned.choice.gap, 6),
    }


def tile_text(layer: LayerFigures) -> str:
    """As `--tile` takes it. A reduction is named only if it is split."""
    shown = {
        axis: size for axis, size in layer.tile.items() if axis not in layer.reductions or size < layer.extents[axis]
    }
    return ",".join(f"{axis}={size}" for axis, size in (shown or layer.tile).items()) or "-"
