"""Quantised values: how TFLite scales them, ends a layer, and looks a function up in a table."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.drafts import bounds_of
from tilec.frontend.primitives import compute
from tilec.frontend.quantized import Dequantized
from tilec.frontend.reach import Reach
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.arithmetic import clamp, high_product, maximum, minimum
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, Array, DType, is_float, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, as_expr, variable
from tilec.ir.requantization import (
    DoubleMultiplier,
    RoundsOnce,
    RoundsTwice,
    Scaling,
    WideShift,
    doubled_high_product,
    rounding_shift,
)
from tilec.readers.tflite.file import Declared
from tilec.readers.tflite.registry import LEVELS

Activation: TypeAlias = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
Transform: TypeAlias = Callable[[Array], Array]

_LIMITS = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}
_SHORT_TOTAL = 2**29  # Four times a smaller one fits int32.
_MOST_INLINE_PARTS = 14  # A longer function of a byte costs more than a table.
_SEGMENTS = 512  # Of a 16-bit table.


def is_quantized(x: Tensor) -> bool:
    return x.dtype.name in LEVELS


def nearest(x: Any) -> Array:
    """C's `round`."""
    return np.asarray(np.copysign(np.floor(np.abs(np.asarray(x, FLOAT64)) + 0.5), x))


def split_multiplier(real: Any) -> tuple[Array, Array]:
    """A significand of 31 bits, and a right shift."""
    if not (np.abs(real) < 2.0**30).all():
        raise ModelError(f"its scales differ by a factor of {np.max(np.abs(real)):.3g}; quantise the model again")
    fraction, exponent = np.frexp(np.asarray(real, FLOAT64))
    significand = nearest(fraction * 2.0**31).astype(INT64)
    carries = significand == 2**31
    significand, exponent = significand >> carries, exponent + carries
    vanishes = exponent < -31
    return np.where(vanishes, 0, significand), np.where(vanishes, 0, -exponent)


def scaled(x: Expr, real: Any) -> Expr:
    """`x * real`, rounded twice, in as few operations as the range of `x` allows."""
    significand, shift = map(int, split_multiplier(real))
    if significand == 2**30 and shift < 0:
        return x * (1 << (-shift - 1))
    x = x * (1 << max(-shift, 0))
    if max(map(abs, bounds_of(x))) >= _SHORT_TOTAL or shift > 29:
        return rounding_shift(doubled_high_product(x, as_expr(significand)), as_expr(max(shift, 0)))
    halves = x if significand == 2**30 else high_product(x * 4, significand)
    return rounding_shift((halves + 1) >> 1, max(shift, 0))


def centred(x: Expr, declared: Declared) -> Expr:
    return x.cast(INT32) + -declared.zero_point


def level_range(output: Declared, activation: str = "NONE") -> tuple[int, int]:
    steps = nearest(np.array(_LIMITS[activation], FLOAT32) / output.scale32) + output.zero_point
    low, high = np.clip(steps, *value_range(output.dtype))
    return int(low), int(high)


def level(steps: Expr, output: Declared, activation: str = "NONE") -> Expr:
    return clamp(steps + output.zero_point, *level_range(output, activation)).cast(output.dtype)


def activated(x: Tensor, activation: str, output: Declared) -> Tensor:
    """Clamps `x`, which is already on the output's scale."""
    low, high = level_range(output, activation) if is_quantized(x) else _LIMITS[activation]
    least, greatest = (-np.inf, np.inf) if is_float(x.dtype) else value_range(x.dtype)
    x = maximum(x, low) if low > least else x
    return minimum(x, high) if high < greatest else x


def channel_parameters(declared: Declared, shape: tuple[int, ...], axis: int | None = None) -> tuple[Array, Array]:
    """The scales and zero points of a tensor, shaped to broadcast. Several must lie along `axis`, if it is given."""
    declared.check_quantization(per_channel=True)
    if declared.scales.size == 1:
        return declared.scales.reshape(()), declared.zero_points.reshape(())
    along = declared.quantized_axis if len(shape) > 1 else 0
    if axis not in (None, along) or shape[along : along + 1] != declared.scales.shape or along < 0:
        raise ModelError(f"the scales of {declared.name!r} do not match its channels; give one, or one for each")
    spread = [-1 if number == along else 1 for number in range(len(shape))]
    return declared.scales.reshape(spread), declared.zero_points.reshape(spread)


def real(x: Tensor, declared: Declared) -> Tensor:
    """As floats. Constant bytes stay bytes inside a product."""
    if not is_quantized(x):
        return x.cast(FLOAT32)
    scale, zero_point = channel_parameters(declared, x.shape)
    y = Dequantized(x, constant(scale), constant(zero_point, INT32))
    return y if x.is_constant else Tensor(y.expr, y.shape, FLOAT32, (*x.owed_ops, *current().source.op_types))


def _ended(rule: Scaling, dtype: DType, total: Tensor, *parameters: tuple[Array, DType]) -> Tensor:
    operands = [constant(x.flat[0] if (x == x.flat[0]).all() else x, kind) for x, kind in parameters]
    operands = [x.expand(total.shape) for x in operands]

    def item(*parts: Expr) -> Expr:
        return rule(*(x.cast(INT32) if x.dtype == INT8 else x for x in parts)).cast(dtype)

    return elementwise(item, total, *operands, dtype=dtype)


def _is_short(reach: Reach) -> bool:
    return bool((reach.low > -_SHORT_TOTAL).all() and (reach.high < _SHORT_TOTAL).all())


