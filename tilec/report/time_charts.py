"""The figures that share a plan's axis of cycles: its lanes and its memory maps.

A bar's name is its `customdata`, of which the page shows as much as there is room for.
"""

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tilec.planner.planning import Planned
from tilec.plans.figures import StageFigures
from tilec.plans.loops import LoopFigures
from tilec.plans.occupancy import Occupant, Peak
from tilec.report.charts import (
    BLUE,
    GREEN,
    GREY,
    LIGHT_BLUE,
    LIMIT_COLOURS,
    ORANGE,
    PURPLE,
    RED,
    figure,
    label,
)
from tilec.report.lanes import CORES, DMA, L3, lanes

_BLOCK_COLOURS = {
    "whole tensors": BLUE,
    "activation tiles": LIGHT_BLUE,
    "weight tiles": ORANGE,
    "fused results": GREEN,
    "scratch and partial sums": GREY,
}
_BUSY_COLOURS = {"work": "#4a5568", "load": ORANGE, "store": GREEN}
_LANE_PIXELS = 26


def stage_name(stage: StageFigures) -> str:
    return "+".join(layer.id for layer in stage.layers)


def loop_text(loop: LoopFigures) -> str:
    if loop.steps == 1 and loop.conditional:
        return f"{loop.id}: {loop.step_cycles:,} cycles if taken"
    return f"{loop.id}: {'up to ' * loop.conditional}{loop.steps:,} steps of {loop.step_cycles:,} cycles"


