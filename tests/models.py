"""Small models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import numpy_helper


def model(text, opset=19, **weights):
    """`weights` gives each constant's array, or its shape for seeded random floats."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {text}')
    generator = np.random.default_rng(0)
    for name, given in weights.items():
        if isinstance(given, tuple):
            given = (generator.standard_normal(given) / np.sqrt(np.prod(given[1:]))).astype(np.float32)
        proto.graph.initializer.append(numpy_helper.from_array(given, name))
    return proto


def two_convs():
    return model(
        """(float[1,4,24,24] x) => (float[1,8,24,24] y) {
            a = Conv <pads = [1,1,1,1]> (x, w1)
            b = Relu (a)
            y = Conv <pads = [1,1,1,1]> (b, w2)
        }""",
        w1=(8, 4, 3, 3),
        w2=(8, 8, 3, 3),
    )


def inverted_residual():
    """Its widest tensors are six times the size of its input."""
    return model(
        """(float[1,8,32,32] x) => (float[1,8,32,32] y) {
            a = Conv (x, wide)
            b = Conv <pads = [1,1,1,1], group = 48> (a, depthwise)
            c = Conv (b, narrow)
            y = Add (c, x)
        }""",
        wide=(48, 8, 1, 1),
        depthwise=(48, 1, 3, 3),
        narrow=(8, 48, 1, 1),
    )


def renamed(proto, names):
    for node in proto.graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    for info in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        info.name = names.get(info.name, info.name)
    return proto
