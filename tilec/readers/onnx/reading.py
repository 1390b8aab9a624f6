"""From a model to the graph that the planner takes."""

from dataclasses import replace

import onnx

import tilec.ops  # noqa: F401
from tilec.frontend.importer import import_model
from tilec.frontend.model_inputs import InputSettings
from tilec.frontend.protos import all_nodes, declared_shapes, tensor_array
from tilec.frontend.type_rules import ExactIntegers, TypeRules
from tilec.ir.dtypes import is_integer
from tilec.ir.graph import Graph, Port, Ports, Quantization
from tilec.ops.pulp.dialect import is_integer_node
from tilec.ops.pulp.loose import with_last_axis_softmax

REARRANGING = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity")
# Where an operator takes the scale of its first input, and of its output. The zero point follows the scale.
_INPUT_SCALE = {"DequantizeLinear": 1, "QLinearConv": 1, "QLinearMatMul": 1, "QGemm": 1}
_OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7, "QLinearSoftmax": 3}
QONNX = ("Quant", "IntQuant", "BipolarQuant", "Trunc")
_DYNAMIC = ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")


def read_graph(model: onnx.ModelProto, settings: InputSettings) -> Graph:
    model, notices = with_last_axis_softmax(model)
    graph = import_model(model, settings, ExactIntegers() if is_integer_graph(model, settings) else TypeRules())
    inputs = {name: _described(model.graph, ports, forward=True) for name, ports in graph.inputs.items()}
    outputs = {name: _described(model.graph, ports, forward=False) for name, ports in graph.outputs.items()}
    for name, shape in declared_shapes(model.graph).items():
        if shape == (1,) and isinstance(port := outputs.get(name), Port) and port.shape == ():
            outputs[name] = replace(port, shape=(1,))
            notices.append(f"output {name!r} is a scalar, but is given the shape [1] that the file declares")
    return replace(graph, inputs=inputs, outputs=outputs, notices=(*notices, *graph.notices))


def is_integer_graph(model: onnx.ModelProto, settings: InputSettings) -> bool:
    """Whether tensors that the file declares as floats hold integers, as in the PULP dialect."""
    nodes = [node for _, node in all_nodes(model.graph)]
    own = {(function.domain, function.name) for function in model.functions}
    if any(is_integer_node(node) for node in nodes if (node.domain, node.op_type) not in own):
        return True
    return not any(map(_is_quantized, nodes)) and any(map(is_integer, settings.types.values()))


def _is_quantized(node: onnx.NodeProto) -> bool:
    is_qonnx = node.op_type in QONNX and len(node.input) > 1  # The dialect's Quant has one input.
    return is_qonnx or node.op_type in (*_INPUT_SCALE, *_OUTPUT_SCALE, *_DYNAMIC)


def _described(graph: onnx.GraphProto, ports: Ports, *, forward: bool) -> Ports:
    if not (isinstance(ports, Port) and is_integer(ports.buffer.dtype)):
        return ports
    return replace(ports, quantization=_quantization(graph, ports.name, forward=forward))


def _quantization(graph: onnx.GraphProto, name: str, *, forward: bool) -> Quantization | None:
    """The one scale and zero point that the tensor's first user (`forward`) or its producer gives it."""
    scales = _INPUT_SCALE if forward else _OUTPUT_SCALE
    for node in graph.node:
        if name not in (node.input[:1] if forward else node.output[:1]):
            continue
        if node.op_type in REARRANGING:
            return _quantization(graph, node.output[0] if forward else node.input[0], forward=forward)
        if node.op_type in scales:
            names = [item for item in node.input[scales[node.op_type] :][:2] if item]
            constants = constants_of(graph)
            values = [tensor_array(constants[item]) for item in names if item in constants]
            if names and [value.size for value in values] == [1] * len(names):
                scale, *zero_point = (value.item() for value in values)
                return Quantization(float(scale), int(zero_point[0]) if zero_point else 0)
    return None


def constants_of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.t.data_type:
                constants[node.output[0]] = attribute.t
    return constants
