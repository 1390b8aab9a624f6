"""Seeded random inputs, for a run that is given none."""

from typing import Any

import numpy as np

from tilec.ir.dtypes import is_float, value_range
from tilec.ir.graph import Graph, Port, Ports


def random_inputs(graph: Graph, seed: int = 0) -> dict[str, Any]:
    generator = np.random.default_rng(seed)

    def draw(ports: Ports) -> Any:
        if not isinstance(ports, Port):
            return [draw(item) for item in ports] if isinstance(ports, list) else None
        dtype = ports.buffer.dtype
        if is_float(dtype):
            return generator.standard_normal(ports.shape).astype(dtype)
        # Wide integers are mostly indices, which must stay in range.
        low, high = value_range(dtype) if dtype.itemsize < 4 else (0, 1)
        return generator.integers(low, high, ports.shape, endpoint=True).astype(dtype)

    return {name: draw(ports) for name, ports in graph.inputs.items()} | graph.static_inputs