def rounded_twice(
    total: Tensor, reach: Reach, multiplier: tuple[Array, Array], dtype: DType, limits: tuple[int, int], zero: int
) -> Tensor:
    significand, shift = multiplier
    shift = np.where(significand == 0, 1, shift)
    rule = RoundsTwice(*limits, zero, _is_short(reach) and bool((shift > 0).all()))
    return _ended(rule, dtype, total.cast(INT32), (significand, INT32), (shift, INT8))


def rounded_wide(total: Tensor, real: Any, dtype: DType, limits: tuple[int, int], zero: int) -> Tensor:
    """With the significand cut to 15 bits."""
    significand, shift = split_multiplier(real)
    if (shift < -7).any():
        raise ModelError(f"its scales differ by a factor of {np.max(real):.3g}; quantise the model again")
    short = np.minimum((significand + 2**15) >> 16, 2**15 - 1)
    return _ended(WideShift(*limits, zero), dtype, total, (short, INT32), (shift + 15, INT8))


def rounded_once(total: Tensor, reach: Reach, real: Array, dtype: DType, limits: tuple[int, int], zero: int) -> Tensor:
    """In integers where that gives every level at the very totals that float64 does."""
    significand, shift = split_multiplier(real)
    if dtype.itemsize == 1 and _is_short(reach) and (shift >= 0).all() and significand.all():
        levels = np.arange(limits[0] + 1, limits[1] + 1) - zero
        edges = np.rint((levels - 0.5) / real[..., np.newaxis])
        totals = np.clip(np.concatenate([edges - 1, edges, edges + 1], -1), -_SHORT_TOTAL, _SHORT_TOTAL).astype(INT64)
        wanted, chosen = nearest(totals * real[..., np.newaxis]), np.zeros_like(significand)
        for candidate in (np.minimum(significand + step, 2**31 - 1) for step in (-1, 1, 0)):
            halves = (totals * candidate[..., np.newaxis]) >> (30 + shift[..., np.newaxis])
            chosen = np.where(((halves + 1) >> 1 == wanted).all(-1), candidate, chosen)
        if chosen.all():
            return _ended(RoundsOnce(*limits, zero), dtype, total.cast(INT32), (chosen, INT32), (shift, INT8))
    return _ended(DoubleMultiplier(*limits, zero), dtype, total, (np.asarray(real), FLOAT64))


def every_level(dtype: DType) -> Array:
    low, high = value_range(dtype)
    return np.arange(low, high + 1, dtype=INT32)


def values_of(function: Callable[[Expr], Expr], arguments: Array) -> Array:
    return np.broadcast_to(function(variable("x", arguments.dtype)).evaluate(lambda *_: arguments), arguments.shape)


def mapped(x: Tensor, function: Callable[[Expr], Expr]) -> Tensor:
    """`function` of each element. It may read tables."""
    source = current().source
    with current().attributed_to(replace(source, op_types=tuple(dict.fromkeys(x.owed_ops + source.op_types)))):
        return compute(x.shape, lambda *index: function(x.at(*index)), order=x.order)


def looked_up(x: Tensor, table: Array) -> Tensor:
    """`table` has an entry for each value of the bytes `x`."""
    entries, low = constant(table), value_range(x.dtype)[0]
    return mapped(x.stored(), lambda value: entries.at(value.cast(INT32) - low))


def by_level(x: Tensor, function: Callable[[Expr], Expr]) -> Tensor:
    """`function` of each element, by a table where that is cheaper."""
    if x.dtype.itemsize == 1 and sum(1 for _ in function(variable("x", x.dtype)).walk()) > _MOST_INLINE_PARTS:
        return looked_up(x, values_of(function, every_level(x.dtype).astype(x.dtype)))
    return elementwise(function, x)


def tabulated(x: Tensor, transform: Transform, source: Declared, output: Declared) -> Tensor:
    """A real function, as LiteRT tabulates it in float32."""

    def in_float32(values: Array) -> Array:
        return transform(values.astype(FLOAT64)).astype(FLOAT32)

    if x.dtype == INT16:
        low, high = (source.scale32 * np.float32(end - source.zero_point) for end in value_range(INT16))
        bottom, top = (output.scale32 * np.float32(end - output.zero_point) for end in value_range(INT16))
        table = segments(in_float32, low, high, np.float32(2**16) / (top - bottom))
        return mapped(x.stored(), lambda value: interpolated(table, value.cast(INT32)).cast(INT16))
    values = in_float32(source.scale32 * (every_level(x.dtype) - source.zero_point).astype(FLOAT32))
    steps = nearest(values * (np.float32(1) / output.scale32)) + output.zero_point
    return looked_up(x, np.clip(np.nan_to_num(steps), *value_range(x.dtype)).astype(x.dtype))


def segments(transform: Transform, low: Any, high: Any, gain: Any) -> Tensor:
    """The ends of straight pieces. Each is moved to halve the error at its piece's middle."""
    step = (high - low) / _SEGMENTS
    places = low + np.arange(_SEGMENTS + 1).astype(type(step)) * step
    exact, middles = transform(places) * gain, nearest(transform(places[:-1] + step / 2) * gain)
    ends = nearest(exact[:-1])
    error = nearest((exact[1:] + ends.astype(exact.dtype)) / 2) - middles
    last = nearest(transform(np.asarray([high])) * gain)
    return constant(np.clip(np.nan_to_num([*(ends - nearest(error / 2)), *last]), *value_range(INT16)), INT16)


def interpolated(table: Tensor, x: Expr) -> Expr:
    first, second = (table.at((x >> 7) + _SEGMENTS // 2 + step).cast(INT32) for step in (0, 1))
    return first + (((second - first).cast(INT16).cast(INT32) * (x & 127) + 64) >> 7)
