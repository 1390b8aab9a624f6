"""The figures of a plan: per stage, and in total."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tilec.ir.graph import Layer, Named, Nest
from tilec.ir.memories import Memory
from tilec.ir.schedule import TILE, Stage, stages_in
from tilec.ir.transfers import Traffic, over_tiles, stage_traffic
from tilec.ir.view import Buffer
from tilec.planner.groups import Member
from tilec.planner.options import Option
from tilec.planner.planning import Planned
from tilec.planner.settings import Settings
from tilec.planner.spans import TileLoops
from tilec.planner.variants import allowed_engines, declined
from tilec.plans.causes import limit
from tilec.plans.results import layer_results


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
    engine: str
    method: str
    declined: dict[str, str]  # For each method that is usually faster, why it did not get the layer.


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
    macs: int
    macs_per_cycle: float
    weight_bytes: int  # Constants that several stages read count in the first.


def stage_figures(planned: Planned, settings: Settings) -> list[StageFigures]:
    schedule, timeline, choice = planned.schedule, planned.timeline, planned.choice
    resident = timeline.live_bytes(list(choice.resident))
    for option in choice.options:
        resident[timeline.loop_around(option.group.last)] += option.cost.kept_bytes
    figures, prefetched, counted = [], Traffic(), set[Buffer]()
    results = layer_results(schedule.graph)
    for (stage, runs), option, cycles in zip(stages_in(schedule.body), choice.options, choice.cycles):
        own, ahead = stage_traffic(stage, runs)
        cost, group, style = option.cost, option.group, option.tiling.style
        shared = option.overwrites.nbytes if option.overwrites in option.resident and option.overwrites else 0
        macs = sum(_macs(member.layer) for member in group.members)
        constants = {stream.buffer for stream in group.streams if stream.buffer.is_constant} - counted
        counted |= constants
        figures.append(
            StageFigures(
                tuple(_layers(stage, option, settings, planned, results)),
                tuple(group.loops[loop].name for loop in style.order),
                stage.tiles,
                runs,
                "double" if style.double and stage.tiles > 1 else "single",
                schedule.homes[group.root.outputs[0].buffer].memory.name,
                cost.l1_bytes + int(resident[group.last]) - shared,
                own.dma_bytes + prefetched.dma_bytes,
                own.dma_commands + prefetched.dma_commands,
                own.l3_bytes,
                cycles * runs,
                cost.compute_cycles * runs,
                cost.dma_cycles * runs,
                limit(option, settings, timeline.alignment),
                macs * runs,
                _per_cycle(macs, cycles),
                sum(timeline.aligned(buffer.nbytes) for buffer in constants),
            )
        )
        prefetched = ahead
    return figures


def _layers(
    stage: Stage, option: Option, settings: Settings, planned: Planned, results: Mapping[Layer, list[Named]]
) -> Iterator[LayerFigures]:
    loops = TileLoops.of(option)
    for call, member in zip(stage.last_calls, option.group.members):
        layer, source = member.layer, member.layer.source
        engines = allowed_engines(settings, call.name)
        yield LayerFigures(
            id=call.name,
            ops=source.op_types,
            node=source.node_name,
            output=next((x.name for x in results[planned.timeline.layers[member.position]]), source.output_name),
            dtype=layer.outputs[0].dtype.name,
            extents={loop.name: loop.extent for loop in layer.loops},
            tile={loop.name: span.max_extent for loop, span in zip(layer.loops, loops.box(member.box))},
            reductions=tuple(loop.name for loop in layer.loops if loop.reduces),
            notes=source.notes + call.method.caveats + _placement_notes(option),
            engine=call.whole.engine,
            method=call.whole.name,
            declined=declined(call.whole, loops.extents(member), engines, planned.l1_bytes),
        )


def _placement_notes(option: Option) -> tuple[str, ...]:
    style = option.tiling.style
    return ("works on L2 directly",) * bool(style.direct) + ("its weights stay in L1 for the loop",) * bool(style.kept)


def _macs(layer: Layer) -> int:
    """Of a sum of two tensors' products, whichever kernel takes it."""
    if not isinstance(layer, Nest) or layer.term is None or (layer.reducer, layer.term.op) != ("add", "mul"):
        return 0
    first, second = (set(factor.find("input")) for factor in layer.term.args)
    return prod(loop.extent for loop in layer.loops) if first and second and first != second else 0


