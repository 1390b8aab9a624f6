"""Folds each elementwise draft into the draft that produces its operand.

Bias, activation, requantisation, a residual Add and the copy into a Concat all become the end of their producer.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilec.frontend.drafts import Draft, DraftNode, DraftRepeat, read, reads_of, writes_of
from tilec.ir.dtypes import is_float, is_storage_only
from tilec.ir.expr import Expr
from tilec.ir.view import Buffer, View

_MAX_OPERANDS = 12
_MAX_PARTS = 250


def fuse(drafts: Sequence[DraftNode], outputs: Sequence[Buffer]) -> list[DraftNode]:
    uses = Counter(outputs)
    for reads, writes in _accesses(drafts):
        uses.update([*set(reads), *set(writes)])
    return _fuse_region(drafts, {buffer for buffer, count in uses.items() if count == 2} - set(outputs))


def _accesses(drafts: Sequence[DraftNode]) -> Iterator[tuple[list[Buffer], list[Buffer]]]:
    for draft in drafts:
        if isinstance(draft, DraftRepeat):
            yield [draft.condition.buffer] if draft.condition else [], []
            yield from _accesses(draft.body)
        else:
            yield list(reads_of(draft)), list(writes_of(draft))


def _fuse_region(drafts: Sequence[DraftNode], private: set[Buffer]) -> list[DraftNode]:
    """`private` buffers have one writer and one reader."""
    done: dict[int, DraftNode] = {}
    written_at: dict[Buffer, int] = {}
    for position, draft in enumerate(drafts):
        if isinstance(draft, DraftRepeat):
            draft = replace(draft, body=_fuse_region(draft.body, private))
        elif isinstance(draft, Draft) and draft.term is None:
            producers = {written_at[buffer] for buffer in reads_of(draft) if buffer in private and buffer in written_at}
            for origin in sorted(producers, reverse=True):
                producer = done[origin]
                if not isinstance(producer, Draft):
                    continue
                # The producer moves down to here, so what it reads must still be as it was.
                reads = set(reads_of(producer))
                if draft.output.buffer in reads or any(written_at.get(buffer, -1) > origin for buffer in reads):
                    continue
                if merged := _merge(producer, draft):
                    draft = merged
                    del done[origin]
                    break
        done[position] = draft
        written_at.update(dict.fromkeys(writes_of(draft), position))
    return list(done.values())


def _merge(producer: Draft, consumer: Draft) -> Draft | None:
    middle = producer.output.buffer
    links = [view for view in consumer.reads if view.buffer is middle]
    if len(links) != 1 or not (links[0].covers_buffer and producer.output.covers_buffer):
        return None
    if consumer.result.find("at") or consumer.result.find("index"):
        return None
    order = producer.output.order
    stored_shape, back = producer.output.permute(order).shape, np.argsort(order).tolist()
    moved: dict[View, View] = {}
    for view in (consumer.output, *consumer.reads):
        reshaped = view.permute(links[0].order).reshape(stored_shape)
        if reshaped is None:
            return None
        moved[view] = reshaped.permute(back)
    output = moved[consumer.output]
    # The tuned kernels write along their innermost axis; a transposing copy costs less than losing them.
    if producer.term is not None and output.size > 1 and output.strides[order[-1]] != 1:
        return None
    link = read(moved[links[0]])
    # Narrow storage was only a way to hold the value; it need not be narrowed and widened again.
    exact = middle.bounds is not None or (is_storage_only(middle.dtype) and is_float(middle.dtype))
    result = consumer.result.rewrite(lambda part: read(moved[part.value]) if part.op == "read" else None)

    def widened(part: Expr) -> Expr | None:
        return producer.result.cast(part.dtype) if exact and part.op == "cast" and part.args[0] is link else None

    result = result.rewrite(widened).substitute({link: producer.result.cast(middle.dtype)})
    merged = replace(producer, source=producer.source.joined(consumer.source), output=output, result=result)
    return merged if len(merged.reads) <= _MAX_OPERANDS and sum(1 for _ in result.walk()) <= _MAX_PARTS else None
