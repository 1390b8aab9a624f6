"""Primitives as operators first write them, over views of any shape. `fuse` merges them and `lower` finishes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tilec.ir.dtypes import Scalar
from tilec.ir.expr import Expr
from tilec.ir.graph import Reducer, Routine, Source
from tilec.ir.intervals import Interval, interval
from tilec.ir.view import Buffer, Counter, Shape, View


def read(view: View) -> Expr:
    """The element of `view` at the position being computed. `view` has the shape of the result."""
    return Expr("read", view.buffer.dtype, value=view)


def read_at(view: View, index: Sequence[Expr], fill: Scalar | None = None) -> Expr:
    return Expr("at", view.buffer.dtype, tuple(index), (view, fill))


def views_in(expr: Expr) -> list[View]:
    return [part.value if part.op == "read" else part.value[0] for part in expr.walk() if part.op in ("read", "at")]


def is_known(expr: Expr) -> bool:
    """Whether all that it reads is known while planning."""
    return all(view.buffer.is_constant and not view.steps for view in views_in(expr))


def bounds_of(expr: Expr) -> Interval:
    """The least and the greatest value of an integer expression."""

    def leaf(part: Expr) -> Interval | None:
        if part.op not in ("read", "at"):
            return None
        view, fill = (part.value, None) if part.op == "read" else part.value
        data = view.buffer.data
        known = view.buffer.bounds if data is None else (int(data.min()), int(data.max()))
        return known if known is None or fill is None else (min(known[0], int(fill)), max(known[1], int(fill)))

    return interval(expr, leaf)


@dataclass(frozen=True, eq=False)
class Draft:
    """A Nest with one parallel loop per axis of `output`, then the reduction loops `over`."""

    source: Source
    output: View
    result: Expr
    term: Expr | None = None
    over: Shape = ()
    reducer: Reducer = "add"
    names: tuple[str, ...] = ()

    @property
    def reads(self) -> list[View]:
        return views_in(self.result) + ([] if self.term is None else views_in(self.term))


@dataclass(frozen=True, eq=False)
class DraftRepeat:
    counter: Counter
    condition: View | None
    body: list[DraftNode]
    position: Counter | None = None


DraftNode: TypeAlias = Draft | Routine | DraftRepeat


def reads_of(draft: DraftNode) -> Iterator[Buffer]:
    if isinstance(draft, DraftRepeat):
        yield from [draft.condition.buffer] if draft.condition else []
        yield from (buffer for inner in draft.body for buffer in reads_of(inner))
    else:
        yield from (part.buffer for part in (draft.reads if isinstance(draft, Draft) else draft.inputs))


def writes_of(draft: DraftNode) -> Iterator[Buffer]:
    if isinstance(draft, DraftRepeat):
        yield from (buffer for inner in draft.body for buffer in writes_of(inner))
    else:
        yield from (part.buffer for part in ([draft.output] if isinstance(draft, Draft) else draft.outputs))


def needed_drafts(drafts: Sequence[DraftNode], needed: set[Buffer]) -> list[DraftNode]:
    """The drafts that `needed` depends on. What they read is added to `needed`."""
    kept: list[DraftNode] = []
    for draft in reversed(drafts):
        if needed.isdisjoint(writes_of(draft)):
            continue
        if isinstance(draft, DraftRepeat):
            needed.update([draft.condition.buffer] if draft.condition else [])
            known = -1
            while known != len(needed):  # A later iteration reads what an earlier one wrote.
                known, body = len(needed), needed_drafts(draft.body, needed)
            draft = replace(draft, body=body)
        needed.update(reads_of(draft))
        kept.append(draft)
    return kept[::-1]
