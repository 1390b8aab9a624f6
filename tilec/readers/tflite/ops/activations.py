"""Activations, and the other functions of one value that a quantised model tabulates."""

import math
from collections.abc import Callable

import numpy as np

from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.arithmetic import clamp, equal, exp, log, maximum, minimum, sqrt, tanh, where
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, UINT16, Array, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, as_expr
from tilec.ir.requantization import doubled_high_product, rounding_shift
from tilec.ops import activation
from tilec.readers.tflite.ops.fixed_point import SHORT, inverse_root
from tilec.readers.tflite.ops.levels import (
    Transform,
    activated,
    by_level,
    centred,
    is_quantized,
    level,
    mapped,
    scaled,
    split_multiplier,
    tabulated,
)
from tilec.readers.tflite.registry import BYTES, FLOAT, LEVELS, Node, builtin

SIGNED = (*FLOAT, "int8", "int16")


def _declare_clamp(name: str) -> None:
    @builtin(name, FLOAT + LEVELS, layer="Relu")
    def lowering(x: Tensor, *, node: Node) -> Tensor:
        if not is_quantized(x):
            return activated(x, name, node.output)
        source, output = node.input(), node.output
        return by_level(x, lambda v: level(scaled(centred(v, source), source.scale / output.scale), output, name))


for _name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
    _declare_clamp(_name)


@builtin("LEAKY_RELU", FLOAT + LEVELS)
def leaky_relu(x: Tensor, *, node: Node, alpha: float = 0.0) -> Tensor:
    if not is_quantized(x):
        return activation.leaky_relu(x, alpha=alpha)
    source, output = node.input(), node.output

    def item(value: Expr) -> Expr:
        steps = centred(value, source)
        below = scaled(steps, source.scale * alpha / output.scale)
        return level(where(steps < 0, below, scaled(steps, source.scale / output.scale)), output)

    return by_level(x, item)


@builtin("PRELU", FLOAT + LEVELS)
def parametric_relu(x: Tensor, slope: Tensor, *, node: Node) -> Tensor:
    if not is_quantized(x):
        return where(x < 0, x * slope, x)
    if slope.dtype != (INT8 if x.dtype == INT16 else x.dtype):
        raise ModelError(
            f"its slope has the type {slope.dtype}, which does not suit {x.dtype}; quantise the model again"
        )
    source, factor, output = node.input(0), node.input(1), node.output

    def item(value: Expr, alpha: Expr) -> Expr:
        steps = centred(value, source)
        below = scaled(steps * centred(alpha, factor), source.scale * factor.scale / output.scale)
        return level(where(steps < 0, below, scaled(steps, source.scale / output.scale)), output)

    return elementwise(item, x, slope)


def _sigmoid(x: Array) -> Array:
    """LiteRT rounds the exponential and the sum to float32."""
    return np.asarray(1 / (1 + np.exp(-x).astype(FLOAT32)))


def _sigmoid_of_shorts(x: Tensor, node: Node, bits: int, finish: Callable[[Expr, Expr], Expr]) -> Tensor:
    """Interpolates `bits` bits between 256 values of the sigmoid, 1/24 apart. `finish` gets that and its sign."""
    ends, middles = (2**16 / (1 + np.exp(-(np.arange(257) + offset) / 24)) for offset in (0, 0.5))
    corrected = ends[:-1] + (middles[:-1] - (ends[:-1] + ends[1:]) / 2) / 2
    table = constant([*np.rint(corrected[:-1]), 2**16 - 1], UINT16)
    gain = node.input().scale * 4096
    if (power := round(math.log2(gain))) in range(10 - bits) and abs(math.log2(gain) - power) < 1e-3:
        gain = 2.0**power
    shift = next((shift for shift in range(31) if gain * 3 * 2**shift > 32767 / 2), 31)
    multiplier = int(gain * 3 * 2**shift)
    if multiplier >= 2**16:
        raise ModelError(f"its input's scale of {node.input().scale:.3g} is too coarse; quantise the model again")

    def item(value: Expr) -> Expr:
        place = (value.cast(INT32) * multiplier + (1 << shift >> 1)) >> shift
        piece = abs(place) >> bits
        first, second = (table.at(minimum(piece, 254) + step).cast(INT32) for step in (0, 1))
        between = (first << bits) + (abs(place) & (2**bits - 1)) * (second - first)
        return finish(where(piece < 255, between, (0xFFFF << 8) if bits == 8 else (0x7FFF << 10)), place >= 0).cast(
            INT16
        )

    return mapped(x.stored(), item)


@builtin("LOGISTIC", FLOAT + LEVELS, layer="Sigmoid")
def logistic(x: Tensor, *, node: Node) -> Tensor:
    if x.dtype == INT16:
        return _sigmoid_of_shorts(x, node, 9, lambda y, is_up: where(is_up, y + 512, 2**25 + 511 - y) >> 10)
    return tabulated(x, _sigmoid, node.input(), node.output) if is_quantized(x) else activation.sigmoid(x)


