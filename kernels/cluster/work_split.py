"""What the cluster's kernels have in common in how they block and share out a layer.

Every kernel but a routine's numbers its blocks in order and gives each core an equal stretch of them.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from tilec.ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from tilec.ir.expr import Expr
from tilec.ir.graph import Nest, Operand, padded_axes
from tilec.kernels.contraction import contraction

LANES = 4  # Rows that a product multiplies at once, and outputs that a reduction keeps at once.
MAX_UNROLLED_CYCLES = 20  # Copies of a longer expression would crowd a core's 512 bytes of instruction cache.
LONG_RUN = 16  # Iterations that repay the start of an inner loop.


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


@lru_cache(maxsize=1024)
def fixed_divisors(nest: Nest) -> tuple[Expr, ...]:
    """The float32 numbers and scalar inputs that a map divides by often enough to multiply by their reciprocals."""
    if nest.term is not None or prod(loop.extent for loop in nest.loops) < 64:
        return ()
    divisors = dict.fromkeys(part.args[1] for part in nest.result.find("div") if part.dtype == FLOAT32)
    return tuple(x for x in divisors if x.is_constant or (x.op == "input" and not nest.inputs[x.value].accesses))