def _per_cycle(macs: int, cycles: int) -> float:
    return round(macs / cycles, 6) if cycles else 0.0


def _cycles_bound(planned: Planned, stages: list[StageFigures]) -> int:
    """Every engine at its peak, or each link busy with what must cross it. Only what is sure to run counts."""
    schedule, timeline = planned.schedule, planned.timeline
    compute, outside, needed = 0.0, {*planned.choice.constants, *timeline.inputs}, {}
    for (stage, runs), option in zip(stages_in(schedule.body), planned.choice.options):
        if not timeline.certain[option.group.last]:
            continue
        by_engine: dict[str, float] = defaultdict(float)  # They may work at the same time.
        for member, method in zip(option.group.members, option.group.methods):
            by_engine[method.engine] += _needed_iterations(option, member, stage) / method.peak_rate()
        compute += runs * max(by_engine.values())
        for call in stage.calls:
            for operand in call.layer.inputs:
                is_read_whole = operand.is_affine or call.method.is_awaited
                if is_read_whole and operand.buffer in outside and operand.buffer not in call.method.in_weight_memory:
                    needed[operand.buffer] = operand.view.size * operand.dtype.itemsize
    # A stride or a fused group may leave part of an operand unread.
    to_l1 = min(sum(needed.values()), sum(stage.dma_bytes for stage in stages))
    in_l3 = sum(size for buffer, size in needed.items() if schedule.homes[buffer].memory == Memory.L3)
    to_l2 = min(in_l3, sum(stage.l3_traffic_bytes for stage in stages))
    rates = [schedule.target.link_from(memory).bytes_per_cycle for memory in (Memory.L2, Memory.L3)]
    return int(max(compute, to_l1 / rates[0], to_l2 / rates[1]))


def _needed_iterations(option: Option, member: Member, stage: Stage) -> int:
    """A fused layer may compute a halo twice, which does not count, and may skip what its consumer never reads."""
    whole = prod(loop.extent for loop in member.layer.loops)
    if member is option.group.members[-1]:
        return whole
    loops = TileLoops.of(option)
    ranges = loops.box(member.box)
    tiles = np.arange(0, stage.tiles, loops.period(ranges))
    volumes = prod((over_tiles(span.extent(TILE), tiles) for span in ranges), start=np.ones_like(tiles))
    return min(whole, int(volumes.sum()))


def totals(planned: Planned, stages: list[StageFigures]) -> dict[str, Any]:
    schedule, timeline = planned.schedule, planned.timeline
    target, cycles = schedule.target, sum(stage.cycles for stage in stages)
    return {
        "target": target.name,
        "l1_bytes": schedule.sizes[Memory.L1],
        "l2_bytes": schedule.sizes[Memory.L2],
        "l3_bytes": schedule.sizes[Memory.L3],
        "weight_bytes": sum(timeline.aligned(buffer.nbytes) for buffer in planned.choice.constants),
        "l2_weight_bytes": schedule.sizes[Memory.WEIGHTS],
        "weight_memory_bytes": schedule.sizes[Memory.WEIGHT_MEMORY],
        "macs": sum(stage.macs for stage in stages),
        "macs_per_cycle": _per_cycle(sum(stage.macs for stage in stages), cycles),
        "dma_bytes": sum(stage.dma_bytes for stage in stages),
        "dma_commands": sum(stage.dma_commands for stage in stages),
        "l3_traffic_bytes": sum(stage.l3_traffic_bytes for stage in stages),
        "cycles": cycles,
        "cycles_bound": _cycles_bound(planned, stages),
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


def tiles_text(stage: StageFigures) -> str:
    return f"{stage.tiles:,}" if stage.runs == 1 else f"{stage.runs}x{stage.tiles}"


def short_count(count: int) -> str:
    """`2.36M` is 2,360,000. Nothing for 0."""
    power = next((power for power in (9, 6) if count >= 10**power), 0)
    return f"{count / 10**power:,.2f}{'G' if power == 9 else 'M'}" if power else f"{count:,}" * bool(count)
