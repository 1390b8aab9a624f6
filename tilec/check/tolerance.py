"""When two results count as the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilec.ir.dtypes import FLOAT32, FLOAT64, LAST_PLACES, Array, DType, is_float, is_text, last_place

RELATIVE_TOLERANCE = 1e-4  # Of a float tensor's largest value.


@dataclass(frozen=True)
class Difference:
    largest: float
    close: bool


def difference(got: Any, expected: Any, slack: float = 0, precision: DType = FLOAT32) -> Difference:
    """Integers may differ by `slack`. Floats get more, by the coarser of their own type and `precision`."""
    if isinstance(got, list):
        found = [difference(one, other, slack, precision) for one, other in zip(got, expected)]
        close = len(got) == len(expected) and all(item.close for item in found)
        return Difference(max((item.largest for item in found), default=0.0), close)
    if not isinstance(got, np.ndarray) or is_text(got.dtype) or got.shape != np.shape(expected):
        same = np.array_equal(got, expected)
        return Difference(0.0 if same else np.inf, same)
    expected = np.asarray(expected)
    if np.array_equal(got, expected):
        return Difference(0.0, True)
    if not is_float(got.dtype) and not is_float(expected.dtype):
        differing = got != expected  # As Python's integers, since doubles would hide the last bits of 64.
        largest = float(np.abs(got[differing].astype(object) - expected[differing].astype(object)).max())
        return Difference(largest, largest <= slack)
    ours, theirs = got.astype(FLOAT64), expected.astype(FLOAT64)
    with np.errstate(invalid="ignore"):
        errors = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, np.abs(ours - theirs))
    largest = float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())
    if is_float(got.dtype):
        size = largest_finite(theirs)
        slack += max(RELATIVE_TOLERANCE * size, *(LAST_PLACES * last_place(size, x) for x in (got.dtype, precision)))
    return Difference(largest, largest <= slack)


def largest_finite(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
