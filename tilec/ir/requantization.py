"""The named ways to turn an integer sum into a narrow integer.

A quantised Conv ends in `requantize(total + bias, multiplier)`, and not in the six operations that this stands for, so
that an engine can tell whether its hardware does it. Code generators and the evaluator spell it out.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tilec.ir.arithmetic import clamp, high_product, maximum, minimum, rint, trunc, where
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32, Array
from tilec.ir.expr import NAMED_FORM, Expr, as_expr


@dataclass(frozen=True)
class Requantization(ABC):
    low: int
    high: int

    def __call__(self, *operands: Expr) -> Expr:
        return Expr(NAMED_FORM, INT32, operands, self)

    @abstractmethod
    def meaning(self, *operands: Expr) -> Expr: ...


@dataclass(frozen=True)
class Scaling(Requantization):
    """A total times a real number, rounded, plus a zero point. The operands after the total give that number."""

    zero_point: int

    @abstractmethod
    def multiplier(self, *parameters: Array) -> Array: ...

    def error(self, *parameters: Array) -> Array:
        """By how much of a step the product may be off before its last rounding."""
        return np.zeros(())

    def _finished(self, steps: Expr) -> Expr:
        return clamp(steps + self.zero_point, self.low, self.high)


@dataclass(frozen=True)
class FloatMultiplier(Scaling):
    """`clamp(rint(float32(total) * multiplier) + zero_point)`, with ties to even."""

    fits_int32: bool  # Whether the product is proven to. The clamp is then cheaper.

    def multiplier(self, *parameters: Array) -> Array:
        return parameters[0].astype(FLOAT64)

    def meaning(self, *operands: Expr) -> Expr:
        total, multiplier = operands
        return self.level(total.cast(FLOAT32) * multiplier)

    def level(self, steps: Expr) -> Expr:
        if self.fits_int32:
            return minimum(maximum(rint(steps).cast(INT32) + self.zero_point, self.low), self.high)
        return saturated(steps, as_expr(self.zero_point), self.low, self.high)


@dataclass(frozen=True)
class IntegerShift(Requantization):
    """`clamp((total * multiplier + offset) >> shift)`, in wrapping int32."""

    def meaning(self, *operands: Expr) -> Expr:
        total, multiplier, offset, shift = operands
        return clamp((total * multiplier + offset) >> shift, self.low, self.high)


@dataclass(frozen=True)
class _FixedPoint(Scaling):
    """The multiplier is `significand / 2^31 / 2^shift`."""

    def multiplier(self, *parameters: Array) -> Array:
        significand, shift = parameters
        return np.asarray(np.ldexp(significand.astype(FLOAT64), -31 - shift.astype(INT32)))

    def _from_halves(self, halves: Expr) -> Expr:
        """Rounds, and adds the zero point, in one add-and-shift."""
        return clamp((halves + (2 * self.zero_point + 1)) >> 1, self.low, self.high)


@dataclass(frozen=True)
class RoundsTwice(_FixedPoint):
    """TFLite's convolutions: the product with the significand is rounded, and then its shift is."""

    is_short: bool  # Whether four times the total is proven to fit int32, and every shift is at least 1.

    def meaning(self, *operands: Expr) -> Expr:
        total, significand, shift = operands
        if not self.is_short:
            scaled = doubled_high_product(total << maximum(-shift, 0), significand)
            return self._finished(rounding_shift(scaled, maximum(shift, 0)))
        # The second rounding takes ties away from zero. Where all that is negative is clamped, they may go up.
        nudge = 1 if self.low >= self.zero_point else (total >> 31) | 1
        return self._from_halves((high_product(total * 4, significand) + nudge) >> shift)

    def error(self, *parameters: Array) -> Array:
        return np.where(parameters[1] > 0, np.ldexp(0.5, -parameters[1].astype(INT32)), 0)


@dataclass(frozen=True)
class RoundsOnce(_FixedPoint):
    """TFLite's dense layers, where this is proven to equal `DoubleMultiplier` on every total."""

    def meaning(self, *operands: Expr) -> Expr:
        total, significand, shift = operands
        return self._from_halves(high_product(total * 4, significand) >> shift)


@dataclass(frozen=True)
class DoubleMultiplier(Scaling):
    """TFLite's dense layers as LiteRT defines them: one product in float64, with ties away from zero."""

    def multiplier(self, *parameters: Array) -> Array:
        return parameters[0]

    def meaning(self, *operands: Expr) -> Expr:
        total, multiplier = operands
        steps = clamp(total.cast(FLOAT64) * multiplier, self.low - self.zero_point, self.high - self.zero_point)
        return rounded_away(steps).cast(INT32) + self.zero_point


@dataclass(frozen=True)
class WideShift(Scaling):
    """TFLite's 16-bit convolutions: `(total * significand + half) >> shift` in int64."""

    def multiplier(self, *parameters: Array) -> Array:
        return np.asarray(np.ldexp(parameters[0].astype(FLOAT64), -parameters[1].astype(INT32)))

    def meaning(self, *operands: Expr) -> Expr:
        total, significand, shift = (operand.cast(INT64) for operand in operands)
        return self._finished(((((total * significand) >> (shift - 1)) + 1) >> 1).cast(INT32))


def doubled_high_product(a: Expr, b: Expr) -> Expr:
    """`a * b / 2^31` with ties upwards, from the two halves of the product."""
    top_of_low_half = ((a * b).cast(UINT32) >> 30).cast(INT32)
    return high_product(a, b) * 2 + ((top_of_low_half + 1) >> 1)


def rounding_shift(x: Expr, shift: Expr | int) -> Expr:
    """`x / 2^shift` with ties away from zero. A shift that is a number must leave room to add a half."""
    if isinstance(shift, int):
        return (x + ((x >> 31) + (1 << (shift - 1)))) >> shift if shift else x
    mask = (1 << shift) - 1
    return (x >> shift) + ((x & mask) > (mask >> 1) - (x >> 31)).cast(INT32)


def rounded_away(x: Expr) -> Expr:
    """C's `round`. Adding a whole half would carry the greatest float below 0.5 up to 1."""
    half = as_expr(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)), x.dtype)
    return trunc(x + where(x < 0, -half, half))


def saturated(steps: Expr, zero_point: Expr, low: int, high: int) -> Expr:
    """`clamp(rint(steps) + zero_point)` as int32, for any float. NaN gives `low`."""
    least, greatest = ((end - zero_point).cast(steps.dtype) for end in (low, high))
    return rint(minimum(greatest, maximum(least, steps))).cast(INT32) + zero_point
