"""If, Loop and Scan. They stay rolled while their shapes are fixed, and unroll otherwise."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tilec.frontend.builder import NotStaticError, current
from tilec.frontend.counts import counted
from tilec.frontend.primitives import concatenate
from tilec.frontend.regions import Iteration, branch, repeat
from tilec.frontend.registry import op
from tilec.frontend.routines import require
from tilec.frontend.scope import Subgraph
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.dtypes import BOOL, INT32, INT64, is_text
from tilec.ir.errors import ModelError
from tilec.ir.limits import MAX_NODES

# From a trip's number and the states to: whether to go on, the next states, and the outputs.
Trip = Callable[[Tensor, Sequence[Any]], tuple[Tensor, list[Any], list[Any]]]

OPEN_LOOP_TRIPS = 4096
_MOST_COUNTED_TRIPS = 4 * OPEN_LOOP_TRIPS  # Counting them takes time.
_NO_LIMIT = 2**31 - 1  # Exporters write a huge trip count for a `while`.


class _MayStopEarlyError(NotStaticError):
    pass


@op("If", limits="Branches that differ in shape specialise the plan on the condition.")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    condition = condition.reshape(())
    if not condition.is_constant:
        # The branch that is not taken need not even be valid for these shapes.
        with suppress(ModelError):
            return tuple(branch(condition, lambda: _numeric(then_branch()), lambda: _numeric(else_branch())))
    return tuple(then_branch() if condition.item() else else_branch())


def _numeric(values: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(value, Tensor) and not is_text(value.dtype) for value in values):
        raise NotStaticError("sequences, optionals and text exist only while planning")
    return list(values)


@op("Loop", limits=f"Where the data alone ends it, more than {OPEN_LOOP_TRIPS} trips are a run-time error.")
def loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *initial: Any, body: Subgraph
) -> tuple[Any, ...]:
    limit = _NO_LIMIT if trips is None else min(int(trips.item()), _NO_LIMIT)
    if len(body.proto.output) <= len(initial):
        raise ModelError(f"its body has {len(body.proto.output)} outputs; give it the condition and every state")
    if condition is None and limit == _NO_LIMIT:
        raise ModelError("it never ends; give it a trip count or a condition")

    def trip(number: Tensor, states: Sequence[Any]) -> tuple[Tensor, list[Any], list[Any]]:
        again, *results = body(number, constant(True), *states)
        again = constant(True) if condition is None else again.reshape(())
        return again, results[: len(initial)], results[len(initial) :]

    start = constant(True) if condition is None else condition.reshape(())
    if limit > 0:
        with suppress(NotStaticError):
            if _is_true(start) and limit < _NO_LIMIT:
                with suppress(_MayStopEarlyError):
                    return _for_loop(limit, _numeric(initial), trip)
            if count := _counted_trips(limit, start, _numeric(initial), trip):
                return _for_loop(count, _numeric(initial), lambda *given: (constant(True), *trip(*given)[1:]))
            return _while_loop(limit, start, _numeric(initial), trip)
    return _unrolled_loop(limit, start, list(initial), trip)


def _is_true(condition: Tensor) -> bool:
    return condition.is_constant and bool(condition.item())


def _for_loop(limit: int, initial: list[Tensor], trip: Trip) -> tuple[Any, ...]:
    def body(_: Iteration, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        again, following, outputs = trip(states[0].cast(INT64), states[1:])
        if not _is_true(again):
            raise _MayStopEarlyError
        return [states[0] + 1, *_numeric(following)], _numeric(outputs)

    states, stacks = repeat(limit, [constant(0, INT32), *initial], body)
    return (*states[1:], *stacks)


def _repeat_while(limit: int, start: Tensor, initial: list[Tensor], trip: Trip) -> tuple[list[Tensor], list[Tensor]]:
    """Its first two states are whether it would go on, and the number of trips."""

    def body(_: Iteration, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        again, following, outputs = trip(states[1].cast(INT64), states[2:])
        return [again.cast(BOOL), states[1] + 1, *_numeric(following)], _numeric(outputs)

    return repeat(limit, [start, constant(0, INT32), *initial], body, while_first=True)


def _counted_trips(limit: int, start: Tensor, initial: list[Tensor], trip: Trip) -> int | None:
    """The number of trips, if constants alone decide it. Only what the condition needs is run to find it."""
    builder, most = current(), min(limit, _MOST_COUNTED_TRIPS)
    (_, count, *_), _ = _repeat_while(most, start, initial, lambda *given: (*trip(*given)[:2], []))
    try:
        if builder.depends_on_data(count.view):
            return None
        trips = int(count.item())
        return trips if trips < most or most == limit else None
    except NotStaticError:  # An enclosing loop has a say.
        return None
    finally:
        builder.regions[-1].pop()  # A run-time check in its body would keep this trial in the graph.


def _while_loop(limit: int, start: Tensor, initial: list[Tensor], trip: Trip) -> tuple[Any, ...]:
    capacity = OPEN_LOOP_TRIPS if limit == _NO_LIMIT else limit
    (again, count, *states), stacks = _repeat_while(capacity, start, initial, trip)
    if limit == _NO_LIMIT:
        current().notice(f"a Loop has no trip count, so it is planned for at most {capacity} trips; give it one")
        require(~again)
    return (*states, *(counted(stack, 0, count) for stack in stacks))


def _unrolled_loop(limit: int, again: Tensor, states: list[Any], trip: Trip) -> tuple[Any, ...]:
    rows: list[list[Tensor]] = []
    while len(rows) < limit and again.item():
        if len(rows) == OPEN_LOOP_TRIPS:
            raise ModelError(f"it unrolls past the limit of {OPEN_LOOP_TRIPS} trips; keep its states' shapes fixed")
        again, states, outputs = trip(constant(len(rows), INT64), states)
        states = [state.shared() if isinstance(state, Tensor) else state for state in states]
        rows.append(outputs)
    return (*states, *_stacked(rows, lambda: trip(constant(0, INT64), states)[2]))


def _stacked(rows: list[list[Tensor]], example: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """Each column along a new first axis. `example` gives the shapes when there is no row."""
    if not rows:
        return [full((0, *x.shape), 0, x.dtype) for x in example()]
    return [concatenate([x.unsqueeze(0) for x in column], 0) for column in zip(*rows)]


@op("Scan", since=9)
def scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[bool] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[bool] = (),
) -> tuple[Tensor, ...]:
    state_count = len(operands) - num_scan_inputs
    output_count = len(body.proto.output) - state_count
    if num_scan_inputs < 1 or min(state_count, output_count) < 0:
        raise ModelError(f"num_scan_inputs is {num_scan_inputs}; make it agree with the inputs and the body")
    axes = _each(scan_input_axes, num_scan_inputs)
    series = [x.stored().move_axis(axis, 0) for x, axis in zip(operands[state_count:], axes)]
    if len({x.shape[0] for x in series}) > 1:
        raise ModelError(f"the scanned inputs have the lengths {[x.shape[0] for x in series]}; make them equal")
    backwards = [bool(flag) for flag in _each(scan_input_directions, num_scan_inputs)]
    prepend = [bool(flag) for flag in _each(scan_output_directions, output_count)]
    states, stacks = _scan(list(operands[:state_count]), list(zip(series, backwards)), prepend, body)
    return (*states, *(x.move_axis(0, axis) for x, axis in zip(stacks, _each(scan_output_axes, output_count))))


def _each(values: Sequence[int], count: int) -> Sequence[int]:
    if values and len(values) != count:
        raise ModelError(f"{list(values)} are given as axes or directions; give {count}, or none")
    return values or [0] * count


def _scan(
    states: list[Tensor], series: list[tuple[Tensor, bool]], prepend: list[bool], body: Subgraph
) -> tuple[list[Tensor], list[Tensor]]:
    length, kept = series[0][0].shape[0], len(states)

    def rolled(iteration: Iteration, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _numeric(body(*carried, *(iteration.pick(x, reverse=backwards) for x, backwards in series)))
        return results[:kept], results[kept:]

    if length:
        with suppress(NotStaticError):
            return repeat(length, _numeric(states), rolled, reversed_outputs=prepend)
    if length > MAX_NODES:
        raise ModelError(f"it unrolls past the limit of {MAX_NODES:,} nodes; keep its states' shapes fixed")
    rows: list[list[Tensor]] = []
    for time in range(length):
        results = body(*states, *(x.select(0, length - 1 - time if backwards else time) for x, backwards in series))
        states = [state.shared() for state in results[:kept]]
        rows.append(results[kept:])
    rows = [
        [rows[-1 - time if flip else time][column] for column, flip in enumerate(prepend)] for time in range(length)
    ]
    return states, _stacked(rows, lambda: body(*states, *(full(x.shape[1:], 0, x.dtype) for x, _ in series))[kept:])


@op("Scan", since=8)
def batched_scan(
    lengths: Tensor | None = None,
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[bool] = (),
) -> tuple[Tensor, ...]:
    """In opset 8 every operand has a batch axis, and each item its own length."""
    if not operands or operands[-1].rank < 2:
        raise ModelError("its last input lacks a batch axis or a time axis; give it both")
    kept = len(operands) - num_scan_inputs
    batch, longest = operands[-1].shape[:2]

    def item_results(item: int, length: int) -> Iterator[Tensor]:
        states = [x.select(0, item) for x in operands[:kept]]
        series = [x.select(0, item).slice(0, 0, length) for x in operands[kept:]]
        results = scan(*states, *series, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        yield from results[:kept]
        yield from (concatenate([x, full((longest - length, *x.shape[1:]), 0, x.dtype)], 0) for x in results[kept:])

    counts = [longest] * batch if lengths is None else lengths.reshape((batch,)).ints()
    return tuple(_stacked([list(item_results(item, length)) for item, length in enumerate(counts)], list))
