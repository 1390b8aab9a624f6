"""The attributes that QuantLab hangs on standard operators, for DORY."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tilec.frontend.primitives import packed
from tilec.frontend.registry import NodeInfo, apply_standard
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor
from tilec.frontend.type_rules import as_integer, is_whole
from tilec.ir.errors import ModelError
from tilec.ops.pulp.dialect import dialect, levels_of, marks_integer_graph
from tilec.ops.pulp.quotients import Line
from tilec.ops.pulp.requantize import Attributes

_PRODUCT_WIDTHS = ("weight_bits", "bias_bits")
_WIDTHS = {
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), _PRODUCT_WIDTHS),
    "Mul": ("mult_bits",),
    "Add": ("add_bits",),
    "Clip": ("out_bits",),
}


def _requantizes(attributes: Collection[str]) -> bool:
    return "in1_rq" in attributes


def _is_annotated(name: str, attributes: Collection[str]) -> bool:
    return any(width in attributes for width in _WIDTHS[name]) or (name == "Add" and _requantizes(attributes))


def annotated(*inputs: Tensor | None, node: NodeInfo, **given: Any) -> Any:
    """The widths say how DORY stores a value, and do not change it."""
    others = {name: value for name, value in given.items() if name not in _WIDTHS[node.op_type]}
    if node.op_type == "Add" and _requantizes(others):
        return _requantized_sum(inputs, Attributes(others))
    if np.max(given.get("weight_bits", 8)) < 8 and len(inputs) > 1:
        data, weights, *rest = inputs
        if weights is not None and weights.is_constant and is_whole(weights):
            inputs = (data, packed(as_integer(weights)), *rest)
    return apply_standard(node.op_type, node.opset, inputs, others)


def _declare(name: str) -> None:
    dialect(name, lambda node: node.domain == "" and _is_annotated(name, node.attributes))(annotated)
    marks_integer_graph(name, lambda attributes, _: _is_annotated(name, attributes))


for _name in _WIDTHS:
    _declare(_name)


def _requantized_sum(inputs: tuple[Tensor | None, ...], attributes: Attributes) -> Tensor:
    terms = [as_integer(x) for x in inputs if x is not None]
    if len(terms) != 2:
        raise ModelError(f"it has {len(terms)} inputs; give it 2")

    def stage(x: Tensor, prefix: str) -> Tensor:
        applies = attributes.required(f"{prefix}_rq", bool)
        mul, add, shift, count = (attributes.required(f"{prefix}_{n}") for n in ("mul", "add", "shift", "n_levels"))
        signed = attributes.optional(f"{prefix}_signed", bool)
        if not applies:
            return x
        line = Line.of(x).then(mul, add)
        if line is None or not 0 <= shift < 31:
            raise ModelError(f"{prefix}_mul is {mul} and {prefix}_shift {shift}; use 32 bits, and shift by 0 to 30")
        is_signed = x.bounds[0] < 0 if signed is None else signed  # The exporter leaves it to the data's type.
        low = -(levels_of(count, None) // 2) if is_signed else 0
        return line.levels(1 << shift, low, min(low + levels_of(count, None), 2**31) - 1)

    shape = broadcast_shape(*(x.shape for x in terms))
    y = stage(stage(terms[0].expand(shape), "in1") + stage(terms[1].expand(shape), "in2"), "out")
    attributes.finish()
    return y.stored()
