"""Does the evaluator read the file as the oracle does? Compares inner tensors, on the same integers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tilec.api import Plan, model_graph
from tilec.check.stages import calls_library
from tilec.check.tolerance import LAST_PLACES, Difference, difference, last_place
from tilec.frontend.protos import names_read, sorted_nodes
from tilec.ir.dtypes import FLOAT32, DType, is_float, is_integer
from tilec.ir.evaluate import evaluate
from tilec.ir.graph import Graph, Port, layers
from tilec.planner.timeline import layer_names
from tilec.readers.onnx.oracle import ask_with_cuts, has_hidden_quantizers, quantized_names, with_outputs

_HIDDEN_STEPS = 2  # For a quantised output, where ties inside a loop or a branch may have grown.


@dataclass(frozen=True)
class Probed:
    outputs: dict[str, Any]  # The evaluator's.
    largest_steps: int  # At any quantiser.
    first_wrong: str | None  # A tensor's name.


def probe(
    plan: Plan, model: onnx.ModelProto, inputs: Mapping[str, Any], precision: DType, inner: Collection[str] = ()
) -> Probed:
    """Compares the outputs, what each quantiser gives, and the tensors `inner`."""
    quantized = quantized_names(model)
    opened = with_outputs(model, [*quantized, *inner])
    graph = model_graph(replace(plan.model, proto=opened), plan.request, {**plan.graph.static_inputs, **inputs})
    ours = evaluate(graph, inputs)
    theirs = ask_with_cuts(opened, graph, inputs, {name: ours[name] for name in quantized})
    floor, hidden = function_error(plan.graph), has_hidden_quantizers(model)

    def compared(name: str) -> Difference:
        port = graph.outputs[name]
        if not isinstance(port, Port) or is_float(port.buffer.dtype):
            return difference(ours[name], theirs[name], floor, precision)
        is_quantized = name in quantized
        return difference(ours[name], theirs[name], _HIDDEN_STEPS if hidden and port.quantization else is_quantized)

    made = [name for node in sorted_nodes(model.graph.node) for name in node.output if name in ours]
    found = {name: compared(name) for name in dict.fromkeys([*made, *ours])}
    steps = max((found[name].largest for name in quantized if is_integer(ours[name].dtype)), default=0)
    first_wrong = next((name for name, item in found.items() if not item.close), None)
    return Probed({name: ours[name] for name in plan.graph.outputs}, int(np.nan_to_num(steps)), first_wrong)


def function_error(graph: Graph) -> float:
    """onnxruntime's Sigmoid and its kin are right to the last places of 1, however small their result."""
    return LAST_PLACES * last_place(1, FLOAT32) if any(map(calls_library, layers(graph.nodes))) else 0


def float_results(plan: Plan, model: onnx.ModelProto) -> list[str]:
    """Tensors that can be made outputs without taking any operator's integer form away."""
    made = [name for node in model.graph.node for name in node.output if name]
    if not quantized_names(model):
        return made
    stored = {x.source.output_name for x in layers(plan.graph.nodes) if is_float(x.outputs[0].dtype)}
    return [name for name in made if name in stored]


def layer_of(plan: Plan, model: onnx.ModelProto, name: str) -> str:
    """The layer that computes a tensor. It bears the name of the last tensor that was folded into it."""
    computing = {layer: label for layer, label in layer_names(plan.graph).items() if layer.source.op_types != ("Copy",)}
    ids = {layer.source.output_name: label for layer, label in computing.items()}
    reached = {name}
    for node in sorted_nodes(model.graph.node):
        if name in node.output or reached.intersection(names_read(node)):
            reached.update(node.output)
            if found := next((output for output in node.output if output in ids), None):
                return f"layer {ids[found]} ({found!r}{'' if found == name else f', at {name!r}'})"
    return f"the tensor {name!r}"
