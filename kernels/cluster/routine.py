"""Sorts, scans and the like: plain loops, shared out by batch item."""

from collections.abc import Sequence
from math import log2, prod

import numpy as np

from tilec.ir.dtypes import INT32, Array
from tilec.ir.engine import Extents
from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Routine
from tilec.ir.schedule import Call
from tilec.ir.statements import Assign, Block, For, If, Require, Statement, While
from tilec.ir.target import Target
from tilec.kernels.cluster.costs import Constants
from tilec.kernels.cluster.function import c_function
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.method import ClusterMethod
from tilec.kernels.engines import CFunction
from tilec.kernels.generic import routine_body
from tilec.kernels.site import Invocation, Site


class PlainLoops(ClusterMethod):
    name = "routine"

    def __init__(self, plain: Routine, target: Target) -> None:
        super().__init__(plain, target)
        self._routine = plain

    @property
    def caveats(self) -> tuple[str, ...]:
        return () if self._routine.loops else ("runs on one core, as each step needs the one before",)

    def kernel_cycles(self, extents: Extents) -> Array:
        """Only a rough estimate, as how often the body's loops run depends on the data."""
        layer, cores, cycles = self._routine, self.cluster.cores, self.fitted[self.name]
        split = core_loop(layer, extents, cores)
        items = prod(np.where(split == loop, -(-extent // cores), extent) for loop, extent in enumerate(extents))
        axes = [zip(output.view.shape, output.accesses) for output in layer.outputs]
        length = max((extent for pairs in axes for extent, access in pairs if not access.terms), default=1)
        return np.asarray(items * _block_cycles(layer.body, length, cycles) + cycles["call"])

    def start_cycles(self) -> float:
        return self.fitted[self.name]["cold"]

    def code(self, call: Call) -> Invocation[CFunction]:
        site = Site(call, INT32)
        split = int(core_loop(call.layer, [span.max_extent for span in call.ranges], self.cluster.cores))
        return Invocation(c_function(self.name, site.kernel(routine_body(site, split))), site.arguments)


def _block_cycles(block: Block, length: int, cycles: Constants) -> float:
    """`length` is the longest axis of one item's outputs. It stands in for the bounds that only the data give."""
    return sum(_statement_cycles(statement, length, cycles) for statement in block)


def _statement_cycles(statement: Statement, length: int, cycles: Constants) -> float:
    match statement:
        case Assign(target, value):
            return _value_cycles(target, cycles) + _value_cycles(value, cycles)
        case Require(condition):
            return _value_cycles(condition, cycles)
        case If(condition, body, otherwise):  # Each side is taken half of the time.
            sides = _block_cycles(body, length, cycles) + _block_cycles(otherwise, length, cycles)
            return _value_cycles(condition, cycles) + cycles["branch"] + sides / 2
        case While(condition, body):  # Most walk down a heap or a tree.
            turn = _value_cycles(condition, cycles) + _block_cycles(body, length, cycles)
            return log2(length + 1) * cycles["depth"] * turn
        case For(_, start, stop, step, body):
            known = start.is_constant and stop.is_constant and step.is_constant
            rounds = len(range(start.value, stop.value, step.value)) if known else length / 2
            return rounds * (cycles["branch"] + _block_cycles(body, length, cycles))


def _value_cycles(expr: Expr, cycles: Constants) -> float:
    return expression_cycles(expr) * cycles["instruction"] + len(expr.find("element")) * cycles["element"]


def core_loop(layer: Layer, extents: Sequence[Array | int], cores: int) -> Array:
    """The parallel loop that divides most evenly, the outermost among equals; -1 if there is none."""
    shares = [
        np.ceil(np.asarray(extent) / cores) / np.maximum(extent, 1)
        for loop, extent in zip(layer.loops, extents)
        if not loop.reduces
    ]
    return np.asarray(np.argmin(shares, axis=0) if shares else -1)
