"""What the integers of a quantised ONNX file stand for.

    r = Relu(c); q = QuantizeLinear(r, 0.1, 3); d = DequantizeLinear(q, 0.1, 3)

Here `q` has the scale 0.1 and the zero point 3, and both `q` and `d` stand for `r`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import onnx

from tilec.frontend.protos import names_read, sorted_nodes, tensor_array
from tilec.ir.dtypes import FLOAT32, INT32, Array, is_float
from tilec.readers.model import Scale, TensorIndex
from tilec.readers.onnx.reading import QONNX, REARRANGING, constants_of

_CONVERTING = ("QuantizeLinear", "DequantizeLinear")
_KEEPING_THE_SCALE = (*REARRANGING, "MaxPool", "Pad", "Resize", "Slice", "Split", "Gather", "Relu", "Clip")
_SUFFIX = "_quantized"  # What onnxruntime's QOperator form adds to a tensor's name.


def tensor_index(graph: onnx.GraphProto) -> TensorIndex:
    nodes, constants = sorted_nodes(graph.node), constants_of(graph)
    names = [name for node in nodes for name in node.output if name]
    scales = {name: scale for node in nodes for name, scale in _stated_scales(node, constants)}
    kept = [(node.input[0], name) for node in nodes if node.op_type in _KEEPING_THE_SCALE for name in node.output]
    for name, other in [*reversed(kept), *(pair[::-1] for pair in kept)]:
        if other in scales and scales[other].scale.size == 1:
            scales.setdefault(name, scales[other])
    conversions = [(node.input[0], node.output[0]) for node in nodes if node.op_type in _CONVERTING]
    conversions += [(name.removesuffix(_SUFFIX), name) for name in names if name.endswith(_SUFFIX)]
    # Integers whose scale is known only at run time stand for nothing that can be compared.
    conversions = [pair for pair in conversions if pair[0] in scales or pair[1] in scales]
    conversions += [(node.input[0], node.output[0]) for node in nodes if node.op_type in QONNX]
    readers = Counter(name for node in nodes for name in names_read(node))
    clamps = [node for node in nodes if node.op_type in ("Relu", "Clip") and readers[node.input[0]] == 1]
    return TensorIndex(frozenset(names), scales, conversions, {node.input[0]: node.output[0] for node in clamps})


def _stated_scales(node: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto]) -> Iterator[tuple[str, Scale]]:
    """An operator that reads integers takes their scale and zero point as its next two inputs."""
    if node.op_type == "QuantizeLinear":
        triples = [[node.output[0], *node.input[1:]]]
    elif node.op_type in ("DequantizeLinear", "QGemm") or node.op_type.startswith("QLinear"):
        triples = [node.input[place : place + 3] for place in range(len(node.input) - 1)]
    else:
        return
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
    for name, *parameters in triples:
        given = [x for x in parameters if x]
        if name in constants or not parameters[0] or any(x not in constants for x in given):
            continue
        scale, *rest = (tensor_array(constants[x]) for x in given)
        zero_point: Array = rest[0] if rest else scale * 0
        if is_float(scale.dtype) and scale.ndim <= 1:
            yield name, Scale(scale.astype(FLOAT32), zero_point.astype(INT32), axis)
