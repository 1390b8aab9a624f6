"""Sums that pass int32, lose their small terms or drift, against the same arithmetic in doubles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.models import model
from tilec.frontend.model_inputs import InputSettings
from tilec.frontend.reach import Reach
from tilec.ir.evaluate import evaluate
from tilec.readers.onnx.reading import read_graph

INT32_MAX = 2**31 - 1
RANDOM = np.random.default_rng(0)


def quantized(real, scale, zero, dtype=np.int8):
    return np.clip(np.rint(real / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)


def evaluated(proto, **inputs):
    return evaluate(read_graph(proto, InputSettings()), inputs)["y"]


def assert_within_a_step(proto, inputs, expected, folder):
    plan = tilec.plan(proto, inputs=inputs, l1="16k")
    outputs = run_plan(plan, inputs)
    np.testing.assert_allclose(outputs["y"].astype(int), expected, rtol=0, atol=1)
    check_plan_as_c(plan, outputs, folder)


@given(arrays(np.int64, 3, elements=st.integers(-255, 255)), st.integers(-255, 0), st.integers(0, 255))
def test_reach_is_the_range_of_a_sum_over_all_extreme_data(weights, low, high):
    sums = np.stack(np.meshgrid(*[[low, high]] * 3), -1) @ weights
    reach = (Reach(weights, weights) * Reach(np.array(low), np.array(high))).summed((3,), [0])
    assert (reach.low.item(), reach.high.item()) == (sums.min(), sums.max())


BIASED = {
    "Gemm": "p = Gemm <transB = 1> (f, v, c) y = QuantizeLinear (p, t, z)",
    "MatMul": "u = Transpose (v) m = MatMul (f, u) p = Add (c, m) y = QuantizeLinear (p, t, z)",
    "Conv": "g = Unsqueeze (f, two) u = Unsqueeze (v, two) p = Conv (g, u, c) y = QuantizeLinear (p, t, z)",
    "ConvTranspose": """g = Unsqueeze (f, two) r = Transpose (v) u = Unsqueeze (r, two) p = ConvTranspose (g, u, c)
        y = QuantizeLinear (p, t, z)""",
    "QLinearConv": "g = Unsqueeze (x, two) u = Unsqueeze (w, two) y = QLinearConv (g, s, xz, u, ws, z, t, z, b)",
    "QGemm": "y = com.microsoft.QGemm <transB = 1> (x, s, xz, w, ws, z, b, t, z)",
}


def biased(form, bias):
    """Channel 0 sums to 4 * 255 * 100 at most, and channel 1 to as little as minus that."""
    scales = np.float32([2e-8, 2e-8])
    proto = model(
        f"""(int8[1,4] x) => (y) {{
            f = DequantizeLinear (x, s, xz)
            v = DequantizeLinear <axis = 0> (w, ws)
            c = DequantizeLinear <axis = 0> (b, bs)
            {BIASED[form]}
        }}""",
        **{"s": np.float32(0.02), "xz": np.int8(-128), "t": np.float32(0.01), "z": np.int8(0), "two": np.array([2])},
        **{"w": np.int8([[100] * 4, [-100] * 4]), "ws": scales, "b": np.int32(bias), "bs": scales * np.float32(0.02)},
    )
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


@pytest.mark.parametrize("form", BIASED)
def test_a_bias_at_the_end_of_int32_keeps_its_sign(form):
    y = evaluated(biased(form, [INT32_MAX, -INT32_MAX - 1]), x=np.full((1, 4), 127, np.int8))
    assert y.ravel().tolist() == [86, -86]  # 2^31 * 0.02 * 2e-8 / 0.01


def test_a_huge_bias_is_right_on_the_host_and_as_c(tmp_path):
    inputs = {"x": np.full((1, 4), 127, np.int8)}
    assert_within_a_step(biased("Gemm", [INT32_MAX, -INT32_MAX]), inputs, [[86, -86]], tmp_path)


@pytest.mark.parametrize(("room", "added_as"), [(102_000, np.int32), (101_999, np.float32)])
def test_a_bias_stays_an_integer_exactly_as_long_as_it_fits(room, added_as):
    (layer,) = read_graph(biased("Gemm", [INT32_MAX - room, 0]), InputSettings()).nodes
    last_sum_of_operands = [x for x in layer.spelled_out.result.find("add") if x.args[1].op == "input"][-1]
    assert (layer.term.dtype, last_sum_of_operands.dtype) == (np.int32, added_as)


@pytest.mark.parametrize(("depth", "dtype"), [(33_025, np.int32), (33_026, np.int64)])
@pytest.mark.parametrize("product", ["MatMulInteger", "ConvInteger"])
def test_a_zero_point_from_run_time_counts_as_a_byte(product, depth, dtype):
    """Data less such a zero point reaches 255 either way, and 33,025 * 255 * 255 just fits int32."""
    ones = (1, 1) * (product == "ConvInteger")
    weights = np.full((4, depth, *ones) if ones else (depth, 4), 255, np.uint8)
    text = f"(float{[1, depth, *ones]} x) => (y) {{ q, s, z = DynamicQuantizeLinear (x)  y = {product} (q, w, z) }}"
    layers = read_graph(model(text, w=weights), InputSettings()).nodes
    assert {layer.term.dtype for layer in layers if layer.term is not None and layer.reducer == "add"} == {
        np.dtype(dtype)
    }


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "product"),
    [((2, 70_000), (70_000, 3), "MatMul"), ((1, 7_800, 3, 3), (3, 7_800, 3, 3), "Conv")],
)
@pytest.mark.parametrize("constant", [True, False])
def test_a_product_past_int32_is_right(x_shape, w_shape, product, constant, tmp_path):
    x, w = RANDOM.integers(250, 256, x_shape).astype(np.uint8), RANDOM.integers(0, 4, w_shape).astype(np.uint8)
    declared = f"uint8{list(x_shape)} x" + ("" if constant else f", uint8{list(w_shape)} w")
    proto = model(
        f"""({declared}) => (y) {{
            f = DequantizeLinear (x, s)  v = DequantizeLinear (w, s, wz)  p = {product} (f, v)
            y = QuantizeLinear (p, t, z)
        }}""",
        **{"s": np.float32(0.01), "wz": np.uint8(200), "t": np.float32(3000), "z": np.int8(0)},
        **({"w": w} if constant else {}),
    )
    centred = w.astype(float) - 200
    sums = x @ centred if product == "MatMul" else np.tensordot(x, centred, [(1, 2, 3)] * 2)[..., None, None]
    assert (sums < -INT32_MAX).all()
    assert_within_a_step(proto, {"x": x} | ({} if constant else {"w": w}), quantized(sums * 1e-4, 3000, 0), tmp_path)


@pytest.mark.parametrize("mean", ["GlobalAveragePool", "AveragePool <kernel_shape = [3000, 3000]>"])
def test_a_mean_of_bytes_past_int32_is_right(mean):
    text = f"(uint8[1,1,3000,3000] x) => (y) {{ f = DequantizeLinear (x, s) m = {mean} (f) y = QuantizeLinear (m, s) }}"
    assert evaluated(model(text, s=np.float32(0.1)), x=np.full((1, 1, 3000, 3000), 251, np.uint8)).item() == 251


def softmax(shape, axis, scale, zero):
    proto = model(
        f"""(int8{list(shape)} x) => (y) {{
            f = DequantizeLinear (x, s)  p = Softmax <axis = {axis}> (f)  y = QuantizeLinear (p, t, z)
        }}""",
        21,
        **{"s": np.float32(0.1), "t": np.float32(scale), "z": zero},
    )

    def expected(x):
        terms = np.exp(x * float(np.float32(0.1)))
        return quantized(terms / terms.sum(axis, keepdims=True), float(np.float32(scale)), int(zero), zero.dtype)

    return proto, expected


@pytest.mark.parametrize("length", [2, 100, 2_000, 2_100, 10_000, 50_257, 300_000])
@pytest.mark.parametrize(("scale", "zero"), [(1 / 256, np.int8(-128)), (1e-11, np.uint8(0)), (2**-16, np.uint16(0))])
def test_softmax_is_within_a_step_at_any_length_and_scale(length, scale, zero):
    """Each row is one large value among equal small ones, whose roundings all err to one side."""
    x = np.repeat(np.arange(-128, 127, 12, dtype=np.int8)[:, None], length, 1)
    x[:, 1] = 127
    proto, expected = softmax(x.shape, 1, scale, zero)
    np.testing.assert_allclose(evaluated(proto, x=x).astype(int), expected(x), rtol=0, atol=1)


def test_a_long_softmax_along_an_inner_axis_is_right_on_the_host_and_as_c(tmp_path):
    x = RANDOM.integers(0, 14, (2, 30_011, 3)).astype(np.int8)
    x[:, 7] = 127
    proto, expected = softmax(x.shape, 1, 1 / 256, np.int8(-128))
    assert_within_a_step(proto, {"x": x}, expected(x), tmp_path)


FLOAT_SUMS = {
    "GlobalAveragePool (x)": lambda x: x.mean((2, 3), keepdims=True),
    "ReduceSum (x, axes)": lambda x: x.sum((1, 2), keepdims=True),
    "ReduceL2 (x)": lambda x: np.sqrt(np.square(x).sum(keepdims=True)),
    "AveragePool <kernel_shape = [211, 222]> (x)": lambda x: np.stack(
        [x[..., :-1].mean((2, 3)), x[..., 1:].mean((2, 3))], -1
    )[:, :, None],
    "Conv (x, w)": lambda x: np.repeat(x.sum(keepdims=True) * float(np.float32(0.7)), 2, 1),
}


@pytest.mark.parametrize("node", FLOAT_SUMS)
def test_a_long_float_sum_does_not_drift(node, tmp_path):
    x = (RANDOM.integers(178, 180, (1, 5, 211, 223)) / 255).astype(np.float32)  # Prime sizes leave a last block.
    constants = {"axes": np.array([1, 2])} | ({"w": np.full((2, 5, 211, 223), 0.7, np.float32)} if "w" in node else {})
    plan = tilec.plan(model(f"(float[1,5,211,223] x) => (y) {{ y = {node} }}", **constants), inputs={"x": x}, l1="16k")
    expected = FLOAT_SUMS[node](x.astype(np.float64))
    np.testing.assert_allclose(run_plan(plan, {"x": x})["y"], expected, rtol=1e-5)
    check_plan_as_c(plan, {"y": expected}, tmp_path)


def test_adding_in_blocks_leaves_the_other_layers_their_ids():
    proto = model("(float[1,10007] x) => (y) { a = MatMul (x, v) y = MatMul (a, w) }", v=(10007, 8), w=(8, 3))
    layers = [layer for stage in tilec.plan(proto).summary()["stages"] for layer in stage["layers"]]
    assert sorted(layer["id"] for layer in layers) == ["matmul1", "matmul2", "total1", "total2"]
