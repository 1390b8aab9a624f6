"""One row of a sweep, and what is read off all of them."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Literal

from pydantic import BaseModel


class Row(BaseModel):
    """The flags that were asked for, then the figures. Those of a plan that does not fit stay empty."""

    model: str
    target: str
    l1: str
    l2: str
    l3: str
    objective: str
    buffering: str
    engine: str  # Then any pins: `auto,conv3=cluster`.
    requantize: str
    origin: str | None = None  # With --layer: "solver", "runner-up" or "yours".
    tile: str | None = None  # With --layer: the value of --tile that pins it.
    status: Literal["ok", "does not fit", "outputs differ"] = "ok"
    host_seconds: float | None = None  # The median.
    host_spread_seconds: float | None = None  # The interquartile range.
    cycles: int | None = None
    cycles_bound: int | None = None
    milliseconds: float | None = None
    simulated_cycles: int | None = None
    layer_host_seconds: float | None = None
    layer_cycles: int | None = None
    layer_simulated_cycles: int | None = None
    dma_bytes: int | None = None
    counted_dma_bytes: int | None = None
    dma_commands: int | None = None
    l1_bytes: int | None = None
    l2_bytes: int | None = None
    weight_bytes: int | None = None
    l3_traffic_bytes: int | None = None
    solver_status: str | None = None
    solver_gap: float | None = None
    pareto: bool = False
    knee: bool = False
    message: str | None = None
    worker: str
    key: str  # Identifies the model, the inputs and the flags, so that a sweep can resume.


def mark_front(rows: Sequence[Row]) -> None:
    """Within each model and target, mark the rows that no other beats in L1 and cycles, and the knee among them.

    L2 counts too where the sweep varies it. The knee is nearest to the corner of least L1 and fewest cycles, with
    both on logarithmic axes that are scaled to the front.
    """
    for row in rows:
        row.pareto = row.knee = False
    fitting = sorted((row for row in rows if row.status == "ok"), key=lambda row: (row.model, row.target))
    for _, alike in groupby(fitting, lambda row: (row.model, row.target)):
        group = list(alike)
        varies_l2 = len({(row.l2, row.objective) for row in group}) > 1
        points = [(row.l1_bytes or 0, row.cycles or 0, (row.l2_bytes or 0) * varies_l2) for row in group]
        best: list[tuple[int, int, int]] = []
        for point in sorted(set(points)):
            best += [point] * (not any(all(a <= b for a, b in zip(other, point)) for other in best))
        axes = [_scaled([math.log1p(point[axis]) for point in best]) for axis in range(2)]
        knee = min(zip(map(math.hypot, *axes), axes[1], best))[2]
        for row, point in zip(group, points):
            row.pareto = point in best
        group[points.index(knee)].knee = True


def _scaled(values: list[float]) -> list[float]:
    low, high = min(values), max(values)
    return [(value - low) / (high - low or 1) for value in values]
