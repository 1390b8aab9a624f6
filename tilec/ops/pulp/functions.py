"""The integer softmaxes, activations, normalisations and divisions. A row is a vector along the last axis."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilec.frontend.primitives import reduce
from tilec.frontend.routines import Cells, routine
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.arithmetic import clamp, maximum, minimum, where
from tilec.ir.dtypes import INT32, INT64, UINT32, UINT64, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.statements import Code
from tilec.ops.conv import per_channel
from tilec.ops.pulp.dialect import (
    UNVERIFIED,
    holding,
    integer_operator,
    isqrt,
    levels_of,
    log2_of,
    magnitude,
    saturate,
    within,
)
from tilec.ops.pulp.requantize import shifted

_ITA_LEVELS = 256


def _below_maximum(x: Tensor, axis: int = -1) -> Tensor:
    if x.axis(axis) != x.rank - 1:
        raise ModelError(f"axis is {axis}; only the last axis is defined for this operator")
    return reduce(x.stored(), "max", [-1]) - x


def _exponential(distance: Tensor, a: int, b: int, c: int, log2: int) -> Tensor:
    """I-BERT's polynomial for `exp(-distance)`."""
    if log2 < 1:
        raise ModelError(f"log2 is {log2}; make it positive")
    halvings = distance / log2
    offset = b - (distance - halvings * log2)
    return (offset * offset * a + c) >> minimum(halvings, 31)


def integer_softmax(x: Tensor, a: int, b: int, c: int, log2: int, levels: int, axis: int = -1) -> Tensor:
    weights = _exponential(_below_maximum(x, axis), a, b, c, log2)
    greatest = abs(a) * max(b**2, (b - log2) ** 2) + abs(c)
    wide = UINT32 if greatest * max(levels - 1, x.shape[-1]) <= value_range(UINT32)[1] else UINT64
    total = reduce(elementwise(lambda e: e.cast(wide), weights), "add", [-1])

    def share(weight: Expr, whole: Expr) -> Expr:
        return (weight.cast(wide) * (levels - 1) / whole.cast(wide)).cast(INT32)

    return saturate(elementwise(share, weights, total), levels, signed=False)


@integer_operator("iSoftmax")
def i_softmax(
    x: Tensor,
    *,
    coeffA: int,
    coeffB: int,
    coeffC: int,
    log2: int,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
    axis: int = -1,
) -> Tensor:
    return integer_softmax(x, coeffA, coeffB, coeffC, log2, levels_of(n_levels, n_levels_out), axis)


@integer_operator("iExp", limits=UNVERIFIED)
def i_exp(
    x: Tensor,
    *,
    coeffA: int,
    coeffB: int,
    coeffC: int,
    log2: int,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
) -> Tensor:
    weights = _exponential(_below_maximum(x), coeffA, coeffB, coeffC, log2)
    return saturate(weights, levels_of(n_levels, n_levels_out), signed=False)


def _check_ita(x: Tensor, levels: int) -> None:
    low, high = x.bounds
    if levels != _ITA_LEVELS or high - low >= _ITA_LEVELS:
        raise ModelError(f"it has {levels} levels and inputs from {low} to {high}; use 256 levels and 8-bit inputs")


@integer_operator("ITAMax")
def ita_max(x: Tensor, *, n_levels: int | None = None, n_levels_out: int | None = None, axis: int = -1) -> Tensor:
    _check_ita(x, levels_of(n_levels, n_levels_out))
    halvings = (_below_maximum(x, axis) + 16) >> 5
    return saturate((255 * 256 / reduce(256 >> halvings, "add", [-1])) >> halvings, _ITA_LEVELS, signed=False)


