"""Random models that also draw other precisions, recurrent cells and carried caches, and are run as a stream.

Their 16-bit floats hold small whole numbers, so that any order of summing is exact, and float32 is their oracle.
"""

from math import prod
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import ModelProto, TensorProto

from harness.random_models import Generator, Value, assert_close, fitting_plan, oracle
from harness.runs import check_stream_as_c

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_STEPS = 3
_KINDS = ("conv", "matmul", "halves", "halves", "shorts", "shorts", "cell", "cell", "cache", "attention", "unary")


class Streaming(Generator):
    opset = 21

    def __init__(self, seed):
        super().__init__(seed)
        self.carries, self.states, self._half = {}, [], None

    def weights(self, shape, like, fan_in):
        if self._half:
            return self.node("Cast", [np.sign(self.data(shape, np.float32))], shape, np.float32, to=self._half)
        if self.pick(0, 0, 1):
            return super().weights(shape, like, fan_in)
        dtype, limit = self.pick((np.int8, 128), (ml_dtypes.int4, 8), (ml_dtypes.int4, 2))
        scale = np.float32(2 / limit / (2 ** round(np.log2(fan_in) / 2) if like.dtype == np.float32 else 1))
        levels = self.random.integers(-limit, limit, shape).astype(dtype)
        return self.node("DequantizeLinear", [levels, scale], shape, np.float32)

    def bias(self, count, like):
        return [] if self._half else super().bias(count, like)

    def halves(self, x):
        if x.dtype != np.float32 or not x.shape or not prod(x.shape):
            return None
        self._half = self.pick(*_HALVES)
        signs = self.node("Cast", [self.node("Sign", [x], x.shape)], x.shape, to=self._half)
        y = self.conv(signs) if len(x.shape) > 2 else self._projection(signs, x)
        self._half = None
        return self.node("Mul", [self.node("Cast", [y], y.shape, to=TensorProto.FLOAT), np.float32(1 / 8)], y.shape)

    def _projection(self, real, like):
        depth, columns = real.shape[-1], self.between(1, 40)
        return self.node("MatMul", [real, self.weights((depth, columns), like, depth)], (*real.shape[:-1], columns))

    def shorts(self, x):
        """Bytes become 16-bit activations, which meet weights of 8 bits or fewer."""
        if x.dtype not in (np.int8, np.uint8) or not x.shape or not prod(x.shape):
            return None
        real, back = self.real(x)
        grid = np.float32(2**-10), self.pick(np.int16(0), np.int16(-77), np.uint16(30_000))
        wide = self.node("DequantizeLinear", [self.node("QuantizeLinear", [real, *grid], x.shape), *grid], x.shape)
        return back(self._projection(wide, x), x.shape[-1] ** 0.5)

    def cell(self, x):
        if x.dtype != np.float32 or len(x.shape) < 2 or not prod(x.shape) or x.shape[-2] > 24:
            return None
        (kind, gates), hidden = self.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1)), self.between(1, 40)
        direction = self.pick("forward", "forward", "reverse", "bidirectional")
        shape, ways = (x.shape[-2], prod(x.shape[:-2]), x.shape[-1]), 1 + (direction == "bidirectional")
        sequence = self.node("Tanh", [self.node("Reshape", [x, np.array(shape)], shape)], shape)
        matrices = [self.weights((ways, gates * hidden, depth), x, 8 * depth) for depth in (shape[2], hidden)]
        operands = [sequence, *matrices, self.data((ways, 2 * gates * hidden), np.float32, 0.3)]
        options = {"linear_before_reset": self.pick(0, 1)} if kind == "GRU" else {}
        state = self._state((ways, shape[1], hidden)) if self.pick(0, 1) else None
        operands += ["", state] if state else []
        y = self.node(
            kind, operands, (shape[0], ways, shape[1], hidden), hidden_size=hidden, direction=direction, **options
        )
        if state:
            self.nodes[-1].output.append(f"next_{state.name}")
            self.carries[Value(f"next_{state.name}", state.shape, np.float32)] = state.name
        return y

    def _state(self, shape):
        self.states.append(Value(f"state{len(self.states)}", shape, np.float32))
        return self.states[-1]

    def cache(self, x):
        """Keeps `x` as one row of a carried tensor, and gives the mean of its rows."""
        if x.dtype != np.float32 or not 0 < prod(x.shape) <= 2000:
            return None
        rows = self.between(2, 6)
        state, row = self._state((rows, *x.shape)), self.node("Unsqueeze", [x, np.array([0])], (1, *x.shape))
        if self.pick(0, 1, 1):
            place = np.array([[self.between(-rows, rows - 1)]])
            if self.pick(0, 1):
                self.inputs[name := f"input{len(self.inputs)}"] = place
                place = name
            updated = self.node("ScatterND", [state, place, row], state.shape)
        else:
            older = self.node("Slice", [state, np.array([1]), np.array([rows])], (rows - 1, *x.shape))
            updated = self.node("Concat", [older, row], state.shape, axis=0)
        self.carries[updated] = state.name
        return self.node("ReduceMean", [updated, np.array([0])], x.shape, keepdims=0)

    def attention(self, x):
        if x.dtype != np.float32 or len(x.shape) < 2 or not prod(x.shape):
            return None
        order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
        held, square = self.node("Tanh", [x], x.shape), (*x.shape[:-1], x.shape[-2])
        keys = self.node("Transpose", [held], [x.shape[axis] for axis in order], perm=order)
        shares = self.node("Softmax", [self.node("MatMul", [held, keys], square)], square)
        return self.node("MatMul", [shares, x], x.shape)

    def model_giving(self, outputs):
        """The states are the last inputs."""
        self.fed = dict(self.inputs)
        self.inputs |= {state.name: np.zeros(state.shape, state.dtype) for state in self.states}
        return super().model_giving(list(dict.fromkeys([*outputs, *self.carries])))


def _without_halves(model):
    twin = ModelProto.FromString(model.SerializeToString())
    for attribute in (x for node in twin.graph.node for x in node.attribute if x.name == "to" and x.i in _HALVES):
        attribute.i = TensorProto.FLOAT
    return twin


def check_streaming_seed(seed, folder=None):
    """Compares onnxruntime with the host and, given a folder, with sanitized C, over a few carried steps."""
    generator = Streaming(seed)
    model = generator.model(_KINDS, generator.between(2, 5))
    carries, twin = {value.name: state for value, state in generator.carries.items()}, _without_halves(model)
    steps = {
        name: np.stack(
            [first if first.dtype == np.int64 else generator.data(first.shape, first.dtype.type) for _ in range(_STEPS)]
        )
        for name, first in generator.fed.items()
    }
    feeds, results = dict(generator.inputs), []
    for step in range(_STEPS):
        results.append(oracle(twin, feeds | {name: samples[step] for name, samples in steps.items()}))
        feeds |= {state: results[-1][output] for output, state in carries.items()}
    expected = {name: np.stack([result[name] for result in results]) for name in results[0]}
    plan = fitting_plan(model, generator.inputs, generator.flags() | {"carry": carries})
    tolerance = assert_close(plan.run_stream(steps), expected)
    if folder:
        check_stream_as_c(plan, steps, expected, Path(folder) / f"stream-{plan.schedule.target.name}", tolerance)
    return plan
