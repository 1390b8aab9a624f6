"""QONNX, the requantisations of NEMO and QuantLab, and a BatchNormalization in a quantised layer."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilec
from harness.runs import check_as_c, run_on_host
from tests.calls import Call, Fixed, by_onnxruntime, floats, integers, model_of
from tests.models import model
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.evaluate import evaluate
from tilec.ir.expr import NAMED_FORM
from tilec.ir.requantization import FloatMultiplier, IntegerShift
from tilec.readers.onnx.reading import read_graph

qonnx = partial(Call, domain="qonnx.custom_op.general")
real = partial(np.array, dtype=np.float32)
QUARTERS = np.arange(-80, 80, dtype=np.float32).reshape(2, -1) / 8  # At a scale of 0.5, with every kind of tie.
ROUNDINGS = {
    "ROUND": np.rint,
    "floor": np.floor,
    "CEIL": np.ceil,
    "DOWN": np.trunc,
    "UP": lambda x: np.sign(x) * np.ceil(abs(x)),
    "HALF_UP": lambda x: np.sign(x) * np.floor(abs(x) + 0.5),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(abs(x) - 0.5),
}


def graph_of(proto, **types):
    return read_graph(proto, InputSettings(types={name: np.dtype(kind) for name, kind in types.items()}))


def result_of(call):
    proto, inputs = model_of([call])
    return next(iter(evaluate(graph_of(proto), inputs).values()))


def products(graph):
    return [node for node in graph.nodes if node.term is not None and node.term.op == "mul"]


def factor_types(graph):
    return [[layer.inputs[x.value].dtype.name for x in layer.term.find("input")] for layer in products(graph)]


def named_forms(graph):
    return [type(form.value) for layer in products(graph) for form in layer.result.find(NAMED_FORM)]


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize(
    ("bits", "signed", "narrow", "low", "high"),
    [
        (4, 1, 0, -8, 7),
        (2, 1, 1, -1, 1),
        (3, 0, 1, 0, 6),
        (1, 0, 0, 0, 1),
        (12, 1, 0, -2048, 2047),
        (32, 0, 0, 0, 2**32),
    ],
)
def test_quant_rounds_and_clamps_as_specified(mode, bits, signed, narrow, low, high):
    attributes = {"rounding_mode": mode, "signed": signed, "narrow": narrow}
    for scale, zero in [(0.5, 0.0), (0.5, 1.0), (0.5, 2.0), (0.5, 0.5), ([[0.5], [0.25]], [[0.0], [1.0]])]:
        expected = (ROUNDINGS[mode](np.clip(QUARTERS / real(scale) + real(zero), low, high)) - zero) * scale
        for name, x in (("Quant", QUARTERS), ("IntQuant", Fixed(QUARTERS))):
            np.testing.assert_array_equal(result_of(qonnx(name, x, scale, zero, float(bits), **attributes)), expected)


def test_one_signed_bit_is_bipolar():
    for call in (qonnx("BipolarQuant", QUARTERS, 0.5), qonnx("Quant", QUARTERS, 0.5, 0.0, 1.0, signed=1)):
        np.testing.assert_array_equal(result_of(call), np.where(QUARTERS >= 0, 0.5, -0.5))


def test_both_versions_of_trunc():
    levels = np.rint(QUARTERS / 0.25 + 4)
    first = result_of(qonnx("Trunc", QUARTERS, 0.25, 4.0, 7.0, 5.0))
    np.testing.assert_array_equal(first, (np.floor(levels / 4) - 4) * 0.25)
    second = result_of(qonnx("Trunc", QUARTERS, 0.25, 4.0, 7.0, 1.0, 3.0, signed=0, rounding_mode="ROUND"))
    np.testing.assert_array_equal(second, np.rint(np.clip(levels / 4, 0, 7)) - 1)


def test_a_qonnx_network_multiplies_bytes():
    constants = {"half": 0.5, "zero": 0, "two": 2, "four": 4, "six": 6, "wide": 32, "steps": [[0.125]] * 5}
    proto = model(
        """(float[4, 8] x) => (float[4, 3] y) {
            a = Quant (x, half, zero, four)
            w = Quant <narrow = 1> (w1, steps, zero, two)
            bias = Quant (b1, half, zero, wide)
            b = Gemm <transB = 1> (a, w, bias)
            c = Relu (b)
            d = Quant <signed = 0> (c, half, zero, six)
            e = Trunc (d, half, zero, six, four)
            v = BipolarQuant (w2, half)
            y = MatMul (e, v)
        }""",
        w1=(w1 := floats(5, 8)),
        b1=(b1 := floats(5)),
        w2=(w2 := floats(5, 3)),
        **{name: real(value) for name, value in constants.items()},
    )
    x, graph = floats(4, 8, low=-6, high=6), graph_of(proto)
    hidden = np.clip(np.rint(x * 2), -8, 7) / 2 @ np.clip(np.rint(w1.T * 8), -1, 1) / 8 + np.rint(b1 * 2) / 2
    expected = np.clip(np.rint(hidden * 2), 0, 63) // 4 / 2 @ np.where(w2 >= 0, 0.5, -0.5)
    np.testing.assert_array_equal(evaluate(graph, {"x": x})["y"], expected)
    assert factor_types(graph) == [["int8", "int8"]] * 2
    assert not any(layer.source.notes for layer in graph.nodes)


QUANTLAB = """a = Mul <mult_bits = 32> (total, k)
    b = Add <add_bits = 32> (a, offset)
    c = Div (b, d)
    e = Floor (c)"""
NEMO = """a = Mul (k, total)
    b = Add (a, offset)
    wide = Cast <to = 7> (b)
    scaled = Mul (wide, m)
    c = Div (scaled, d)
    e = Cast <to = 1> (c)"""


def requantized(ending, w, k, offset, d, m=1, low=0, high=255):
    """Gives the model of one pointwise Conv, its input and, from Python's integers, its output."""
    x = integers(1, w.shape[1], 16, 16, high=256)
    x[0, :, 0, : len(w)], x[0, :, 1, : len(w)] = 255 * (w.T > 0), 255 * (w.T < 0)  # Each channel's extreme sums.
    x[0, :, 8:] //= 32
    k, offset = (real(values).reshape(-1, 1, 1) for values in (k, offset))
    proto = model(
        f"""(float{list(x.shape)} x) => (float[1, {len(w)}, 16, 16] y) {{
            total = Conv (x, w)
            {ending}
            y = Clip <min = {low}.0, max = {high}.0> (e)
        }}""",
        10,
        **{"w": real(w)[..., None, None], "k": k, "offset": offset, "m": np.array(m)},
        d=real(d) if ending is QUANTLAB else np.array(d),
    )
    value = (np.einsum("mc,nchw->nmhw", w, x) * k.astype(int) + offset.astype(int)) * m
    quotient = value // d if ending is QUANTLAB else np.sign(value) * (abs(value) // d)
    return proto, {"x": x.astype(np.uint8)}, np.clip(quotient, low, high)


