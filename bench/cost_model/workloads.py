"""What the cost model is fitted to: the demos, and seeded layers of every kind. No outside model is among them."""

from functools import partial
from math import prod

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper, shape_inference

from tilec.readers.onnx.demo import demo_model

_LAYERS_PER_MODEL = 14
# Each takes some 60,000 cycles.
_MOST_MACS = {np.int8: 700_000, np.int16: 400_000, np.float32: 250_000, np.float16: 400_000}
_HALF_AS_WIDE = {np.int8: (ml_dtypes.int4, 8), np.int16: (np.int8, 128)}


class Layers:
    """Builds one model of unconnected layers. Each public method adds one, with the given element type."""

    def __init__(self, seed, dtype):
        self._random, self._dtype = np.random.default_rng(seed), dtype
        self._nodes, self._inputs, self._constants = [], [], []

    def model(self, kind):
        results = [getattr(self, kind)(number) for number in range(_LAYERS_PER_MODEL)]
        graph = helper.make_graph(self._nodes, kind, self._inputs, [], self._constants)
        graph.output.extend(helper.make_empty_tensor_value_info(name) for name in results)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return shape_inference.infer_shapes(model)

    def _pick(self, *choices):
        return choices[self._random.integers(len(choices))]

    def _input(self, *shape, dtype=None):
        name, element = f"x{len(self._inputs)}", helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self._dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def _constant(self, values, dtype=None):
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self._constants)}"))
        return self._constants[-1].name

    def _weights(self, *shape):
        spread = 127 if self._dtype == np.int8 else prod(shape[1:]) ** -0.5
        return self._constant(self._random.uniform(-spread, spread, shape), self._dtype)

    def _node(self, op_type, *inputs, results=1, **attributes):
        names = [f"y{len(self._nodes)}{'_' * place}" for place in range(results)]
        self._nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0]

    def _real(self, op_type, *inputs, **attributes):
        """For bytes, the operator between DequantizeLinear and QuantizeLinear."""
        if self._dtype != np.int8:
            return self._node(op_type, *inputs, **attributes)
        reals = [self._node("DequantizeLinear", x, *self._quantization(0.03)) for x in inputs]
        return self._node("QuantizeLinear", self._node(op_type, *reals, **attributes), *self._quantization(0.7))

    def _quantization(self, scale):
        return self._constant(scale * self._random.uniform(1, 2), np.float32), self._constant(0, np.int8)

    def _image(self, channels, macs_per_pixel, least_side):
        """Channels last, as a convolution inside a network finds it."""
        pixels = _MOST_MACS[self._dtype] * self._pick(0.1, 0.4, 1) / macs_per_pixel
        height = max(int(min(pixels**0.5 * self._pick(0.7, 1, 1.5), 48)), least_side)
        width = max(int(min(pixels / height, 48)), least_side)
        return self._node("Transpose", self._input(1, height, width, channels), perm=[0, 3, 1, 2])

    def _window(self, sizes):
        size, stride = self._pick(*sizes), self._pick(1, 1, 2)
        kernel = [self._pick(size, size, size, 1), size]
        pads = self._pick(*[[extent // 2 for extent in kernel] * 2] * 3, [0] * 4)
        return {"kernel_shape": kernel, "strides": [stride] * 2, "pads": pads}

    def _convolution(self, window, groups, depth, filters, slowness=1):
        shape = (groups * filters, depth, *window["kernel_shape"])
        macs = slowness * prod(shape) / prod(window["strides"])
        x, weights = self._image(groups * depth, macs, shape[-1]), self._weights(*shape)
        if self._dtype == np.int8:
            return self._real("Conv", x, weights, group=groups, **window)
        return self._node("Relu", self._node("Conv", x, weights, self._weights(shape[0]), group=groups, **window))

    def conv(self, _):
        depth, filters = self._pick(1, 3, 4, 8, 13, 16, 32, 64), self._pick(2, 8, 10, 16, 32, 48)
        return self._convolution(self._window((1, 1, 3, 3, 3, 5)), 1, depth, filters)

    def small_conv(self, _):
        """Fetching its code is much of its time."""
        side, depth, window = self._pick(4, 6, 8), self._pick(1, 8, 16), self._window((1, 3, 3))
        x = self._node("Transpose", self._input(1, side, side, depth), perm=[0, 3, 1, 2])
        y = self._real("Conv", x, self._weights(self._pick(8, 16), depth, *window["kernel_shape"]), **window)
        return self._node("Transpose", y, perm=[0, 2, 3, 1])

    def function(self, number):
        return self._node(("Exp", "Sigmoid", "Tanh", "Gelu")[number % 4], self._input(self._pick(300, 2000, 6000)))

    def depthwise(self, _):
        return self._convolution(self._window((3, 3, 3, 5, 7)), self._pick(8, 16, 24, 64), 1, 1, slowness=4)

    def matmul(self, _):
        depth, columns = self._pick(16, 27, 64, 128, 300), self._pick(5, 16, 64, 96)
        rows = self._pick(1, *[max(int(min(_MOST_MACS[self._dtype] / depth / columns, 70)), 2)] * 2)
        make = self._pick(self._weights, self._weights, self._input)
        second = self._node("Transpose", make(columns, depth)) if self._pick(1, 1, 0) else make(depth, columns)
        return self._real("MatMul", self._input(rows, depth), second)

    def few_rows(self, _):
        depth, columns = self._pick(16, 64, 256), self._pick(32, 64, 192)
        return self._real("MatMul", self._input(self._pick(1, 2), depth), self._weights(depth, columns))

    def wide_vector(self, _):
        """Its weights arrive while it runs."""
        depth, columns = self._pick(128, 256, 300), self._pick(192, 256, 400)
        return self._real("MatMul", self._input(1, depth), self._weights(depth, columns))

    def narrow_weights(self, _):
        """Of half the bits of the data."""
        depth, filters, window = self._pick(16, 32, 64), self._pick(16, 32), self._window((1, 3))
        shape, (kind, limit) = (filters, depth, *window["kernel_shape"]), _HALF_AS_WIDE[self._dtype]
        x = self._image(depth, prod(shape) / prod(window["strides"]), shape[-1])
        weights = self._constant(self._random.integers(-limit, limit, shape), kind)
        scale, zero = self._constant(0.03, np.float32), self._constant(0, self._dtype)
        real = self._node("DequantizeLinear", x, scale, zero), self._node("DequantizeLinear", weights, scale)
        return self._node("QuantizeLinear", self._node("Conv", *real, **window), self._constant(0.9, np.float32), zero)

    def byte_weights(self, _):
        depth, columns, rows = self._pick(16, 64, 128, 256), self._pick(16, 64, 192), self._pick(1, 1, 8, 25)
        levels = self._constant(self._random.integers(-127, 128, (columns, depth)), np.int8)
        weights = self._node("DequantizeLinear", levels, self._constant(0.01, np.float32))
        return self._node("Gemm", self._input(rows, depth), weights, transB=1)

    def reduction(self, number):
        kinds = ("MaxPool", "AveragePool", "GlobalAveragePool", "MaxPool", "GlobalMaxPool", "Softmax", "Softmax")
        kind, channels = kinds[number % len(kinds)], self._pick(8, 16, 30, 64)
        if kind == "Softmax":
            return self._real(kind, self._input(self._pick(1, 4, 33), self._pick(10, 64, 100)))
        window = {} if kind.startswith("Global") else self._window((2, 3))
        return self._real(kind, self._image(channels, 50 * channels, 4), **window)

    def elementwise(self, number):
        binary, unary = ("Add", "Mul", "Div", "Sub"), ("Relu", "Sigmoid", "Tanh", "Erf", "Exp", "HardSwish", "Gelu")
        kind = (*binary, *unary, "Transpose", "Concat", "LeakyRelu")[number]
        shape = self._pick(1, 5, 16), self._pick(3, 8), self._pick(16, 33, 64)
        x = self._input(*shape)
        if kind in binary:
            return self._real(kind, x, self._input(*self._pick(shape, shape[-1:], (shape[0], 1, 1))))
        if kind == "Concat":
            return self._node(kind, x, self._input(*shape), axis=-1)
        return self._node(kind, x) if kind == "Transpose" else self._real(kind, x)

    def block(self, number):
        """Operators that become several layers, or index with their data."""
        rows, width = self._pick(1, 8, 20), self._pick(16, 32, 64)
        match number % 7:
            case 0:
                return self._node("LayerNormalization", self._input(rows, width), self._weights(width))
            case 1 | 2 as which:
                kind, gates = (("LSTM", 4), ("GRU", 3))[which - 1]
                weights = self._weights(1, gates * width, 16), self._weights(1, gates * width, width)
                return self._node(kind, self._input(12, self._pick(1, 1, 2), 16), *weights, hidden_size=width)
            case 3 | 4 as which:
                x, scales = self._input(1, rows, 6, 8), self._constant([1, 1, 2, 2], np.float32)
                return self._node("Resize", x, "", scales, mode=("nearest", "linear")[which - 3])
            case 5:
                x = self._node("Transpose", self._input(1, 6, 6, width), perm=[0, 3, 1, 2])
                return self._node("ConvTranspose", x, self._weights(width, 8, 2, 2), strides=[2, 2])
        return self._node("Pad", self._input(rows, 7, width), self._constant([0, 1, 2, 0, 1, 2]))

    def routine(self, number):
        rows, length = self._pick(1, 4, 16), self._pick(20, 60, 150)
        match number % 7:
            case 0 | 1 as which:
                count = self._constant([(3, length // 2)[which]])
                return self._node("TopK", self._input(rows, length), count, results=2)
            case 2:
                return self._node("CumSum", self._input(rows, length), self._constant(1))
            case 3:
                return self._node("NonZero", self._input(rows, length))
            case 4:
                places = self._constant(self._random.permuted(np.tile(np.arange(length), (rows, 1)), axis=1)[:, :9])
                return self._node("ScatterElements", self._input(rows, length), places, self._input(rows, 9), axis=1)
            case 5:
                return self._node("Det", self._input(rows, *[self._pick(3, 8)] * 2))
        return self._node("Unique", self._input(length))


def _generated(kind, dtype, seed):
    return Layers([seed, *kind.encode(), np.dtype(dtype).itemsize], dtype).model(kind)


def _layers(kind, dtype, *budgets):
    """A model of other layers for each size of L1."""
    name = f"{kind}-{np.dtype(dtype).name}"
    return {f"{name}@{l1}": (partial(_generated, kind, dtype, seed), l1) for seed, l1 in enumerate(budgets)}


def _demo(name, *budgets):
    return {f"{name}@{l1}": (partial(demo_model, name), l1) for l1 in budgets}


# By name: what makes the model, and the size of L1 to plan it for.
WORKLOADS = {
    **_demo("kws-int8", "64k", "8k"),
    **_demo("resnet8-int8", "64k", "16k"),
    **_demo("vww-int8", "64k", "16k"),
    **_demo("autoencoder-int8", "64k", "8k"),
    **_demo("kws", "64k", "16k"),
    **_demo("resnet8", "64k"),
    **_demo("vww", "64k"),
    **_demo("autoencoder", "64k"),
    **_layers("conv", np.int8, "64k", "6k"),
    **_layers("conv", np.float32, "64k", "12k"),
    **_layers("conv", np.float16, "64k", "16k"),
    **_layers("depthwise", np.int8, "64k", "4k"),
    **_layers("depthwise", np.float32, "64k", "8k"),
    **_layers("matmul", np.int8, "64k", "4k"),
    **_layers("matmul", np.float32, "64k", "8k"),
    **_layers("matmul", np.float16, "32k"),
    **_layers("small_conv", np.int8, "64k", "32k"),
    **_layers("function", np.float32, "64k"),
    **_layers("few_rows", np.int8, "64k"),
    **_layers("wide_vector", np.int8, "112k", "64k"),
    **_layers("few_rows", np.float32, "64k"),
    **_layers("narrow_weights", np.int8, "64k"),
    **_layers("narrow_weights", np.int16, "64k"),
    **_layers("byte_weights", np.float32, "64k", "16k"),
    **_layers("depthwise", np.float16, "64k"),
    **_layers("reduction", np.int8, "64k", "4k"),
    **_layers("reduction", np.float32, "64k", "4k"),
    **_layers("reduction", np.float16, "32k"),
    **_layers("elementwise", np.int8, "64k"),
    **_layers("elementwise", np.float32, "64k", "4k"),
    **_layers("elementwise", np.float16, "32k"),
    **_layers("block", np.float32, "64k", "8k"),
    **_layers("routine", np.float32, "64k", "8k"),
}
