"""The integer forms of the standard operators that stand between DequantizeLinear and QuantizeLinear."""

from collections.abc import Sequence
from functools import reduce as fold
from math import inf, prod
from operator import add
from typing import Any

import numpy as np

from tilec.frontend.primitives import pool, reduce
from tilec.frontend.quantized import Dequantized, Quantizable, Quantizer
from tilec.frontend.reach import Reach
from tilec.frontend.registry import NodeCall, integer_form
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import FLOAT32, INT64
from tilec.ops.conv import per_channel
from tilec.ops.normalization import gains_and_shifts
from tilec.ops.padding import absorb_padding
from tilec.ops.reduction import reduced_axes
from tilec.ops.windows import Sliding

_SAME_SCALE = 1e-6  # A few roundings of float32.
_FINE_SCALE = 2**-8  # Of a step. A shift that is rounded to such a sum's scale moves by half of that at most.


def _per_tensor(x: Tensor) -> Quantizer | None:
    return x.quantizer() if isinstance(x, Dequantized) and x.size else None


def weighted_sum(terms: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """A bias on an accumulator's scale is added as an integer, if it fits. Otherwise each term gets one multiplier."""
    shape = broadcast_shape(*(term.shape for term in terms))
    parts = [_times(term, weight) for term, weight in zip(terms, weights)]
    if len(parts) == 2 and (y := _with_bias(*sorted(parts, key=lambda part: part.is_constant))) is not None:
        return y.expand(shape)
    parts = [part.expand(shape) for part in parts]

    def levels(quantizer: Quantizer) -> Tensor:
        pairs = [p.steps(quantizer) if isinstance(p, Dequantized) else (p / quantizer.scale, inf) for p in parts]
        return quantizer.rounded(fold(add, (steps for steps, _ in pairs)), sum(size for _, size in pairs))

    real = fold(add, parts)
    quantized = any(isinstance(part, Dequantized) and not part.is_constant for part in parts)
    return Quantizable(real, levels) if quantized and len(parts) > 1 else real


def _times(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x.times(factor) if isinstance(x, Dequantized) else x * factor


def _with_bias(y: Tensor, bias: Tensor) -> Tensor | None:
    if not (isinstance(y, Dequantized) and isinstance(bias, Dequantized) and y.is_static and bias.is_constant):
        return None
    if y.is_narrow or not np.allclose(y.scale.value, bias.scale.value, rtol=_SAME_SCALE, atol=0):
        return None
    return y.plus_levels(bias.centred)


@integer_form("Add", "Sub", "Sum", "Mean")
def sum_of(call: NodeCall, *terms: Tensor) -> Tensor | None:
    if not any(isinstance(term, Dequantized) for term in terms) or any(term.dtype != FLOAT32 for term in terms):
        return None
    if _is_table(terms):
        return call.standard(*terms)  # type: ignore[no-any-return]
    weights = {"Sub": [1.0, -1.0], "Mean": [1 / len(terms)] * len(terms)}.get(call.node.op_type, [1.0] * len(terms))
    return weighted_sum(terms, weights)


def _is_table(operands: Sequence[Tensor]) -> bool:
    """Whether all but one 8-bit operand are single numbers. A table then gives ONNX's result exactly."""
    varying = [x for x in operands if not (x.is_constant and x.size == 1)]
    return len(varying) == 1 and (own := _per_tensor(varying[0])) is not None and own.dtype.itemsize == 1


@integer_form("Mul")
def product_of(call: NodeCall, a: Tensor, b: Tensor) -> Tensor | None:
    if not (isinstance(a, Dequantized) and isinstance(b, Dequantized) and a.is_bytes and b.is_bytes):
        return None
    shape = broadcast_shape(a.shape, b.shape)
    first, second = (Dequantized(x.values.expand(shape), x.scale, x.zero_point).centred for x in (a, b))
    return Dequantized(first * second, a.scale * b.scale, constant(0))


@integer_form("BatchNormalization")
def batch_normalization(call: NodeCall, x: Tensor, *given: Tensor) -> Tensor | None:
    """The gain joins the multiplier. The shift joins the integer bias if that is fine enough, else it is a float."""
    keywords = call.keywords
    infers = keywords.get("spatial", True) and not (keywords.get("training_mode") or any(call.node.outputs[1:]))
    if not (isinstance(x, Dequantized) and x.is_static and x.size and x.rank > 1 and infers):
        return None
    if not all(part.is_constant for part in given):
        return None
    real = call.standard(x, *given)
    gain, shift = (per_channel(constant(p, FLOAT32), x) for p in gains_and_shifts(given, keywords.get("epsilon", 1e-5)))
    y = x.times(gain)
    with np.errstate(all="ignore"):
        bias = np.rint(shift.value / y.scale.value)

    def levels(quantizer: Quantizer) -> Tensor:
        is_fine = (abs(y.scale.value) <= _FINE_SCALE * quantizer.scale).all() and (abs(bias) < 2**31).all()
        if is_fine and not y.is_narrow and (biased := y.plus_levels(constant(bias, INT64))) is not None:
            return quantizer(biased)
        (steps, magnitude), addend = y.steps(quantizer), shift / quantizer.scale
        return quantizer.rounded(steps + addend, magnitude + float(abs(addend.value).max()))

    return Quantizable(real, levels)


@integer_form("Relu", "Clip")
def clip(call: NodeCall, x: Tensor, *limits: Tensor | None) -> Tensor | None:
    if not isinstance(x, Quantizable) or not all(limit is None or limit.is_constant for limit in limits):
        return None
    low, high = call.standard(constant([-inf, inf], FLOAT32), *limits).value.tolist()
    if call.node.op_type == "Relu" and isinstance(x, Dequantized) and (own := x.quantizer()):
        return x.holding(own.clipped(low, high)(x))
    return Quantizable(call.standard(x, *limits), lambda quantizer: quantizer.clipped(low, high)(x))


@integer_form("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Gather", "GatherElements", "GatherND", "Slice")
def selection(call: NodeCall, x: Tensor, *rest: Any) -> Tensor | None:
    """Operators that only pick values commute with quantisation."""
    if not isinstance(x, Quantizable) or any(call.node.outputs[1:]):
        return None
    if isinstance(x, Dequantized) and x.quantizer():
        return x.holding(call.standard(x.values, *rest))
    if isinstance(x, Dequantized) and call.node.op_type == "Slice":
        return None
    return Quantizable(call.standard(x, *rest), lambda quantizer: call.standard(quantizer(x), *rest))


@integer_form("Resize", "Upsample")
def nearest_resize(call: NodeCall, x: Tensor, *rest: Any) -> Tensor | None:
    extrapolates = call.keywords.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return selection(call, x, *rest) if call.keywords.get("mode", "nearest") == "nearest" and not extrapolates else None


@integer_form("Concat")
def concat(call: NodeCall, *parts: Tensor) -> Tensor | None:
    if not any(isinstance(part, Quantizable) for part in parts):
        return None
    exact = [part for part in parts if isinstance(part, Dequantized) and part.quantizer()]
    if len(exact) == len(parts) and len({part.quantizer() for part in exact}) == 1:
        return exact[0].holding(call.standard(*(part.values for part in exact)))
    return Quantizable(call.standard(*parts), lambda quantizer: call.standard(*map(quantizer, parts)))


@integer_form("Pad")
def pad(call: NodeCall, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None, axes: Any = None) -> Any:
    if not isinstance(x, Quantizable) or not (value is None or value.is_constant):
        return None
    fill = call.keywords.get("value", 0.0) if value is None or value.size == 0 else value.item()

    def padded(values: Tensor, level: Any) -> Any:
        if pads is None:
            return call.standard(values, value=float(level))
        return call.standard(values, pads, constant(level, values.dtype), axes)

    if isinstance(x, Dequantized) and (own := x.quantizer()) and fill == 0:
        return x.holding(padded(x.values, own.zero_point))
    return Quantizable(padded(x, fill), lambda quantizer: padded(quantizer(x), quantizer.levels(fill)))


def _reach_of_sum(own: Quantizer, count: int) -> Reach:
    return Reach(*(np.array((end - own.zero_point) * count, INT64) for end in (own.low, own.high)))


@integer_form("AveragePool")
def average_pool(call: NodeCall, x: Tensor) -> Tensor | None:
    if not (isinstance(x, Dequantized) and (own := x.quantizer())):
        return None
    attributes = dict(call.keywords)
    include_padding = attributes.pop("count_include_pad", False)
    sliding = Sliding(**attributes)
    values, windows = absorb_padding(x.values, sliding.windows(x.shape), own.zero_point)
    count = prod(window.size for window in windows)
    reach = _reach_of_sum(own, count)
    total = pool(values, windows, "add", fill=own.zero_point, dtype=reach.accumulator)
    scale = own.scale / prod(sliding.tap_counts(x.shape, include_padding=include_padding))
    return Dequantized(total, constant(scale, FLOAT32), constant(own.zero_point * count, INT64), reach)


@integer_form("GlobalAveragePool", "ReduceMean", "ReduceSum")
def mean(call: NodeCall, x: Tensor, axes: Tensor | None = None) -> Tensor | None:
    if not (isinstance(x, Dequantized) and (own := _per_tensor(x))):
        return None
    op_type = call.node.op_type
    summed = range(2, x.rank) if op_type == "GlobalAveragePool" else reduced_axes(call, x, axes)
    if not summed:
        return x
    count = prod(x.shape[x.axis(axis)] for axis in summed)
    reach = _reach_of_sum(own, count)
    total = reduce(x.values.cast(reach.accumulator), "add", summed, keepdims=call.keywords.get("keepdims", True))
    scale = own.scale if op_type == "ReduceSum" else own.scale / count
    return Dequantized(total, constant(scale, FLOAT32), constant(own.zero_point * count, INT64), reach)
