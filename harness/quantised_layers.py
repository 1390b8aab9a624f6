"""Seeded small quantised networks for the accelerators: odd sizes, few weight bits, tight memories.

Each model holds several that are independent, as QDQ or in the PULP dialect. Every layer that an accelerator can take
is pinned to it.
"""

import numpy as np
from onnx import TensorProto, helper

import tilec
from harness.random_models import Generator
from harness.runs import check_plan_as_c, run_plan
from tilec.ir.errors import FitError
from tilec.ir.evaluate import evaluate
from tilec.planner.timeline import layer_names
from tilec.planner.variants import methods_of
from tilec.plans.flags import read_flags
from tilec.plans.graphs import model_graph
from tilec.readers.source import open_model

NETWORKS = 10  # In one model.
KINDS = ("dialect", "exact", "shift")


class Networks(Generator):
    """Subclasses say how a network starts and ends, and how a layer ends its sums."""

    def channels(self):
        return self.pick(self.between(1, 6), self.between(2, 40), 8, 16, 32, self.between(28, 70))

    def weights(self, *shape):
        bits = self.pick(2, 3, 4, 5, 6, 7, 8, 8)
        low = self.pick(-(2 ** (bits - 1)), -self.between(0, min(2**bits, 128)))
        return self.random.integers(low, min(low + 2**bits, 128), shape).astype(np.int8)

    def image(self):
        rank, channels = self.pick(2, 2, 2, 1), self.channels()
        longest = 40 if rank == 1 else 24 if channels < 9 else 13
        extents = [self.pick(self.between(1, longest), longest // 4 * 2) for _ in range(rank)]
        x = self.start((self.pick(1, 1, 1, 1, 2), *extents, channels))
        return self.node("Transpose", [x], (x.shape[0], channels, *extents), perm=[0, rank + 1, *range(1, rank + 1)])

    def convolution(self, x):
        batch, inputs, *extents = x.shape
        is_depthwise, size, stride = (
            self.pick(True, False, False),
            self.pick(1, 3, 3, 3, None),
            self.pick(1, 1, 2, None),
        )
        axes = []
        for extent in extents:
            taps, dilation = size or self.between(1, 5), self.pick(*[1] * 9, 2)
            span = (taps - 1) * dilation + 1
            before, after = self.pick(
                (span // 2, span // 2), (0, 0), (self.between(0, span - 1), self.between(0, span // 2))
            )
            axes.append(
                (taps, stride or self.between(1, 3), dilation, before, max(after, span - extent - before), span)
            )
        taps, strides, dilations, before, after, spans = map(list, zip(*axes))
        outputs = inputs if is_depthwise else self.channels()
        counts = [(n + a + b - span) // step + 1 for n, a, b, span, step in zip(extents, before, after, spans, strides)]
        weights = self.weights(outputs, 1 if is_depthwise else inputs, *taps)
        attributes = {
            "strides": strides,
            "dilations": dilations,
            "pads": before + after,
            "group": inputs if is_depthwise else 1,
        }
        return self.layer("Conv", x, weights, (batch, outputs, *counts), **attributes)

    def product(self, x):
        columns = self.channels()
        return self.layer("Gemm", x, self.weights(columns, x.shape[1]), (x.shape[0], columns), transB=1)

    def network(self):
        if self.random.random() < 0.25:
            x = self.start(
                (self.pick(1, 1, self.between(2, 80)), self.pick(16 * self.between(1, 40), self.between(2, 300)))
            )
            for _ in range(self.between(1, 2)):
                x = self.product(x)
            return x
        x = self.image()
        for _ in range(self.pick(1, 1, 2, 3)):
            y = self.convolution(x)
            x = self.added(x, y) if y.shape == x.shape and self.random.random() < 0.6 else y
        if self.random.random() < 0.15:  # Each part is written into its share of the channels.
            shape = (x.shape[0], self.channels(), *x.shape[2:])
            y = self.layer("Conv", x, self.weights(shape[1], x.shape[1], *[1] * len(shape[2:])), shape)
            x = self.node("Concat", [y, x], (shape[0], shape[1] + x.shape[1], *shape[2:]), axis=1)
        spatial = list(range(2, len(x.shape)))
        order = self.pick(*[[0, *spatial, 1]] * 3, [0, *spatial[::-1], 1], [0, 1, *spatial])
        return self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order)

    def model(self, networks):
        outputs = [self.end(self.network()) for _ in range(networks)]
        inputs = [
            helper.make_tensor_value_info(name, self.declared(x.dtype), x.shape) for name, x in self.inputs.items()
        ]
        results = [helper.make_tensor_value_info(y.name, self.declared(y.dtype), y.shape) for y in outputs]
        graph = helper.make_graph(self.nodes, "networks", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def spread(self, weights):
        """Of each channel's sums, roughly, over that of its data."""
        return np.sqrt(np.square(weights.astype(float)).reshape(len(weights), -1).sum(1) + 1)


class Dialect(Networks):
    def declared(self, _):
        return TensorProto.FLOAT

    def start(self, shape):
        return self.input(shape, self.pick(np.int8, np.uint8))

    def end(self, x):
        return x

    def layer(self, op, x, weights, shape, **attributes):
        sums = self.node(op, [x, weights.astype(np.float32)], shape, **attributes)
        if self.random.random() < 0.05 and op == "Conv":
            return self.shifted(self.node("Relu", [sums], shape), self.spread(weights))
        return self.shifted(sums, self.spread(weights))

    def shifted(self, x, spread):
        shift = self.between(8, 20)
        gains = self.random.uniform(self.pick(0.2, 0.2, -1), 1.2, len(spread)) * 2**shift / spread
        gains = gains[:1] if self.random.random() < 0.2 else gains
        offsets = self.random.integers(-(2**shift) * 30, 2**shift * 30, len(gains))
        parameters = (
            np.rint(values).astype(np.float32).reshape(1, -1, *[1] * (len(x.shape) - 2)) for values in (gains, offsets)
        )
        attributes = {"div": 2**shift, "signed": self.pick(0, 1), "n_levels": self.pick(*[256] * 7, 16)}
        return self.node("RequantShift", [x, *parameters], x.shape, **attributes)

    def added(self, x, y):
        return self.shifted(self.node("Add", [x, y], x.shape), np.ones(1))


class Qdq(Networks):
    """Every tensor has the scale 1, but a zero point of its own."""

    def declared(self, dtype):
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def zero_point(self):
        dtype = self.pick(np.int8, np.int8, np.uint8)
        return self.pick(dtype(np.iinfo(dtype).min), self.data((), dtype))

    def start(self, shape):
        zero_point = self.zero_point()
        x = self.input(shape, zero_point.dtype.type)
        return self.node("DequantizeLinear", [x, np.float32(1), zero_point], shape, np.float32)

    def end(self, x):
        zero_point = self.zero_point()
        return self.node("QuantizeLinear", [x, np.float32(1), zero_point], x.shape, zero_point.dtype.type)

    def quantised(self, x):
        x = self.node("Relu", [x], x.shape) if self.random.random() < 0.2 else x
        zero_point = self.zero_point()
        levels = self.node("QuantizeLinear", [x, np.float32(1), zero_point], x.shape)
        return self.node("DequantizeLinear", [levels, np.float32(1), zero_point], x.shape)

    def layer(self, op, x, weights, shape, **attributes):
        scales = (self.random.uniform(0.2, 1.2, len(weights)) / self.spread(weights)).astype(np.float32)
        scales = scales[0] if self.random.random() < 0.2 else scales
        bias = (self.random.uniform(-40, 40, len(weights)) / scales).astype(np.int32)
        real = [
            self.node("DequantizeLinear", [values, scales], values.shape, np.float32, axis=0)
            for values in (weights, bias)
        ]
        return self.quantised(self.node(op, [x, *real], shape, **attributes))

    def added(self, x, y):
        return self.quantised(self.node("Add", [x, y], x.shape))


def accelerator_pins(model, inputs, **flags):
    request = read_flags(flags)
    accelerator, names = request.settings.engines[0], layer_names(model_graph(open_model(model), request, inputs))
    return {name: accelerator.name for layer, name in names.items() if methods_of(accelerator, layer)}


def plan_seed(seed, target, networks=NETWORKS, with_l3=True):
    """The plan, and its inputs."""
    kind = KINDS[seed % len(KINDS)]
    generator = (Dialect if kind == "dialect" else Qdq)(seed)
    model, inputs = generator.model(networks), generator.inputs
    flags = {"target": target, "requantize": "shift" if kind == "shift" else "exact", "effort": 0.2}
    flags["input_type"] = {name: x.dtype for name, x in inputs.items() if kind == "dialect"}
    flags["engine"] = accelerator_pins(model, inputs, **flags)
    flags["buffering"] = generator.pick("auto", "auto", "double", "single")
    flags["weight_memory"] = generator.pick(None, None, 0, 20_000) if target == "siracusa" else None
    budgets = {"l1": generator.pick(2000, 4000, 8000, 20_000, 64_000), "l2": generator.pick(None, None, 16_000)}
    budgets["l2"] = budgets["l2"] if with_l3 else None
    while True:
        try:
            return tilec.plan(model, inputs=inputs, **flags, **budgets), inputs
        except FitError as error:
            budgets[error.memory] = error.needed_bytes * 5 // 4


def check_networks(seed, folder, target, platform, networks=NETWORKS):
    """The firmware must equal the host, and the host the untiled evaluator. Gives the plan."""
    plan, inputs = plan_seed(seed, target, networks, with_l3=(target, platform) != ("gap9", "gvsoc"))
    outputs = run_plan(plan, inputs)
    np.testing.assert_equal(outputs, evaluate(plan.graph, inputs))
    check_plan_as_c(plan, outputs, folder, 0, platform, "CFLAGS=-DRUNS=1")
    return plan
