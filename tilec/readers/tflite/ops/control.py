"""While, If and variables. A loop stays rolled while its shapes are fixed, and unrolls otherwise."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tilec.frontend.builder import NotStaticError, current
from tilec.frontend.regions import Iteration, branch, repeat
from tilec.frontend.routines import require
from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import BOOL
from tilec.ir.errors import ModelError
from tilec.ops.control import OPEN_LOOP_TRIPS
from tilec.readers.tflite.file import Subgraph
from tilec.readers.tflite.registry import Node, Runner, builtin

_MAY_USE_VARIABLES = ("READ_VARIABLE", "ASSIGN_VARIABLE", "WHILE", "IF")


@dataclass(frozen=True)
class Handle:
    name: str


def _name(handle: Any) -> str:
    if not isinstance(handle, Handle):
        raise ModelError("its first input is not a variable; convert the model again")
    return handle.name


@builtin("VAR_HANDLE", ())
def variable_handle(*, container: str = "", shared_name: str = "") -> Handle:
    return Handle("/".join(filter(None, ("variable", container, shared_name))))


@builtin("READ_VARIABLE", ())
def read_variable(handle: Any, *, node: Node) -> Tensor:
    if _name(handle) not in node.runner.variables:
        raise ModelError(f"{handle.name!r} is read before it has a value; initialise it")
    return node.runner.variables[handle.name]


@builtin("ASSIGN_VARIABLE", data=1, layer="State")
def assign_variable(handle: Any, value: Tensor, *, node: Node) -> tuple[()]:
    node.runner.variables[_name(handle)] = value.shared()
    return ()


@builtin("CALL_ONCE", ())
def call_once(*, node: Node, init_subgraph_index: int) -> tuple[()]:
    """It runs now. What it assigns are the variables' first values."""
    runner, before = node.runner, dict(node.runner.variables)
    runner.run(runner.subgraph(init_subgraph_index), [])
    for name, value in list(runner.variables.items()):
        if value is not before.get(name):
            runner.declare(name, value)
    return ()


def _with_variables(runner: Runner, given: dict[str, Tensor], body: Callable[[], list[Any]]) -> list[Tensor]:
    """The results of `body`, and then the variables as it leaves them. Outside it they stay as they were."""
    outside, runner.variables = runner.variables, dict(given)
    try:
        results = [*body(), *(runner.variables[name] for name in given)]
        if len(runner.variables) > len(given) or not all(isinstance(x, Tensor) for x in results):
            raise NotStaticError("a variable is made inside a loop or a branch; initialise it outside")
        return results
    finally:
        runner.variables = outside


def _taking_variables(runner: Runner, results: Sequence[Tensor]) -> list[Tensor]:
    """Undoes `_with_variables`."""
    count = len(results) - len(runner.variables)
    runner.variables = dict(zip(runner.variables, results[count:]))
    return list(results[:count])


@builtin("IF", ("bool",), limits="Branches that differ in shape specialise the plan on the condition.")
def if_(
    condition: Tensor, *inputs: Any, node: Node, then_subgraph_index: int, else_subgraph_index: int
) -> tuple[Any, ...]:
    runner, condition = node.runner, condition.reshape(())
    first, second = runner.subgraph(then_subgraph_index), runner.subgraph(else_subgraph_index)
    if not condition.is_constant:
        inputs = tuple(_shared(inputs))

        def side(graph: Subgraph) -> Callable[[], list[Tensor]]:
            return lambda: _with_variables(runner, runner.variables, lambda: runner.run(graph, inputs))

        with suppress(NotStaticError):
            return tuple(_taking_variables(runner, branch(condition, side(first), side(second))))
    return tuple(runner.run(first if condition.item() else second, inputs))


