"""Seeded random valid models: branches, shared tensors, odd and empty shapes, floats, integers and QDQ.

Quantised parts use power-of-two scales, so that onnxruntime's float arithmetic on them is exact.
`calibrated_models` has the other kind, and `streaming_models` other precisions and states.
"""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tilec
from harness.runs import check_plan_as_c, run_plan


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: type


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs)))


class Generator:
    max_elements, opset = 12_000, 19

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.values = [], [], {}, []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def data(self, shape, dtype, scale=1.0):
        if dtype == np.float32:
            return np.asarray(self.random.standard_normal(shape) * scale, dtype)
        limit = np.iinfo(dtype if np.dtype(dtype).itemsize == 1 else np.int8)
        return self.random.integers(limit.min, limit.max, shape, endpoint=True).astype(dtype)

    def input(self, shape, dtype):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = self.data(shape, dtype)
        return Value(name, tuple(shape), dtype)

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op, inputs, shape, dtype=None, **attributes):
        names = [x.name if isinstance(x, Value) else x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"value{len(self.nodes)}"], **attributes))
        return Value(self.nodes[-1].output[0], tuple(map(int, shape)), dtype or inputs[0].dtype)

    def partner(self, x):
        """Something that broadcasts to `x`: an earlier value, a new input or a constant."""
        earlier = [value for value in self.values if (value.shape, value.dtype) == (x.shape, x.dtype)]
        if earlier and self.random.random() < 0.6:
            return self.pick(*earlier)
        shape = [self.pick(extent, 1) for extent in x.shape[self.between(0, len(x.shape)) :]]
        return self.input(shape, x.dtype) if self.random.random() < 0.3 else self.data(shape, x.dtype)

    def real(self, x):
        """`x` as floats, and the function that takes a result back to the type of `x`."""
        if x.dtype == np.float32:
            return x, lambda y, gain=1: y
        zero = x.dtype(self.between(-20, 20) + (128 if x.dtype == np.uint8 else 0))

        def back(y, gain=1):
            return self.node(
                "QuantizeLinear", [y, np.float32(2.0 ** (np.ceil(np.log2(gain)) - 4)), zero], y.shape, x.dtype
            )

        return self.node("DequantizeLinear", [x, np.float32(1 / 16), zero], x.shape, np.float32), back

    def weights(self, shape, like, fan_in):
        if like.dtype == np.float32:
            return self.data(shape, np.float32, fan_in**-0.5)
        return self.node("DequantizeLinear", [self.data(shape, np.int8), np.float32(1 / 64)], shape, np.float32)

    def bias(self, count, like):
        """None or one, for the latest weights."""
        return [self.data(count, np.float32)] if like.dtype == np.float32 and self.pick(0, 1) else []

    def windows(self, spatial, dilate):
        sizes = [self.between(1, min(4, extent)) for extent in spatial]
        dilations = [self.between(1, 2) if dilate and 2 * size <= extent else 1 for size, extent in zip(sizes, spatial)]
        strides = [self.pick(1, 1, 2, 3) for _ in spatial]
        pads = [self.between(0, size - 1) for size in sizes * 2]
        counts = [
            (extent + before + after - (size - 1) * dilation - 1) // stride + 1
            for extent, size, dilation, stride, before, after in zip(
                spatial, sizes, dilations, strides, pads, pads[len(sizes) :]
            )
        ]
        return counts, {"kernel_shape": sizes, "strides": strides, "pads": pads, "dilations": dilations}

    # Each of these gives a new value, or None where it does not apply to `x`.

    def conv(self, x):
        if len(x.shape) < 3 or x.dtype == np.int32 or not prod(x.shape):
            return None
        channels, (counts, window) = x.shape[1], self.windows(x.shape[2:], dilate=True)
        groups = self.pick(1, 1, channels, *(n for n in (2, 3) if channels % n == 0))
        filters = groups * (self.pick(1, 1, 2) if groups == channels > 1 else self.between(1, 20 // groups + 1))
        fan_in = channels // groups * prod(window["kernel_shape"])
        real, back = self.real(x)
        operands = [real, self.weights((filters, channels // groups, *window["kernel_shape"]), x, fan_in)]
        operands += self.bias(filters, x)
        y = self.node("Conv", operands, (x.shape[0], filters, *counts), group=groups, **window)
        return back(self.node("Relu", [y], y.shape) if self.pick(0, 1) else y, fan_in**0.5)

    def pool(self, x):
        if len(x.shape) < 3 or x.dtype == np.int32 or not prod(x.shape):
            return None
        counts, window = self.windows(x.shape[2:], dilate=False)
        if x.dtype == np.float32 and self.pick(0, 1):
            return self.node("AveragePool", [x], (*x.shape[:2], *counts), count_include_pad=self.pick(0, 1), **window)
        return self.node("MaxPool", [x], (*x.shape[:2], *counts), **window)

    def matmul(self, x):
        if not x.shape or x.dtype == np.int32 or not prod(x.shape):
            return None
        (real, back), depth, columns = self.real(x), x.shape[-1], self.between(1, 40)
        if x.dtype == np.float32 and len(x.shape) > 1 and self.pick(0, 1):
            order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
            other = self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order)
            y = self.node("MatMul", [x, other], (*x.shape[:-1], x.shape[-2]))
            return self.node("Mul", [y, np.float32(1 / depth)], y.shape)
        y = self.node("MatMul", [real, self.weights((depth, columns), x, depth)], (*x.shape[:-1], columns))
        return back(y, depth**0.5)

    def binary(self, x):
        if x.dtype in (np.int8, np.uint8):
            twins = [value for value in self.values if value.shape == x.shape and value.dtype in (np.int8, np.uint8)]
            (real, back), (other, _) = self.real(x), self.real(self.pick(x, *twins))
            return back(self.node(self.pick("Add", "Sub"), [real, other], x.shape), 2)
        ops = ("Add", "Sub", "Max", "Min", "Mul") if x.dtype == np.float32 else ("Add", "Sub", "Max", "Min")
        return self.node(self.pick(*ops), [x, self.partner(x)][:: self.pick(1, -1)], x.shape, x.dtype)

    def unary(self, x):
        if x.dtype != np.float32:
            wide = np.float32 if x.dtype == np.int32 else self.pick(np.float32, np.int32)
            y = self.node("Cast", [x], x.shape, wide, to=helper.np_dtype_to_tensor_dtype(np.dtype(wide)))
            return self.node("Mul", [y, np.float32(1 / 64)], y.shape) if wide == np.float32 else y
        return self.node(self.pick("Relu", "Tanh", "Sigmoid", "Erf", "Neg", "HardSwish"), [x], x.shape)

    def reduction(self, x):
        if not x.shape or x.dtype not in (np.float32, np.int32) or not prod(x.shape):
            return None
        if x.dtype == np.float32 and self.pick(0, 1):
            return self.node("Softmax", [x], x.shape, axis=self.between(-len(x.shape), len(x.shape) - 1))
        axes, keep = self.random.permutation(len(x.shape))[: self.between(1, len(x.shape))], self.pick(0, 1)
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape) if keep or axis not in axes]
        op = self.pick("ReduceMax", "ReduceMean" if x.dtype == np.float32 else "ReduceSum")
        return self.node(op, [x, axes], shape, keepdims=keep)

    def rearrange(self, x):
        order = self.random.permutation(len(x.shape)).tolist()
        if len(order) > 1 and self.pick(0, 1):
            return self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order)
        if not prod(x.shape):
            return None
        cut = self.between(0, len(order))
        shape = self.pick(
            (prod(x.shape[:cut]), prod(x.shape[cut:])), (1, *x.shape)[-4:] if len(order) < 4 else x.shape[::-1]
        )
        return self.node("Reshape", [x, np.array(shape, np.int64)], shape)

    def along_axis(self, x):
        if not x.shape:
            return None
        axis, kind = self.between(0, len(x.shape) - 1), self.pick("Slice", "Concat", "Pad", "Gather", "CumSum")
        extent = x.shape[axis]

        def resized(new):
            return (*x.shape[:axis], new, *x.shape[axis + 1 :])

        if kind == "Concat":
            others = [v for v in self.values if v.dtype == x.dtype and len(v.shape) == len(x.shape)]
            other = self.pick(x, *(v for v in others if v.shape == resized(v.shape[axis])))
            return self.node("Concat", [x, other], resized(extent + other.shape[axis]), axis=axis)
        if not prod(x.shape):
            return None
        if kind == "Slice":
            step, ends = self.pick(1, 1, 2, -1), sorted(self.between(0, extent) for _ in range(2))
            start, stop = ends if step > 0 else (extent - 1, -extent - 1)
            limits = [np.array([number]) for number in (start, stop, axis, step)]
            return self.node("Slice", [x, *limits], resized(len(range(extent)[start:stop:step])))
        if kind == "Pad":
            pads, mode = (
                [self.between(0, min(3, extent - 1)) for _ in range(2)],
                self.pick("constant", "reflect", "edge"),
            )
            return self.node("Pad", [x, np.array(pads), "", np.array([axis])], resized(extent + sum(pads)), mode=mode)
        if kind == "CumSum":
            return self.node("CumSum", [x, np.array(axis)], x.shape) if x.dtype == np.int32 else None
        indices = self.random.integers(-extent, extent, self.between(1, 9))
        if self.pick(0, 1):
            self.inputs[name := f"input{len(self.inputs)}"] = indices
            return self.node("Gather", [x, name], resized(len(indices)), axis=axis)
        return self.node("Gather", [x, indices], resized(len(indices)), axis=axis)

    def resize(self, x):
        if len(x.shape) != 4 or x.dtype != np.float32 or not prod(x.shape):
            return None
        shape = (*x.shape[:2], *(self.pick(extent, 2 * extent) for extent in x.shape[2:]))
        return self.node("Resize", [x, "", "", np.array(shape)], shape, mode=self.pick("nearest", "linear"))

    def branch(self, x):
        """An If on a run-time flag, whose two sides read `x` from outside."""
        if x.dtype != np.float32:
            return None
        self.inputs[flag := f"input{len(self.inputs)}"] = np.array(self.pick(True, False))
        sides = {}
        for side, op in (("then_branch", "Tanh"), ("else_branch", "Abs")):
            result = helper.make_tensor_value_info(f"{side}{len(self.nodes)}", TensorProto.FLOAT, x.shape)
            sides[side] = helper.make_graph([helper.make_node(op, [x.name], [result.name])], side, [], [result])
        return self.node("If", [flag], x.shape, x.dtype, **sides)

    def scan(self, x):
        """A recurrence along the first axis."""
        if x.dtype != np.float32 or len(x.shape) < 2 or not prod(x.shape):
            return None
        state, item, total, following, shown = (f"{part}{len(self.nodes)}" for part in ("s", "i", "t", "f", "o"))
        nodes = [("Add", [state, item], total), ("Tanh", [total], following), ("Neg", [following], shown)]
        infos = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape[1:])
            for name in (state, item, following, shown)
        ]
        body = helper.make_graph([helper.make_node(op, a, [b]) for op, a, b in nodes], "body", infos[:2], infos[2:])
        y = self.node("Scan", [self.data(x.shape[1:], np.float32), x], x.shape, x.dtype, body=body, num_scan_inputs=1)
        self.nodes[-1].output.insert(0, f"final{len(self.nodes)}")
        return y

    def first_input(self, spatial):
        rank = self.pick(3, 4, 4, 4, 5) if spatial else self.pick(1, 2, 3, 4, 4, 4, 4, 5)
        limits = {1: [300], 2: [40, 90], 3: [2, 18, 60], 4: [2, 14, 20, 20], 5: [1, 5, 6, 7, 8]}[rank]
        dtype = self.pick(np.float32, np.float32, np.int8, np.uint8)
        return self.input([self.between(1, limit) for limit in limits], dtype)

    def model(self, kinds=None, steps=None):
        self.values.append(self.first_input(spatial=bool(kinds)))
        kinds = kinds or (
            *("conv",) * 5, "pool", "matmul", "matmul", *("binary",) * 3, "unary", "unary", "reduction", "rearrange",
            "rearrange", "along_axis", "along_axis", "resize", "branch", "scan",
        )  # fmt: skip
        wanted = 1 + (steps or self.between(2, 9))
        while len(self.values) < wanted:
            x = self.values[-1] if self.random.random() < 0.7 else self.pick(*self.values)
            y = getattr(self, self.pick(*kinds))(x)
            self.values += [y] if y and prod(y.shape) <= self.max_elements else []
        read = {name for node in self.nodes for name in node.input}
        outputs = [v for v in self.values[1:] if v.name not in read or self.random.random() < 0.1] or self.values[-1:]
        return self.model_giving(outputs)

    def model_giving(self, outputs):
        def info(name, dtype, shape):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

        inputs = [info(name, array.dtype, array.shape) for name, array in self.inputs.items()]
        graph = helper.make_graph(
            self.nodes, "random", inputs, [info(v.name, v.dtype, v.shape) for v in outputs], self.constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def flags(self):
        return {
            "l1": int(2 ** self.random.uniform(8, 15)),
            "l2": self.pick(None, None, int(2 ** self.random.uniform(11, 16))),
            "objective": self.pick("cycles", "cycles", "traffic", "memory"),
            "buffering": self.pick("auto", "auto", "single", "double"),
            "target": self.pick("siracusa", "gap9"),
            "no_fuse": self.random.random() < 0.1,
        }


def fitting_plan(model, inputs, flags):
    """If the flags leave too little room, the size that the error names must do."""
    for _ in range(3):
        try:
            return tilec.plan(model, inputs=inputs, **flags)
        except tilec.FitError as error:
            flags = flags | {error.memory: error.needed_bytes}
    return tilec.plan(model, inputs=inputs, **flags)


def assert_close(outputs, expected):
    """Gives the largest tolerance that it allowed."""
    tolerances = [0.0]
    for name, wanted in expected.items():
        assert (outputs[name].shape, outputs[name].dtype) == (wanted.shape, wanted.dtype), name
        tolerances.append(2e-5 * max(1, float(np.abs(wanted).max(initial=0))) if wanted.dtype.kind == "f" else 0)
        np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=tolerances[-1], err_msg=name)
    return max(tolerances)


def check_seed(seed, folder=None, kinds=None, steps=None):
    """Compares onnxruntime with the host and, given a folder, with sanitized C."""
    generator = Generator(seed)
    model = generator.model(kinds, steps)
    expected = oracle(model, generator.inputs)
    plan = fitting_plan(model, generator.inputs, generator.flags())
    tolerance = assert_close(run_plan(plan, generator.inputs), expected)
    if folder:
        assert tolerance < 1, "integers must stay exact"
        check_in_c(plan, expected, folder, tolerance)
    return plan


def check_in_c(plan, expected, folder, tolerance):
    # One folder for each configuration of the runtime, so that make builds that only once.
    own = Path(folder) / f"{plan.schedule.target.name}-{bool(plan.summary()['l3_bytes'])}"
    check_plan_as_c(plan, expected, own, tolerance, "host", "CFLAGS=-O0")
