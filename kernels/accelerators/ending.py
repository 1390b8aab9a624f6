"""Shares a layer's ending between an accelerator and the cores.

An accelerator computes `clamp((sum * scale + bias) >> shift)`, in wrapping int32, with those three for each channel.

    uint8(integer_shift(total, in2, in3))             is all its own
    int8(integer_shift(total, in2, in3) + in4)        leaves `int8(byte + in4)` to the cores
    int8(float_multiplier(total + in2, in3))          has the scale 1, and leaves them the int32 `total + in2`
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tilec.ir.arithmetic import maximum, minimum
from tilec.ir.dtypes import INT8, INT32, INT64, UINT8, Array, DType, value_range
from tilec.ir.expr import NAMED_FORM, Expr
from tilec.ir.graph import Nest, input_value
from tilec.ir.requantization import IntegerShift
from tilec.kernels.endings import biased_total, only_user, values_over


@dataclass(frozen=True, eq=False)
class Ending:
    scales: Array
    biases: Array  # Only their low 32 bits count.
    shifts: Array
    dtype: DType  # Of what the accelerator writes.
    rest: Expr  # The layer's result, with that as one more input.

    @property
    def is_complete(self) -> bool:
        return self.rest.op == "input"

    @property
    def scale_bytes(self) -> int:
        """The hardware's scales are unsigned, but one of 32 bits wraps as a negative one does."""
        return next((size for size in (1, 2) if 0 <= self.scales.min() <= self.scales.max() < 256**size), 4)

    @property
    def has_shifts(self) -> bool:
        return bool((self.shifts != self.shifts[0]).any())

    def with_added(self, to_sums: Array) -> Ending:
        return replace(self, biases=self.biases + to_sums * self.scales)

    def records(self) -> Array:
        """The bytes of each channel's bias, scale and any shift."""
        fields = [self.biases.astype("<u4"), self.scales.astype(f"<u{self.scale_bytes}")]
        fields += [self.shifts.astype(UINT8)] * self.has_shifts
        return np.hstack([field.reshape(-1, 1).view(UINT8) for field in fields])

    def by_field(self, records: Array) -> Array:
        """Some records as the hardware reads them: all biases, then all scales, then any shifts."""
        fields = np.hsplit(records.reshape(-1, 4 + self.scale_bytes + self.has_shifts), [4, 4 + self.scale_bytes])
        return np.concatenate([field.ravel() for field in fields])


def ending_of(nest: Nest, channel: int) -> Ending:
    sums, bias = biased_total(nest, [channel])
    form = only_user(nest, sums)
    if form is not None and form.op == NAMED_FORM and isinstance(rule := form.value, IntegerShift):
        found = [values_over(nest, arg, [channel]) for arg in form.args[1:]]
        known = [values.astype(INT64) for values in found if values is not None]
        for dtype in (UINT8, INT8):
            low, high = value_range(dtype)
            if len(known) == len(found) and low <= rule.low <= rule.high <= high:
                byte = input_value(len(nest.inputs), dtype).cast(INT32)
                byte = maximum(byte, rule.low) if rule.low > low else byte
                byte = minimum(byte, rule.high) if rule.high < high else byte
                scales, offsets, shifts = known
                return Ending(scales, offsets, shifts, dtype, nest.result.substitute({form: byte})).with_added(bias)
    rest = nest.result.substitute({sums: input_value(len(nest.inputs), INT32)})
    return Ending(np.ones_like(bias), bias, np.zeros_like(bias), INT32, rest)
