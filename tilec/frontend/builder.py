"""Collects the drafts of one model while its operators run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from math import prod

import numpy as np

from tilec.frontend.drafts import Draft, DraftNode, DraftRepeat, needed_drafts, read, read_at, writes_of
from tilec.frontend.lower import default_names, lower
from tilec.frontend.type_rules import TypeRules
from tilec.ir.arithmetic import equal, not_equal
from tilec.ir.dtypes import INT32, UINT8, Array, DType, compute_type
from tilec.ir.errors import ModelError
from tilec.ir.evaluate import Evaluator
from tilec.ir.graph import Source
from tilec.ir.intervals import Interval
from tilec.ir.limits import MAX_NESTING, MAX_NODES, MAX_TENSOR_BYTES
from tilec.ir.view import Buffer, Counter, View

_CURRENT: ContextVar[Builder] = ContextVar("builder")


class NotStaticError(ModelError):
    """A value is needed at planning time, but changes between iterations of an enclosing loop."""


def current() -> Builder:
    return _CURRENT.get()


class Builder:
    def __init__(self, types: TypeRules, image_axes: str = "nchw") -> None:
        self.types, self._image_axes = types, tuple(image_axes)
        self.source = Source((), "", "")
        self.regions: list[list[DraftNode]] = [[]]  # The model's drafts, then those of each open Repeat.
        self.varying: set[Buffer] = set()  # The states of open loops.
        self.accumulators: set[Buffer] = set()
        self.copied_from: dict[Buffer, View] = {}  # For each row-major copy, its original.
        self.input_names: dict[Buffer, str] = {}
        self.retyped_inputs: set[Buffer] = set()  # Those that `--input-type` gives another type than the file does.
        self.samples: dict[Buffer, Array] = {}
        self.static_inputs: set[str] = set()
        self.guards: list[Buffer] = []  # Results of run-time checks, which are kept though nothing reads them.
        self.assumptions: dict[Buffer, list[str]] = {}  # Checks that a static value still holds, with its inputs.
        self.notices: list[str] = []
        self.host_only: list[str] = []
        self.random_operators: list[str] = []
        self._draft_count = 0

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = _CURRENT.set(self)
        try:
            yield self
        finally:
            _CURRENT.reset(token)

    @contextmanager
    def attributed_to(self, source: Source) -> Iterator[None]:
        """What is added inside comes from `source`."""
        outer, self.source = self.source, source
        try:
            yield
        finally:
            self.source = outer

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def allocate(
        self, dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None, bounds: Interval | None = None
    ) -> View:
        if prod(shape) * dtype.itemsize > MAX_TENSOR_BYTES:
            raise ModelError(
                f"a {dtype} tensor of shape {tuple(shape)} is past the limit of {MAX_TENSOR_BYTES:,} bytes; "
                "use smaller dimensions"
            )
        return View.dense(Buffer(dtype, prod(shape), self.source.output_name, bounds=bounds), shape, order)

    def add(self, draft: DraftNode, region: list[DraftNode] | None = None) -> None:
        self._draft_count += 1
        if self._draft_count > MAX_NODES:
            raise ModelError(f"the model needs more than {MAX_NODES:,} layers, which is the limit; split it")
        if isinstance(draft, Draft) and not draft.names and len(draft.output.shape) == 4:
            draft = replace(draft, names=self._image_axes + default_names(0, len(draft.over)))
        (self.regions[-1] if region is None else region).append(draft)

    @contextmanager
    def repeating(self, counter: Counter, condition: View | None, position: Counter | None = None) -> Iterator[None]:
        """Drafts added inside form the body of a Repeat. An exception discards them."""
        if len(self.regions) > MAX_NESTING:
            raise ModelError(f"control flow nests deeper than the limit of {MAX_NESTING}; flatten it")
        self.regions.append([])
        try:
            yield
        finally:
            body = self.regions.pop()
        self.add(DraftRepeat(counter, condition, body, position))

    def depends_on_data(self, view: View) -> bool:
        """Whether anything but constants decides what `view` holds."""
        needed = {view.buffer}
        drafts = needed_drafts([draft for region in self.regions for draft in region], needed)
        sources = needed - {buffer for draft in drafts for buffer in writes_of(draft)}
        return not all(buffer.is_constant for buffer in sources) or not needed.isdisjoint(self.input_names)

    def static_value(self, view: View) -> Array:
        """What `view` holds for the sample inputs. The graph becomes specialised on those that it depends on."""
        needed = {view.buffer}
        drafts = needed_drafts([draft for region in self.regions for draft in region], needed)
        if view.steps or needed & self.varying:
            raise NotStaticError("a parameter that must be static changes inside a loop; compute it outside the loop")
        inputs = needed - {buffer for draft in drafts for buffer in writes_of(draft)}
        names = sorted({self.input_names[buffer] for buffer in inputs if buffer in self.input_names})
        if any(buffer in self.input_names and buffer not in self.samples for buffer in inputs):
            raise ModelError(
                f"a parameter that must be static depends on the input {', '.join(map(repr, names))}; "
                "give its value with --inputs"
            )
        evaluator = Evaluator({buffer: self.samples[buffer].ravel() for buffer in inputs if buffer in self.samples})
        try:
            evaluator.run(lower(drafts))
        except KeyError as unknown:
            if not isinstance(unknown.args[0], Counter):
                raise
            raise NotStaticError("a parameter that must be static depends on a loop's counter; unroll it") from None
        self.static_inputs.update(names)
        value = evaluator.array(view)
        if names and view.size:
            self.assumptions[self._check_of(view, value)] = names
        return value

    def _check_of(self, view: View, value: Array) -> Buffer:
        """The result of a layer that meets an index error unless `view` holds `value`."""
        expected = View.dense(Buffer(value.dtype, value.size, data=value.flatten()), value.shape)
        now, then = (read(item).cast(compute_type(value.dtype)) for item in (view, expected))
        differs = not_equal(now, then) & (equal(now, now) | equal(then, then))
        table = View.dense(Buffer(UINT8, 2, data=np.zeros(2, UINT8)), (2,))
        result = self.allocate(UINT8, view.shape)
        self.add(Draft(self.source, result, read_at(table, [differs.cast(INT32) * 2])))
        return result.buffer
