"""Softmax of 8-bit data. The exponentials come from a table and are summed as integers, in which order cannot show."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilec.frontend.primitives import compute, reduce
from tilec.frontend.quantized import Dequantized, Quantizable, Quantizer
from tilec.frontend.registry import NodeCall, integer_form
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import FLOAT32, INT32, INT64, UINT8, Array, compute_type, value_range
from tilec.ir.expr import Expr

_MAX_ERROR_STEPS = 0.25
_WIDE_TOTAL = 2**62


@integer_form("Softmax")
def softmax(call: NodeCall, x: Tensor) -> Tensor | None:
    if not (isinstance(x, Dequantized) and x.size and x.is_bytes and (own := x.quantizer())):
        return None
    old = call.node.opset < 13
    first = x.axis(call.keywords.get("axis", 1 if old else -1))
    axes = range(first, x.rank if old else first + 1)
    length = prod(x.shape[axis] for axis in axes)
    exponentials = np.exp(-own.scale * np.arange(own.high - own.low + 1))
    real = call.standard(x)

    def levels(quantizer: Quantizer) -> Tensor:
        if _is_fine_enough(one := value_range(INT32)[1] // length, length, quantizer):
            steps = _in_32_bits(x.values, axes, one * exponentials, quantizer.scale)
        elif _is_fine_enough(one := _WIDE_TOTAL // length, length, quantizer):
            steps = _in_64_bits(x.values, axes, one * exponentials, quantizer.scale)
        else:
            return quantizer(real)
        return quantizer.rounded(steps, 1 / quantizer.scale)

    return Quantizable(real, levels)


def _is_fine_enough(one: int, length: int, quantizer: Quantizer) -> bool:
    """A row sums to `one` at least. Rounding moves each term by half a unit, and so the sum by `length` halves."""
    largest_steps = min(quantizer.high - quantizer.zero_point + 1, 1 / quantizer.scale)
    return (1 / quantizer.scale + largest_steps * length) / 2 <= _MAX_ERROR_STEPS * one


def _in_32_bits(values: Tensor, axes: Sequence[int], exponentials: Array, scale: float) -> Tensor:
    table = constant(np.rint(exponentials), INT32)
    distance = reduce(values.cast(compute_type(values.dtype)), "max", axes).cast(INT32) - values.cast(INT32)
    terms = compute(values.shape, lambda *i: table.at(distance.at(*i).cast(UINT8).cast(INT32)), order=values.order)
    return terms.cast(FLOAT32) * (1 / scale / reduce(terms, "add", axes).cast(FLOAT32))


def _in_64_bits(values: Tensor, axes: Sequence[int], exponentials: Array, scale: float) -> Tensor:
    """Each term is looked up twice, as 64 bits are dear to store and to convert."""
    whole, real = constant(np.rint(exponentials), INT64), constant(exponentials, FLOAT32)
    rows = values.reshape((prod(values.shape[: axes[0]]), -1, prod(values.shape[axes[-1] + 1 :]))).stored()
    top = reduce(rows.cast(compute_type(values.dtype)), "max", [1])

    def distance(outer: Expr, place: Expr, inner: Expr) -> Expr:
        return top.at(outer, 0, inner).cast(INT32) - rows.at(outer, place, inner).cast(INT32)

    total = compute(top.shape, lambda outer, _, inner, k: whole.at(distance(outer, k, inner)), over=rows.shape[1:2])
    terms = compute(rows.shape, lambda *index: real.at(distance(*index)), order=rows.order)
    return (terms * (1 / scale / total.cast(FLOAT32))).reshape(values.shape)
