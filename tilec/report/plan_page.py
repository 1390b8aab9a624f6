"""A plan's page."""

from collections.abc import Iterator, Sequence
from typing import Any

from tilec.ir.memories import Memory
from tilec.planner.planning import Planned
from tilec.plans.figures import StageFigures, tile_text, totals
from tilec.report import charts
from tilec.report.page import Section, Table, page

_STAGE_HEADERS = ["tiles", "buffering", "result in", "L1 bytes", "DMA bytes", "cycles", "limited by"]


def plan_page(model: str, planned: Planned, stages: list[StageFigures], cycles_with_shifts: int | None) -> str:
    summary, target = totals(planned, stages), planned.schedule.target
    headline = {
        "predicted cycles": summary["cycles"],
        f"ms at {target.clock_mhz:g} MHz": f"{summary['milliseconds']:.3g}",
        "cycles, lower bound": summary["cycles_bound"],
        "L1 bytes": summary["l1_bytes"],
        "L2 arena bytes": summary["l2_bytes"],
        "weight bytes": summary["weight_bytes"],
        "DMA bytes": summary["dma_bytes"],
        "DMA commands": summary["dma_commands"],
    }
    if summary["l3_bytes"]:
        headline["L3 bytes moved"] = summary["l3_traffic_bytes"]
    if summary["weight_memory_bytes"]:
        headline["weight SRAM bytes, filled once"] = summary["weight_memory_bytes"]
    if cycles_with_shifts is not None:
        headline["cycles with --requantize shift"] = cycles_with_shifts
    zoom = "Hover for names; drag to zoom."
    sections = [
        Section("DMA against compute", f"The busy time of each stage. {zoom}", charts.timeline(stages)),
        Section("L1", zoom, charts.memory_map(planned, stages, Memory.L1)),
        Section("L2 arena", f"The weights lie outside it. {zoom}", charts.memory_map(planned, stages, Memory.L2)),
        Section("Graph", "Layers in the order they run. Green boxes are fused groups.", charts.graph(planned, stages)),
    ]
    headers = ["#", "layer", "operators", "tile", *_STAGE_HEADERS, "engine", "method", "output"]
    rows = [[number, *row] for number, row in enumerate(_layer_rows(stages), 1)]
    tables = [Table("Layers", headers, rows)]
    if declined := list(_declined_rows(stages)):
        tables.append(Table("Faster methods that declined", ["layer", "method", "why"], declined, wraps=True))
    return page(f"{model} on {target.name}", headline, sections, tables)


def _layer_rows(stages: Sequence[StageFigures]) -> Iterator[list[Any]]:
    for stage in stages:
        figures = [stage.tiles * stage.runs, stage.buffering, stage.output_in, stage.l1_bytes, stage.dma_bytes]
        figures += [stage.cycles, stage.limited_by]
        for layer in stage.layers:
            own = figures if layer is stage.layers[-1] else [None, "fused", *[None] * 5]
            described = " + ".join(layer.ops) + "".join(f" ({note})" for note in layer.notes)
            yield [layer.id, described, tile_text(layer), *own, layer.engine, layer.method, layer.output]


def _declined_rows(stages: Sequence[StageFigures]) -> Iterator[list[Any]]:
    for stage in stages:
        for layer in stage.layers:
            yield from ([layer.id, method, reason] for method, reason in layer.declined.items())
