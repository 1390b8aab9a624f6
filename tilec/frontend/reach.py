"""Proves that an integer sum fits its accumulator.

Data of 0 to 255 and the weights (3, -2) reach from -510 to 765. A bias of 2^31 - 100 takes that past int32.
Only the final value has to fit: integers wrap, so an overflow on the way there cancels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import INT32, INT64, Array, DType, value_range
from tilec.ir.view import Shape


@dataclass(frozen=True)
class Reach:
    """The least and the greatest value of each element, as int64 arrays that broadcast to its tensor."""

    low: Array
    high: Array

    @staticmethod
    def of(x: Tensor) -> Reach:
        if x.is_constant:
            return Reach(*[x.value.astype(INT64)] * 2)
        return Reach(*(np.array(end, INT64) for end in x.bounds))

    def __add__(self, other: Reach) -> Reach:
        return Reach(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Reach) -> Reach:
        return Reach(self.low - other.high, self.high - other.low)

    def __mul__(self, other: Reach) -> Reach:
        """`other` must include 0, as it does after `overall`."""
        return Reach(
            np.minimum(self.low * other.high, self.high * other.low),
            np.maximum(self.low * other.low, self.high * other.high),
        )

    def overall(self) -> Reach:
        """One range for every element, and for padding."""
        return Reach(np.asarray(self.low.min(initial=0)), np.asarray(self.high.max(initial=0)))

    def summed(self, shape: Shape, axes: Sequence[int]) -> Reach:
        """Of the sums over `axes` of a tensor of `shape`, which keep its rank."""
        return Reach(*(np.broadcast_to(end, shape).sum(tuple(axes), keepdims=True) for end in (self.low, self.high)))

    def reshape(self, shape: Shape) -> Reach:
        return Reach(self.low.reshape(shape), self.high.reshape(shape))

    def fits(self, dtype: DType) -> bool:
        least, greatest = value_range(dtype)
        return bool((self.low >= least).all() and (self.high <= greatest).all())

    @property
    def accumulator(self) -> DType:
        return INT32 if self.fits(INT32) else INT64
