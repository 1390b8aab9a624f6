"""Sizes that depend on the data: a static capacity, and a run-time count of how much of it is in use.

An operator that has a rule here runs on the whole capacity and passes the count on. Any other gets the exact size
that the sample inputs give, which specialises the plan on them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilec.frontend.primitives import compute, concatenate
from tilec.frontend.registry import NodeInfo
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import where
from tilec.ir.dtypes import INT64, is_integer


@dataclass(frozen=True)
class Counted:
    """The first `count` positions of `axis` in `padded`. The rest hold anything."""

    padded: Tensor
    axis: int
    count: Tensor  # An int32 scalar.

    def exact(self) -> Tensor:
        return self.padded.slice(self.axis, 0, self.count.item())

    def zero_padded(self) -> Tensor:
        """Safe to use as indices."""
        x = self.padded
        return compute(x.shape, lambda *i: where(i[self.axis] < self.count.at(), x.at(*i), 0), dtype=x.dtype)

    def shape(self) -> Tensor:
        extents = [constant([extent], INT64) for extent in self.padded.shape]
        extents[self.axis] = self.count.cast(INT64).reshape((1,))
        return concatenate(extents, 0)


def counted(padded: Tensor, axis: int, count: Tensor) -> Tensor | Counted:
    if padded.shape[axis] == 0:
        return padded
    value = Counted(padded, axis, count)
    return value.exact() if count.is_constant else value


def exact(value: Any) -> Any:
    return value.exact() if isinstance(value, Counted) else value


# A rule gives the axis of the results that the count moves to, or None if it cannot move.
Rule = Callable[[NodeInfo, Counted, Sequence[Any]], int | None]


def run_counted(node: NodeInfo, inputs: Sequence[Any], run: Callable[[list[Any]], Any]) -> Any:
    """The result of `run`, an operator, on inputs of which some may be Counted."""
    found = [value for value in inputs if isinstance(value, Counted)]
    if not found:
        return run(list(inputs))
    first, op_type = found[0], "" if node.domain else node.op_type
    if op_type == "Shape":
        axes = range(first.padded.rank)[node.attributes.get("start", 0) : node.attributes.get("end")]
        return first.shape().slice(0, axes.start, axes.stop) if first.axis in axes else run([first.padded])
    rule = _RULES.get(op_type)
    axis = rule(node, first, inputs) if rule and all(value.count is first.count for value in found) else None
    if axis is None:
        return run([exact(value) for value in inputs])
    padded = [value.padded if isinstance(value, Counted) else value for value in inputs]
    if op_type in ("Gather", "GatherND") and first is inputs[1]:
        padded[1] = first.zero_padded()
    result = run(padded)
    return tuple(Counted(item, axis, first.count) for item in (result if isinstance(result, tuple) else [result]))


def _parameter(node: NodeInfo, inputs: Sequence[Any], name: str, position: int) -> list[int] | None:
    """What older opsets hold in an attribute, and newer ones in an input."""
    given = inputs[position] if position < len(inputs) else None
    values: list[int] | None = given.ints() if isinstance(given, Tensor) else node.attributes.get(name)
    return values


def _only_first(x: Counted, inputs: Sequence[Any]) -> bool:
    return inputs[0] is x and not any(isinstance(value, Counted) for value in inputs[1:])


def _elementwise(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    from_end = x.axis - x.padded.rank
    tensors = [value for value in inputs if isinstance(value, Tensor)]
    others = [value for value in inputs if isinstance(value, Counted)]
    if any(value.rank >= -from_end and value.shape[from_end] != 1 for value in tensors):
        return None
    if any(value.axis - value.padded.rank != from_end for value in others):
        return None
    return max(value.rank for value in (*tensors, *(other.padded for other in others))) + from_end


def _transpose(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    return [x.padded.axis(axis) for axis in node.attributes.get("perm", range(x.padded.rank)[::-1])].index(x.axis)


def _unsqueeze(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    axes = _parameter(node, inputs, "axes", 1)
    if not (axes and _only_first(x, inputs)):
        return None
    rank = x.padded.rank + len(axes)
    return sorted(set(range(rank)) - {x.padded.axis(axis, rank) for axis in axes})[x.axis]


def _across_other_axes(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    axes = [x.padded.axis(axis) for axis in _parameter(node, inputs, "axes", 3 if node.op_type == "Slice" else 1) or ()]
    if not axes or x.axis in axes or not _only_first(x, inputs):
        return None
    kept = node.attributes.get("keepdims", node.op_type != "Squeeze")
    return x.axis if kept else x.axis - sum(axis < x.axis for axis in axes)


def _split_or_concat(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    alike = all(isinstance(value, Counted) and value.axis == x.axis for value in inputs)
    fits = alike if node.op_type == "Concat" else _only_first(x, inputs)
    return x.axis if fits and x.padded.axis(node.attributes.get("axis", 0)) != x.axis else None


def _reshape(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    if not _only_first(x, inputs) or -1 not in (shape := inputs[1].ints()) or 0 in shape:
        return None
    axis: int = shape.index(-1)
    old, new = x.padded.shape, tuple(shape)
    same_sides = all(
        [extent for extent in before if extent != 1] == [extent for extent in after if extent != 1]
        for before, after in ((old[: x.axis], new[:axis]), (old[x.axis + 1 :], new[axis + 1 :]))
    )
    return axis if same_sides else None


def _gather(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    data, indices = inputs
    if isinstance(data, Tensor):
        return data.axis(node.attributes.get("axis", 0)) + x.axis if data.size else None
    axis = x.padded.axis(node.attributes.get("axis", 0))
    if not isinstance(indices, Tensor) or axis == x.axis:
        return None
    return x.axis if x.axis < axis else x.axis + indices.rank - 1


def _gather_nd(node: NodeInfo, x: Counted, inputs: Sequence[Any]) -> int | None:
    plain = isinstance(inputs[0], Tensor) and inputs[0].size and is_integer(x.padded.dtype)
    return x.axis if plain and node.attributes.get("batch_dims", 0) <= x.axis < x.padded.rank - 1 else None


_OPERATORS_BY_RULE: dict[Rule, str] = {
    _elementwise: "Abs Add And Cast Ceil Clip Div Equal Exp Floor Greater GreaterOrEqual Identity LeakyRelu Less "
    "LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sqrt Sub Sum Tanh Where Xor",
    _across_other_axes: "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Slice Squeeze",
    _split_or_concat: "Concat Split",
    _transpose: "Transpose",
    _unsqueeze: "Unsqueeze",
    _reshape: "Reshape",
    _gather: "Gather",
    _gather_nd: "GatherND",
}
_RULES = {name: rule for rule, names in _OPERATORS_BY_RULE.items() for name in names.split()}
