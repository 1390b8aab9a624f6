"""Standard operators as PULP files use them. Each reading is for an invalid node, or for an integer graph."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Literal

import onnx

from tilec.frontend.primitives import matmul
from tilec.frontend.protos import domain_name, opset_versions
from tilec.frontend.registry import NodeCall, NodeInfo, apply_standard, integer_form, op
from tilec.frontend.tensor import Tensor, as_tensor, constant
from tilec.frontend.type_rules import as_integer
from tilec.ir.dtypes import INT64
from tilec.ops.normalization import StashType, layer_normalization
from tilec.ops.padding import Mode, margins_of, padded
from tilec.ops.pulp.dialect import in_integer_graph, read_loosely
from tilec.ops.pulp.functions import rounded_mean
from tilec.ops.real import stands_for_floats
from tilec.ops.reduction import reduced_axes

_NEWEST = 20
_LEFTOVERS = {"Div": ("Delta", "eps", "eta"), "HardSwish": ("three", "six", "one_over_six")}
_AXES_INPUT_SINCE = {"ReduceMean": 18, "ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}


def with_last_axis_softmax(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """A file that uses operators newer than its opset also means the newer default axis. Gives notices too."""
    opset = opset_versions(model.opset_import).get("", _NEWEST)
    names = {node.op_type for node in model.graph.node if domain_name(node.domain) == ""}
    known = {name for name in names if isinstance(name, str) and onnx.defs.has(name)}  # A damaged name is bytes.
    newer = sorted(name for name in known if not onnx.defs.has(name, opset))
    bare = [number for number, node in enumerate(model.graph.node) if node.op_type == "Softmax" and not node.attribute]
    if opset >= 13 or not (newer and bare):
        return model, []
    model = deepcopy(model)
    for number in bare:
        model.graph.node[number].attribute.append(onnx.helper.make_attribute("axis", -1))
    return model, [f"Softmax without an axis takes the last one, as {newer[0]} shows that the opset is not {opset}"]


def _older_than(opset: int) -> Callable[[NodeInfo], bool]:
    return lambda node: node.opset < opset


@op("Gelu", when=_older_than(20))
def gelu(x: Tensor, *, node: NodeInfo, approximate: Literal["none", "tanh"] = "none") -> Any:
    read_loosely(node, "it is newer than the file's opset")
    return apply_standard("Gelu", _NEWEST, [x], {"approximate": approximate})


@op("HardSwish", when=lambda node: node.opset < 14 and not node.attributes)
def hard_swish(x: Tensor, *, node: NodeInfo) -> Any:
    read_loosely(node, "it is newer than the file's opset")
    return apply_standard("HardSwish", _NEWEST, [x])


@op("LayerNormalization", when=_older_than(17))
def old_layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    node: NodeInfo,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: StashType = 1,
) -> Any:
    read_loosely(node, "it is newer than the file's opset")
    return layer_normalization(x, scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type)


def _has_leftovers(node: NodeInfo) -> bool:
    return bool(node.attributes) and node.attributes.keys() <= set(_LEFTOVERS[node.op_type])


@op("Div", when=_has_leftovers)
@op("HardSwish", when=_has_leftovers)
def with_leftovers(*inputs: Tensor, node: NodeInfo, **leftovers: Any) -> Any:
    read_loosely(node, f"it keeps the attributes {', '.join(sorted(leftovers))} of an integer operator, without effect")
    return apply_standard(node.op_type, _NEWEST, inputs)


@op("Pad", since=11, when=lambda node: "pads" in node.attributes)
def pad(x: Tensor, *, node: NodeInfo, pads: Sequence[int], mode: Mode = "constant", value: float = 0.0) -> Tensor:
    read_loosely(node, "its pads are an attribute")
    return padded(x, margins_of(x, pads), as_tensor(value), mode)


def _misplaces_axes(node: NodeInfo) -> bool:
    if node.opset < _AXES_INPUT_SINCE[node.op_type]:
        return node.input_count > 1
    return node.input_count == 1 and "axes" in node.attributes


@op("ReduceMean", when=_misplaces_axes)
@op("ReduceSum", when=_misplaces_axes)
@op("Squeeze", when=_misplaces_axes)
@op("Unsqueeze", when=_misplaces_axes)
def with_axes(
    x: Tensor, given: Tensor | None = None, *, node: NodeInfo, axes: Sequence[int] = (), **others: Any
) -> Any:
    read_loosely(node, "its axes are not where the file's opset has them")
    return apply_standard(node.op_type, _NEWEST, [x, constant(axes, INT64) if given is None else given], others)


@integer_form("ReduceMean")
def integer_reduce_mean(call: NodeCall, x: Tensor, axes: Tensor | None = None) -> Tensor | None:
    if not stands_for_floats(x):
        return None
    chosen = reduced_axes(call, x, axes)
    return rounded_mean(x, chosen, call.keywords.get("keepdims", True)) if chosen else x


@integer_form("MatMulInteger")
def plain_product(call: NodeCall, a: Tensor, b: Tensor, *zero_points: Tensor | None) -> Tensor | None:
    """Its operands may be declared as floats, or be wider than 8 bits."""
    if not in_integer_graph():
        return None
    operands = [as_integer(x).stored() for x in (a, b)]
    zeros = [None if x is None else as_integer(x) for x in zero_points]
    return call.standard(*operands, *zeros) if zero_points else matmul(*operands)
