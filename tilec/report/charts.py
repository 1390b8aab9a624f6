"""The report's figures. Plotly reads a little HTML in labels, so users' text is escaped."""

from collections.abc import Sequence
from html import escape
from itertools import accumulate
from typing import Any

import plotly.graph_objects as go

from tilec.ir.graph import read_buffers
from tilec.ir.memories import Memory
from tilec.planner.layout import Placed
from tilec.planner.planning import Planned
from tilec.plans.figures import StageFigures

_COLOURS = {
    "whole tensors": "#2b6cb0",
    "activation tiles": "#63b3ed",
    "weight tiles": "#ed8936",
    "fused results": "#38a169",
    "scratch and partial sums": "#a0aec0",
}
_LIMITS = {"compute": "#2b6cb0", "DMA": "#ed8936", "L1": "#c53030", "L3": "#805ad5"}
_ROW_PIXELS = 20


def label(name: str, width: int = 60) -> str:
    return escape(name if len(name) <= width else f"...{name[3 - width :]}", quote=False)


def figure(traces: Sequence[Any], height: int, **layout: Any) -> Any:
    margin, legend = {"l": 70, "r": 20, "t": 30, "b": 45}, {"orientation": "h", "y": 1.0, "yanchor": "bottom"}
    return go.Figure(
        traces, {"template": "simple_white", "height": height, "margin": margin, "legend": legend} | layout
    )


def _starts(stages: Sequence[StageFigures]) -> list[int]:
    return [0, *accumulate(stage.cycles for stage in stages)]


def _kind(placed: Placed) -> str:
    if placed.role in ("tensor", "fused"):
        return "whole tensors" if placed.role == "tensor" else "fused results"
    if placed.buffer is None:
        return "scratch and partial sums"
    return "weight tiles" if placed.buffer.is_constant else "activation tiles"


def memory_map(planned: Planned, stages: Sequence[StageFigures], memory: Memory) -> Any:
    starts, traces = [*_starts(stages), 1], []
    ids = [stage.layers[-1].id for stage in stages] or [""]
    blocks = [placed for placed in planned.layout.placed(planned.choice) if placed.memory == memory]
    for kind, colour in _COLOURS.items():
        if own := [placed for placed in blocks if _kind(placed) == kind]:
            spans = [(starts[placed.block.first], starts[placed.block.last + 1]) for placed in own]
            labels = [
                f"{label(x.buffer.name) if x.buffer else x.role}<br>{x.block.size:,} bytes at {x.offset:,}"
                f"<br>{ids[x.block.first]} to {ids[x.block.last]}"
                for x in own
            ]
            bar = go.Bar(
                name=kind,
                x=[(start + stop) / 2 for start, stop in spans],
                width=[stop - start for start, stop in spans],
                base=[placed.offset for placed in own],
                y=[placed.block.size for placed in own],
                hovertext=labels,
                hoverinfo="text",
                marker={"color": colour, "line": {"color": "white", "width": 0.7 if len(ids) < 80 else 0.2}},
            )
            traces.append(bar)
    axes = {"xaxis": {"title": "predicted cycles", "range": [0, starts[-2]]}, "yaxis": {"title": "address"}}
    return figure(traces, 340, barmode="overlay", showlegend=True, **axes)


def timeline(stages: Sequence[StageFigures]) -> Any:
    """Each stage's busy time. Within a stage, the work is drawn in one piece."""
    starts = _starts(stages)
    names = ["+".join(layer.id for layer in stage.layers) for stage in stages]
    lanes = {
        "DMA": (_LIMITS["DMA"], [min(stage.dma_cycles, stage.cycles) for stage in stages]),
        "compute": (_LIMITS["compute"], [min(stage.compute_cycles, stage.cycles) for stage in stages]),
    }
    traces = [
        go.Bar(
            orientation="h",
            y=[lane] * len(stages),
            x=busy,
            base=starts[:-1] if lane == "DMA" else [stop - cycles for stop, cycles in zip(starts[1:], busy)],
            text=[name if lane == "compute" and cycles > starts[-1] / 25 else "" for name, cycles in zip(names, busy)],
            textposition="inside",
            insidetextanchor="middle",
            hovertext=[
                f"{name}<br>{cycles:,} of {stage.cycles:,} cycles" for name, cycles, stage in zip(names, busy, stages)
            ],
            hoverinfo="text",
            marker={"color": colour, "line": {"color": "white", "width": 0.5}},
        )
        for lane, (colour, busy) in lanes.items()
    ]
    axis = {"title": "predicted cycles", "range": [0, starts[-1]]}
    return figure(traces, 200, barmode="overlay", showlegend=False, xaxis=axis)


def graph(planned: Planned, stages: Sequence[StageFigures]) -> Any:
    """One line per layer, in the order they run. Arcs carry tensors past other layers; boxes are fused groups."""
    timeline = planned.timeline
    layers = [(stage, layer) for stage in stages for layer in stage.layers]
    edges = {
        (writer, reader)
        for reader, layer in enumerate(timeline.layers)
        for buffer in read_buffers(layer)
        for writer in timeline.writers.get(buffer, ())
    }
    shapes = [
        {
            "type": "path",
            "path": f"M0,{a} C{-bend},{a} {-bend},{b} 0,{b}",
            "line": {"color": "#718096", "width": 1},
            "fillcolor": "rgba(0,0,0,0)",
            "opacity": 1,
            "layer": "below",
        }
        for a, b in sorted(edges)
        for bend in [min((abs(b - a) - 1) ** 0.5 / 3, 1.3)]
    ]
    shapes += [
        {"type": "rect", "x0": -0.12, "x1": 8, "y0": group.first - 0.45, "y1": group.last + 0.45}
        | {"fillcolor": _COLOURS["fused results"], "opacity": 0.18, "line": {"width": 0}, "layer": "below"}
        for group in (option.group for option in planned.choice.options)
        if len(group.members) > 1
    ]
    traces = []
    for limit, colour in _LIMITS.items():
        own = [(place, layer) for place, (stage, layer) in enumerate(layers) if stage.limited_by == limit]
        scatter = go.Scatter(
            name=f"limited by {limit}",
            x=[0] * len(own),
            y=[place for place, _ in own],
            text=[f"  <b>{x.id}</b>  {label(' + '.join(x.ops))}  →  {label(x.output, 48)}" for _, x in own],
            mode="markers+text",
            textposition="middle right",
            marker={"color": colour, "size": 10},
            hoverinfo="skip",
        )
        traces += [scatter] if own else []
    xaxis = {"visible": False, "range": [-1, 8], "fixedrange": True}
    yaxis = {"visible": False, "range": [len(layers) - 0.3, -0.7], "fixedrange": True}
    margin = {"l": 10, "r": 10, "t": 30, "b": 10}
    height = 60 + _ROW_PIXELS * len(layers)
    return figure(traces, height, shapes=shapes, xaxis=xaxis, yaxis=yaxis, margin=margin, showlegend=True)
