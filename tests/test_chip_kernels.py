"""The cluster's kernels against the host's, on seeded random layers.

Here only GVSoC runs the Xpulpv2 instructions; the host and QEMU run the same blocking and packing in plain C.
test_xpulp.py interprets the instructions under QEMU.
"""

import os
import re

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tilec
from harness.runs import check_plan_as_c
from tests.calls import Call, Fixed, model_of, parsed
from tests.test_runtime import CLANG, require, require_platform
from tilec.emit.project import Sample, project_files
from tilec.ir.evaluate import evaluate

pytestmark = pytest.mark.usefixtures("_tuned_kernels")
BYTES = (np.int8, np.uint8)
SEEDS = range(int(os.environ.get("KERNEL_SEEDS", "1")))
SIMULATED = [("gvsoc", "siracusa"), ("gvsoc", "gap9")]
RISCV = [("qemu", "siracusa"), ("qemu", "gap9"), *SIMULATED]


def plan_for_cores(model, inputs=None, **flags):
    return tilec.plan(model, inputs=inputs, engine="cluster", **flags)


def check_on(platform, plan, expected, folder):
    """GAP9's floats are in integer registers, under QEMU too."""
    options = []
    if (platform, plan.schedule.target.runtime) == ("qemu", "gap9"):
        require(CLANG)
        options = ["FLOAT=zfinx"]
    check_plan_as_c(plan, expected, folder, 0, platform, *options)


