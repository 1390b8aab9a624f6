"""onnxruntime, on the whole model or on one that is cut at each quantiser.

In a deep network one tie that rounds the other way grows to many steps. So the oracle gets tilec's integers:

    a = QuantizeLinear(...)      "a (oracle)" = QuantizeLinear(...), an output, to compare with tilec's a
    b = DequantizeLinear(a)      b = DequantizeLinear(a), where a is a constant that holds tilec's a
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from tilec.frontend.protos import all_nodes, sorted_nodes
from tilec.ir.dtypes import Array, is_storage_only
from tilec.ir.graph import Graph, Port
from tilec.ir.ports import convert
from tilec.readers.model import NoOracleError

# The places of each weight and its zero point among the inputs.
_DYNAMIC_WEIGHTS = {
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "MatMulIntegerToFloat": ((1, 5),),
}


def ask_onnxruntime(model: onnx.ModelProto, graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        import onnxruntime
    except ImportError:
        raise NoOracleError("onnxruntime is not installed; it comes with tilec[check]") from None
    declared = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    ports = [port for port in graph.inputs.values() if isinstance(port, Port)]
    feed = graph.static_inputs | dict(inputs)
    for port in ports:
        dtype = helper.tensor_dtype_to_np_dtype(declared[port.name] or onnx.TensorProto.FLOAT)
        if port.buffer.dtype != dtype and not quantized_names(model):
            raise NoOracleError("onnxruntime would compute this integer model in floats")
        feed[port.name] = convert(port.name, inputs[port.name], port.buffer.dtype).astype(dtype)
    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels wrap a large bias, and saturate on CPUs without VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    content = _with_unsigned_weights(model).SerializeToString()
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        outputs = dict(zip((info.name for info in session.get_outputs()), session.run(None, feed)))
    except Exception:  # Its errors share no base class.
        raise NoOracleError("onnxruntime cannot run this model") from None
    return outputs | _unzipped(model, outputs)


def _with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model. Its fused dynamic operators then do not saturate on CPUs without VNNI."""
    if not any(node.op_type in _DYNAMIC_WEIGHTS for node in model.graph.node):
        return model
    model = with_outputs(model, ())
    signed = {item.name: item for item in model.graph.initializer if item.data_type == onnx.TensorProto.INT8}
    for number, node in enumerate(model.graph.node):
        for places in _DYNAMIC_WEIGHTS.get(node.op_type, ()):
            if all(place < len(node.input) and node.input[place] in signed for place in places):
                for place in places:
                    values = (numpy_helper.to_array(signed[node.input[place]]).astype(np.int16) + 128).astype(np.uint8)
                    node.input[place] += f" (unsigned {number}, {place})"
                    model.graph.initializer.append(numpy_helper.from_array(values, node.input[place]))
    return model


def _unzipped(model: onnx.ModelProto, outputs: Mapping[str, Any]) -> dict[str, Array]:
    """The maps of each ZipMap as a matrix, which is what tilec gives."""
    matrices = {}
    for node in model.graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            labels = [label for item in node.attribute for label in (*item.ints, *map(bytes.decode, item.strings))]
            rows = [[row[label] for label in labels] for row in outputs[node.output[0]]]
            matrices[node.output[0]] = np.array(rows, np.float32)
    return matrices


def is_quantizer(node: onnx.NodeProto) -> bool:
    """Whether the node ends in a QuantizeLinear."""
    rounds = node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") or node.op_type.startswith("QLinear")
    return rounds or (node.op_type == "QGemm" and any(node.input[7:]))


def quantized_names(model: onnx.ModelProto) -> list[str]:
    """What the quantisers of the main graph give, in the order of the data."""
    return [name for node in sorted_nodes(model.graph.node) if is_quantizer(node) for name in node.output if name]


def has_hidden_quantizers(model: onnx.ModelProto) -> bool:
    """In the body of an If, Loop or Scan, where they cannot be cut."""
    return sum(is_quantizer(node) for _, node in all_nodes(model.graph)) > sum(map(is_quantizer, model.graph.node))


def with_quantizers_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    hidden = any(is_quantizer(node) for function in model.functions for node in function.node)
    return inliner.inline_local_functions(model) if hidden else model


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    result = onnx.ModelProto()
    result.CopyFrom(model)
    present = {info.name for info in model.graph.output}
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in present)
    return result


def ask_with_cuts(
    model: onnx.ModelProto, graph: Graph, inputs: Mapping[str, Any], cuts: Mapping[str, Array]
) -> dict[str, Any]:
    """The model's outputs, which include `cuts`. Whatever reads one of those gets the given array instead."""
    cut, own = with_outputs(model, ()), {name: f"{name} (oracle)" for name in cuts}
    for node in cut.graph.node:
        node.output[:] = [own.get(name, name) for name in node.output]
    cut.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in cuts.items())
    for name, array in cuts.items():
        if is_storage_only(array.dtype):  # It cannot return int4 or float8.
            one = numpy_helper.from_array(np.ones((), np.float32), f"{name} (one)")
            cut.graph.initializer.append(one)
            cut.graph.node.append(helper.make_node("DequantizeLinear", [own[name], one.name], [f"{name} (real)"]))
            own[name] = f"{name} (real)"
    names = [info.name for info in cut.graph.output]
    del cut.graph.output[:]
    cut.graph.output.extend(onnx.ValueInfoProto(name=own.get(name, name)) for name in names)
    cut.ir_version = max(cut.ir_version, 4)  # Before that, every constant had to be an input too.
    return dict(zip(names, ask_onnxruntime(cut, graph, inputs).values()))
