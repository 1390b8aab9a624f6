"""Where the file's tensors lie once the model is lowered. Those that were folded into a layer lie nowhere."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.drafts import Draft, writes_of
from tilec.frontend.quantized import Dequantized
from tilec.frontend.tensor import Tensor
from tilec.ir.graph import Named
from tilec.ir.view import Buffer, View


def named_tensors(values: Mapping[str, Any]) -> tuple[Named, ...]:
    """`values` are those of the main graph. A copy in another order bears the names of its original too."""
    builder, by_buffer = current(), defaultdict[Buffer, list[Named]](list)
    for name, value in values.items():
        if (named := _named(name, value)) and named.view.covers_buffer and not named.view.buffer.is_constant:
            by_buffer[named.view.buffer].append(named)
    writers = Counter(buffer for draft in builder.regions[0] for buffer in writes_of(draft))
    for draft in builder.regions[0]:
        if isinstance(draft, Draft) and writers[draft.output.buffer] == 1 and (original := _copied_by(draft)):
            moved = ((x, _in_copy(x.view, original, draft.output)) for x in by_buffer[original.buffer])
            by_buffer[draft.output.buffer] += [replace(x, view=view) for x, view in moved if view]
    changing = {*builder.input_names, *builder.varying}  # A state's name stands for its value before the run.
    return tuple(x for buffer, named in by_buffer.items() if buffer not in changing for x in named)


def _named(name: str, value: Any) -> Named | None:
    if isinstance(value, Tensor) and (view := value.plain_view()):
        return Named(name, view)
    if isinstance(value, Dequantized) and value.is_static and (view := value.values.plain_view()):
        return Named(name, view, (value.scale.value, value.zero_point.value))
    return None


def _copied_by(draft: Draft) -> View | None:
    read = draft.result.args[0] if draft.result.op == "cast" else draft.result
    is_copy = read.op == "read" and read.dtype == draft.output.buffer.dtype
    return read.value if is_copy and read.value.covers_buffer and draft.output.covers_buffer else None


def _in_copy(view: View, original: View, copy: View) -> View | None:
    stored = copy.permute(original.order).reshape(view.permute(view.order).shape)
    return stored and stored.permute(np.argsort(view.order).tolist())
