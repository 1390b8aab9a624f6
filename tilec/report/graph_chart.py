"""A plan's layers, and the tensors between them."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from tilec.ir.graph import read_buffers
from tilec.planner.planning import Planned
from tilec.plans.figures import LayerFigures, StageFigures
from tilec.plans.loops import LoopFigures
from tilec.report.charts import GREEN, LIMIT_COLOURS, PURPLE, figure, label

_ROW_PIXELS = 20


def graph(planned: Planned, stages: Sequence[StageFigures], loops: Sequence[LoopFigures]) -> Any:
    """One line per layer, in the order they run. Arcs carry tensors past other layers; boxes are fused groups."""
    timeline = planned.timeline
    layers = [(stage, layer) for stage in stages for layer in stage.layers]
    edges = {
        (writer, reader)
        for reader, layer in enumerate(timeline.layers)
        for buffer in read_buffers(layer)
        for writer in timeline.writers.get(buffer, ())
        if writer != reader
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
        | {"fillcolor": GREEN, "opacity": 0.18, "line": {"width": 0}, "layer": "below"}
        for group in (option.group for option in planned.choice.options)
        if len(group.members) > 1
    ]
    options, brackets = planned.choice.options, []
    for loop in loops:
        first, last = options[loop.first_stage].group.first - 0.45, options[loop.last_stage].group.last + 0.45
        right = 7.95 - 0.6 * loop.depth
        frame = {"fillcolor": "rgba(0,0,0,0)", "opacity": 1, "line": {"color": PURPLE, "width": 1}}
        shapes.append({"type": "rect", "x0": -0.16, "x1": right, "y0": first, "y1": last} | frame)
        corner = {"x": right, "y": first, "xanchor": "right", "yanchor": "top", "showarrow": False}
        brackets.append({"text": loop.id, "font": {"color": PURPLE}} | corner)
    traces = []
    for limit, colour in LIMIT_COLOURS.items():
        own = [(place, layer) for place, (stage, layer) in enumerate(layers) if stage.limited_by == limit]
        scatter = go.Scatter(
            name=f"limited by {limit}",
            x=[0] * len(own),
            y=[place for place, _ in own],
            text=[_line(layer) for _, layer in own],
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
    layout = {"shapes": shapes, "annotations": brackets, "margin": margin, "showlegend": True}
    return figure(traces, height, xaxis=xaxis, yaxis=yaxis, **layout)


def _line(layer: LayerFigures) -> str:
    operators = label(" + ".join(layer.ops), 50)
    return f"  <b>{layer.id}</b>  {operators}  <i>{label(layer.node, 40)}</i>  →  {label(layer.output, 48)}"
