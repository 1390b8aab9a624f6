"""What the report's figures share. Plotly reads a little HTML in labels, so users' text is escaped."""

from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go

BLUE, LIGHT_BLUE, ORANGE, GREEN, GREY = "#2b6cb0", "#90cdf4", "#ed8936", "#38a169", "#a0aec0"
RED, PURPLE = "#c53030", "#805ad5"
LIMIT_COLOURS = {"compute": BLUE, "DMA": ORANGE, "L1": RED, "L3": PURPLE}


def label(name: str, width: int = 90) -> str:
    return escape(name if len(name) <= width else f"...{name[3 - width :]}", quote=False)


def figure(traces: Sequence[Any], height: int, **layout: Any) -> Any:
    margin, legend = {"l": 70, "r": 20, "t": 30, "b": 45}, {"orientation": "h", "y": 1.0, "yanchor": "bottom"}
    return go.Figure(
        traces, {"template": "simple_white", "height": height, "margin": margin, "legend": legend} | layout
    )