@builtin("TANH", FLOAT + LEVELS)
def tanh_(x: Tensor, *, node: Node) -> Tensor:
    if x.dtype == INT16:
        return _sigmoid_of_shorts(x, node, 8, lambda y, is_up: where(is_up, y + (128 - 2**23), 2**23 + 127 - y) >> 8)
    return tabulated(x, np.tanh, node.input(), node.output) if is_quantized(x) else tanh(x)


def _function(x: Tensor, node: Node, in_float: Callable[[Tensor], Tensor], transform: Transform) -> Tensor:
    return tabulated(x, transform, node.input(), node.output) if is_quantized(x) else in_float(x)


@builtin("ELU", (*FLOAT, "int8"))
def elu(x: Tensor, *, node: Node) -> Tensor:
    return _function(x, node, activation.elu, lambda v: np.where(v < 0, np.expm1(v), v))


@builtin("GELU", FLOAT + LEVELS)
def gelu(x: Tensor, *, node: Node, approximate: bool = False) -> Tensor:
    def transform(wide: Array) -> Array:
        v = wide.astype(FLOAT32)
        if not approximate:
            return np.asarray(v / 2 * np.vectorize(math.erfc)(v * -math.sqrt(0.5)).astype(FLOAT32))
        inner = math.sqrt(2 / math.pi) * (v + 0.044715 * v * v * v)
        return np.asarray(v / 2 * (1 + np.tanh(inner.astype(FLOAT64)).astype(FLOAT32)))

    return _function(x, node, lambda v: activation.gelu(v, approximate="tanh" if approximate else "none"), transform)


@builtin("EXP", SIGNED)
def exp_(x: Tensor, *, node: Node) -> Tensor:
    return _function(x, node, exp, np.exp)


@builtin("LOG", SIGNED)
def log_(x: Tensor, *, node: Node) -> Tensor:
    def transform(v: Array) -> Array:
        return np.where(v > 0, np.log(v), node.output.scale32 * (value_range(x.dtype)[0] - node.output.zero_point))

    return _function(x, node, log, transform)


@builtin("SQRT", SIGNED, limits="A negative level counts as zero.")
def sqrt_(x: Tensor, *, node: Node) -> Tensor:
    if not is_quantized(x):
        return sqrt(x)
    source, output = node.input(), node.output

    def item(value: Expr) -> Expr:
        steps = sqrt(maximum(centred(value, source), 0).cast(FLOAT32) * source.scale) / output.scale
        return level(minimum(steps, 2**16).cast(INT32), output)

    return by_level(x, item)


@builtin("RSQRT", SIGNED, limits="A negative level counts as zero.")
def inverse_sqrt(x: Tensor, *, node: Node) -> Tensor:
    source, output = node.input(), node.output
    if x.dtype.itemsize > 1:
        return _function(x, node, lambda v: 1 / sqrt(v), lambda v: np.where(v > 0, v**-0.5, 32767 * output.scale32))

    def item(value: Expr) -> Expr:
        steps = maximum(centred(value, source), 0)
        significand, shift = inverse_root(steps)
        root = doubled_high_product(1 << (20 - shift), significand)
        result = scaled(root, 2.0**-20 / float(np.sqrt(source.scale32) * output.scale32))
        return level(where(equal(steps, 0), 2**8, result), output)

    return by_level(x, item)


@builtin("HARD_SWISH", FLOAT + BYTES)
def hard_swish(x: Tensor, *, node: Node) -> Tensor:
    if not is_quantized(x):
        return activation.hard_swish(x)
    source, output = node.input(), node.output
    fine = source.scale32 / 128
    (gain, shift), (slope, slope_shift) = (_short_multiplier(fine / y) for y in (output.scale32, np.float32(3 / 2**15)))
    if shift < 0:
        raise ModelError("its output's scale is over 128 times finer than its input's; quantise the model again")

    def item(value: Expr) -> Expr:
        steps = centred(value, source) * 128
        if slope_shift < 0:
            ramp = SHORT.raised(SHORT.times(SHORT.raised(steps, min(-slope_shift - 1, 15)), slope), 1)
        else:
            ramp = rounding_shift(SHORT.times(steps, slope), as_expr(slope_shift))
        product = ((ramp + 2**15) >> 1) * SHORT.times(steps, gain) / 2**15
        return level(rounding_shift(clamp(product, -(2**15), SHORT.one), as_expr(shift)), output)

    return by_level(x, item)


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    significand, shift = map(int, split_multiplier(real))
    return min((significand + 2**15) >> 16, SHORT.one), shift
