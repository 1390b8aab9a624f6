"""How the cluster's kernels block and share out a layer. They and the cost model must agree on it.

Every kernel but a routine's numbers its blocks in order and gives each core an equal stretch of them.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.contraction import contraction
from tilec.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType
from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Nest, Operand, input_value
from tilec.ir.instruction_counts import expression_cycles

LANES = 4  # Rows that a product multiplies at once, and outputs that a reduction keeps at once.
MAX_UNROLLED_CYCLES = 20  # Copies of a longer expression would crowd a core's 512 bytes of instruction cache.
LONG_RUN = 16  # Iterations that repay the start of an inner loop.


def core_loop(layer: Layer, extents: Sequence[Array | int], cores: int) -> Array:
    """For a routine: the parallel loop that divides most evenly, the outermost among equals; -1 if there is none."""
    shares = [
        np.ceil(np.asarray(extent) / cores) / np.maximum(extent, 1)
        for loop, extent in zip(layer.loops, extents)
        if not loop.reduces
    ]
    return np.asarray(np.argmin(shares, axis=0) if shares else -1)


def parallel_loops(layer: Layer) -> list[int]:
    return [number for number, loop in enumerate(layer.loops) if not loop.reduces]


def reduction_loops(layer: Layer) -> list[int]:
    return [number for number, loop in enumerate(layer.loops) if loop.reduces]


def padded_axes(layer: Layer, operand: Operand) -> list[int]:
    everything = [range(loop.extent) for loop in layer.loops]
    spans = [access.reads(everything) for access in operand.accesses]
    return [axis for axis, span in enumerate(spans) if span.start < 0 or span.stop > operand.view.shape[axis]]


def is_plain(layer: Layer, operand: Operand) -> bool:
    """Whether a pointer can walk it with no checks."""
    return operand.is_affine and not padded_axes(layer, operand)


def element_step(operand: Operand, loop: int) -> int:
    return sum(stride * access.coefficient(loop) for stride, access in zip(operand.view.strides, operand.accesses))


@lru_cache(maxsize=1024)
def counted_loops(nest: Nest) -> frozenset[int]:
    """The loops whose index is needed as a number, so that they cannot merge with their neighbours."""
    operands = nest.inputs + nest.outputs
    accesses = [access for operand in operands for access in operand.accesses if not access.is_affine]
    accesses += [operand.accesses[axis] for operand in operands for axis in padded_axes(nest, operand)]
    exprs = [nest.result, nest.term, *(access.position for access in accesses)]
    indices = {int(part.value) for expr in exprs if expr is not None for part in expr.find("index")}
    return frozenset(indices | {loop for access in accesses for loop, _ in access.terms})


def multiplies(nest: Nest, computed: DType, stored: Sequence[DType]) -> bool:
    """Whether the layer sums products of two inputs, each of a `stored` type and cast straight to `computed`."""
    if nest.term is None or contraction(nest) is None:
        return False
    inputs = [factor.find("input")[0] for factor in nest.term.args]
    return all(x.dtype in stored and x.cast(computed) is factor for x, factor in zip(inputs, nest.term.args))


def byte_factors(nest: Nest) -> bool:
    return multiplies(nest, INT32, (INT8, UINT8))


def map_unrolling(nest: Nest) -> int:
    """Small layers run from a cold cache, where short code is faster."""
    cycles = expression_cycles(nest.result)
    if prod(loop.extent for loop in nest.loops) < 1024 or cycles > MAX_UNROLLED_CYCLES:
        return 1
    return 4 if 2 * cycles <= MAX_UNROLLED_CYCLES else 2


@lru_cache(maxsize=1024)
def fixed_divisors(nest: Nest) -> tuple[Expr, ...]:
    """The float32 numbers and scalar inputs that a map divides by often enough to multiply by their reciprocals."""
    if nest.term is not None or prod(loop.extent for loop in nest.loops) < 64:
        return ()
    divisors = dict.fromkeys(part.args[1] for part in nest.result.find("div") if part.dtype == FLOAT32)
    return tuple(x for x in divisors if x.is_constant or (x.op == "input" and not nest.inputs[x.value].accesses))


def reduction_lanes(nest: Nest) -> int:
    assert nest.term is not None
    extents = [nest.loops[loop].extent for loop in parallel_loops(nest)]
    light = max(expression_cycles(nest.term), expression_cycles(nest.result)) <= MAX_UNROLLED_CYCLES
    return LANES if light and prod(extents) >= 32 and max(extents) >= LANES else 1


def reduction_unrolling(nest: Nest) -> int:
    assert nest.term is not None
    longest = max((nest.loops[loop].extent for loop in reduction_loops(nest)[-2:]), default=1)
    cycles = (expression_cycles(nest.term) + 1) * reduction_lanes(nest)
    plain = all(is_plain(nest, nest.inputs[leaf.value]) for leaf in nest.term.find("input"))
    return 1 if longest < 2 * LONG_RUN or cycles > MAX_UNROLLED_CYCLES or not plain else 4 if cycles <= 8 else 2


def byte_maximum(nest: Nest) -> Expr | None:
    """The input, if the layer is a maximum of bytes that lie side by side along its last parallel loop."""
    parallel, inputs = parallel_loops(nest), [] if nest.term is None else nest.term.find("input")
    if nest.reducer != "max" or len(inputs) != 1 or not parallel or nest.term not in (inputs[0], inputs[0].cast(INT32)):
        return None
    x = nest.inputs[inputs[0].value]
    fits = x.dtype in (INT8, UINT8) and is_plain(nest, x) and element_step(x, parallel[-1]) == 1
    whole = reduction_lanes(nest) == LANES and nest.loops[parallel[-1]].extent % LANES == 0
    return input_value(inputs[0].value, x.dtype) if fits and whole else None
