"""Folds each elementwise draft into the draft that produces its operand.

Bias, activation, requantisation, a residual Add and the copy into a Concat all become the end of their producer.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilec.frontend.drafts import Draft, DraftRepeat, Step, read, reads_of, writes_of
from tilec.ir.dtypes import is_float, is_storage_only
from tilec.ir.expr import Expr
from tilec.ir.graph import Source
from tilec.ir.view import Buffer, View

_MAX_OPERANDS = 12
_MAX_PARTS = 250


def fuse(steps: Sequence[Step], outputs: Sequence[Buffer]) -> list[Step]:
    uses = Counter(outputs)
    for reads, writes in _accesses(steps):
        uses.update([*set(reads), *set(writes)])
    return _fuse_region(steps, {buffer for buffer, count in uses.items() if count == 2} - set(outputs))


def _accesses(steps: Sequence[Step]) -> Iterator[tuple[list[Buffer], list[Buffer]]]:
    for step in steps:
        if isinstance(step, DraftRepeat):
            yield [step.condition.buffer] if step.condition else [], []
            yield from _accesses(step.body)
        else:
            yield list(reads_of(step)), list(writes_of(step))


def _fuse_region(steps: Sequence[Step], private: set[Buffer]) -> list[Step]:
    """`private` buffers have one writer and one reader."""
    done: dict[int, Step] = {}
    written_at: dict[Buffer, int] = {}
    for position, step in enumerate(steps):
        if isinstance(step, DraftRepeat):
            step = replace(step, body=_fuse_region(step.body, private))
        elif isinstance(step, Draft) and step.term is None:
            producers = {written_at[buffer] for buffer in reads_of(step) if buffer in private and buffer in written_at}
            for origin in sorted(producers, reverse=True):
                producer = done[origin]
                if not isinstance(producer, Draft) or any(
                    written_at.get(buffer, -1) > origin or buffer is step.output.buffer for buffer in reads_of(producer)
                ):
                    continue
                if merged := _merge(producer, step):
                    step = merged
                    del done[origin]
                    break
        done[position] = step
        written_at.update(dict.fromkeys(writes_of(step), position))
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
    merged = replace(producer, source=_joined(producer.source, consumer.source), output=output, result=result)
    return merged if len(merged.reads) <= _MAX_OPERANDS and sum(1 for _ in result.walk()) <= _MAX_PARTS else None


def _joined(first: Source, second: Source) -> Source:
    return Source(
        tuple(dict.fromkeys(first.op_types + second.op_types)),
        first.node_name,
        second.output_name or first.output_name,
        tuple(dict.fromkeys(first.notes + second.notes)),
    )
