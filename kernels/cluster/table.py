"""An elementwise layer, with each costly function of one byte looked up in 256 results that are worked out now.

int8(requantize((x - 1) * (sigmoids[x + 128] + 128), 0.0074))    becomes    table[x + 128]
"""

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.dtypes import INT8, INT32, UINT8, Array, is_integer, narrowest, value_range
from tilec.ir.engine import Chain, Extents
from tilec.ir.expr import Expr
from tilec.ir.graph import Access, Nest, Operand, input_value, stays_inside
from tilec.ir.scalar_ops import LIBM
from tilec.ir.target import Target
from tilec.ir.view import Buffer, View
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.map import Map
from tilec.kernels.endings import with_used_inputs

_LEAST_ELEMENTS = 2048  # Fewer do not repay the table's transfer.
_LEAST_CYCLES = 6


class Table(Chain):
    engine, name = "cluster", "table"

    def __init__(self, plain: Nest, with_tables: Nest, target: Target) -> None:
        super().__init__(plain, [Map(with_tables, target)])

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        return self.parts[0].tile_multiples(loop)

    def scratch_bytes(self, extents: Extents) -> Array:
        return np.asarray(sum(x.buffer.nbytes for x in self.parts[0].plain.inputs if x not in self.plain.inputs))

    def peak_rate(self) -> float:
        return self.parts[0].peak_rate()


@lru_cache(maxsize=1024)
def tabulated(nest: Nest) -> Nest | None:
    """None if no table pays."""
    if prod(loop.extent for loop in nest.loops) < _LEAST_ELEMENTS:
        return None
    inputs, done = list(nest.inputs), dict[Expr, Expr]()

    def looked_up(part: Expr) -> Expr:
        if part not in done:
            byte = _only_byte(nest, part)
            if byte is None:
                done[part] = part.with_args(tuple(map(looked_up, part.args)))
            else:
                inputs.append(_table(nest, part, byte))
                done[part] = input_value(len(inputs) - 1, inputs[-1].dtype).cast(part.dtype)
        return done[part]

    result = looked_up(nest.result)
    return None if result is nest.result else with_used_inputs(replace(nest, inputs=tuple(inputs), result=result))


def _lookups(nest: Nest, leaf: Expr) -> list[Expr] | None:
    """The positions, if the input is a constant that is only looked up, and never outside its extents."""
    operand = nest.inputs[leaf.value]
    if not operand.buffer.is_constant or operand.view.steps or not stays_inside(operand):
        return None
    positions = [access.position for access in operand.accesses if access.position is not None]
    return positions if len(positions) == len(operand.accesses) else None


def _only_byte(nest: Nest, expr: Expr) -> Expr | None:
    """The input that `expr` is a costly function of. A library's function may round otherwise on the chip."""
    if not is_integer(expr.dtype):
        return None
    exprs, sources = [expr], set()
    for part in (part for found in exprs for part in found.walk()):
        if part.op in LIBM or part.op == "index":
            return None
        if part.op == "input" and (positions := _lookups(nest, part)) is not None:
            exprs += positions
        elif part.op == "input":
            sources.add(part)
    is_costly = sum(expression_cycles(found.spelled_out()) for found in exprs) >= _LEAST_CYCLES
    return sources.pop() if is_costly and [x.dtype in (INT8, UINT8) for x in sources] == [True] else None


def _table(nest: Nest, expr: Expr, byte: Expr) -> Operand:
    low, high = value_range(byte.dtype)

    def leaf(part: Expr, _: object) -> Array:
        if part is byte:
            return np.arange(low, high + 1)
        view = nest.inputs[part.value].view
        assert view.buffer.data is not None
        return np.asarray(view.array(view.buffer.data)[tuple(x.evaluate(leaf) for x in _lookups(nest, part) or ())])

    values = np.broadcast_to(expr.evaluate(leaf), 256)
    values = values.astype(narrowest(int(values.min()), int(values.max())))
    buffer = Buffer(values.dtype, values.size, f"{nest.source.output_name} table", values)
    return Operand(View.dense(buffer, values.shape), (Access.whole(values.size, byte.cast(INT32) - low),))
