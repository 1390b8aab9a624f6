"""Functions of a whole row: Softmax, its logarithm, and the L2 norm."""

import numpy as np

from tilec.frontend.primitives import reduce
from tilec.frontend.tensor import Tensor, elementwise
from tilec.ir.arithmetic import clamp, maximum, minimum, sqrt, where
from tilec.ir.dtypes import INT16, INT32, UINT8, Array, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.requantization import doubled_high_product, rounding_shift
from tilec.ops.softmax import log_softmax_over, softmax_over
from tilec.readers.tflite.ops.fixed_point import LONG, inverse_root, leading_zeros, logarithm
from tilec.readers.tflite.ops.levels import (
    every_level,
    interpolated,
    is_quantized,
    looked_up,
    mapped,
    scaled,
    segments,
    split_multiplier,
    values_of,
)
from tilec.readers.tflite.registry import BYTES, FLOAT, LEVELS, Node, builtin

_GAP_BITS, _SUM_BITS = 5, 12  # The integer bits of a value less its row's greatest, and of a sum of exponentials.
_LONGEST_NORM = 2**13  # The squares of more bytes could pass 2^29.


def _gaps(x: Tensor) -> Tensor:
    """How far each level lies below its row's greatest."""
    return reduce(x.stored(), "max", [-1]).cast(INT32) - x.cast(INT32)


def _gain(node: Node, beta: float) -> float:
    gain = min(beta * node.input().scale * 2 ** (31 - _GAP_BITS), 2**30 - 1)
    if not gain > 1:
        raise ModelError(f"beta is {beta:g} and the scale {node.input().scale:g}; make their product above 2^-26")
    return gain


def _exponentials(gain: float) -> Array:
    """For each gap between two bytes. One that would overflow counts for nothing."""
    gaps, widest = every_level(UINT8), (31 << (31 - _GAP_BITS)) >> -int(split_multiplier(gain)[1])
    return np.where(gaps <= widest, values_of(lambda gap: LONG.exp(scaled(-gap, gain), _GAP_BITS), gaps), 0)


def _sums(exponentials: Tensor) -> Tensor:
    return reduce(((exponentials >> (_SUM_BITS - 1)) + 1) >> 1, "add", [-1]).stored()


@builtin("SOFTMAX", FLOAT + LEVELS)
def softmax(x: Tensor, *, node: Node, beta: float) -> Tensor:
    if not is_quantized(x):
        return softmax_over(x * beta, [x.axis(-1)])
    if x.dtype == INT16:
        return _softmax_of_shorts(x, node.input().scale32 * np.float32(beta))
    dtype = node.output.dtype
    if dtype not in (x.dtype, INT16):
        raise ModelError(f"its output has the type {dtype}; make it {x.dtype} or int16")
    low, high = value_range(dtype)
    weights = looked_up(_gaps(x).cast(UINT8), _exponentials(_gain(node, beta)))
    sums = _sums(weights)
    inverse = elementwise(LONG.inverse, sums)
    shift = elementwise(lambda total: minimum(_SUM_BITS + 30 - 8 * dtype.itemsize - leading_zeros(total), 31), sums)

    def item(weight: Expr, factor: Expr, by: Expr) -> Expr:
        return minimum((((LONG.times(weight, factor) >> by) + 1) >> 1) + low, high).cast(dtype)

    return elementwise(item, weights, inverse, shift)


def _softmax_of_shorts(x: Tensor, scale: np.float32) -> Tensor:
    def table(transform: np.ufunc, low: float, high: float) -> Tensor:
        return segments(transform, np.float64(low), np.float64(high), 2**16 / (2 / 65535 * 65535))

    powers, inverses = table(np.exp, -10, 0), table(np.reciprocal, 1, 2)

    def power(gap: Expr) -> Expr:
        return interpolated(powers, clamp(scaled(-gap, np.float64(scale) / (10 / 65535)) + 32767, -32768, 32767))

    def inverse(total: Expr) -> Expr:
        mantissa = (((total << (leading_zeros(total) - 1)) >> 13) + 1) >> 1
        return interpolated(inverses, minimum(mantissa - 3 * 2**15, 32767))

    def item(weight: Expr, factor: Expr, by: Expr) -> Expr:
        return clamp((((weight * factor) >> by) + 1) >> 1, 0, 32767).cast(INT16)

    weights = mapped(_gaps(x).stored(), power)
    sums = reduce(weights, "add", [-1])
    return elementwise(item, weights, mapped(sums, inverse), elementwise(lambda total: 30 - leading_zeros(total), sums))


@builtin("LOG_SOFTMAX", (*FLOAT, "int8"))
def log_softmax(x: Tensor, *, node: Node) -> Tensor:
    if not is_quantized(x):
        return log_softmax_over(x, [x.axis(-1)])
    gain, gaps = _gain(node, 1), _gaps(x).cast(UINT8).stored()
    sums = _sums(looked_up(gaps, _exponentials(gain)))
    logarithms = elementwise(lambda total: logarithm(total, _SUM_BITS, _GAP_BITS), sums)
    widest = (31 << (31 - _GAP_BITS)) >> -int(split_multiplier(gain)[1])

    def item(gap: Expr, offset: Expr) -> Expr:
        """Steps are sixteenths, down from 127. All that lies 16 or more below is the least level."""
        near = minimum(gap.cast(INT32), widest)
        below = maximum(scaled(-near, gain), -(2**30)) - offset
        steps = maximum(rounding_shift(below, 31 - _GAP_BITS - 4) + 127, -128)
        return where(gap.cast(INT32) > widest, -128, minimum(steps, 127)).cast(x.dtype)

    return elementwise(item, gaps, logarithms)


@builtin("L2_NORMALIZATION", FLOAT + BYTES, layer="LpNormalization")
def l2_normalization(x: Tensor, *, node: Node) -> Tensor:
    if not is_quantized(x):
        return x.stored() / maximum(sqrt(reduce(x * x, "add", [-1])), 1e-6)
    if x.shape[x.axis(-1)] > _LONGEST_NORM:
        raise ModelError(f"its rows have {x.shape[-1]:,} values; use at most {_LONGEST_NORM:,}, or floats")
    steps = x.stored().cast(INT32) - node.input().zero_point
    squares = reduce(steps * steps, "add", [-1])
    significand, shift = (elementwise(lambda total, part=part: inverse_root(total)[part], squares) for part in (0, 1))
    low, high = value_range(x.dtype)

    def item(value: Expr, factor: Expr, by: Expr) -> Expr:
        early = 7 if x.dtype == UINT8 else maximum(7 - by, 0)
        result = rounding_shift(doubled_high_product(value << early, factor), by + early - 7)
        return clamp(result + low + 128, low, high).cast(x.dtype)

    return elementwise(item, x.cast(INT32) - node.input().zero_point, significand, shift)
