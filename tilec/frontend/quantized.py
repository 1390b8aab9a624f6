"""Tensors that remember their integer origin, so that a QDQ graph becomes integer layers.

    DequantizeLinear    Dequantized(int8 values, scale, zero point)
    Conv                Dequantized(int32 total, product of the scales, bias and zero-point terms)
    Relu                Quantizable(the same, with a tighter clamp)
    QuantizeLinear      clamp(rint(float32(total + bias) * multiplier) + zero point)

Each is also an ordinary float Tensor, which an operator without an integer form uses. What nobody reads is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.drafts import views_in
from tilec.frontend.primitives import compute
from tilec.frontend.reach import Reach
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.arithmetic import maximum, minimum
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, Array, DType, compute_type, value_range
from tilec.ir.requantization import FloatMultiplier
from tilec.ir.view import Shape, View

BYTES = (INT8, UINT8)
IN_FLOAT = "computed in float, as it has no integer form"
_SAFE_MAGNITUDE = 2**30


@dataclass(frozen=True)
class Quantizer:
    """A static, per-tensor QuantizeLinear that saturates at `low` and `high`. Its scale is positive."""

    scale: float
    zero_point: int
    dtype: DType
    low: int
    high: int

    def levels(self, real: Array | float) -> Array:
        with np.errstate(all="ignore"):
            steps = np.rint(np.asarray(real, FLOAT32) / np.float32(self.scale))
        return np.asarray(np.fmin(np.fmax(steps + self.zero_point, self.low), self.high), INT32)

    def clipped(self, low: float, high: float) -> Quantizer:
        """With a Clip in front of it, which commutes with rounding."""
        return replace(self, low=int(self.levels(min(low, high))), high=int(self.levels(high)))

    def rounded(self, steps: Tensor, magnitude: float = inf) -> Tensor:
        """The levels nearest to `steps`, a real value over the scale, whose size is at most `magnitude`."""
        level = self._rule(magnitude).level
        return elementwise(lambda value: level(value).cast(compute_type(self.dtype)), steps, dtype=self.dtype)

    def requantized(self, total: Tensor, multiplier: Tensor, magnitude: float) -> Tensor:
        """As `rounded`, for the product of an integer and a float, as a named form."""
        rule = self._rule(magnitude)
        return elementwise(lambda *x: rule(*x).cast(compute_type(self.dtype)), total, multiplier, dtype=self.dtype)

    def _rule(self, magnitude: float) -> FloatMultiplier:
        return FloatMultiplier(self.low, self.high, self.zero_point, magnitude < _SAFE_MAGNITUDE)

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(x, Quantizable):
            return x.quantized(self)
        table = self.tabulated(x)
        return self.rounded(x / self.scale) if table is None else table

    def tabulated(self, x: Tensor) -> Tensor | None:
        """By a table, if `x` is a function of one 8-bit tensor alone."""
        reads = x.expr.find("read")
        if len(reads) != 1 or reads[0].dtype not in BYTES or x.is_constant:
            return None
        source, (low, high) = Tensor.of(reads[0].value), value_range(reads[0].dtype)
        table = constant(self.levels(x.expr.evaluate(lambda *_: np.arange(low, high + 1))), self.dtype)
        origin = current().source
        with current().attributed_to(replace(origin, op_types=tuple(dict.fromkeys(x.owed_ops + origin.op_types)))):
            return compute(
                x.shape, lambda *i: table.at(source.at(*i).cast(INT32) - low), order=x.order, dtype=self.dtype
            )


class Derived(Tensor):
    """A tensor that also knows how it came about, so that its user may take a shortcut."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.expr, tensor.shape, tensor.dtype, tensor.owed_ops)


class Quantizable(Derived):
    """The float tensor `real`, and a way to get its quantised levels without it."""

    def __init__(self, real: Tensor, levels: Callable[[Quantizer], Tensor]) -> None:
        super().__init__(real)
        self._levels, self._origin = levels, current().source
        self._known: dict[Quantizer, Tensor] = {}

    def quantized(self, quantizer: Quantizer) -> Tensor:
        builder = current()
        if quantizer in self._known:
            return self._known[quantizer].shared()
        with builder.attributed_to(replace(self._origin, output_name=builder.source.output_name)):
            levels = self._levels(quantizer)
        if builder.regions[-1] is self._region:
            self._known[quantizer] = levels
        return levels

    def moved(self, shape: Shape, change: Callable[[View], View | None]) -> Tensor:
        return Quantizable(super().moved(shape, change), lambda quantizer: quantizer(self).moved(shape, change))


