"""Does the evaluator read the file as the oracle does? Compares inner tensors, on the same integers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilec.api import Plan
from tilec.check.stages import calls_library
from tilec.check.tolerance import Difference, difference
from tilec.ir.dtypes import FLOAT32, LAST_PLACES, DType, is_float, is_integer, last_place
from tilec.ir.evaluate import evaluate
from tilec.ir.graph import Graph, Port, layers
from tilec.planner.timeline import layer_names
from tilec.plans.graphs import model_graph
from tilec.readers.model import Oracle

_HIDDEN_STEPS = 2  # For a quantised output, where ties inside a loop or a branch may have grown.


@dataclass(frozen=True)
class Probed:
    outputs: dict[str, Any]  # The evaluator's.
    largest_steps: int  # At any quantiser.
    first_wrong: str | None  # A tensor's name.


def probe(
    plan: Plan, oracle: Oracle, inputs: Mapping[str, Any], precision: DType, inner: Collection[str] = ()
) -> Probed:
    """Compares the outputs, what each quantiser gives, and the tensors `inner`. All are as the model declares them."""
    quantized = {name: max(steps, plan.request.requantize == "shift") for name, steps in oracle.quantized.items()}
    opened = oracle.model.with_outputs([*quantized, *inner])
    request = replace(plan.request, pixels={}, quantized_io=False)
    graph = model_graph(opened, request, {**plan.graph.static_inputs, **inputs})
    ours = evaluate(graph, inputs)
    theirs = opened.oracle().ask(graph, inputs, {name: ours[name] for name in quantized})
    floor, hidden = function_error(plan.graph), oracle.has_hidden_quantizers

    def compared(name: str) -> Difference:
        port = graph.outputs[name]
        if not isinstance(port, Port) or is_float(port.buffer.dtype):
            return difference(ours[name], theirs[name], floor, precision)
        steps = _HIDDEN_STEPS if hidden and port.quantization else quantized.get(name, 0)
        return difference(ours[name], theirs[name], steps)

    made = [name for _, writes in oracle.flow for name in writes if name in ours]
    found = {name: compared(name) for name in dict.fromkeys([*made, *ours])}
    steps = max((found[name].largest for name in quantized if is_integer(ours[name].dtype)), default=0)
    first_wrong = next((name for name, item in found.items() if not item.close), None)
    return Probed({name: ours[name] for name in plan.graph.outputs}, int(np.nan_to_num(steps)), first_wrong)


def function_error(graph: Graph) -> float:
    """onnxruntime's Sigmoid and its kin are right to the last places of 1, however small their result."""
    return LAST_PLACES * last_place(1, FLOAT32) if any(map(calls_library, layers(graph.nodes))) else 0


def float_results(plan: Plan, oracle: Oracle) -> list[str]:
    """Tensors that can be made outputs without taking any operator's integer form away."""
    made = [name for _, writes in oracle.flow for name in writes]
    if not oracle.quantized:
        return made
    stored = {x.source.output_name for x in layers(plan.graph.nodes) if is_float(x.outputs[0].dtype)}
    return [name for name in made if name in stored]


def layer_of(plan: Plan, oracle: Oracle, name: str) -> str:
    """The layer that computes a tensor. It bears the name of the last tensor that was folded into it."""
    computing = {layer: label for layer, label in layer_names(plan.graph).items() if layer.source.op_types != ("Copy",)}
    ids = {layer.source.output_name: label for layer, label in computing.items()}
    reached = {name}
    for reads, writes in oracle.flow:
        if name in writes or reached.intersection(reads):
            reached.update(writes)
            if found := next((output for output in writes if output in ids), None):
                return f"layer {ids[found]} ({found!r}{'' if found == name else f', at {name!r}'})"
    return f"the tensor {name!r}"
