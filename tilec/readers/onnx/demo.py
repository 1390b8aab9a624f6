"""The MLPerf Tiny architectures with seeded weights, in float32 and as int8 QDQ graphs.

Every layer is scaled for activations of about unit size, so one fixed range quantises them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod, sqrt
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilec.ir.dtypes import FLOAT32, INT8, INT32, Array

_SIGNED = (8 / 127, 0)  # Scale and zero point.
_RECTIFIED = (8 / 255, -128)
_PROBABILITY = (1 / 256, -128)
_INPUT = (4 / 127, 0)


@dataclass(frozen=True)
class _Value:
    name: str
    shape: tuple[int, ...]
    quantization: tuple[float, int]


class _Network:
    def __init__(self, quantized: bool) -> None:
        self.quantized = quantized
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def _constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def _node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type.lower()}{sum(node.op_type == op_type for node in self.nodes) + 1}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def _convert(self, op_type: str, name: str, quantization: tuple[float, int]) -> str:
        if not self.quantized:
            return name
        scale, zero_point = np.array(quantization[0], FLOAT32), np.array(quantization[1], INT8)
        return self._node(op_type, name, self._constant(scale), self._constant(zero_point))

    def _layer(
        self,
        op_type: str,
        inputs: Sequence[_Value | str],
        shape: tuple[int, ...],
        quantization: tuple[float, int],
        *,
        relu: bool = False,
        **attributes: Any,
    ) -> _Value:
        names = [x if isinstance(x, str) else self._convert("DequantizeLinear", x.name, x.quantization) for x in inputs]
        name = self._node(op_type, *names, **attributes)
        if relu:
            name, quantization = self._node("Relu", name), _RECTIFIED
        return _Value(self._convert("QuantizeLinear", name, quantization), shape, quantization)

    def _parameters(self, x: _Value, shape: tuple[int, ...], relu: bool) -> list[str]:
        """Weights with one filter per index of axis 0, and their bias."""
        filters = self._random.standard_normal((shape[0], prod(shape[1:])))
        filters *= sqrt(2 if relu else 1) / np.linalg.norm(filters, axis=1, keepdims=True)
        bias = 0.1 * self._random.standard_normal(shape[0])
        if not self.quantized:
            return [self._constant(part.astype(FLOAT32)) for part in (filters.reshape(shape), bias)]
        scale = (np.abs(filters).max(axis=1) / 127).astype(FLOAT32)
        bias_scale = scale * np.float32(x.quantization[0])
        parts = [
            (np.rint(filters / scale[:, None]).astype(INT8).reshape(shape), scale),
            (np.rint(bias / bias_scale).astype(INT32), bias_scale),
        ]
        return [self._node("DequantizeLinear", *map(self._constant, part), axis=0) for part in parts]

    def conv(
        self, x: _Value, channels: int, kernel: tuple[int, int], stride: int = 1, *, groups: int = 1, relu: bool = True
    ) -> _Value:
        parameters = self._parameters(x, (channels, x.shape[1] // groups, *kernel), relu)
        shape = (1, channels, *(-(-extent // stride) for extent in x.shape[2:]))
        window: dict[str, Any] = {"kernel_shape": kernel, "strides": [stride] * 2, "auto_pad": "SAME_UPPER"}
        return self._layer("Conv", [x, *parameters], shape, _SIGNED, relu=relu, group=groups, **window)

    def separable(self, x: _Value, channels: int, stride: int = 1) -> _Value:
        return self.conv(self.conv(x, x.shape[1], (3, 3), stride, groups=x.shape[1]), channels, (1, 1))

    def residual(self, x: _Value, channels: int, stride: int) -> _Value:
        y = self.conv(self.conv(x, channels, (3, 3), stride), channels, (3, 3), relu=False)
        shortcut = x if stride == 1 else self.conv(x, channels, (1, 1), stride, relu=False)
        return self._layer("Add", [y, shortcut], y.shape, _SIGNED, relu=True)

    def dense(self, x: _Value, width: int, *, relu: bool = True) -> _Value:
        parameters = self._parameters(x, (width, x.shape[1]), relu)
        return self._layer("Gemm", [x, *parameters], (1, width), _SIGNED, relu=relu, transB=1)

    def classifier(self, x: _Value, classes: int) -> _Value:
        x = self._layer("GlobalAveragePool", [x], (*x.shape[:2], 1, 1), x.quantization)
        x = self.dense(replace(x, name=self._node("Flatten", x.name), shape=x.shape[:2]), classes, relu=False)
        return self._layer("Softmax", [x], x.shape, _PROBABILITY)


def _kws(network: _Network, x: _Value) -> _Value:
    x = network.conv(x, 64, (10, 4), 2)
    for _ in range(4):
        x = network.separable(x, 64)
    return network.classifier(x, 12)


def _resnet8(network: _Network, x: _Value) -> _Value:
    x = network.conv(x, 16, (3, 3))
    for channels, stride in ((16, 1), (32, 2), (64, 2)):
        x = network.residual(x, channels, stride)
    return network.classifier(x, 10)


def _vww(network: _Network, x: _Value) -> _Value:
    x = network.conv(x, 8, (3, 3), 2)
    blocks = [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5, (256, 2), (256, 1)]
    for channels, stride in blocks:
        x = network.separable(x, channels, stride)
    return network.classifier(x, 2)


def _autoencoder(network: _Network, x: _Value) -> _Value:
    for width in (*[128] * 4, 8, *[128] * 4):
        x = network.dense(x, width)
    return network.dense(x, 640, relu=False)


_ARCHITECTURES: dict[str, tuple[Callable[[_Network, _Value], _Value], tuple[int, ...]]] = {
    "kws": (_kws, (1, 1, 49, 10)),
    "resnet8": (_resnet8, (1, 3, 32, 32)),
    "vww": (_vww, (1, 3, 96, 96)),
    "autoencoder": (_autoencoder, (1, 640)),
}
DEMOS = (*_ARCHITECTURES, *(f"{name}-int8" for name in _ARCHITECTURES))


def demo_model(name: str) -> onnx.ModelProto:
    """`name` is one of `DEMOS`."""
    build, shape = _ARCHITECTURES[name.removesuffix("-int8")]
    network = _Network(quantized=name.endswith("-int8"))
    y = build(network, _Value("input", shape, _INPUT))
    network.nodes[-1].output[0] = "output"
    element = onnx.TensorProto.INT8 if network.quantized else onnx.TensorProto.FLOAT
    inputs = [helper.make_tensor_value_info("input", element, shape)]
    outputs = [helper.make_tensor_value_info("output", element, y.shape)]
    graph = helper.make_graph(network.nodes, name, inputs, outputs, network.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
