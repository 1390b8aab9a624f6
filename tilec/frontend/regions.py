"""Loops and branches that stay rolled in the schedule. Shapes inside them are the same on every pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilec.frontend.builder import NotStaticError, current
from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import DType
from tilec.ir.view import Counter, View


@dataclass(frozen=True)
class Iteration:
    counter: Counter

    def pick(self, x: Tensor, *, reverse: bool = False) -> Tensor:
        """`x[i]`, or `x[-1 - i]`, for a tensor from outside the loop. It costs no copy."""
        assert x.shape[0] >= self.counter.limit
        return Tensor.of(x.view.at_step(self.counter, reverse))


def repeat(
    limit: int,
    initial: Sequence[Tensor],
    body: Callable[[Iteration, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]],
    *,
    while_first: bool = False,
    reversed_outputs: Sequence[bool] = (),
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `body(iteration, states) -> (next states, outputs)` up to `limit` times, which is at least 1.

    Gives the final states, and each output stacked along a new first axis. With `while_first` the first state is a
    Boolean that ends the loop early; the rest of each stack is then undefined.
    Raises NotStaticError if a state changes its shape or type.
    """
    builder, counter = current(), Counter(limit)
    states = [builder.allocate(x.dtype, x.shape, x.order) for x in initial]
    for x, state in zip(initial, states):
        x.write(state)
    varying = {state.buffer for state in states}
    builder.varying |= varying
    stacks = []
    try:
        with builder.repeating(counter, states[0] if while_first else None):
            following, outputs = body(Iteration(counter), [Tensor.of(state) for state in states])
            for number, output in enumerate(outputs):
                stacks.append(builder.allocate(output.dtype, (limit, *output.shape)))
                reverse = number < len(reversed_outputs) and reversed_outputs[number]
                output.write(stacks[-1].at_step(counter, reverse))
            assign(following, states, "a loop's state")
    finally:
        builder.varying -= varying
    return [Tensor.of(state) for state in states], [Tensor.of(stack) for stack in stacks]


def assign(values: Sequence[Tensor], states: Sequence[View], what: str) -> None:
    """Every next state is complete before any state is overwritten."""
    _check_alike(values, states, what)
    buffers = {state.buffer for state in states}
    changed = [(x, state) for x, state in zip(values, states) if x.size and x.view != state]
    ready = [(copy_of(x) if x.view.buffer in buffers else x, state) for x, state in changed]
    for x, state in ready:
        x.write(state)


def branch(
    condition: Tensor, if_true: Callable[[], Sequence[Tensor]], if_false: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """Run one of two bodies, chosen at run time. Raises NotStaticError if their results differ in shape or type."""
    builder = current()
    tests = [copy_of(test.reshape(())).view for test in (condition.stored(), ~condition)]
    results: list[View] = []
    for test, body in zip(tests, (if_true, if_false)):
        with builder.repeating(Counter(1), test):
            values = body()
            results = results or [builder.allocate(x.dtype, x.shape, x.order) for x in values]
            _check_alike(values, results, "the result of two branches")
            for x, result in zip(values, results):
                x.write(result)
    return [Tensor.of(result) for result in results]


def write_rows(rows: Tensor, first: View, offsets: Tensor) -> None:
    """Write each of `rows` in turn, as many elements behind `first` as its int32 offset says. -1 is an index error."""
    reach = sum((extent - 1) * stride for extent, stride in zip(first.shape, first.strides))
    counter, position = Counter(rows.shape[0]), Counter(first.buffer.size - first.offset - reach)
    values, asked = (x.view.at_step(counter, reverse=False) for x in (rows, offsets))
    with current().repeating(counter, asked, position):
        Tensor.of(values).write(replace(first, steps=(*first.steps, (position, 1))))


def copy_of(x: Tensor) -> Tensor:
    target = current().allocate(x.dtype, x.shape, x.order)
    x.write(target)
    return Tensor.of(target)


def _check_alike(values: Sequence[Tensor], views: Sequence[View], what: str) -> None:
    found: list[tuple[DType, tuple[int, ...]]] = [(x.dtype, x.shape) for x in values]
    if found != [(view.buffer.dtype, view.shape) for view in views]:
        raise NotStaticError(f"{what} changes its shape or type; keep both fixed, or give the inputs with --inputs")
