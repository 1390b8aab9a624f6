"""What the cluster's kernels have in common in their costs. Each follows its own loops for the busiest core."""

import tomllib
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import resources
from importlib.resources.abc import Traversable
from math import prod
from typing import NamedTuple

import numpy as np

from tilec.ir.dtypes import Array, is_float
from tilec.ir.engine import Extents
from tilec.ir.expr import Expr
from tilec.ir.graph import Nest, is_plain, parallel_loops, reduction_loops, stays_inside
from tilec.kernels.cluster.instruction_counts import divider_cycles, expression_cycles, function_cycles
from tilec.kernels.cluster.work_split import LONG_RUN, counted_loops, element_step, fixed_divisors

_LOOKUP_INSTRUCTIONS = 2  # For its address.
Constants = dict[str, float]
Fitted = dict[str, Constants]  # By kernel; those that all kernels use are under "shared".


def fitted_file(runtime: str) -> Traversable:
    return resources.files(__package__).joinpath(f"cycles_{runtime}.toml")


@cache
def fitted_cycles(runtime: str) -> Fitted:
    return tomllib.loads(fitted_file(runtime).read_text())


def iterations(extents: Extents, loops: Sequence[int]) -> Array:
    return np.asarray(prod(extents[loop] for loop in loops))


def splits_reduction(nest: Nest, extents: Extents) -> Array:
    loops = reduction_loops(nest)
    return np.asarray(iterations(extents, loops) < prod(nest.loops[loop].extent for loop in loops))


def busiest_share(outer: Array, inner: Array, cores: int) -> tuple[Array, Array]:
    """How many of `outer * inner` blocks the busiest core gets, and in how many runs of the inner loop."""
    share = -(-outer * inner // cores)
    aligned = (share % inner == 0) | (inner % share == 0)
    return share, np.minimum(-(-share // inner) + ~aligned * (1 - np.minimum(share % inner == 1, 1)), outer)


class _Counts(NamedTuple):
    instructions: int  # Without the loads that stay the same, and without the functions.
    functions: int
    checked_loads: int
    is_float: bool


@lru_cache(maxsize=4096)
def _counts(nest: Nest, expr: Expr, loops: tuple[int, ...]) -> _Counts:
    """For `expr` inside `loops`."""
    operands = [nest.inputs[leaf.value] for leaf in expr.find("input")]
    unchecked = sum(not x.is_affine and stays_inside(x) and not x.loops for x in operands)
    checked = sum(not is_plain(nest, operand) for operand in operands) - unchecked
    fixed = sum(is_plain(nest, operand) and operand.loops.isdisjoint(loops) for operand in operands)
    saved = (divider_cycles(expr) - divider_cycles(expr, fixed_divisors(nest))) // 2
    floats = any(is_float(part.dtype) for part in expr.walk())
    instructions = expression_cycles(expr) - function_cycles(expr) + _LOOKUP_INSTRUCTIONS * unchecked - fixed - saved
    return _Counts(instructions, function_cycles(expr), checked, floats)


def value_cycles(nest: Nest, expr: Expr, loops: Sequence[int], fitted: Fitted) -> float:
    """The cycles for `expr` and one more instruction, which stores or accumulates it."""
    counts, shared = _counts(nest, expr, tuple(loops)), fitted["shared"]
    plain = (counts.instructions + 1) * shared["float" if counts.is_float else "integer"]
    return plain + counts.functions * shared["function"] + counts.checked_loads * shared["checked_load"]


@lru_cache(maxsize=4096)
def _merges(nest: Nest, loop: int) -> bool:
    """Whether `loop` continues the next one, where a tile holds all of that."""
    extent, operands = nest.loops[loop + 1].extent, nest.inputs + nest.outputs
    follows = all(element_step(x, loop) == element_step(x, loop + 1) * extent for x in operands)
    return follows and not {loop, loop + 1} & counted_loops(nest)


def run_lengths(nest: Nest, extents: Extents, loops: Sequence[int]) -> list[Array]:
    """The count of each of `loops`, innermost first, if those around it are merged in where they can be."""
    lengths: list[Array] = []
    for loop in loops:
        merges = bool(lengths) and _merges(nest, loop - 1)
        around = np.where(extents[loop] == nest.loops[loop].extent, lengths[0], 1) if merges else 1
        lengths.insert(0, extents[loop] * around)
    return lengths or [np.asarray(1)]


def inner_run(nest: Nest, extents: Extents) -> Array:
    inner, *others = run_lengths(nest, extents, parallel_loops(nest))
    for other in others:
        inner = np.where(np.minimum(other, LONG_RUN) > inner, other, inner)
    return inner
