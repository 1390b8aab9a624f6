"""`tilec run --check`: compares a run with an oracle and, on a mismatch, finds the first layer that differs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tilec.api import Plan, model_graph
from tilec.host.executor import Executor
from tilec.ir.dtypes import FLOAT64, Array, float_info, is_float, is_text
from tilec.ir.errors import TilecError
from tilec.ir.evaluate import Evaluator, evaluate
from tilec.ir.graph import Graph, Port, layers
from tilec.ir.ports import convert, input_arrays
from tilec.ir.schedule import stages_in
from tilec.planner.timeline import layer_names

RELATIVE_TOLERANCE = 1e-4  # Of a float tensor's largest value; narrow floats get four units in their last place.
QUANTIZED_STEPS = 2  # onnxruntime computes a quantised model in floats, so it rounds a few values the other way.


@dataclass(frozen=True)
class Verdict:
    oracle: str
    passed: bool
    largest_error: float
    first_difference: str | None = None


def check(plan: Plan, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Verdict:
    plan = plan.specialised(inputs)
    expected, oracle = _onnxruntime(plan.model.proto, plan.graph, inputs)
    foreign = expected is not None
    expected = expected if expected is not None else evaluate(plan.graph, inputs)
    found = {name: compare(outputs[name], expected[name], _slack(plan.graph, name, foreign)) for name in outputs}
    largest = max((error for error, _ in found.values()), default=0.0)
    wrong = [name for name, (_, close) in found.items() if not close]
    if not wrong:
        return Verdict(oracle, True, largest)
    culprit = _first_wrong_stage(plan, inputs) or (_first_wrong_tensor(plan, inputs) if foreign else None)
    return Verdict(oracle, False, largest, culprit or f"the output {wrong[0]!r}")


def compare(got: Any, expected: Any, slack: float = 0) -> tuple[float, bool]:
    """The largest difference, and whether it is within the tolerance."""
    if isinstance(got, list):
        found = [compare(one, other, slack) for one, other in zip(got, expected)]
        close = len(got) == len(expected) and all(close for _, close in found)
        return max((error for error, _ in found), default=0.0), close
    if not isinstance(got, np.ndarray) or is_text(got.dtype) or got.shape != np.shape(expected):
        same = np.array_equal(got, expected)
        return 0.0 if same else np.inf, same
    ours, theirs = got.astype(FLOAT64), np.asarray(expected).astype(FLOAT64)
    with np.errstate(invalid="ignore"):
        errors = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, np.abs(ours - theirs))
    error = float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))
    if is_float(got.dtype):
        relative = max(RELATIVE_TOLERANCE, 4 * float(float_info(got.dtype).eps))
        slack += relative * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    return error, error <= slack


def _slack(graph: Graph, name: str, foreign: bool) -> float:
    port = graph.outputs[name]
    if not (foreign and isinstance(port, Port) and port.quantization):
        return 0
    return QUANTIZED_STEPS * (port.quantization.scale if is_float(port.buffer.dtype) else 1)


def _onnxruntime(model: onnx.ModelProto, graph: Graph, inputs: Mapping[str, Any]) -> tuple[dict[str, Any] | None, str]:
    own = "the untiled NumPy evaluator"
    try:
        import onnxruntime
    except ImportError:
        return None, f"{own} (onnxruntime is not installed; it comes with tilec[check])"
    declared = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    ports = [port for port in graph.inputs.values() if isinstance(port, Port)]
    if any(port.buffer.dtype != onnx.helper.tensor_dtype_to_np_dtype(declared[port.name] or 1) for port in ports):
        return None, f"{own} (onnxruntime would compute this integer model in floats)"
    feed = graph.static_inputs | dict(inputs) | {p.name: convert(p.name, inputs[p.name], p.buffer.dtype) for p in ports}
    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels saturate on CPUs without VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return dict(zip((info.name for info in session.get_outputs()), session.run(None, feed))), "onnxruntime"
    except Exception:  # Its errors share no base class.
        return None, f"{own} (onnxruntime cannot run this model)"


def _first_wrong_stage(plan: Plan, inputs: Mapping[str, Any]) -> str | None:
    """Runs ever longer beginnings of the real schedule, against the evaluator on the same layers."""
    schedule, graph = plan.schedule, plan.graph
    evaluator = Evaluator({port.buffer: array.flatten() for port, array in input_arrays(graph, inputs)})
    nodes = iter(plan.planned.timeline.nodes)
    for length, item in enumerate(schedule.body, 1):
        stages = [stage for stage, _ in stages_in([item])]
        evaluator.run([next(nodes) for _ in (stages[0].calls if stages[0] is item else [item])])
        view = stages[-1].calls[-1].layer.outputs[0].view
        if view.steps or stages[0] is not item:
            continue
        probe = replace(graph, outputs={"": Port("", view.buffer, (view.buffer.size,))})
        got: Array = Executor(replace(schedule, graph=probe, body=schedule.body[:length])).run(inputs).outputs[""]
        if not compare(view.array(got), evaluator.array(view))[1]:
            call = stages[-1].calls[-1]
            return f"layer {call.name} ({call.layer.source.output_name!r})"
    return None


def _first_wrong_tensor(plan: Plan, inputs: Mapping[str, Any]) -> str | None:
    """The tiles are right, so some operator is read differently: makes each layer's result an output, in both."""
    model = onnx.ModelProto()
    model.CopyFrom(plan.model.proto)
    produced = {name for node in model.graph.node for name in node.output}
    ids = layer_names(plan.graph)
    names = {x.source.output_name: ids[x] for x in layers(plan.graph.nodes) if x.source.output_name in produced}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in plan.graph.outputs)
    try:
        graph = model_graph(replace(plan.model, proto=model), plan.request, {**plan.graph.static_inputs, **inputs})
    except TilecError:
        return None
    ours, (theirs, _) = evaluate(graph, inputs), _onnxruntime(model, graph, inputs)
    for name, layer in names.items() if theirs else ():
        if not compare(ours[name], (theirs or {})[name], _slack(graph, name, True))[1]:
            return f"layer {layer} ({name!r})"
    return None
