"""What limits a stage. The cost model is asked again without L3, and with two buffers, to tell the waits apart."""

from dataclasses import replace

import numpy as np

from tilec.planner.options import Option
from tilec.planner.scoring import Scorer
from tilec.planner.settings import Settings

_NOTABLE_SHARE = 0.15  # Of a stage's cycles, or of the bytes that it must move.


def limit(option: Option, settings: Settings, alignment: int) -> str:
    """The busiest of `compute`, `DMA` and `L3`; or `L1`, where more of it would save transfers or overlap them."""
    cost, style = option.cost, option.tiling.style
    if not style.in_l3 and cost.dma_cycles <= _NOTABLE_SHARE * cost.compute_cycles:
        return "compute"
    scorer = Scorer(option.group, np.array(option.tiling.sizes, np.int64)[:, np.newaxis], settings.target, alignment)
    within = replace(style, in_l3=frozenset())
    near, doubled = (costs.pick(0) for costs in scorer.costs([within, replace(within, double=True)]))
    if cost.dma_cycles > max(near.dma_cycles, cost.compute_cycles):
        return "L3"
    overlap = near.cycles - doubled.cycles if settings.buffering == "auto" else 0
    if overlap > max(_NOTABLE_SHARE * cost.cycles, cost.cycles - near.cycles):
        return "L1"
    if near.dma_cycles <= cost.compute_cycles:
        return "compute"
    streams = [stream for number, stream in enumerate(option.group.streams) if number not in style.resident]
    once = sum(x.view.size * x.buffer.dtype.itemsize for x in streams if x.buffer not in option.group.in_weight_memory)
    is_tiled = scorer.footprints.tiles[0] > 1
    return "L1" if is_tiled and near.traffic_bytes > (1 + _NOTABLE_SHARE) * once else "DMA"
