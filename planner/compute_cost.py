"""Predicted cycles and scratch bytes of one kernel call on the cluster. `extents` hold one array per loop."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilec.ir.contraction import contraction
from tilec.ir.dtypes import Array, is_float
from tilec.ir.expr import Expr
from tilec.ir.graph import Layer, Nest
from tilec.ir.scalar_ops import LIBM
from tilec.ir.statements import expressions
from tilec.ir.target import Cluster
from tilec.ir.work_split import core_loop

_OP_CYCLES = {"const": 0, "total": 0, "var": 0, "input": 2, "div": 20, "rem": 33, "sqrt": 14, "exp": 25, "element": 5}


def expression_cycles(expr: Expr) -> int:
    return sum(_OP_CYCLES.get(part.op, 60 if part.op in LIBM else 1) for part in expr.walk())


def scratch_bytes(layer: Layer, extents: Sequence[Array], cluster: Cluster) -> Array | int:
    """The L1 that the fastest kernel wants beside its tiles. Without it, a slower kernel runs."""
    return 0


def call_cycles(layer: Layer, extents: Sequence[Array], cluster: Cluster, has_scratch: Array) -> Array:
    """`has_scratch` says, for each candidate, whether the call gets its `scratch_bytes`."""
    ones = np.ones(has_scratch.shape)
    split = core_loop(layer, extents, cluster.cores)
    shares = [np.where(split == loop, np.ceil(extent / cluster.cores), extent) for loop, extent in enumerate(extents)]
    outputs = prod((share for share, loop in zip(shares, layer.loops) if not loop.reduces), start=ones)
    terms = prod((share for share, loop in zip(shares, layer.loops) if loop.reduces), start=ones)
    if not isinstance(layer, Nest):
        items = max(operand.view.size for operand in layer.inputs + layer.outputs) / prod(x.extent for x in layer.loops)
        return np.asarray(cluster.call_cycles + outputs * items * sum(map(expression_cycles, expressions(layer.body))))
    term = 0.0 if layer.term is None else expression_cycles(layer.term) + 5
    if (found := contraction(layer)) and layer.term is not None:
        term = 2.7 if is_float(layer.term.dtype) else 1.5 if found.depthwise else 0.5
    return np.asarray(cluster.call_cycles + outputs * (expression_cycles(layer.result) + 5 + terms * term))


def least_cycles(layer: Layer, cluster: Cluster) -> float:
    """No kernel does better: every core at its peak, on nothing but the arithmetic."""
    rate = 1.0
    if isinstance(layer, Nest) and layer.term is not None:
        rate = cluster.float_macs_per_cycle if is_float(layer.term.dtype) else cluster.int8_macs_per_cycle
    elif layer.outputs[0].dtype.itemsize < 4:
        rate = 4 / layer.outputs[0].dtype.itemsize
    return prod(loop.extent for loop in layer.loops) / (rate * cluster.cores)
