"""A sweep's HTML page."""

import math
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from tilec.ir.sizes import MAX_MEMORY_BYTES, format_size, parse_size
from tilec.plans.command import plan_command
from tilec.plans.flags import Request
from tilec.report.charts import BLUE, GREEN, GREY, ORANGE, figure, label
from tilec.report.page import Cell, Section, Table, Total, page
from tilec.sweep.rows import Row

_FLAGS = ("model", "target", "l1", "l2", "l3", "engine", "requantize", "objective", "buffering")
_SIZES = ("l1", "l2", "l3")
_WIDE_RANGE = 20  # Cycles further apart than this get a logarithmic axis.
_ORIGIN_COLOURS = {"solver": BLUE, "runner-up": GREY, "yours": GREEN}


def sweep_page(rows: Sequence[Row], requests: Sequence[Request]) -> str:
    """`requests` hold each row's flags."""
    varied = [name for name in _FLAGS if len({getattr(row, name) for row in rows}) > 1]
    parts: list[Section | Table] = []
    if any(row.origin for row in rows):
        caption = "Of the layer's stage, for each tiling. Blue is the solver's own, and green is yours."
        parts.append(Section("The layer's cycles", caption, _by_tiling(rows, varied)))
    else:
        caption = "Filled points are the Pareto front; the star is its knee."
        parts.append(Section("Cycles against L1", caption, _against_l1(rows, varied, "cycles", "predicted cycles")))
        parts.append(Section("Traffic against L1", caption, _against_l1(rows, varied, "dma_bytes", "DMA bytes")))
    records = [_cells(row, varied or ["l1"], plan_command(row.model, request)) for row, request in zip(rows, requests)]
    headers = [name for name in records[0] if any(record[name] for record in records)]
    caption = "L1, L2, weights, DMA and L3 are bytes. Each command plans its row again."
    lines = [[record[name] for name in headers] for record in records]
    parts.append(Table("Rows", headers, lines, caption, wrapped=["model", "command"]))
    differing = sum(row.status == "outputs differ" for row in rows)
    totals = [
        Total(len(rows), "rows"),
        Total(sum(row.status != "does not fit" for row in rows), "fit"),
        Total(differing, "with differing outputs", is_alarming=differing > 0),
    ]
    failures = [f"{_flags_text(row, varied or ['l1'])}: {row.status}: {row.message}" for row in rows if row.message]
    parts += [Table("Rows that failed", ["why"], [[x] for x in failures], wrapped=["why"])] if failures else []
    title = " on ".join(", ".join(dict.fromkeys(getattr(row, name) for row in rows)) for name in ("model", "target"))
    return page(title, totals, parts, list(dict.fromkeys(notice for request in requests for notice in request.notices)))


def _cells(row: Row, flags: Sequence[str], command: str) -> dict[str, Any]:
    asked = {name: _size_cell(getattr(row, name)) if name in _SIZES else getattr(row, name) for name in flags}
    return {
        **{name if name == "model" else f"--{name}": value for name, value in asked.items()},
        "tiling": row.origin,
        "--tile": row.tile,
        "status": None if row.status == "ok" else row.status,
        "layer cycles": row.layer_cycles,
        "layer simulated": row.layer_simulated_cycles,
        "layer host ms": row.layer_host_seconds and 1000 * row.layer_host_seconds,
        "front": None if row.origin else "knee" if row.knee else row.pareto,
        "cycles": row.cycles,
        "simulated": row.simulated_cycles,
        "ms": row.milliseconds,
        "host ms": row.host_seconds and 1000 * row.host_seconds,
        "L1": row.l1_bytes,
        "L2": row.l2_bytes,
        "weights": row.weight_bytes,
        "DMA": row.dma_bytes,
        "L3": row.l3_traffic_bytes,
        "command": command,
    }


def _size_cell(text: str) -> Cell:
    ends = {"min": 0, "free": MAX_MEMORY_BYTES}
    return Cell(text, ends[text.lower()] if text.lower() in ends else parse_size(text, "size"))


