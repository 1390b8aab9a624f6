"""Floats times weights that are bytes, as byte products. The cores share four FPUs, but each has its own dot product.

    reduce     size[m] = sum of |x[m, k]|
    map        digits[m, p, k] = digit p of x[m, k] in base 256, in units of about 2^-30 of size[m]
    product    sums[m, p, n] = sum of digits[m, p, k] * weights[n, k]
    reduce     y[m, n] = the layer's result, of unit[m] * sum of sums[m, p, n] * 256^p

That is as precise as a sum of floats. A row with an infinity gives NaN.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod

from tilec.ir.arithmetic import fma, maximum, rint
from tilec.ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from tilec.ir.engine import Chain
from tilec.ir.expr import Expr
from tilec.ir.graph import Access, Loop, Nest, Operand, input_value, loop_index, total
from tilec.ir.target import Target
from tilec.ir.view import Buffer, View
from tilec.kernels.cluster.map import Map
from tilec.kernels.cluster.product import BlockedProduct
from tilec.kernels.cluster.product.form import Product, product_form
from tilec.kernels.cluster.reduce import Reduce
from tilec.kernels.cluster.work_split import multiplies
from tilec.kernels.contraction import contraction
from tilec.kernels.endings import with_used_inputs

_DIGITS = Loop("p", 4)
_FEWEST_COLUMNS = 32  # Fewer do not repay the digits.
_LONGEST_SUM = 8192  # The unit grows with it.
_LEAST_SIZE = 2.0**-90


class FixedPoint(Chain):
    engine, name = "cluster", "fixed-point"

    def __init__(self, plain: Nest, layers: Sequence[Nest], target: Target) -> None:
        size, digits, sums, result = layers
        form = product_form(sums)
        assert isinstance(form, Product)
        self._product = BlockedProduct(sums, target, form)
        super().__init__(plain, [Reduce(size, target), Map(digits, target), self._product, Reduce(result, target)])

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        return self._product.tile_multiples(loop)

    def peak_rate(self) -> float:
        return self._product.peak_rate() / _DIGITS.extent


@lru_cache(maxsize=1024)
def in_fixed_point(nest: Nest) -> tuple[Nest, ...] | None:
    """The four layers, for a matrix product of floats with constant bytes."""
    product = contraction(nest)
    if product is None or product.batch or product.depthwise or not multiplies(nest, FLOAT32, (FLOAT32, INT8, UINT8)):
        return None
    x, weights = nest.inputs[product.data], nest.inputs[product.weights]
    if x.dtype != FLOAT32 or weights.dtype == FLOAT32 or not weights.buffer.is_constant or len(product.reductions) > 1:
        return None
    *rows, column, depth = nest.loops
    n, summed = len(rows), replace(depth, reduces=False)
    if [a.plain_loop for a in weights.accesses] != [n, n + 1] or weights.view.strides != (depth.extent, 1):
        return None
    if x.fill is not None or column.extent < _FEWEST_COLUMNS or depth.extent > _LONGEST_SUM:
        return None

    def layer(role: str, loops: Sequence[Loop], inputs: Sequence[Operand], result: Expr, term: Expr | None) -> Nest:
        output = _result(f"{nest.source.output_name} {role}", loops, result.dtype)
        return Nest(nest.source, tuple(loops), tuple(inputs), (output,), result, term)

    first, second = (input_value(number, FLOAT32) for number in range(2))
    size = layer(
        "size", [*rows, depth], [_with_depth_at(x, n + 1, n)], maximum(total(FLOAT32), _LEAST_SIZE), abs(first)
    )
    digits = layer("digits", [*rows, _DIGITS, summed], [*size.outputs, x], _digit(second, first, loop_index(n)), None)
    factors = (
        _read(digits, [*range(n + 1), n + 2]),
        replace(weights, accesses=(Access.along(n + 1), Access.along(n + 2))),
    )
    term = input_value(0, INT8).cast(INT32) * input_value(1, weights.dtype).cast(INT32)
    sums = layer("sums", [*rows, _DIGITS, column, depth], factors, total(INT32), term)
    return size, digits, sums, _joining(nest, _read(sums, [*range(n), n + 1, n]), size.outputs[0])


def _result(name: str, loops: Sequence[Loop], dtype: DType) -> Operand:
    shape = [loop.extent for loop in loops if not loop.reduces]
    return Operand(View.dense(Buffer(dtype, prod(shape), name), shape), tuple(map(Access.along, range(len(shape)))))


def _read(layer: Nest, loops: Sequence[int]) -> Operand:
    return Operand(layer.outputs[0].view, tuple(map(Access.along, loops)))


def _with_depth_at(x: Operand, old: int, new: int) -> Operand:
    moved = (
        replace(a, terms=tuple((new if loop == old else loop, step) for loop, step in a.terms)) for a in x.accesses
    )
    return replace(x, accesses=tuple(moved))


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + 127) << 23).bitcast(FLOAT32)


def _unit_exponent(size: Expr) -> Expr:
    return (size.bitcast(INT32) >> 23) - (127 + 29)


def _digit(x: Expr, size: Expr, place: Expr) -> Expr:
    """From -128 to 127. With 128 added to each, they are the bytes of one word."""
    units = rint(x * _power_of_two(-_unit_exponent(size))).cast(INT32)
    return (((units - 0x7F7F7F80) >> (place * 8)) ^ 128).cast(INT8)


def _joining(nest: Nest, sums: Operand, size: Operand) -> Nest:
    count, rank = len(nest.inputs), len(nest.loops) - 1
    whole = input_value(count + 1, FLOAT32)
    value = fma(total(FLOAT32), _power_of_two(_unit_exponent(whole)), whole * 0.0)  # NaN, unless the row is finite.
    term = input_value(count, INT32).cast(FLOAT32) * _power_of_two(loop_index(rank) * 8)
    loops, inputs = (*nest.loops[:rank], replace(_DIGITS, reduces=True)), (*nest.inputs, sums, size)
    result = nest.result.substitute({total(FLOAT32): value})
    return with_used_inputs(replace(nest, loops=loops, inputs=inputs, result=result, term=term), first=[count])