def per_channel(limit):
    return st.lists(st.integers(-limit, limit), min_size=3, max_size=3)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.sampled_from([QUANTLAB, NEMO]),
    per_channel(3) | per_channel(2047) | per_channel(2**22),
    per_channel(2**12) | per_channel(2**36),
    st.sampled_from([1, 3, 255, 1000, 4096, 2**19, 2**23 - 1, 2**24 - 1, 2**24, 2**30]),
    st.integers(1, 60),
    st.sampled_from([(0, 255), (0, 15), (-128, 127), (-1, 1), (3, 200), (0, 65535)]),
)
def test_a_requantisation_is_exact_for_any_constants(ending, k, offset, d, m, limits):
    w = np.random.default_rng(0).integers(-128, 128, (3, 20))
    proto, inputs, expected = requantized(ending, w, k, offset, d, m if ending is NEMO else 1, *limits)
    np.testing.assert_array_equal(evaluate(graph_of(proto, x="uint8"), inputs)["y"], expected)


@pytest.mark.parametrize(("k", "forms"), [(1000, [IntegerShift]), (50_000, [])], ids=["fits", "could wrap"])
def test_the_accelerators_ending_is_used_only_where_no_sum_wraps(k, forms):
    w = integers(4, 64, low=-20, high=20)
    w[0, 0] = 127  # By the largest weight alone, neither would fit.
    graph = graph_of(requantized(QUANTLAB, w, [k * 2] * 4, [5] * 4, 2**19)[0], x="uint8")
    assert named_forms(graph) == forms
    assert factor_types(graph) == [["uint8", "int8"]] and graph.outputs["y"].buffer.dtype == np.uint8