class Layers:
    def __init__(self, seed):
        self._random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self._random.integers(len(choices))]

    def values(self, dtype, *shape):
        if dtype == np.float32:
            return self._random.uniform(-1, 1, shape).astype(dtype)
        return self._random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def quantization(self, dtype, scale):
        return Fixed(np.array(scale, np.float32)), Fixed(self.values(dtype))

    def window(self, *, dilated=True):
        """The spatial extents of an input, and window attributes that fit it."""
        rank = self.pick(1, 2, 2, 2, 2, 3)
        sizes = (
            [self.pick(1, 2, 3, 3, 3, 3, 4, 5, 7)] * rank if rank == 2 else [self.pick(1, 2, 3) for _ in range(rank)]
        )
        sizes[0] = self.pick(sizes[0], sizes[0], sizes[0], 1, 3, 7)
        dilations = [self.pick(1, 1, 1, 2, 3) if dilated else 1 for _ in sizes]
        extents = [(k - 1) * d + self.pick(1, 2, 5, 9 if rank < 3 else 3) for k, d in zip(sizes, dilations)]
        pads = [self.pick(0, size // 2, size // 2, size - 1) for size in sizes * 2]
        strides = [self.pick(1, 1, 1, 2, 2, 3)] * rank
        attributes = {"kernel_shape": sizes, "strides": strides, "pads": self.pick(pads, pads, [0] * 2 * rank)}
        return extents, attributes | ({"dilations": dilations} if dilated else {})

    def convolution(self, groups, depth, filters):
        extents, attributes = self.window()
        x_type = self.pick(*BYTES, *BYTES, np.float32)
        w_type = x_type if x_type == np.float32 else self.pick(np.int8, np.int8, np.uint8)
        x = self.values(x_type, self.pick(1, 1, 2), groups * depth, *extents)
        w = self.values(w_type, groups * filters, depth, *attributes["kernel_shape"])
        weights, attributes["group"] = self.pick(Fixed(w), Fixed(w), Fixed(w), w), groups
        if x_type == np.float32:
            return Call("Conv", x, weights, Fixed(self.values(x_type, len(w))), **attributes)
        if self.pick(True, False, False):
            return Call("ConvInteger", x, weights, Fixed(self.values(x_type)), **attributes)
        scales = Fixed(self._random.uniform(0.01, 0.02, len(w)).astype(np.float32)), Fixed(np.zeros(len(w), w_type))
        given = x, *self.quantization(x_type, 0.1), weights, *scales, *self.quantization(x_type, 0.2 * w[0].size ** 0.5)
        return Call("QLinearConv", *given, Fixed(self.values(np.int16, len(w)).astype(np.int32)), **attributes)

    def conv(self):
        return self.convolution(self.pick(1, 1, 1, 2), self.pick(1, 3, 4, 8, 13, 16), self.pick(2, 4, 7, 16, 37))

    def depthwise(self):
        return self.convolution(self.pick(3, 8, 17), 1, self.pick(1, 1, 1, 2))

    def matmul(self):
        rows, depth, columns = self.pick(1, 1, 2, 9, 33), self.pick(3, 4, 27, 64, 301, 520), self.pick(1, 5, 16, 70)
        batch = self.pick((), (), (3,))
        if self.pick(True, False, False):
            flips = {"transA": self.pick(0, 1), "transB": self.pick(0, 1)}
            a = self.values(np.float32, *(rows, depth)[:: 1 - 2 * flips["transA"]])
            b = self.values(np.float32, *(depth, columns)[:: 1 - 2 * flips["transB"]])
            return Call("Gemm", a, self.pick(b, Fixed(b)), self.values(np.float32, columns), **flips)
        a = self.values(self.pick(*BYTES), *batch, rows, depth)
        b = self.values(self.pick(*BYTES), *self.pick((), batch), depth, columns)
        return Call("MatMulInteger", a, self.pick(b, Fixed(b)))

    def pool(self):
        extents, attributes = self.window(dilated=False)
        kind, dtype = self.pick(("MaxPool", np.int8), ("MaxPool", np.uint8), *[(k, np.float32) for k in POOLS])
        if self.pick(True, False, False):
            attributes = {"kernel_shape": extents}
        return Call(kind, self.values(dtype, 1, self.pick(3, 8, 36), *extents), **attributes)

    def other(self):
        dtype = self.pick(*BYTES, np.int16, np.int32, np.float32)
        x, floats = self.values(dtype, 5, self.pick(3, 40), 11), self.values(np.float32, 7, self.pick(5, 160))
        return self.pick(
            Call("Add", x, self.values(dtype, *self.pick(x.shape, (11,), (5, 1, 1)))),
            Call("Transpose", x, perm=[2, 0, 1]),
            Call("ReduceMax", x.astype(self.pick(np.int8, np.int32)), [self.pick(0, 1, 2)]),
            Call("QuantizeLinear", floats, *self.quantization(self.pick(*BYTES), 0.0037)),
            Call(self.pick("Softmax", "Round", "Floor", "Ceil"), floats * 8),
        )


POOLS = ("MaxPool", "AveragePool")
KERNELS = {"conv": "product", "depthwise": "window", "matmul": "product", "pool": "window", "other": "map"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("platform", "target", "l1"),
    [*((*machine, "64k") for machine in RISCV), *((*machine, "1500") for machine in [RISCV[0], *SIMULATED])],
)
@pytest.mark.parametrize("kind", KERNELS)
def test_random_layers_match_the_host(kind, platform, target, l1, seed, tmp_path):
    require_platform(platform, target)
    layers = Layers([seed, *f"{platform}{l1}".encode()])
    model, inputs = model_of([getattr(layers, kind)() for _ in range(10)])
    check_on(platform, plan_for_cores(model, inputs, target=target, l1=l1), None, tmp_path)
    assert re.search(rf"void {KERNELS[kind]}_\d", (tmp_path / "network_kernels.h").read_text())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("platform", "target"), [("host", "siracusa"), *SIMULATED])
@pytest.mark.parametrize("kind", KERNELS)
def test_tiles_of_any_shape_match_the_host(kind, platform, target, seed, tmp_path):
    """The planner avoids awkward tiles, so these are pinned: single rows, ragged edges and split reductions."""
    require_platform(platform, target)
    layers = Layers([seed, *platform.encode()])
    model, inputs = model_of([getattr(layers, kind)() for _ in range(6)])
    timeline = plan_for_cores(model, inputs, target=target, no_fuse=True).planned.timeline
    pins = {
        timeline.names[layer]: {
            loop.name: layers.pick(loop.extent, loop.extent, -(-loop.extent // 2), -(-loop.extent // 12))
            for loop in layer.loops
        }
        for layer in timeline.layers
    }
    check_on(platform, plan_for_cores(model, inputs, target=target, no_fuse=True, tile=pins), None, tmp_path)


@pytest.mark.parametrize("kind", KERNELS)
def test_every_variable_and_argument_has_a_name(kind):
    layers = Layers(0)
    calls = [getattr(layers, kind)() for _ in range(6)]
    model, inputs = model_of([*calls, Call("TopK", layers.values(np.float32, 3, 9), [2], outputs=2)])
    kernels, schedule = emitted(plan_for_cores(model, inputs, l1="4k"))
    assert not re.findall(r"\b(?:[vper]|count|number|in|out)\d+\w*", kernels)
    for function, declared in re.findall(r"TC_FUNCTION \w+ (\w+)\(int32_t core,(.*?)\) {", kernels, re.DOTALL):
        arguments = re.search(rf"\b{function}\(core,(.*?);", schedule, re.DOTALL)[1]
        assert re.findall(r"/\* (\w+) \*/", arguments) == re.findall(r"(\w+)(?:,|$)", declared)


def test_layers_share_a_kernel_whatever_their_axes_and_tensors_are_called():
    text = """g (float[1,3,4,5] secret, float[6,7,8] b) => (float[1,3,4,5] y, float[6,7,8] z) {
        y = Relu(secret)
        z = Relu(b)
    }"""
    kernels, schedule = emitted(plan_for_cores(parsed(text)))
    assert kernels.count("TC_FUNCTION") == 1 and "/* For relu1, relu2. */" in kernels
    assert "int32_t loop2_count" in kernels and "secret" not in kernels + re.sub('".*"', "", schedule)
    alone, _ = emitted(plan_for_cores(parsed("g (float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Relu(x) }")))
    assert "int32_t w_count" in alone


@pytest.mark.parametrize("name", ["FLOAT16", "BFLOAT16"])
def test_a_kernel_takes_parameters_of_types_that_c_lacks(name, tmp_path):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
    x, fill = np.arange(24).reshape(1, 1, 4, 6).astype(dtype), Fixed(np.array(2.5, dtype))
    padded, pooled = (
        Call("Pad", x, [0, 0, 1, 2, 0, 0, 0, 1], fill),
        Call("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    )
    model, inputs = model_of([padded, pooled, Call("Mul", x, fill)])
    check_plan_as_c(plan_for_cores(model, inputs), None, tmp_path, 0)


def emitted(plan):
    """The kernels and the schedule, without a run on the host."""
    inputs = plan.sample_inputs()
    files = project_files(plan.schedule, "network", Sample(inputs, evaluate(plan.graph, inputs), None), None)
    return files["network_kernels.h"].decode(), files["network_schedule.c"].decode()


@pytest.mark.parametrize(("platform", "target"), RISCV)
def test_division_by_a_fixed_number_gives_the_bits_of_a_real_division(platform, target, tmp_path):
    require_platform(platform, target)
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, 2000, np.uint32).view(np.float32)
    x = np.concatenate([random.normal(size=2000), [0, -0.0, np.inf, 1e-45]], dtype=np.float32)
    x = np.concatenate([x, any_bits[~np.isnan(any_bits)]])
    divisors = np.array([3, 0.1, -255, 2 - 2**-23, 1e-12, 1e-30, 1e38], np.float32)
    with np.errstate(all="ignore"):
        given, real = [x / divisor for divisor in divisors], "Identity(q{n})"
    if (platform, target) == ("gvsoc", "gap9"):  # Its divider rounds some underflows up, so it is its own measure.
        given, real = [np.full_like(x, divisor) for divisor in divisors], "Div(x, q{n})"
    # Floats pass within a tolerance, so the model itself compares them.
    names = range(len(divisors))
    inputs = {"x": x} | {f"d{n}": np.asarray(divisors[n]) for n in names} | {f"q{n}": given[n] for n in names}
    declared = ", ".join(f"float{list(value.shape) or ''} {name}" for name, value in inputs.items())
    nodes = " ".join(f"y{n} = Div(x, d{n}) r{n} = {real.format(n=n)} same{n} = Equal(y{n}, r{n})" for n in names)
    model = parsed(f"g ({declared}) => ({', '.join(f'bool[{x.size}] same{n}' for n in names)}) {{ {nodes} }}")
    expected = {f"same{n}": np.ones(x.size, bool) for n in names}
    check_on(platform, plan_for_cores(model, inputs, target=target), expected, tmp_path)
    assert "tc_divide" in (tmp_path / "network_kernels.h").read_text()


@pytest.mark.parametrize(("platform", "target"), RISCV)
def test_floats_meet_weights_that_stay_bytes(platform, target, tmp_path):
    require_platform(platform, target)
    layers = Layers(0)
    model = parsed("""g (float[6,27] a, float[1,27] b) => (float[6,9] y, float[1,9] z) <float scale = {0.1}> {
        real = DequantizeLinear(w, scale)
        y = MatMul(a, real)
        z = MatMul(b, real)
    }""")
    model.graph.initializer.append(numpy_helper.from_array(layers.values(np.int8, 27, 9), "w"))
    inputs = {"a": layers.values(np.float32, 6, 27), "b": layers.values(np.float32, 1, 27)}
    check_on(platform, plan_for_cores(model, inputs, target=target), None, tmp_path)
    assert {"tc_block_i8", "tc_vector_i8"} <= set(re.findall(r"\w+", (tmp_path / "network_kernels.h").read_text()))