def _flags_text(row: Row, flags: Sequence[str]) -> str:
    return " ".join(row.model if name == "model" else f"--{name} {getattr(row, name)}" for name in flags)


def _hover(row: Row, flags: Sequence[str]) -> str:
    lines = [label(_flags_text(row, flags), 120), f"{row.cycles:,} cycles"]
    sizes = {"of L1 in use": row.l1_bytes or 0, "by DMA": row.dma_bytes or 0}
    return "<br>".join(lines + [f"{size / 1024:,.1f}k {what} ({size:,} bytes)" for what, size in sizes.items()])


def _against_l1(rows: Sequence[Row], varied: Sequence[str], column: str, title: str) -> Any:
    series: dict[str, list[Row]] = {}
    fitting, others = [row for row in rows if row.l1_bytes], [name for name in varied if name != "l1"]
    for row in sorted(fitting, key=lambda row: row.l1_bytes or 0):
        series.setdefault(label(_flags_text(row, others or ["model"])), []).append(row)
    traces = [
        go.Scatter(
            name=name,
            x=[row.l1_bytes for row in own],
            y=[getattr(row, column) for row in own],
            hovertext=[_hover(row, ["l1", *others]) for row in own],
            hoverinfo="text",
            mode="lines+markers",
            marker={
                "size": [16 if row.knee else 9 for row in own],
                "symbol": ["star" if row.knee else "circle" if row.pareto else "circle-open" for row in own],
            },
        )
        for name, own in series.items()
    ]
    xaxis = {"title": "L1 in use", **_logarithmic_sizes([row.l1_bytes or 1 for row in fitting] or [1])}
    values = [getattr(row, column) for row in fitting] or [1]
    is_wide = max(values) > _WIDE_RANGE * min(values)
    counts = {"tickformat": ",d", **({"type": "log", "dtick": "D2"} if is_wide else {"rangemode": "tozero"})}
    yaxis = _logarithmic_sizes([size or 1 for size in values]) if column.endswith("_bytes") else counts
    return figure(traces, 380, xaxis=xaxis, yaxis={"title": title, **yaxis}, showlegend=True)


def _logarithmic_sizes(sizes: Sequence[int]) -> dict[str, Any]:
    """From the power of two below them to the one above."""
    low, high = min(sizes).bit_length() - 1, max(sizes).bit_length()
    ticks = [step << power >> 1 for power in range(low, high + 1) for step in ((2, 3) if high - low < 8 else (2,))]
    ends = [math.log10(2**low) - 0.02, math.log10(2**high) + 0.02]
    return {"type": "log", "range": ends, "tickvals": ticks, "ticktext": list(map(format_size, ticks))}


def _by_tiling(rows: Sequence[Row], varied: Sequence[str]) -> Any:
    fitting = [row for row in rows if row.layer_cycles]
    names = [label(f"{_flags_text(row, varied)} --tile {row.tile}".strip()) for row in fitting]
    colours = [_ORIGIN_COLOURS[row.origin or "solver"] for row in fitting]
    series = {
        "predicted": [row.layer_cycles for row in fitting],
        "simulated": [x.layer_simulated_cycles for x in fitting],
    }
    traces = [
        go.Bar(
            name=name,
            orientation="h",
            x=cycles,
            y=list(range(len(fitting))),
            text=[f"{count or 0:,} {name}" for count in cycles],
            hovertext=[f"{text}<br>{row.origin}; {row.cycles:,} cycles in all" for text, row in zip(names, fitting)],
            hoverinfo="text",
            marker_color=colours if name == "predicted" else ORANGE,
        )
        for name, cycles in series.items()
        if any(cycles)
    ]
    yaxis = {"tickvals": list(range(len(fitting))), "ticktext": names, "autorange": "reversed"}
    xaxis = {"title": "the layer's cycles", "tickformat": ",d"}
    return figure(traces, 90 + 26 * len(fitting) * len(traces), xaxis=xaxis, yaxis=yaxis, showlegend=False)
