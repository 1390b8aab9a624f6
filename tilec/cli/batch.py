"""`tilec run --batch`: the samples that `--inputs` holds."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec.api import Plan
from tilec.ir.errors import TilecError
from tilec.ir.graph import Port
from tilec.readers.source import named_arrays, open_model

if TYPE_CHECKING:
    from tilec.check import Verdict

CHECKED_SAMPLES = 8


def planning_flags(source: str, flags: dict[str, Any]) -> dict[str, Any]:
    """With the first sample as `--inputs`, to fix open dimensions. A saved plan has fixed them."""
    if "inputs" not in flags:
        raise TilecError("--batch needs samples; give them with --inputs, along the first axis of each array")
    if source.lower().endswith(".json"):
        return {name: value for name, value in flags.items() if name != "inputs"}
    model = open_model(source)
    shapes = {name: declared.shape for name, declared in model.inputs.items()}
    first = dict(named_arrays(flags["inputs"], model.input_names, "--inputs"))
    for name, array in first.items():
        if array.ndim and not len(array):
            raise TilecError(f"--inputs: {name!r} holds no sample; give at least one")
        if array.ndim and name in shapes:
            declared = shapes[name]
            if array.ndim != len(declared):
                first[name] = np.asarray(array[0])
            elif (declared[0] or 0) <= 1:
                first[name] = array[:1]
    return flags | {"inputs": first}


def sample_count(plan: Plan, arrays: Mapping[str, Any]) -> int:
    return len(arrays[next(iter(plan.graph.inputs))])


def sample(plan: Plan, arrays: Mapping[str, Any], number: int) -> dict[str, Any]:
    """One sample of a batch's inputs or outputs, as a single run has it."""
    ports = plan.graph.outputs | plan.graph.inputs

    def item(name: str) -> Any:
        port, value = ports[name], arrays[name][number]
        return np.reshape(value, port.shape) if isinstance(port, Port) and not port.counts else value

    return {name: item(name) if name in ports else value for name, value in arrays.items()}


def check_batch(
    plan: Plan, inputs: Mapping[str, Any], outputs: Mapping[str, Any], show: Callable[[str], None]
) -> "Verdict":
    """On a few samples, evenly spread."""
    from tilec.check import check

    count, verdicts = sample_count(plan, inputs), []
    numbers = np.unique(np.linspace(0, count - 1, CHECKED_SAMPLES).round().astype(int)).tolist()
    for number in numbers:
        show(f"checking sample {number}")
        verdicts.append(check(plan, sample(plan, inputs, number), sample(plan, outputs, number)))
        if not verdicts[-1].passed:
            return replace(verdicts[-1], oracle=f"{verdicts[-1].oracle} on sample {number}")
    worst = max(verdicts, key=lambda verdict: verdict.largest_error)
    steps = max((verdict.largest_steps for verdict in verdicts if verdict.largest_steps is not None), default=None)
    return replace(worst, oracle=f"{worst.oracle} on {len(numbers)} of {count:,} samples", largest_steps=steps)
