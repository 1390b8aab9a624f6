"""A plan's page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilec.ir.memories import BUDGETS, Memory
from tilec.ir.sizes import format_size
from tilec.planner.planning import Planned
from tilec.planner.settings import Settings
from tilec.plans.command import plan_command
from tilec.plans.figures import StageFigures, short_count, tile_text, tiles_text, totals
from tilec.plans.flags import Request
from tilec.plans.loops import LoopFigures, loop_figures
from tilec.plans.occupancy import occupants, peak
from tilec.report.graph_chart import graph
from tilec.report.page import Cell, Section, Table, Total, page
from tilec.report.time_charts import TimeCharts, stage_name

_BUDGET_NAMES = {"l1": "L1", "l2": "L2", "l3": "L3", "weight_memory": "weight SRAM"}
_MAPS = {
    Memory.L1: ("L1", "A tile's block holds all its buffers."),
    Memory.L2: ("L2 arena", "The weights lie outside it."),
    Memory.L3: ("L3 arena", "The weights lie below it."),
}


def plan_page(
    model: str,
    request: Request,
    planned: Planned,
    stages: list[StageFigures],
    notices: Sequence[str],
    cycles_with_shifts: int | None,
) -> str:
    target, loops = planned.schedule.target, loop_figures(planned.schedule, stages)
    charts = TimeCharts(stages, loops)
    caption = (
        "The schedule's calls and transfers. Hover for details; drag to zoom all charts, and double-click to undo."
    )
    caption += " A loop shows one step, stretched over the time of all." * any(loop.steps > 1 for loop in loops)
    parts: list[Section | Table] = [Section("Timeline", caption, charts.timeline(planned), shares_time=True)]
    parts += _memory_maps(planned, stages, charts)
    parts += [_loop_table(loops, stages)] if loops else []
    parts.append(_layer_table(stages))
    if notes := list(_note_rows(stages)):
        parts.append(
            Table("Notes, and faster methods that declined", ["layer", "method", "why"], notes, wrapped=["why"])
        )
    caption = "Layers in the order they run, each with its node and its result. Green boxes are fused groups."
    parts.append(Section("Graph", caption, graph(planned, stages, loops)))
    headline = [*_headline(totals(planned, stages), target.clock_mhz), *_budgets(planned, request.settings)]
    headline += [Total(cycles_with_shifts, "cycles with --requantize shift")] if cycles_with_shifts else []
    return page(f"{model} on {target.name}", headline, parts, notices, plan_command(model, request))


def _headline(summary: Mapping[str, Any], clock_mhz: float) -> Iterator[Total]:
    yield Total(summary["cycles"], f"cycles; the bound is {summary['cycles_bound']:,}")
    yield Total(float(summary["milliseconds"]), f"ms at {clock_mhz:g} MHz")
    yield Total(summary["macs"], f"MACs, {summary['macs_per_cycle']:.3g} a cycle")
    yield Total(summary["weight_bytes"], "weight bytes")
    yield Total(summary["dma_bytes"], f"DMA bytes in {summary['dma_commands']:,} commands")
    if summary["l3_bytes"]:
        yield Total(summary["l3_traffic_bytes"], "L3 bytes moved")


def _budgets(planned: Planned, settings: Settings) -> Iterator[Total]:
    sizes = planned.schedule.sizes
    for name, memories in BUDGETS.items():
        used, budget = sum(sizes[memory] for memory in memories), getattr(settings, f"{name}_bytes")
        free = getattr(settings.target, name).free_bytes
        caption = f"{_BUDGET_NAMES[name]} bytes" + (", the least" if budget is None else f" of {_size(budget)}")
        caption += f": {sizes[Memory.L2]:,} of arena" if name == "l2" else ""
        caption += f"; does not fit the target's {_size(free)}" if used > free else ""
        if used or name in ("l1", "l2"):
            yield Total(used, caption, is_alarming=used > free)


def _size(size: int) -> str:
    return f"{size:,}" if size % 1024 else format_size(size)


def _memory_maps(planned: Planned, stages: Sequence[StageFigures], charts: TimeCharts) -> Iterator[Section]:
    for memory, (title, caption) in _MAPS.items():
        found = occupants(planned, memory)
        if stages and (found or memory != Memory.L3):
            fullest = peak(found)
            rows = [[x.name, x.kind, x.offset, x.bytes] for x in fullest.occupants]
            heading = f"At the peak, during {stage_name(stages[fullest.stage])}: {fullest.bytes:,} bytes"
            details = Table(heading, ["tensor", "held as", "address", "bytes"], rows, wrapped=["tensor"])
            yield Section(title, caption, charts.memory_map(found, fullest), shares_time=True, details=details)


def _loop_table(loops: Sequence[LoopFigures], stages: Sequence[StageFigures]) -> Table:
    rows = []
    for loop in loops:
        layers = dict.fromkeys([stages[loop.first_stage].layers[0].id, stages[loop.last_stage].layers[-1].id])
        steps = Cell(f"{'up to ' * loop.conditional}{loop.steps:,}", loop.steps)
        moves = "; ".join(f"{name}: {size:,}" for name, size in loop.step_moves.items())
        figures = [loop.step_cycles, loop.step_dma_bytes, loop.step_l3_traffic_bytes, loop.cycles]
        rows.append([loop.id, " to ".join(layers), steps, *figures, moves])
    headers = ["id", "layers", "steps", "cycles a step", "DMA a step", "L3 a step", "cycles", "what a step moves"]
    caption = "Totals count every step, and both sides of a branch."
    return Table("Loops and branches", headers, rows, caption, wrapped=headers[-1:])


def _layer_table(stages: Sequence[StageFigures]) -> Table:
    rows = [_stage_cells(number, stage) for number, stage in enumerate(stages, 1)]
    headers, caption = list(rows[0] if rows else ()), "Fused layers share a row. L1, DMA and weights are bytes."
    return Table("Layers", headers, [list(row.values()) for row in rows], caption, cut=["operators", "node", "output"])


def _stage_cells(number: int, stage: StageFigures) -> dict[str, Any]:
    return {
        "#": number,
        "layer": [layer.id for layer in stage.layers],
        "cycles": stage.cycles,
        "limit": stage.limited_by,
        "MACs": Cell(short_count(stage.macs), stage.macs),
        "/cycle": stage.macs_per_cycle or None,
        "weights": stage.weight_bytes or None,
        "L1": stage.l1_bytes,
        "DMA": stage.dma_bytes,
        "engine": [layer.engine for layer in stage.layers],
        "method": [layer.method for layer in stage.layers],
        "tile": [tile_text(layer) for layer in stage.layers],
        "tiles": Cell(tiles_text(stage), stage.tiles * stage.runs),
        "buffer": stage.buffering,
        "to": stage.output_in,
        "operators": ["+".join(layer.ops) for layer in stage.layers],
        "node": [layer.node for layer in stage.layers],
        "output": [layer.output for layer in stage.layers],
    }


def _note_rows(stages: Sequence[StageFigures]) -> Iterator[list[Any]]:
    for layer in (layer for stage in stages for layer in stage.layers):
        yield from ([layer.id, "", note] for note in layer.notes)
        yield from ([layer.id, method, reason] for method, reason in layer.declined.items())
