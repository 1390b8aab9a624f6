"""16-bit floats, 16-bit activations, weights narrower than their data, and the float functions' accuracy."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.calls import Call, Fixed, by_onnxruntime, model_of
from tests.command import tilec_command
from tests.models import model
from tests.test_chip_kernels import RISCV
from tests.test_runtime import CLANG, require, require_platform

RANDOM = np.random.default_rng(0)
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
EVERYWHERE = pytest.mark.parametrize(("platform", "target"), [("host", "siracusa"), *RISCV[1:]])


def layers_of(plan):
    return [layer for stage in plan.summary()["stages"] for layer in stage["layers"]]


def methods_of(plan):
    return {layer["method"] for layer in layers_of(plan)}


def check_on(platform, plan, expected, folder, atol=0):
    require_platform(platform, plan.schedule.target.name)
    require(*[CLANG] * (platform == "qemu"))
    check_plan_as_c(plan, expected, folder, atol, platform, *["FLOAT=zfinx"] * (platform == "qemu"))


@EVERYWHERE
@pytest.mark.usefixtures("_tuned_kernels")
def test_products_of_16_bit_floats_count_every_term_of_a_long_sum(platform, target, tmp_path):
    """Summed in 16 bits throughout, they would stop at 2,048 and at 256."""
    shapes = [(1, 5001, 6), (2, 640, 8), (5, 2560, 9), (4, 1, 4)]
    calls = [
        Call("MatMul", np.ones((rows, depth), dtype), Fixed(RANDOM.integers(0, 3, (depth, columns)).astype(dtype)))
        for dtype in HALVES.values()
        for rows, depth, columns in shapes
    ]
    proto, inputs = model_of(calls)
    sums = [(c.inputs[0].astype(float) @ c.inputs[1].value.astype(float)).astype(c.inputs[0].dtype) for c in calls]
    expected = dict(zip((output.name for output in proto.graph.output), sums))
    plan = tilec.plan(proto, inputs=inputs, target=target, l1="24k")
    assert "product" in methods_of(plan) and "reduce" not in methods_of(plan)
    np.testing.assert_equal(run_plan(plan, inputs), expected)
    check_on(platform, plan, expected, tmp_path)


@EVERYWHERE
def test_conversions_keep_subnormals_infinities_and_ties(platform, target, tmp_path):
    edges = [0, 2**-25, 1.5 * 2**-24, 2**-14, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 65519, 65520, 3e38, np.inf]
    x = np.array([*edges, *np.negative(edges)], np.float32)
    with np.errstate(over="ignore"):
        halves = [x.astype(dtype) for dtype in HALVES.values()]
    calls = [Call("Cast", x, to=10), Call("Cast", x, to=16), *(Call("Cast", half, to=1) for half in halves)]
    proto, inputs = model_of(calls)
    results = [*halves, *(half.astype(np.float32) for half in halves)]
    expected = dict(zip((output.name for output in proto.graph.output), results))
    check_on(platform, tilec.plan(proto, inputs=inputs, target=target), expected, tmp_path)


def quantised_conv(data, weights, scale):
    text = f"""({np.dtype(data).name}[1,{weights.shape[1]},7,6] x) => (y) {{
        a = DequantizeLinear (x, one) b = DequantizeLinear (w, one)
        c = Conv <pads = [1,1,1,1]> (a, b) y = QuantizeLinear (c, scale, zero) }}"""
    constants = {"one": np.ones((), np.float32), "scale": np.array(scale, np.float32), "zero": np.zeros((), data)}
    return model(text, opset=21, w=weights, **constants)


def convolved(x, weights):
    padded = np.pad(x[0].astype(np.int64), [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("chwij,fcij->fhw", windows, weights.astype(np.int64))[np.newaxis]


@EVERYWHERE
@pytest.mark.parametrize(
    ("data", "stored", "limit", "method", "bytes_each"),
    [
        (np.int16, np.int8, 128, "product-widened", 1),
        (np.int16, ml_dtypes.int4, 8, "product-packed", 1 / 2),
        (np.int8, ml_dtypes.int4, 8, "product-packed", 1 / 2),
        (np.int8, ml_dtypes.int4, 2, "product-packed", 1 / 4),
    ],
)
def test_narrow_weights_are_stored_as_they_are(data, stored, limit, method, bytes_each, platform, target, tmp_path):
    weights, top = RANDOM.integers(-limit, limit, (18, 20, 3, 3)), np.iinfo(data).max
    x = RANDOM.integers(-top, top, (1, 20, 7, 6)).astype(data)
    proto = quantised_conv(data, weights.astype(stored), 32 * limit)
    plan = tilec.plan(proto, inputs={"x": x}, target=target, l1="6k", engine="cluster")
    assert method in methods_of(plan) and not any(layer["notes"] for layer in layers_of(plan))
    assert plan.summary()["weight_bytes"] == pytest.approx(weights.size * bytes_each, abs=16)
    y = np.rint(convolved(x, weights).astype(np.float32) / (32 * limit)).clip(-top - 1, top).astype(data)
    np.testing.assert_equal(run_plan(plan, {"x": x})["y"], y)
    check_on(platform, plan, {"y": y}, tmp_path)


@EVERYWHERE
def test_a_sum_of_16_bit_activations_may_pass_32_bits(platform, target, tmp_path):
    weights, x = np.full((4, 96, 3, 3), -128, np.int8), np.full((1, 96, 7, 6), -32768, np.int16)
    assert convolved(x, weights).max() > 2**31
    plan = tilec.plan(quantised_conv(np.int16, weights, 2**18), inputs={"x": x}, target=target)
    assert "product-widened" in methods_of(plan)
    check_on(platform, plan, {"y": (convolved(x, weights) >> 18).astype(np.int16)}, tmp_path)


@EVERYWHERE
def test_floats_times_byte_weights_are_as_precise_as_floats(platform, target, tmp_path):
    weights = RANDOM.integers(-128, 128, (200, 160)).astype(np.int8)
    x = (RANDOM.standard_normal((1, 200)) * np.logspace(-4, 0, 200)).astype(np.float32)
    text = "(float[1,200] x) => (y) { real = DequantizeLinear (w, scale) y = MatMul (x, real) }"
    plan = tilec.plan(model(text, w=weights, scale=np.array(1 / 64, np.float32)), inputs={"x": x}, target=target)
    assert methods_of(plan) == {"fixed-point"} and plan.summary()["weight_bytes"] < 1.05 * weights.size
    check_on(platform, plan, {"y": (x.astype(float) @ weights / 64).astype(np.float32)}, tmp_path, 2e-6)


def test_a_recurrent_layer_keeps_its_weights_as_bytes():
    text = """(float[5,1,64] x) => (y) {
        w = DequantizeLinear (u, scale) r = DequantizeLinear (v, scale) y = GRU <hidden_size = 64> (x, w, r) }"""
    u, v = RANDOM.integers(-128, 128, (2, 1, 192, 64)).astype(np.int8)
    proto = model(text, u=u, v=v, scale=np.array(1e-3, np.float32))
    plan, inputs = tilec.plan(proto), {"x": RANDOM.standard_normal((5, 1, 64)).astype(np.float32)}
    assert plan.summary()["weight_bytes"] < 1.1 * (u.size + v.size)
    np.testing.assert_allclose(run_plan(plan, inputs)["y"], by_onnxruntime(proto, inputs)[0], 0, 1e-5)


def test_a_quantised_layer_normalization_is_one_stage_and_within_a_step(tmp_path):
    text = """(int8[30,100] x) => (y) {
        a = DequantizeLinear (x, s, z) b = LayerNormalization (a, gain, shift) y = QuantizeLinear (b, s, z) }"""
    proto = model(text, s=np.array(0.03, np.float32), z=np.array(-9, np.int8), gain=(100,), shift=(100,))
    inputs = {"x": RANDOM.integers(-128, 128, (30, 100)).astype(np.int8)}
    inputs["x"][:2] = 127  # No variance at all, and the least that there can be.
    inputs["x"][1, 0] = 126
    plan = tilec.plan(proto, inputs=inputs, l1="4k")
    errors = run_plan(plan, inputs)["y"].astype(int) - by_onnxruntime(proto, inputs)[0]
    assert len(plan.summary()["stages"]) == 1 and np.abs(errors).max() <= 1 and np.mean(errors != 0) < 0.01
    check_plan_as_c(plan, None, tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(int32[40,40] x) => (y) { y = MatMul (x, x) }", "no instruction"),
        ("(double[40,40] x) => (y) { y = Add (x, x) }", "float64 in software"),
        ("(float[40,40] x) => (y) { y = Sin (x) }", "sin in software"),
        ("(float[400] x) => (y) { y = Unique (x) }", "one core"),
        (
            "(int8[9,40] x) => (y) { a = DequantizeLinear (x, s) b = LogSoftmax (a) y = QuantizeLinear (b, s) }",
            "computed in float",
        ),
    ],
)
def test_the_plan_says_where_a_layer_is_slow(text, words, tmp_path):
    onnx.save(model(text, s=np.array(0.1, np.float32)), tmp_path / "m.onnx")
    assert words in " ".join(tilec_command("plan", tmp_path / "m.onnx", "--engine", "cluster").out.split())


FUNCTIONS = {"Exp": np.exp, "Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_float_function_is_within_eight_units_in_the_last_place(name, tmp_path):
    sizes = np.concatenate([np.geomspace(1e-30, 86.9, 10_000), np.linspace(0, 10, 10_000)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, 1e30, -1e30, np.nan]]).astype(np.float32)
    proto, inputs = model_of([Call(name, x)])
    plan = tilec.plan(proto, inputs=inputs)
    (y,) = run_plan(plan, inputs).values()
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(float))
    np.testing.assert_array_max_ulp(y[:-5], exact[:-5].astype(np.float32), 8)
    np.testing.assert_equal(y[-5:], exact[-5:])
    assert name == "Exp" or np.nanmax(np.abs(y)) == 1
    check_plan_as_c(plan, {proto.graph.output[0].name: y}, tmp_path)