@dataclass(frozen=True)
class _Loop:
    runner: Runner
    test: Subgraph
    body: Subgraph

    def holds(self, states: Sequence[Any]) -> Tensor:
        (result,) = self.runner.run(self.test, states)
        if not isinstance(result, Tensor) or result.dtype != BOOL:
            raise ModelError("its condition is not a Boolean; convert the model again")
        return result.reshape(())

    def trips(self, states: list[Any]) -> int | None:
        """Their number, if constants alone decide it. Only the operations that lead to the condition are run."""
        deciding, fresh = set[int](), _inputs_behind(self.test, self.test.outputs)
        while fresh:
            deciding |= fresh
            fresh = _inputs_behind(self.body, [self.body.outputs[place] for place in fresh]) - deciding
        counting = [*self.test.operations, *self.body.needed_for([self.body.outputs[place] for place in deciding])]
        if self.runner.variables and any(x.name in _MAY_USE_VARIABLES for x in counting):
            return None
        if not all(_is_known(states[place]) for place in deciding):
            return None
        states, places = list(states), sorted(deciding)
        for count in range(OPEN_LOOP_TRIPS + 1):
            if not self.holds(states).item():
                return count
            for place, value in zip(places, self.runner.run(self.body, states, places)):
                states[place] = value
            if not all(_is_known(states[place]) for place in places):
                break
        return None

    def rolled(self, initial: list[Any], trips: int | None) -> list[Any]:
        """What the body hands on unchanged is no state."""
        runner, body = self.runner, self.body
        changing = [place for place, (a, b) in enumerate(zip(body.inputs, body.outputs)) if a != b]

        def everything(values: Sequence[Tensor]) -> list[Any]:
            changed = dict(zip(changing, values))
            return [changed.get(place, x) for place, x in enumerate(initial)]

        def trip(values: Sequence[Tensor]) -> list[Any]:
            results = runner.run(body, everything(values))
            return [*([] if trips else [self.holds(results)]), *(results[place] for place in changing)]

        def step(_: Iteration, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            values = states if trips else states[1:]
            variables = dict(zip(runner.variables, values[len(changing) :]))
            return _with_variables(runner, variables, lambda: trip(values)), []

        first = [*([] if trips else [self.holds(initial)]), *(initial[place] for place in changing)]
        states = _with_variables(runner, runner.variables, lambda: first)
        last = _taking_variables(runner, repeat(trips or OPEN_LOOP_TRIPS, states, step, while_first=not trips)[0])
        if not trips:
            current().notice(f"no counter stops a WHILE in time, so it is planned for at most {OPEN_LOOP_TRIPS} trips")
            require(~last.pop(0))
        return everything(last)

    def unrolled(self, states: list[Any]) -> list[Any]:
        for _ in range(OPEN_LOOP_TRIPS + 1):
            if not self.holds(states).item():
                return states
            states = _shared(self.runner.run(self.body, states))
        raise ModelError(f"it unrolls past the limit of {OPEN_LOOP_TRIPS} trips; keep its states' shapes fixed")


def _shared(values: Sequence[Any]) -> list[Any]:
    return [x.shared() if isinstance(x, Tensor) else x for x in values]


def _is_known(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_constant


def _inputs_behind(graph: Subgraph, tensors: Sequence[int]) -> set[int]:
    read = {*tensors, *(number for operation in graph.needed_for(tensors) for number in operation.inputs)}
    return {place for place, number in enumerate(graph.inputs) if number in read}


@builtin("WHILE", (), limits=f"More than {OPEN_LOOP_TRIPS} trips are a run-time error.")
def while_(*initial: Any, node: Node, cond_subgraph_index: int, body_subgraph_index: int) -> tuple[Any, ...]:
    loop = _Loop(node.runner, node.runner.subgraph(cond_subgraph_index), node.runner.subgraph(body_subgraph_index))
    if {len(loop.test.inputs), len(loop.body.inputs), len(loop.body.outputs)} != {len(initial)} or len(
        loop.test.outputs
    ) != 1:
        raise ModelError(f"its condition and body do not match its {len(initial)} states; convert the model again")
    states = _shared(initial)
    if (trips := loop.trips(states)) != 0:
        with suppress(NotStaticError):
            return tuple(loop.rolled(states, trips))
    return tuple(loop.unrolled(states))
