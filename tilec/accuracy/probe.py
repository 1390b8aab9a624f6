"""Runs a graph so that its inner tensors outlive the run.

A plan reuses their memory, and never stores what fused layers hand on. But results do not depend on the plan, so the
same layers are planned again, one by one, with each wanted buffer as a further output.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.host.executor import Executor
from tilec.ir.dtypes import FLOAT32, Array
from tilec.ir.graph import Graph, Named, Port
from tilec.ir.sizes import MAX_MEMORY_BYTES
from tilec.ir.view import Buffer, View
from tilec.planner.planning import plan_graph
from tilec.planner.settings import Settings

_L1_BYTES = 1 << 26


class Probe:
    def __init__(
        self, graph: Graph, wanted: Iterable[Named], settings: Settings, progress: Callable[[str], None]
    ) -> None:
        self._wanted = {named.name: named for named in wanted}
        buffers = dict.fromkeys(named.view.buffer for named in self._wanted.values())
        self._keys = {buffer: f"\0{number}" for number, buffer in enumerate(buffers)}  # Like no name in a file.
        ports = {key: Port(key, buffer, (buffer.size,)) for buffer, key in self._keys.items()}
        roomy = Settings(
            settings.target,
            settings.engines,
            max(_L1_BYTES, settings.l1_bytes or 0),
            MAX_MEMORY_BYTES,
            l3_bytes=0,
            buffering="single",
            fuse=False,
            engine="cluster",
        )
        progress("planning the layers one by one")
        planned = plan_graph(replace(graph, outputs={**graph.outputs, **ports}), roomy)
        self.executor = Executor(planned.schedule, progress)
        self.sample_bytes = sum(buffer.nbytes for buffer in buffers)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        outputs = self.executor.run(inputs).outputs
        tensors = self._tensors({buffer: outputs[key][np.newaxis] for buffer, key in self._keys.items()})
        return {name: np.array(samples[0], order="C") for name, samples in tensors.items()}

    def run_batch(self, inputs: Mapping[str, Any], threads: int) -> dict[str, Array]:
        """Each tensor behind an axis of samples. Each input must have one too."""
        outputs = self.executor.run_batch(inputs, threads=threads).outputs
        return self._tensors({buffer: outputs[key].reshape(-1, buffer.size) for buffer, key in self._keys.items()})

    def _tensors(self, rows: Mapping[Buffer, Array]) -> dict[str, Array]:
        tensors = {}
        for name, named in self._wanted.items():
            tensors[name] = of_each_row(named.view, rows[named.view.buffer])
            if named.scaling:
                scale, zero_point = named.scaling
                tensors[name] = (tensors[name] - zero_point).astype(FLOAT32) * scale
        return tensors


def of_each_row(view: View, rows: Array) -> Array:
    """`rows` holds the view's buffer once for each sample."""
    each = View(view.buffer, (len(rows), *view.shape), (view.buffer.size, *view.strides), view.offset)
    return each.array(rows.reshape(-1))
