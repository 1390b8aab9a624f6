"""How the generic kernel shares a tile among the cores. The kernel and the cost model must agree on it."""

from collections.abc import Sequence

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.graph import Layer


def core_loop(layer: Layer, extents: Sequence[Array | int], cores: int) -> Array:
    """The parallel loop that divides most evenly, the outermost among equals; -1 if there is none."""
    shares = [
        np.ceil(np.asarray(extent) / cores) / np.maximum(extent, 1)
        for loop, extent in zip(layer.loops, extents)
        if not loop.reduces
    ]
    return np.asarray(np.argmin(shares, axis=0) if shares else -1)