def test_nemo_past_32_bits_on_the_host_and_as_c(tmp_path):
    w = integers(4, 64, low=-128, high=128)
    proto, inputs, expected = requantized(NEMO, w, [2047, -900, 0, 96], [-(10**6), 10**7, 10**7, 0], 2**24 - 1, 55)
    flags = {"input_type": {"x": "uint8"}, "l1": "4k"}
    np.testing.assert_array_equal(run_on_host(proto, inputs, **flags)["y"], expected)
    check_as_c(proto, inputs, {"y": expected}, tmp_path, **flags)


def test_a_requantised_average_is_bytes_and_joins_real_numbers():
    text = """(float[1, 2, 4, 4] x) => (float[1, 2, 1, 1] y, float[1, 4, 1, 1] both) {
        mean = GlobalAveragePool (x)
        a = Floor (mean)
        y = Clip <min = 0.0, max = 127.0> (a)
        both = Concat <axis = 1> (y, mean)
    }"""
    proto, x = model(text, 10), integers(1, 2, 4, 4, high=256, dtype=np.uint8)
    outputs = evaluate(graph_of(proto, x="uint8"), {"x": x})
    assert outputs["y"].dtype.itemsize == 1
    np.testing.assert_array_equal(outputs["both"], by_onnxruntime(proto, {"x": real(x)})[1])


@pytest.mark.parametrize(("kind", "low"), [("uint8", 0), ("int8", -128)])
def test_quantlabs_add_requantises_its_operands_and_its_sum(kind, low):
    stages = {"in1": (1, 700, 256, 9), "in2": (0, 5, 0, 0), "out": (1, 3, -40, 2)}
    attributes = {
        f"{stage}_{n}": x for stage, row in stages.items() for n, x in zip(("rq", "mul", "add", "shift"), row)
    }
    attributes |= {f"{stage}_n_levels": 256 for stage in stages}
    a, b = (integers(200, low=low, high=low + 256) for _ in "ab")
    proto, inputs = model_of([Call("Add", real(a), real(b), add_bits=8, **attributes)], 10)
    expected = np.clip((np.clip(a * 700 + 256 >> 9, low, low + 255) + b) * 3 - 40 >> 2, low, low + 255)
    outputs = evaluate(graph_of(proto, **dict.fromkeys(inputs, kind)), inputs)
    np.testing.assert_array_equal(outputs["Add0_out0"], expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (qonnx("Quant", QUARTERS, 0.5, 0.0, 4.0, rounding_mode="STOCHASTIC"), "STOCHASTIC"),
        (qonnx("Quant", QUARTERS, 0.5, 0.0, 2.5), "bit width"),
        (Call("Mul", real([1]), [2.0], mult_bits=32, out_shift=2), "out_shift"),
        (Call("Add", real([1]), real([2]), in1_rq=1), "in1_mul"),
    ],
)
def test_what_is_not_honoured_is_refused(call, words):
    with pytest.raises(tilec.ModelError, match=words):
        result_of(call)


@pytest.mark.parametrize(
    ("between", "weight_scale", "forms"),
    [
        ("m = Identity (c)", 0.001, [FloatMultiplier]),
        ("m = Identity (c)", 0.01, []),
        ("q = QuantizeLinear (c, s, z)\n m = DequantizeLinear (q, s, z)", 0.001, [FloatMultiplier]),
    ],
    ids=["in the bias", "too coarse for the bias", "after a quantiser"],
)
def test_batch_normalization_joins_a_quantised_conv(between, weight_scale, forms):
    proto = model(
        f"""(int8[1, 8, 12, 12] x) => (int8[1, 6, 10, 10] y) {{
            a = DequantizeLinear (x, s, z)
            k = DequantizeLinear (w, ws)
            c = Conv (a, k)
            {between}
            n = BatchNormalization <epsilon = 0.1> (m, gain, shift, mean, variance)
            r = Relu (n)
            y = QuantizeLinear (r, s, z)
        }}""",
        **{"s": real(0.05), "z": np.array(-20, np.int8), "ws": real(weight_scale)},
        **{name: floats(6) for name in ("gain", "shift", "mean")},
        w=integers(6, 8, 3, 3, low=-127, high=128, dtype=np.int8),
        variance=floats(6, low=0.5),
    )
    inputs, graph = {"x": integers(1, 8, 12, 12, low=-60, high=20, dtype=np.int8)}, graph_of(proto)
    errors = abs(evaluate(graph, inputs)["y"].astype(int) - by_onnxruntime(proto, inputs)[0])
    assert errors.max() <= 1 and errors.mean() < 0.01
    (layer,) = (node for node in graph.nodes if node.source.op_types != ("Copy",))
    assert named_forms(graph) == forms and not layer.result.find("div") and not layer.source.notes