@integer_operator("ITAPartialMax", limits="a row is not split")
def ita_partial_max(
    x: Tensor,
    *,
    group_width: int,
    groups: int | None = None,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
    axis: int = -1,
) -> Tensor:
    _check_ita(x, levels_of(n_levels, n_levels_out))
    distance, length = _below_maximum(x, axis), x.shape[-1]
    if group_width < 1 or length % group_width or groups not in (None, length // group_width):
        raise ModelError(f"group_width {group_width} and groups {groups} do not make up a row of {length}; match them")

    def running_sum(code: Code, row: Cells, inverse: Cells) -> None:
        top, total = code.variable(-128), code.variable(0)
        with code.loop(length, step=group_width) as start:
            before = code.variable(top)
            with code.loop(start + group_width, start=start) as i:
                code.set(top, maximum(top, row[i].cast(INT32)))
            code.set(total, total >> ((top - before + 16) >> 5))
            with code.loop(start + group_width, start=start) as i:
                code.set(total, total + (256 >> ((top - row[i].cast(INT32) + 16) >> 5)))
        inverse[0] = 127 * 256 / total

    (inverse,) = routine(running_sum, [x], [((*x.shape[:-1], 1), INT32)], batch_rank=x.rank - 1)
    return within(inverse >> ((distance + 16) >> 5), 0, 127).stored()


@integer_operator("iGELU")
def i_gelu(x: Tensor, *, b: int, one: int) -> Tensor:
    x = x.cast(INT32)
    t = minimum(abs(x), -b) + b
    curve = one - t * t
    return x * ((where(x < 0, -curve, curve) + one) >> 1)


@integer_operator("RequantizediGELU")
def requantized_i_gelu(x: Tensor, mul: Tensor, add: Tensor, shift: Tensor, *, b: int, one: int) -> Tensor:
    return shifted(i_gelu(x, b=b, one=one), mul, add, shift.item())


@integer_operator("iHardswish")
def i_hardswish(x: Tensor, *, three: int, six: int, one_over_six: int) -> Tensor:
    return x * clamp(x + three, 0, six) * one_over_six


@integer_operator("RequantizediHardswish")
def requantized_i_hardswish(
    x: Tensor, *, three: int, six: int, one_over_six: int, mul: int, add: int, shift: int
) -> Tensor:
    y = i_hardswish(x, three=three, six=six, one_over_six=one_over_six)
    return shifted(y, constant(mul), constant(add), shift)


def _normalized(centred: Tensor, weight: Tensor) -> Tensor:
    """`centred * weight` over the root of the mean square, rounded toward zero."""
    size, length = magnitude(centred), centred.shape[-1]
    wide = holding(centred, size * size * length)
    deviation = isqrt(reduce(wide * wide, "add", [-1]) / length + 1)
    gain = weight.reshape((-1,)) if weight.size == length else weight
    return holding(centred, size * magnitude(weight)) * gain / deviation


@integer_operator("iLayerNorm")
def i_layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor, *, D: int, n_levels: int | None = None, n_levels_out: int | None = None
) -> Tensor:
    centre = within(reduce(x.stored(), "add", [-1]) / x.shape[-1], *x.bounds).stored()
    y = _normalized(x - centre, weight) + (bias.reshape((-1,)) if bias.size == x.shape[-1] else bias)
    return saturate(y >> log2_of("D", D), levels_of(n_levels, n_levels_out), signed=True)


@integer_operator("iRMSNorm")
def i_rms_norm(
    x: Tensor, weight: Tensor, *, D: int, n_levels: int | None = None, n_levels_out: int | None = None
) -> Tensor:
    return saturate(_normalized(x.stored(), weight) >> log2_of("D", D), levels_of(n_levels, n_levels_out), signed=True)


@integer_operator("iNoNorm")
def i_no_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    mul: int,
    D: int,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
) -> Tensor:
    y = elementwise(lambda x, w, b: (x.cast(INT32) * w.cast(INT32) + b.cast(INT32)) * mul, x, weight, bias)
    return saturate(y >> log2_of("D", D), levels_of(n_levels, n_levels_out), signed=True)


@integer_operator("TrueIntegerDiv")
def true_integer_div(x: Tensor, *, y: int, Delta: int, eps: int, eta: int) -> Tensor:
    if y * eta + eps == 0:
        raise ModelError("y * eta + eps is 0, and it is the divisor; change one of them")
    return x * (Delta * eta // (y * eta + eps))


@integer_operator("IntegerDiv")
def integer_div(a: Tensor, b: Tensor, *, Delta: int, eps: int, eta: int = 1) -> Tensor:
    divisor = b.cast(INT64) * eta + eps
    return ((a.cast(INT64) * (2 * Delta * eta) + divisor) // (divisor * 2)).cast(INT32)


@integer_operator("RQIntegerDiv")
def rq_integer_div(
    a: Tensor, b: Tensor, mul: Tensor, add: Tensor, shift: Tensor, *, Delta: int, eps: int, eta: int = 1
) -> Tensor:
    return shifted(integer_div(a, b, Delta=Delta, eps=eps, eta=eta), mul, add, shift.item())


def rounded_mean(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    """Ties round up."""
    chosen = axes or range(x.rank)
    count = max(prod(x.shape[x.axis(axis)] for axis in chosen), 1)
    total = reduce(x.cast(INT32), "add", chosen, keepdims=keepdims)
    return within((total + count // 2) // count, *x.bounds).stored()


@integer_operator("IntegerMean")
def integer_mean(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = (), keepdims: bool = True) -> Tensor:
    return rounded_mean(x, axes if given is None else given.ints(), keepdims)


@integer_operator("ChannelwiseThreshold2d", limits=UNVERIFIED)
def channelwise_threshold(x: Tensor, *, thresh_lo: Sequence[float], thresh_hi: Sequence[float]) -> Tensor:
    low, high = (per_channel(constant(np.ceil(limits)), x) for limits in (thresh_lo, thresh_hi))
    return (x >= high).cast(INT32) - (x < low).cast(INT32)