class TimeCharts:
    def __init__(self, stages: Sequence[StageFigures], loops: Sequence[LoopFigures]) -> None:
        self._stages, self._loops = stages, loops
        self._starts = [0, *accumulate(stage.cycles for stage in stages)]

    def timeline(self, planned: Planned) -> Any:
        traces, rows = [], []
        for depth, nested in groupby(sorted(self._loops, key=lambda x: x.depth), lambda x: x.depth):
            loops = list(nested)
            rows.append("loops" + " " * depth)
            spans = [self._span(loop.first_stage, loop.last_stage + 1) for loop in loops]
            hovers = [f"{loop_text(x)}<br>each moves {x.step_dma_bytes:,} bytes by DMA" for x in loops]
            traces.append(
                _lane(rows[-1], spans, hovers, "#d6bcfa", customdata=list(map(loop_text, loops)), showlegend=False)
            )
        for limit, colour in LIMIT_COLOURS.items():
            own = {place: stage for place, stage in enumerate(self._stages) if stage.limited_by == limit}
            spans, names = [self._span(place, place + 1) for place in own], list(map(stage_name, own.values()))
            hovers = [f"{stage_name(x)}<br>{x.cycles:,} cycles, limited by {limit}" for x in own.values()]
            traces += (
                [_lane("layers", spans, hovers, colour, customdata=names, name=f"limited by {limit}")] if own else []
            )
        busy = lanes(planned, self._starts)
        actors = [CORES, *sorted(busy.keys() - {CORES, DMA, L3}), DMA, *busy.keys() & {L3}]
        for kind, colour in _BUSY_COLOURS.items():
            bars = [(actor, bar) for actor in actors for bar in busy[actor] if bar.kind == kind]
            spans, hovers = [(x.start, x.start + x.cycles) for _, x in bars], [label(x.what, 140) for _, x in bars]
            # An outline in its own colour keeps the shortest transfer in sight.
            outline = {"color": colour, "width": 0.3}
            traces.append(_lane([actor for actor, _ in bars], spans, hovers, colour, name=kind, marker_line=outline))
        rows += ["layers", *actors]
        axis = {"type": "category", "categoryarray": rows[::-1], "range": [-0.5, len(rows) - 0.5], "fixedrange": True}
        return self._figure(traces, 110 + _LANE_PIXELS * len(rows), axis)

    def memory_map(self, occupants: Sequence[Occupant], peak: Peak) -> Any:
        top = max((x.offset + x.bytes for x in occupants), default=1)
        (unit, axis), traces = _size_axis(top), []
        for kind, colour in _BLOCK_COLOURS.items():
            if own := [x for x in occupants if x.kind == kind]:
                spans = [self._span(x.start, x.stop) for x in own]
                bar = go.Bar(
                    name=kind,
                    x=[(start + stop) / 2 for start, stop in spans],
                    width=[stop - start for start, stop in spans],
                    base=[x.offset / unit for x in own],
                    y=[x.bytes / unit for x in own],
                    customdata=[x.name for x in own],
                    hovertext=list(map(self._hover, own)),
                    **_bar_style(colour, 0.7 if len(self._stages) < 80 else 0.2),
                )
                traces.append(bar)
        chart = self._figure(traces, 320, {"title": "address", "range": [0, 1.1 * top / unit], **axis})
        start, stop = self._span(peak.stage, peak.stage + 1)
        frame = {"fillcolor": "rgba(0,0,0,0)", "opacity": 1, "line": {"color": RED, "width": 2}}
        chart.add_shape(type="rect", x0=start, x1=stop, y0=0, y1=top / unit, **frame)
        side = {"x": start, "xanchor": "left"} if start < self._starts[-1] / 2 else {"x": stop, "xanchor": "right"}
        text = f"peak: {peak.bytes:,} bytes"
        return chart.add_annotation(text=text, y=top / unit, yanchor="bottom", showarrow=False, font_color=RED, **side)

    def _span(self, start: float, stop: float) -> tuple[float, float]:
        first, last = np.interp([start, stop], range(len(self._starts)), self._starts).tolist()
        return first, last

    def _hover(self, occupant: Occupant) -> str:
        during = [stage_name(stage) for stage in self._stages[int(occupant.start) : int(np.ceil(occupant.stop))]]
        lines = [label(occupant.name), f"{occupant.bytes:,} bytes at {occupant.offset:,}"]
        lines.append(" to ".join(dict.fromkeys(during[:1] + during[-1:])))
        lines += ["written in place of an input"] * bool(occupant.start % 1)
        return "<br>".join(lines)

    def _figure(self, traces: Sequence[Any], height: int, yaxis: dict[str, Any]) -> Any:
        shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "fillcolor": PURPLE}
        spans = [self._span(loop.first_stage, loop.last_stage + 1) for loop in self._loops]
        return figure(
            traces,
            height,
            barmode="overlay",
            showlegend=True,
            xaxis={"title": "predicted cycles", "range": [0, self._starts[-1] or 1], "tickformat": ",d"},
            yaxis=yaxis | {"automargin": False},
            shapes=[shade | {"x0": start, "x1": stop, "opacity": 0.08, "line": {"width": 0}} for start, stop in spans],
        )


def _lane(row: Any, spans: Sequence[tuple[float, float]], hovers: Sequence[str], colour: str, **more: Any) -> Any:
    return go.Bar(
        orientation="h",
        y=[row] * len(spans) if isinstance(row, str) else row,
        base=[round(start, 1) for start, _ in spans],
        x=[round(stop - start, 1) for start, stop in spans],
        width=0.8,
        hovertext=hovers,
        **_bar_style(colour, 0.7),
    ).update(more)


def _bar_style(colour: str, outline: float) -> dict[str, Any]:
    marker = {"color": colour, "line": {"color": "white", "width": outline}}
    text = {"textposition": "inside", "insidetextanchor": "middle", "textangle": 0, "textfont": {"size": 11}}
    return {"hoverinfo": "text", "constraintext": "none", "marker": marker, **text}


def _size_axis(largest: int) -> tuple[int, dict[str, Any]]:
    """The bytes in one unit, and an axis in that unit. As in the flags, `k` is 1024."""
    unit, suffix = (1 << 20, "M") if largest >= 4 << 20 else (1 << 10, "k") if largest >= 2 << 10 else (1, "")
    return unit, {"ticksuffix": suffix, "tickformat": ",~f"}
