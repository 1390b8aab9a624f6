"""The fixed-point functions that TFLite's integer results are defined by, step for step, on int32 expressions.

With `whole` integer bits in a word of `bits`, the integer `n` stands for `n / 2^(bits - 1 - whole)`.
"""

import math
from dataclasses import dataclass

from tilec.ir.arithmetic import clamp, equal, maximum, minimum, not_equal, where
from tilec.ir.dtypes import FLOAT32, INT32
from tilec.ir.expr import Expr, as_expr
from tilec.ir.requantization import doubled_high_product, rounding_shift


def leading_zeros(x: Expr) -> Expr:
    """Of a positive int32, from its exponent as a float. Without its second bit it cannot round up."""
    return 158 - ((x & ~(x >> 1)).cast(FLOAT32).bitcast(INT32) >> 23)


@dataclass(frozen=True)
class Word:
    bits: int

    @property
    def one(self) -> int:
        """The nearest to it, without integer bits."""
        return (1 << (self.bits - 1)) - 1

    def number(self, real: float, whole: int = 0) -> int:
        return round(math.ldexp(real, self.bits - 1 - whole))

    def times(self, a: Expr, b: Expr | int) -> Expr:
        """The product has the integer bits of both. They are never both -1."""
        return doubled_high_product(a, as_expr(b)) if self.bits == 32 else (a * b + (1 << 14)) >> 15

    def raised(self, x: Expr, shift: int) -> Expr:
        """`x * 2^shift`, saturating."""
        if self.bits < 32:
            return clamp(x << shift, -self.one - 1, self.one)
        most = self.one >> shift
        return where(x > most, self.one, maximum(x, -most - 1) << shift)

    def exp(self, x: Expr, whole: int) -> Expr:
        """Of `x <= 0`: a polynomial within a quarter, times a constant for each higher bit."""
        fraction = self.bits - 1 - whole
        quarter = 1 << (fraction - 2)
        within = (x & (quarter - 1)) - quarter
        result, rest = self._exp_within_a_quarter(within << whole), within - x
        for power in range(-2, min(whole, 5)):
            smaller = self.times(result, self.number(math.exp(-(2.0**power))))
            result = where(not_equal(rest & (1 << (fraction + power)), 0), smaller, result)
        if whole > 5:
            result = where(x < -(1 << (fraction + 5)), 0, result)
        return where(equal(x, 0), self.one, result)

    def _exp_within_a_quarter(self, a: Expr) -> Expr:
        """Four terms of the series around -1/8."""
        x, centre = a + self.number(1 / 8), self.number(math.exp(-1 / 8))
        square = self.times(x, x)
        higher = rounding_shift(self.times(square, square), 2) + self.times(square, x)
        series = x + rounding_shift(self.times(higher, self.number(1 / 3)) + square, 1)
        return minimum(self.times(series, centre), self.one - centre) + centre

    def _two_over_one_plus(self, a: Expr) -> Expr:
        """With two integer bits, by three of Newton's steps."""
        half = (a >> 1) + self.number(1 / 2)
        x = self.times(half, self.number(-32 / 17, 2)) + self.number(48 / 17, 2)
        for _ in range(3):
            x += self.times(x, self.number(1, 2) - self.times(half, x)) << 2
        return x

    def one_over_one_plus(self, a: Expr) -> Expr:
        return self.raised(self._two_over_one_plus(a), 1)

    def inverse(self, x: Expr) -> Expr:
        """Of a positive `x` that is shifted to lie from 1 to 2."""
        return self.one_over_one_plus((x << leading_zeros(x)) & self.one)

    def logistic(self, x: Expr, whole: int) -> Expr:
        positive = self.one_over_one_plus(self.exp(-abs(x), whole))
        return where(equal(x, 0), self.number(1 / 2), where(x > 0, positive, self.one - positive))

    def tanh(self, x: Expr, whole: int) -> Expr:
        positive = self.raised(self._two_over_one_plus(self.exp(-abs(x), whole + 1)) - self.number(1, 2), 2)
        return where(equal(x, 0), 0, where(x > 0, positive, -positive))


SHORT, LONG = Word(16), Word(32)


def inverse_root(x: Expr) -> tuple[Expr, Expr]:
    """`1 / sqrt(x)` as a significand and a right shift, for a whole number below 2^29."""
    pairs = ((leading_zeros(maximum(x, 1)) - 1) >> 1) - 1
    half, root = rounding_shift((x << (2 * pairs)) >> 1, 1), as_expr(LONG.number(1, 3))
    for _ in range(5):
        cube = LONG.raised(LONG.times(LONG.times(root, root), root), 6)
        root = LONG.raised(LONG.times(root, LONG.number(1.5, 3)) - LONG.times(half, cube), 3)
    significand = LONG.times(root, LONG.number(math.sqrt(0.5))) << maximum(pairs - 11, 0)
    return where(x > 1, significand, LONG.one), where(x > 1, maximum(11 - pairs, 0), 0)


def logarithm(x: Expr, whole: int, result_whole: int) -> Expr:
    """Of `x >= 1`: its nearest power of `sqrt(2)`, and a rational function of what is left."""
    times, number, wide = LONG.times, LONG.number, result_whole + 1
    root_half, fourth_root = number(math.sqrt(0.5)), 2**0.25
    upper, lower = leading_zeros(x), leading_zeros(times(x, root_half)) - 1
    shifted = where(lower < upper, x << lower, LONG.one)
    rest = minimum(LONG.raised(times(x << (upper - 1), root_half), 1), shifted)
    quarter = number(1 / 4, wide)
    power = maximum(((whole - upper) << (31 - wide)) + quarter, ((whole - lower) << (31 - wide)) - quarter)
    centre = number(1 / fourth_root)
    mean, gap = (rest >> 1) + ((rest & 1) + centre + 1) // 2, (rest - centre) * 2
    square = times(gap, gap)
    numerator = times(gap, rest) + times(times(gap, square), number(11 / 240 * fourth_root))
    slope = gap + number(2 / fourth_root - fourth_root) + times(square, number(fourth_root / 20))
    inverse = LONG.one_over_one_plus(times(mean, slope) + times(gap, number(fourth_root / 4)))
    return LONG.raised(times(power, number(math.log(2))) + times(rounding_shift(numerator, wide), inverse), 1)
