"""The named ways to turn an integer sum into a narrow integer.

A quantised Conv ends in `requantize(total + bias, multiplier)`, and not in the six operations that this stands for, so
that an engine can tell whether its hardware does it. Code generators and the evaluator spell it out.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tilec.ir.arithmetic import clamp, maximum, minimum, rint
from tilec.ir.dtypes import FLOAT32, INT32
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
class FloatMultiplier(Requantization):
    """`clamp(rint(float32(total) * multiplier) + zero_point)`, with ties to even."""

    zero_point: int
    fits_int32: bool  # Whether the product is proven to. The clamp is then cheaper.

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


def saturated(steps: Expr, zero_point: Expr, low: int, high: int) -> Expr:
    """`clamp(rint(steps) + zero_point)` as int32, for any float. NaN gives `low`."""
    least, greatest = ((end - zero_point).cast(steps.dtype) for end in (low, high))
    return rint(minimum(greatest, maximum(least, steps))).cast(INT32) + zero_point
