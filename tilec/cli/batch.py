"""`tilec run --batch` and `--stream`: the samples that `--inputs` holds."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tilec.api import Plan
from tilec.cli.terminal import progress_bar
from tilec.ir.errors import TilecError
from tilec.ir.graph import Port
from tilec.ir.ports import batch_layout
from tilec.plans.flags import PlanningFlags, read_flags
from tilec.readers.source import named_arrays, open_model

if TYPE_CHECKING:
    from tilec.check import Verdict

CHECKED_SAMPLES = 8
NOT_CARRIED = "with --batch the state is not carried from one sample to the next; --stream carries it"


def planning_flags(source: str, flags: dict[str, Any], is_stream: bool) -> dict[str, Any]:
    """With the first sample as `--inputs`, to fix open dimensions. A saved plan has fixed them."""
    if "inputs" not in flags:
        flag = "--stream" if is_stream else "--batch"
        raise TilecError(f"{flag} needs samples; give them with --inputs, along the first axis of each array")
    if source.lower().endswith(".json"):
        return {name: value for name, value in flags.items() if name != "inputs"}
    model = open_model(source)
    states = read_flags(cast(PlanningFlags, flags)).carries.values() if is_stream else ()
    shapes = {name: declared.shape for name, declared in model.inputs.items() if name not in states}
    first = dict(named_arrays(flags["inputs"], list(shapes), "--inputs"))
    if is_stream:  # A model's variables are known only once it is read.
        first = {name: array for name, array in first.items() if name in model.inputs}
    for name, array in first.items():
        if array.ndim and not len(array):
            raise TilecError(f"--inputs: {name!r} holds no sample; give at least one")
        if array.ndim and name in shapes:
            declared = shapes[name]
            if array.ndim != len(declared):
                first[name] = np.array(array[0])  # A copy, so that the plan does not hold on to them all.
            elif (declared[0] or 0) <= 1:
                first[name] = array[:1].copy()
    return flags | {"inputs": first}


@dataclass(frozen=True)
class Samples:
    plan: Plan
    arrays: Mapping[str, Any]
    states: Collection[str]  # Those that pass from one sample to the next.

    @staticmethod
    def read(plan: Plan, given: Any, is_stream: bool) -> "Samples":
        states = [port.name for port in plan.graph.first_states] if is_stream else []
        names = [name for name in plan.model.input_names if name not in states]
        return Samples(plan, named_arrays(given, names, "--inputs"), states)

    def __len__(self) -> int:
        return len(self.arrays[next(name for name in self.plan.graph.inputs if name not in self.states)])

    def inputs(self, numbers: Collection[int]) -> Iterator[dict[str, Any]]:
        """Of those samples, in ascending order, as a single run has them. A stream is run again up to each."""
        graph, done = self.plan.graph, 0
        state = {
            x.name: first for x, first in graph.first_states.items() if x.name in self.states and x.name in graph.inputs
        }
        state |= {name: x for name, x in self.arrays.items() if name in self.states}
        fed = {name: x for name, x in self.arrays.items() if name not in self.states}
        for number in numbers:
            if self.states and number > done:
                between = {name: x[done:number] if name in graph.inputs else x for name, x in fed.items()}
                state, done = self.plan.execute_stream(between | state).state, number
            yield self.one_of(fed, number) | state

    def one_of(self, arrays: Mapping[str, Any], number: int) -> dict[str, Any]:
        ports = self.plan.graph.outputs | self.plan.graph.inputs

        def item(name: str) -> Any:
            port, value = ports[name], arrays[name][number]
            return np.reshape(value, port.shape) if isinstance(port, Port) and not port.counts else value

        return {name: item(name) if name in ports else value for name, value in arrays.items()}

    def tensors(self, show: Callable[[str], None]) -> dict[str, Any]:
        """Each stacked as the outputs are, or as a list where its shape varies."""
        each: list[dict[str, Any]] = []
        for inputs in self.inputs(range(len(self))):
            show(progress_bar(len(each), len(self)))
            each.append(self.plan.tensors(inputs))
        *_, merged = batch_layout(self.plan.graph, self.arrays, self.states)

        def stacked(values: list[Any]) -> Any:
            if not all(isinstance(x, np.ndarray) and x.shape == values[0].shape for x in values):
                return values
            return np.concatenate(values) if merged and values[0].shape[:1] == (1,) else np.stack(values)

        return {name: stacked([tensors[name] for tensors in each]) for name in each[0]}

    def check(self, outputs: Mapping[str, Any], show: Callable[[str], None]) -> "Verdict":
        """On a few samples, evenly spread."""
        from tilec.check import check

        count, verdicts = len(self), []
        numbers = np.unique(np.linspace(0, count - 1, CHECKED_SAMPLES).round().astype(int)).tolist()
        for number, inputs in zip(numbers, self.inputs(numbers)):
            show(f"checking sample {number}")
            verdicts.append(check(self.plan, inputs, self.one_of(outputs, number)))
            if not verdicts[-1].passed:
                return replace(verdicts[-1], oracle=f"{verdicts[-1].oracle} on sample {number}")
        worst, oracles = max(verdicts, key=lambda x: x.largest_error), dict.fromkeys(x.oracle for x in verdicts)
        steps = max((x.largest_steps for x in verdicts if x.largest_steps is not None), default=None)
        return replace(
            worst, oracle=f"{', then '.join(oracles)} on {len(numbers)} of {count:,} samples", largest_steps=steps
        )