class Dequantized(Quantizable):
    """`(values - zero_point) * scale`, where the float32 scale and the zero point broadcast to the values.

    The difference fits int32, unless the values are int64. A sum gives its `reach`, which its type does not tell.
    """

    def __init__(
        self,
        values: Tensor,
        scale: Tensor,
        zero_point: Tensor,
        reach: Reach | None = None,
        zero_reach: Reach | None = None,
    ) -> None:
        self.values, self._reach = values, reach
        # A zero point that is known only at run time is stored widened, which forgets that it is a byte.
        self._zero_reach = None if zero_point.is_constant else zero_reach or Reach.of(zero_point)
        wide = INT64 if values.dtype == INT64 else INT32
        self.scale, self.zero_point = (_compact(part, values.rank) for part in (scale, zero_point.cast(wide)))
        # Built from expressions, as arithmetic on tensors would fold 8-bit weights into floats.
        offset, factor = (part.expand(values.shape).expr for part in (_negated(self.zero_point), self.scale))
        real = (values.expr.cast(wide) + offset).cast(FLOAT32) * factor
        super().__init__(Tensor(real, values.shape, FLOAT32, values.owed_ops), self._requantized)

    @property
    def is_narrow(self) -> bool:
        """Whether it holds data of up to 16 bits, and not an accumulator."""
        return self.values.dtype.itemsize <= 2

    @property
    def is_bytes(self) -> bool:
        return compute_type(self.values.dtype) in BYTES

    @property
    def is_static(self) -> bool:
        return self.scale.is_constant and self.zero_point.is_constant

    @property
    def is_uniform(self) -> bool:
        return self.scale.size == self.zero_point.size == 1

    @property
    def centred(self) -> Tensor:
        """`values - zero_point`."""
        return self.values.cast(self.zero_point.dtype) + _negated(self.zero_point)

    @property
    def reach(self) -> Reach:
        """What `centred` can hold."""
        return self._reach or Reach.of(self.values) - (self._zero_reach or Reach.of(self.zero_point))

    def times(self, factor: Tensor | float) -> Dequantized:
        return Dequantized(self.values, self.scale * factor, self.zero_point, self._reach, self._zero_reach)

    def plus_levels(self, bias: Tensor) -> Dequantized | None:
        """With integers on its own scale added, or None if that might overflow."""
        reach, wide = self.reach + Reach.of(bias), self.zero_point.dtype
        if not reach.fits(wide):
            return None
        values = self.values.expand(broadcast_shape(self.shape, bias.shape))
        return Dequantized(values, self.scale, self.zero_point - bias.cast(wide), reach)

    def holding(self, values: Tensor) -> Dequantized:
        """Other values on the same scale. Their rank may differ if there is only one scale."""
        scale, zero_point = (part.reshape(()) if part.size == 1 else part for part in (self.scale, self.zero_point))
        return Dequantized(values, scale, zero_point, zero_reach=self._zero_reach)

    def quantizer(self) -> Quantizer | None:
        """The QuantizeLinear that gives back `values`, if it is a static one."""
        if not (self.is_narrow and self.is_static and self.is_uniform and 0 < self.scale.item() < inf):
            return None
        dtype = self.values.dtype
        return Quantizer(self.scale.item(), self.zero_point.item(), dtype, *value_range(dtype))

    def steps(self, quantizer: Quantizer) -> tuple[Tensor, float]:
        """Its value over the quantizer's scale, by one multiplication, and a bound on the size of that."""
        multiplier, magnitude = self._multiplier(quantizer)
        return self.centred.cast(FLOAT32) * multiplier, magnitude

    def _multiplier(self, quantizer: Quantizer) -> tuple[Tensor, float]:
        if not self.scale.is_constant:
            return self.scale / quantizer.scale, inf
        multiplier = self.scale.value.astype(FLOAT64) / quantizer.scale
        magnitude = max(map(abs, self.centred.bounds)) * float(np.abs(multiplier).max(initial=0))
        return constant(multiplier, FLOAT32), magnitude

    def _requantized(self, quantizer: Quantizer) -> Tensor:
        if not self.is_narrow:
            return quantizer.requantized(self.centred, *self._multiplier(quantizer))
        if (own := self.quantizer()) is None:
            return quantizer.rounded(self / quantizer.scale)
        every = np.arange(own.low, own.high + 1)
        centred = (every - own.zero_point).astype(FLOAT32)
        exact = quantizer.levels(centred * np.float32(own.scale))
        if own.dtype == quantizer.dtype and (exact == np.clip(every, quantizer.low, quantizer.high)).all():
            values = maximum(self.values, quantizer.low) if quantizer.low > own.low else self.values
            return minimum(values, quantizer.high) if quantizer.high < own.high else values
        if (exact == replace(quantizer, scale=1).levels(centred * np.float32(own.scale / quantizer.scale))).all():
            return quantizer.requantized(self.centred, *self._multiplier(quantizer))
        return quantizer.rounded(self / quantizer.scale)  # One multiplier would round some tie the other way.

    def moved(self, shape: Shape, change: Callable[[View], View | None]) -> Tensor:
        scale, zero_point = (
            part.reshape(()) if part.size == 1 else part.expand(self.shape).moved(shape, change)
            for part in (self.scale, self.zero_point)
        )
        reach = self._reach and self._reach.overall()
        return Dequantized(self.values.moved(shape, change), scale, zero_point, reach, self._zero_reach)

    def shared(self) -> Tensor:
        return self.holding(self.values.stored()) if self.is_narrow else self.stored()


class Blocked(Derived):
    """A constant matrix with a scale for each block of one axis. `blocks` has that axis first, cut in two."""

    def __init__(self, blocks: Dequantized, axis: int) -> None:
        whole = Tensor(blocks.expr, blocks.shape).reshape((-1, blocks.shape[2]))
        super().__init__(whole.move_axis(0, axis))
        self.blocks, self.axis_of_blocks = blocks, axis

    def transpose(self, axes: Sequence[int]) -> Tensor:
        plain = super().transpose(axes)
        return (
            Blocked(self.blocks, [self.axis(axis) for axis in axes].index(self.axis_of_blocks)) if plain.size else plain
        )


def _negated(zero_point: Tensor) -> Tensor:
    return zero_point if zero_point.expr.equals(0) else -zero_point


def _compact(parameter: Tensor, rank: int) -> Tensor:
    """With `rank` axes, and extent 1 on those that it does not vary along."""
    parameter = parameter.stored().reshape((1,) * (rank - parameter.rank) + parameter.shape)
    for axis, extent in enumerate(parameter.shape):
        if extent > 1 and not any(view.strides[axis] for view in views_in(parameter.expr)):
            parameter = parameter.slice(axis, 0, 1)
    if not (parameter.is_constant and parameter.size):
        return parameter
    array = parameter.value
    for axis in range(rank):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return constant(array)
