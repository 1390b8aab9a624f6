"""`--requantize shift`: ends quantised products in an integer multiply and shift, which accelerators can do.

    clamp(rint(float32(total + bias) * 0.0041) + zero_point)    becomes    clamp((total * 34393 + offset) >> 23)

Each channel gets the largest shift at which no input can wrap its sum. A layer keeps its multiplier unless every
result is then proven to be within one step of it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilec.ir.dtypes import FLOAT64, INT32, INT64, UINT8, Array, DType, is_integer, value_range
from tilec.ir.expr import NAMED_FORM, Expr, const
from tilec.ir.graph import Access, Graph, Nest, Node, Operand, Repeat, input_value, reduction_loops, total
from tilec.ir.requantization import IntegerShift, Scaling
from tilec.ir.view import Buffer, View
from tilec.kernels.contraction import contraction
from tilec.kernels.endings import biased_total, only_user, values_over, with_used_inputs

_SHIFTS = np.arange(31)
_MAX_SCALE = 2**16 - 1  # Longer ones are slower on the accelerators, and no more precise.
_MOST_ERROR = 0.99  # Of a step. The rest is for float32's own rounding.
_KEPT = "keeps its own multiplier, as no shift is within one step of it for every input"


def with_shifts(graph: Graph) -> Graph:
    return replace(graph, nodes=_shifted_nodes(graph.nodes))


def _shifted_nodes(nodes: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(
        replace(node, body=_shifted_nodes(node.body))
        if isinstance(node, Repeat)
        else (_shifted(node) if isinstance(node, Nest) else None) or node
        for node in nodes
    )


def _shifted(nest: Nest) -> Nest | None:
    product = contraction(nest)
    if product is None or nest.term is None or nest.term.dtype != INT32:
        return None
    data, weights = (nest.inputs[number] for number in (product.data, product.weights))
    if data.buffer.is_constant:  # As in `W @ x`.
        data, weights = weights, data
    channels = sorted(weights.loops - set(product.reductions))
    factor = next(x for x in nest.term.args if nest.inputs[x.find("input")[0].value] is weights)
    kernel = values_over(nest, factor, [*channels, *reduction_loops(nest)])
    sums, bias = biased_total(nest, channels)
    form = only_user(nest, sums)
    if kernel is None or form is None or form.op != NAMED_FORM or not isinstance(rule := form.value, Scaling):
        return None
    parameters = [x for arg in form.args[1:] if (x := values_over(nest, arg, channels)) is not None]
    if len(parameters) < len(form.args) - 1 or not is_integer(data.dtype) or data.dtype.itemsize > 1:
        return None
    low, high = _sum_range(kernel.reshape(*bias.shape, -1), *value_range(data.dtype))
    found = _best_shifts(rule, parameters, low + bias, high + bias)
    if found is None:
        return replace(nest, source=replace(nest.source, notes=(*nest.source.notes, _KEPT)))
    scale, offset, shift = found
    inputs = list(nest.inputs)
    operands = [
        _parameter(nest, inputs, channels, values.astype(dtype))
        for values, dtype in ((scale, INT32), (offset + bias * scale, INT32), (shift, UINT8))
    ]
    result = nest.result.substitute({form: IntegerShift(rule.low, rule.high)(total(INT32), *operands)})
    return with_used_inputs(replace(nest, inputs=tuple(inputs), result=result))


def _sum_range(kernel: Array, least: int, greatest: int) -> tuple[Array, Array]:
    positive, negative = np.maximum(kernel, 0).sum(-1, dtype=INT64), np.minimum(kernel, 0).sum(-1, dtype=INT64)
    return positive * least + negative * greatest, positive * greatest + negative * least


def _best_shifts(rule: Scaling, parameters: Sequence[Array], low: Array, high: Array) -> list[Array] | None:
    """The scale, offset and shift of each channel, whose biased sums reach from `low` to `high`."""
    multiplier = rule.multiplier(*parameters)
    if not (np.isfinite(multiplier) & (multiplier > 0)).all():
        return None
    multiplier, low, high = (np.asarray(x, FLOAT64)[..., np.newaxis] for x in (multiplier, low, high))
    one = 2.0**_SHIFTS
    scale = np.rint(multiplier * one)
    # Sums past these give a clamped result either way. The rounded scale is right at the sum nearest to 0.
    first = np.clip((rule.low - 1 - rule.zero_point) / multiplier, low, high)
    last = np.clip((rule.high + 1 - rule.zero_point) / multiplier, low, high)
    anchor = np.clip(0, first, last)
    offset = np.floor((rule.zero_point + 0.5) * one + (multiplier * one - scale) * anchor)
    error = (np.abs(multiplier * one - scale) * np.maximum(last - anchor, anchor - first) + 1) / one
    fits = (scale <= _MAX_SCALE) & (low * scale + offset >= -(2**31)) & (high * scale + offset < 2**31)
    error = np.where(fits, error, np.inf)
    best = error.argmin(-1, keepdims=True)
    if (multiplier == multiplier.flat[0]).all():  # One scale and shift then serve all channels, and need no tables.
        best[...] = error.reshape(-1, len(_SHIFTS)).max(0).argmin()
    if (np.take_along_axis(error, best, -1)[..., 0] + rule.error(*parameters) > _MOST_ERROR).any():
        return None
    return [np.take_along_axis(x, best, -1)[..., 0].astype(INT64) for x in (scale, offset)] + [best[..., 0]]


def _parameter(nest: Nest, inputs: list[Operand], channels: Sequence[int], values: Array) -> Expr:
    """A number if all channels agree, and else a new one of `inputs`."""
    if (values == values.flat[0]).all():
        return const(int(values.flat[0]))
    dtype: DType = values.dtype
    buffer = Buffer(dtype, values.size, nest.source.output_name, values.ravel())
    inputs.append(Operand(View.dense(buffer, values.shape), tuple(map(Access.along, channels))))
    return input_value(len(inputs) - 1, dtype).cast(INT32)
