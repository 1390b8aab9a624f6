"""Models made of independent operator calls, so that one plan and one C build test many of them."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from harness.runs import check_as_c, run_on_host

_RANDOM = np.random.default_rng(0)


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32):
    return _RANDOM.uniform(low, high, shape).astype(dtype)


def integers(*shape, low=0, high=10, dtype=np.int64):
    return _RANDOM.integers(low, high, shape).astype(dtype)


@dataclass
class Fixed:
    """An initialiser. A plain list is one too, of int64 or float32."""

    value: np.ndarray


class Call:
    """One node. Each array is an input of the model; None leaves an optional input out."""

    def __init__(self, op_type, *inputs, outputs=1, **attributes):
        self.op_type, self.inputs, self.outputs, self.attributes = op_type, inputs, outputs, attributes


def model_of(calls, opset=21):
    nodes, inputs, constants = [], {}, []
    for number, call in enumerate(calls):
        label = f"{call.op_type}{number}"
        names = ["" if value is None else f"{label}_in{place}" for place, value in enumerate(call.inputs)]
        for name, value in zip(names, call.inputs):
            if isinstance(value, np.ndarray):
                inputs[name] = value
            elif value is not None:
                array = np.asarray(value.value if isinstance(value, Fixed) else value)
                narrowed = array.dtype == np.float64 and not isinstance(value, Fixed)
                constants.append(numpy_helper.from_array(array.astype(np.float32) if narrowed else array, name))
        results = [f"{label}_out{place}" for place in range(call.outputs)]
        nodes.append(helper.make_node(call.op_type, names, results, label, **call.attributes))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for node in nodes for name in node.output]
    versions = {"": opset} | {node.domain: 5 if node.domain == "ai.onnx.ml" else 1 for node in nodes if node.domain}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    graph = helper.make_graph(nodes, "calls", declared, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def parsed(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {text}')


def by_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def by_reference(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def check_on_host(model, inputs, oracle=by_onnxruntime, atol=1e-4, **flags):
    """Gives the oracle's outputs by name."""
    expected = dict(zip((info.name for info in model.graph.output), oracle(model, inputs)))
    assert_outputs(run_on_host(model, inputs, **flags), expected, atol)
    return expected


def check_on_host_and_as_c(model, inputs, tmp_path, oracle=by_onnxruntime, atol=1e-4, **flags):
    check_as_c(model, inputs, check_on_host(model, inputs, oracle, atol, **flags), tmp_path, atol=atol, **flags)


def assert_outputs(outputs, expected, atol=1e-4):
    for name, wanted in expected.items():
        pairs = zip(outputs[name], wanted, strict=True) if isinstance(wanted, list) else [(outputs[name], wanted)]
        for got, want in pairs:
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            if want.dtype.kind in "iubO":
                np.testing.assert_array_equal(got, want, err_msg=name)
            else:
                np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), 1e-5, atol, err_msg=name)
