"""Sequences and optionals. They dissolve while planning: a sequence is a list, and an empty optional is None."""

from typing import Any

import onnx

from tilec.frontend.primitives import concatenate
from tilec.frontend.registry import op
from tilec.frontend.scope import Subgraph
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import INT64
from tilec.ir.errors import ModelError
from tilec.ops.shape import pieces


def _place(items: list[Tensor], position: Tensor | None, last: int) -> int:
    place = last if position is None else int(position.item())
    if not -len(items) <= place <= last:
        raise ModelError(f"position {place} is outside a sequence of {len(items)}; use {-len(items)} to {last}")
    return place + len(items) if place < 0 else place


@op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@op("SequenceConstruct")
def sequence_construct(first: Tensor, *rest: Tensor) -> list[Tensor]:
    return [first, *rest]


@op("SequenceLength")
def sequence_length(items: list[Tensor]) -> Tensor:
    return constant(len(items), INT64)


@op("SequenceAt")
def sequence_at(items: list[Tensor], position: Tensor) -> Tensor:
    return items[_place(items, position, len(items) - 1)]


@op("SequenceInsert")
def sequence_insert(items: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    place = _place(items, position, len(items))
    return [*items[:place], x, *items[place:]]


@op("SequenceErase")
def sequence_erase(items: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    place = _place(items, position, len(items) - 1)
    return items[:place] + items[place + 1 :]


@op("SequenceMap")
def sequence_map(items: list[Tensor], *others: Any, body: Subgraph) -> tuple[list[Tensor], ...]:
    columns = [other if isinstance(other, list) else [other] * len(items) for other in others]
    if any(len(column) != len(items) for column in columns):
        raise ModelError(f"its sequences differ in length; give each {len(items)} tensors")
    rows = [body(*row) for row in zip(items, *columns)]
    return tuple([row[number] for row in rows] for number in range(len(body.proto.output)))


@op("ConcatFromSequence")
def concat_from_sequence(items: list[Tensor], *, axis: int, new_axis: bool = False) -> Tensor:
    if not items:
        raise ModelError("the sequence is empty, so the result has no shape; give it a tensor")
    return concatenate([x.unsqueeze(axis) if new_axis else x for x in items], axis)


@op("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: bool = True) -> list[Tensor]:
    extent = x.shape[x.axis(axis)]
    if split is None:
        return [part if keepdims else part.select(axis, 0) for part in pieces(x, axis, [1] * extent)]
    if split.rank:
        return pieces(x, axis, split.ints())
    size = int(split.item())
    if size < 1:
        raise ModelError(f"split is {size}; give the pieces a positive size")
    return pieces(x, axis, [min(size, extent - start) for start in range(0, extent, size)])


@op("Optional")
def optional(x: Any = None, *, type_: onnx.TypeProto | None = None) -> Any:
    return x


@op("OptionalHasElement")
def optional_has_element(x: Any = None) -> Tensor:
    return constant(x is not None)


@op("OptionalGetElement")
def optional_get_element(x: Any) -> Any:
    if x is None:
        raise ModelError("the optional is empty; give it a value, or test it with OptionalHasElement first")
    return x
