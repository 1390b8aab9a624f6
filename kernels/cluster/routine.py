"""Sorts, scans and the like: plain loops, shared out by batch item."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilec.ir.dtypes import INT32, Array
from tilec.ir.engine import Extents
from tilec.ir.graph import Layer, Routine
from tilec.ir.schedule import Call
from tilec.ir.statements import expressions
from tilec.ir.target import Cluster
from tilec.kernels.cluster.costs import (
    fitted_cycles,
)
from tilec.kernels.cluster.function import c_function
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.method import ClusterMethod
from tilec.kernels.engines import CFunction
from tilec.kernels.generic import routine_body
from tilec.kernels.site import Invocation, Site

_CYCLES = fitted_cycles("routine")


class PlainLoops(ClusterMethod):
    name = "routine"

    def __init__(self, plain: Routine, cluster: Cluster) -> None:
        super().__init__(plain, cluster)
        self._routine = plain

    def kernel_cycles(self, extents: Extents) -> Array:
        """Only a rough estimate, as how often the body's loops run depends on the data."""
        layer, cores = self._routine, self.cluster.cores
        split = core_loop(layer, extents, cores)
        items = prod(np.where(split == loop, -(-extent // cores), extent) for loop, extent in enumerate(extents))
        length = max(operand.view.size for operand in layer.inputs + layer.outputs) / prod(
            x.extent for x in layer.loops
        )
        return np.asarray(
            items * length * sum(map(expression_cycles, expressions(layer.body))) * _CYCLES["instruction"]
        )

    def start_cycles(self) -> float:
        return _CYCLES["cold"]

    def code(self, call: Call) -> Invocation[CFunction]:
        site = Site(call, INT32)
        split = int(core_loop(call.layer, [span.max_extent for span in call.ranges], self.cluster.cores))
        return Invocation(c_function(self.name, site.kernel(routine_body(site, split))), site.arguments)


def core_loop(layer: Layer, extents: Sequence[Array | int], cores: int) -> Array:
    """The parallel loop that divides most evenly, the outermost among equals; -1 if there is none."""
    shares = [
        np.ceil(np.asarray(extent) / cores) / np.maximum(extent, 1)
        for loop, extent in zip(layer.loops, extents)
        if not loop.reduces
    ]
    return np.asarray(np.argmin(shares, axis=0) if shares else -1)
