"""A sweep's HTML page."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from tilec.report.charts import figure, label
from tilec.report.page import Section, Table, page
from tilec.sweep.rows import Row

_SERIES_FLAGS = ("model", "target", "engine", "requantize", "objective", "buffering", "l2", "l3", "origin")


def sweep_page(rows: Sequence[Row]) -> str:
    caption = "Filled points are the Pareto front; the star is its knee."
    sections = [
        Section("Cycles against L1", caption, _against_l1(rows, "cycles", "predicted cycles")),
        Section("Traffic against L1", caption, _against_l1(rows, "dma_bytes", "DMA bytes")),
    ]
    records = [row.model_dump(exclude={"key", "counted_dma_bytes", "cycles_bound", "solver_gap"}) for row in rows]
    headers = [name for name in records[0] if any(record[name] for record in records)]
    table = Table("Rows", headers, [[record[name] for name in headers] for record in records])
    totals = {
        "rows": len(rows),
        "fit": sum(row.status != "does not fit" for row in rows),
        "with differing outputs": sum(row.status == "outputs differ" for row in rows),
    }
    return page(", ".join(dict.fromkeys(row.model for row in rows)), totals, sections, [table])


def _against_l1(rows: Sequence[Row], column: str, title: str) -> Any:
    series: dict[str, list[Row]] = {}
    varied = [name for name in _SERIES_FLAGS if len({getattr(row, name) for row in rows}) > 1] or ["model"]
    fitting = [row for row in rows if row.l1_bytes]
    for row in sorted(fitting, key=lambda row: row.l1_bytes or 0):
        name = ", ".join(label(str(getattr(row, flag)), 40) for flag in varied)
        series.setdefault(name, []).append(row)
    traces = [
        go.Scatter(
            name=name,
            x=[row.l1_bytes for row in own],
            y=[getattr(row, column) for row in own],
            mode="lines+markers",
            marker={
                "size": [16 if row.knee else 9 for row in own],
                "symbol": ["star" if row.knee else "circle" if row.pareto else "circle-open" for row in own],
            },
        )
        for name, own in series.items()
    ]
    xaxis, yaxis = {"title": "L1 bytes in use", "type": "log"}, {"title": title, "rangemode": "tozero"}
    return figure(traces, 380, xaxis=xaxis, yaxis=yaxis, showlegend=True)
