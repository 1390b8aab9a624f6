"""What all of the cluster's methods share."""

from abc import abstractmethod
from math import prod
from pathlib import Path
from typing import ClassVar

import numpy as np

from tilec.ir.dtypes import INT32, Array, is_float
from tilec.ir.engine import Extents
from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Nest, parallel_loops
from tilec.ir.memories import Memory
from tilec.ir.schedule import Call
from tilec.ir.target import Cluster
from tilec.kernels.cluster.costs import SHARED_CYCLES, fitted_cycles, iterations
from tilec.kernels.cluster.instruction_counts import divider_cycles
from tilec.kernels.cluster.work_split import fixed_divisors
from tilec.kernels.cluster.writer import Writer
from tilec.kernels.engines import ChipMethod
from tilec.kernels.site import Site

_FITTED_INT8_RATE, _FITTED_FLOAT_RATE = 4, 1  # The peaks of the cores that `cycles.toml` was fitted to.
_LONGEST_COLD_COPY = 200  # Instructions.


class ClusterMethod(ChipMethod):
    engine = "cluster"
    reaches = frozenset({Memory.L1, Memory.L2, Memory.WEIGHTS})
    headers: ClassVar[tuple[Path, ...]] = (Path(__file__).with_name("tc_xpulp.h"),)

    def __init__(self, plain: Layer, cluster: Cluster) -> None:
        super().__init__(plain)
        self.cluster = cluster

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        """What SIMD and the cores divide evenly."""
        return 4, 8, 32

    def call_cycles(self, extents: Extents) -> Array:
        least = prod(extents) / self.peak_rate()
        return np.asarray(self.cluster.call_cycles + np.maximum(self.kernel_cycles(extents), least))

    @abstractmethod
    def kernel_cycles(self, extents: Extents) -> Array: ...

    def peak_rate(self) -> float:
        """A word of results for each core."""
        return self.cluster.cores * max(4 / self.plain.outputs[0].dtype.itemsize, 1)


class NestMethod(ClusterMethod):
    def __init__(self, plain: Nest, cluster: Cluster) -> None:
        super().__init__(plain, cluster)
        self.nest = plain.spelled_out

    def kernel_cycles(self, extents: Extents) -> Array:
        """The cores share one float divider, which may set the pace."""
        nest, cycles = self.nest, self.loop_cycles(extents)
        divisions = iterations(extents, parallel_loops(nest)) * divider_cycles(nest.result, fixed_divisors(nest))
        if nest.term is not None:
            divisions = divisions + prod(extents) * divider_cycles(nest.term)
            cycles = cycles + prod(extents) * (1 / self.peak_rate() - 1 / self._fitted_rate(nest.term))
        return np.asarray(np.maximum(cycles, divisions))

    @abstractmethod
    def loop_cycles(self, extents: Extents) -> Array: ...

    def peak_rate(self) -> float:
        term, cluster = self.nest.term, self.cluster
        if term is None:
            return super().peak_rate()
        if term.op != "mul":
            return self._fitted_rate(term)
        return cluster.cores * (cluster.float_macs_per_cycle if is_float(term.dtype) else cluster.int8_macs_per_cycle)

    def _fitted_rate(self, term: Expr) -> float:
        return self.cluster.cores * (_FITTED_FLOAT_RATE if is_float(term.dtype) else _FITTED_INT8_RATE)

    def cold_cycles(self, copies: int, instructions: int) -> float:
        """For fetching a kernel that holds so many copies of an expression, and its arguments."""
        arguments = sum(1 + len(operand.loops) for operand in self.nest.inputs + self.nest.outputs)
        fetched = copies * min(instructions, _LONGEST_COLD_COPY)
        own = fitted_cycles(self.name)["cold"]
        return own + arguments * SHARED_CYCLES["cold_argument"] + SHARED_CYCLES["cold_instruction"] * fetched

    def writer(self, call: Call) -> Writer:
        return Writer(Site(call, INT32))
