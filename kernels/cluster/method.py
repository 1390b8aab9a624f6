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
from tilec.ir.target import Target
from tilec.kernels.cluster.costs import fitted_cycles, iterations
from tilec.kernels.cluster.instruction_counts import divider_cycles, in_software
from tilec.kernels.cluster.work_split import fixed_divisors
from tilec.kernels.cluster.writer import Writer
from tilec.kernels.engines import ChipMethod
from tilec.kernels.site import Site

# The peaks of one core, lowest and highest, that the fitted cycles stand for. Two cores share an FPU, and a target file
# may state either a core's share of it or the rate of a core that has it alone.
_FITTED_INT8_RATES, _FITTED_FLOAT_RATES = (4.0, 4.0), (0.5, 1.0)
_LONGEST_COLD_COPY = 200  # Instructions.


class ClusterMethod(ChipMethod):
    engine = "cluster"
    reaches = frozenset({Memory.L1, Memory.L2, Memory.WEIGHTS})
    headers: ClassVar[tuple[Path, ...]] = tuple(map(Path(__file__).with_name, ("tc_xpulp.h", "tc_halves.h")))

    def __init__(self, plain: Layer, target: Target) -> None:
        super().__init__(plain)
        self.cluster, self.fitted = target.cluster, fitted_cycles(target.runtime)

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        """What SIMD and the cores divide evenly."""
        return 4, 8, 32

    def call_cycles(self, extents: Extents) -> Array:
        least = prod(extents) / self.peak_rate()
        return np.asarray(self.cluster.call_cycles + np.maximum(self.kernel_cycles(extents), least))

    @property
    def restart_share(self) -> float:
        """The instruction cache that the cores share still holds most of it."""
        return self.fitted["shared"]["restart"]

    @abstractmethod
    def kernel_cycles(self, extents: Extents) -> Array: ...

    def peak_rate(self) -> float:
        """A word of results for each core."""
        return self.cluster.cores * max(4 / self.plain.outputs[0].dtype.itemsize, 1)


class NestMethod(ClusterMethod):
    def __init__(self, plain: Nest, target: Target) -> None:
        super().__init__(plain, target)
        self.nest = plain.spelled_out

    @property
    def caveats(self) -> tuple[str, ...]:
        exprs = [expr for expr in (self.nest.term, self.nest.result) if expr is not None]
        slow = dict.fromkeys(name for expr in exprs for name in in_software(expr))
        return (f"the cores compute {' and '.join(slow)} in software",) if slow and self.nest.loops else ()

    def kernel_cycles(self, extents: Extents) -> Array:
        """The cores share one float divider, which may set the pace."""
        nest, cycles = self.nest, self.loop_cycles(extents)
        divisions = iterations(extents, parallel_loops(nest)) * divider_cycles(nest.result, fixed_divisors(nest))
        if nest.term is not None:
            divisions = divisions + prod(extents) * divider_cycles(nest.term)
            rate = self._term_rate(nest.term)
            cycles = cycles + prod(extents) / self.cluster.cores * (1 / rate - 1 / _nearest_fitted(rate, nest.term))
        return np.asarray(np.maximum(cycles, divisions))

    @abstractmethod
    def loop_cycles(self, extents: Extents) -> Array: ...

    def peak_rate(self) -> float:
        term = self.nest.term
        return super().peak_rate() if term is None else self.cluster.cores * self._term_rate(term)

    def _term_rate(self, term: Expr) -> float:
        """Of one core. The target's figures are for products alone."""
        stated = self.cluster.float_macs_per_cycle if is_float(term.dtype) else self.cluster.int8_macs_per_cycle
        return stated if term.op == "mul" else _nearest_fitted(stated, term)

    def cold_cycles(self, copies: int, instructions: int) -> float:
        """For fetching a kernel that holds so many copies of an expression, and its arguments."""
        arguments = sum(1 + len(operand.loops) for operand in self.nest.inputs + self.nest.outputs)
        fetched = copies * min(instructions, _LONGEST_COLD_COPY)
        own, shared = self.fitted[self.name]["cold"], self.fitted["shared"]
        return own + arguments * shared["cold_argument"] + shared["cold_instruction"] * fetched

    def arranged(self, weights: Array, extents: Extents) -> Array:
        """One tile of its weights, in the order that it reads them for tiles of `extents`."""
        return weights

    def writer(self, call: Call) -> Writer:
        return Writer(Site(call, INT32))


def _nearest_fitted(rate: float, term: Expr) -> float:
    lowest, highest = _FITTED_FLOAT_RATES if is_float(term.dtype) else _FITTED_INT8_RATES
    return min(max(rate, lowest), highest)
