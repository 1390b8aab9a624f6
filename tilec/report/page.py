"""One self-contained HTML page, for a plan or a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from tilec.api import Plan
from tilec.ir.memories import Memory
from tilec.plans.figures import tile_text
from tilec.report import charts
from tilec.sweep.rows import Row


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    figure: Any


def plan_page(plan: Plan) -> str:
    summary = plan.summary()
    totals = {
        "predicted cycles": summary["cycles"],
        f"ms at {plan.schedule.target.clock_mhz:g} MHz": f"{summary['milliseconds']:.3g}",
        "cycles, lower bound": summary["cycles_bound"],
        "L1 bytes": summary["l1_bytes"],
        "L2 arena bytes": summary["l2_bytes"],
        "weight bytes": summary["weight_bytes"],
        "DMA bytes": summary["dma_bytes"],
        "DMA commands": summary["dma_commands"],
    } | ({"L3 bytes moved": summary["l3_traffic_bytes"]} if summary["l3_bytes"] else {})
    zoom = "Hover for names; drag to zoom."
    sections = [
        Section("DMA against compute", f"The busy time of each stage. {zoom}", charts.timeline(plan)),
        Section("L1", zoom, charts.memory_map(plan, Memory.L1)),
        Section("L2 arena", f"The weights lie outside it. {zoom}", charts.memory_map(plan, Memory.L2)),
        Section("Graph", "Layers in the order they run. Green boxes are fused groups.", charts.graph(plan)),
    ]
    rows: list[list[Any]] = []
    for stage in plan.stages:
        figures = [stage.tiles * stage.runs, stage.buffering, stage.output_in, stage.l1_bytes, stage.dma_bytes]
        figures += [stage.cycles, stage.limited_by]
        for layer in stage.layers:
            own = figures if layer is stage.layers[-1] else [None, "fused", *[None] * 5]
            described = " + ".join(layer.ops) + "".join(f" ({note})" for note in layer.notes)
            rows.append([len(rows) + 1, layer.id, described, tile_text(layer), *own, layer.output])
    headers = ["#", "layer", "operators", "tile", "tiles", "buffering", "result in", "L1 bytes", "DMA bytes", "cycles"]
    title = f"{summary['model']} on {summary['target']}"
    return _page(title, totals, sections, "Layers", [*headers, "limited by", "output"], rows)


def sweep_page(rows: Sequence[Row]) -> str:
    caption = "Filled points are the Pareto front; the star is its knee."
    sections = [
        Section("Cycles against L1", caption, charts.against_l1(rows, "cycles", "predicted cycles")),
        Section("Traffic against L1", caption, charts.against_l1(rows, "dma_bytes", "DMA bytes")),
    ]
    records = [row.model_dump(exclude={"key", "counted_dma_bytes", "cycles_bound", "solver_gap"}) for row in rows]
    headers = [name for name in records[0] if any(record[name] for record in records)]
    totals = {"rows": len(rows), "fit": sum(row.status != "does not fit" for row in rows)}
    totals["with differing outputs"] = sum(row.status == "outputs differ" for row in rows)
    title = ", ".join(dict.fromkeys(row.model for row in rows))
    return _page(title, totals, sections, "Rows", headers, [[record[name] for name in headers] for record in records])


def _page(
    title: str, totals: dict[str, Any], sections: list[Section], table: str, headers: list[str], rows: list[list[Any]]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tilec.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["shown"] = _shown
    figures = [section.figure.to_plotly_json() for section in sections]
    return environment.get_template("page.html.j2").render(
        title=title,
        totals=totals,
        sections=sections,
        figures=figures,
        table=table,
        headers=headers,
        rows=rows,
        plotly=get_plotlyjs(),
    )


def _shown(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}" if isinstance(value, float) else str(value)
