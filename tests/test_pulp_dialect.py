"""The PULP dialect: Deeploy's golden vectors, and plain NumPy for the operators that have none."""

import os
from math import isqrt

import numpy as np
import onnx
import pytest

import tilec
from harness.runs import check_as_c, check_plan_as_c, run_on_host, run_plan
from tests.calls import Call, Fixed, floats, integers, model_of, parsed
from tests.cases import parameters
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import ModelError, TilecError
from tilec.ir.evaluate import evaluate
from tilec.readers.onnx.reading import read_graph

L1 = "2k"
EVERY_BUILD = bool(os.environ.get("TILEC_EVERY_BUILD"))


@pytest.mark.parametrize("l1", ["64k", "16k"] if EVERY_BUILD else ["16k"])
@pytest.mark.parametrize("case", parameters("pulp"))
def test_golden_case(case, l1, tmp_path):
    """By default only the integer cases are also built as C; TILEC_EVERY_BUILD=1 builds all, at both sizes."""
    plan = tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, l1=l1)
    case.check(run_plan(plan, case.inputs))
    if EVERY_BUILD or case.atol == 0:
        check_plan_as_c(plan, case.outputs, tmp_path, case.atol)


@pytest.mark.parametrize("case", parameters("pulp", lambda name: "MLPerf" in name or name.endswith("INT8-microLlama1")))
def test_golden_model_computes_in_32_bits(case):
    graph = read_graph(onnx.load(case.model), InputSettings(samples=case.inputs))
    assert max(part.dtype.itemsize for layer in graph.nodes for part in layer.result.walk()) == 4


def int8(*shape):
    return integers(*shape, low=-128, high=128)


def node(op_type, data, *constants, **attributes):
    """As QuantLib writes it: every tensor is declared float32."""
    inputs = [np.float32(x) for x in data] + [Fixed(np.float32(x)) for x in constants]
    return Call(op_type, *inputs, **attributes)


def check(pairs, tmp_path):
    model, inputs = model_of([call for call, _ in pairs], 13)
    expected = {info.name: np.asarray(wanted) for info, (_, wanted) in zip(model.graph.output, pairs, strict=True)}
    outputs = run_on_host(model, inputs, l1=L1)
    for name, wanted in expected.items():
        assert len(np.unique(wanted)) > 2, f"{name} is too plain to show a fault"
        np.testing.assert_array_equal(outputs[name], wanted, err_msg=name)
    check_as_c(model, inputs, outputs, tmp_path, l1=L1)


def saturate(x, signed=True):
    return np.clip(x, -128, 127) if signed else np.clip(x, 0, 255)


def requantize(x, mul, add, div, signed=True):
    return saturate((x * mul + add + div // 2) // div, signed)


def softmax(x, a=1, b=86, c=3888, log2=64):
    halvings, rest = np.divmod(x.max(-1, keepdims=True) - x, log2)
    weights = (a * (b - rest) ** 2 + c) >> np.minimum(halvings, 63)
    return weights * 255 // weights.sum(-1, keepdims=True)


def partial_max(x, width):
    top, total = np.full((*x.shape[:-1], 1), -128), 0
    for group in np.split(x, x.shape[-1] // width, -1):
        before, top = top, np.maximum(top, group.max(-1, keepdims=True))
        total = (total >> ((top - before + 16) >> 5)) + (256 >> ((top - group + 16) >> 5)).sum(-1, keepdims=True)
    return (127 * 256 // total) >> ((top - x + 16) >> 5)


def divide(a, b, delta=64, eps=1, eta=1000):
    return (2 * a * delta * eta + b * eta + eps) // (2 * (b * eta + eps))


DIVISION = {"Delta": 64, "eps": 1, "eta": 1000}
BYTE = {"signed": 1, "n_levels": 256}


def test_worked_examples(tmp_path):
    row, gains = [[-9, -2, 1, 4]], [500] * 4
    exponential = {"coeffA": 1, "coeffB": 86, "coeffC": 3888, "n_levels": 256}
    steep = int8(7, 61)
    pairs = [
        (node("RequantShift", [[-6, -2, 2, 6, 600]], 1, 0, div=4, **BYTE), [-1, 0, 1, 2, 127]),
        (node("RequantShift", [steep], 4, 1, div=4, **BYTE), steep),
        (node("RequantShift", [steep], -8, 7, div=4, **BYTE), requantize(steep, -8, 7, 4)),
        (node("iSoftmax", [steep], log2=1, **exponential), softmax(steep, log2=1)),
        (node("ITAMax", [[100, 60, 0, -100]], n_levels=256), [155, 77, 19, 2]),
        (node("ITAPartialMax", [[0, -100, 100, 60]], n_levels=256, group_width=2), [9, 1, 77, 38]),
        (node("iGELU", [[-30, -5, 0, 5, 30]], b=-26, one=770), [0, -1100, 0, 2745, 23100]),
        (node("iLayerNorm", [row], gains, [8] * 4, D=16, n_levels=256), [[-62, -8, 16, 39]]),
        (node("iRMSNorm", [row], gains, D=16, n_levels=256), [[-57, -13, 6, 25]]),
        (node("IntegerMean", [[[-1, -2], [1, 2], [4, 4]]], axes=1, keepdims=0), [-1, 2, 4]),
    ]
    check(pairs, tmp_path)


def test_fused_operators(tmp_path):
    a, b, c, other = int8(13, 29), int8(29, 17), int8(17), int8(13, 29)
    mul, add = integers(17, low=-9, high=30), integers(17, low=-9999, high=9999)
    image, kernel = int8(1, 29, 13), int8(17, 29, 1)
    floored = saturate((a @ b * mul + add) // 4096)
    stages = {
        f"{prefix}_{name}": value
        for prefix, values in (("rqs1", (5, 3, 4)), ("rqs2", (-3, 1, 2)), ("rqsOut", (7, 9, 8)))
        for name, value in (*zip(("mul", "add", "div"), values), *BYTE.items())
    }
    added = saturate(((saturate((a * 5 + 3) // 4) + saturate((other * -3 + 1) // 2)) * 7 + 9) // 8)
    t = np.minimum(np.abs(a), 26) - 26
    gelu, swish = a * ((770 + np.sign(a) * (770 - t * t)) // 2), a * np.clip(a + 50, 0, 100) * 3
    shape = {"three": 50, "six": 100, "one_over_six": 3}
    convolved = saturate((kernel[..., 0] @ image * mul[:, None] + add[:, None]) // 4096)
    pairs = [
        (node("RequantizedConv", [image], kernel, mul, add, div=4096, shift=12, **BYTE), convolved),
        (node("RequantizedGemm", [a], b.T, add, mul, div=4096, transB=1, **BYTE), floored),
        (
            node("RQGemm", [a], b, c, add[:13], mul[:13], div=8192, alpha=2.0, beta=3.0, **BYTE),
            requantize(2 * a @ b + 3 * c, mul[:13, None], add[:13, None], 8192),
        ),
        (node("RQMatMul", [a, b], add, mul, div=4096, **BYTE), requantize(a @ b, mul, add, 4096)),
        (node("RequantizedAdd", [a, other], **stages), added),
        (node("RequantizediGELU", [a], 3, 40, 11, b=-26, one=770), requantize(gelu, 3, 40, 2048)),
        (node("RequantizediHardswish", [a], mul=5, add=9, shift=10, **shape), requantize(swish, 5, 9, 1024)),
        (node("IntegerDiv", [a, other[:, :1]], **DIVISION), divide(a, other[:, :1])),
        (node("RQIntegerDiv", [a, other], 3, 1, 4, **DIVISION), requantize(divide(a, other), 3, 1, 16)),
        (node("SVDF", [a[None] // 8], b.T, add), saturate((a[None] // 8 @ b + add) >> 8)),
    ]
    check(pairs, tmp_path)


def test_wide_layer_norm_does_not_overflow(tmp_path):
    x, weight, bias = int8(7, 61), integers(61, low=-(2**16), high=2**16) * 2**14, int8(61) * 2**20
    centred = x - np.trunc(x.sum(1, keepdims=True) / 61).astype(int)
    deviation = np.array([[isqrt(total // 61 + 1)] for total in (centred**2).sum(1)])
    quotient = np.sign(centred * weight) * (np.abs(centred * weight) // deviation)
    check([(node("iLayerNorm", [x], weight, bias, D=2**24, n_levels=256), saturate((quotient + bias) >> 24))], tmp_path)


HEADS, WIDTH, MODEL, LENGTH = 2, 5, 7, 16
SHIFTS = {"wq": 9, "wk": 9, "wv": 9, "preattn": 9, "postattn": 9, "wo": 8, "normalizer": 6}


def attention_operands(*stages):
    data = [int8(1, LENGTH, MODEL) for _ in range(3)]
    shapes = [(HEADS * WIDTH, MODEL)] * 3 + [(MODEL, HEADS * WIDTH)]
    parameters = [part for shape in shapes for part in (int8(*shape), int8(shape[0]) * 9)]
    attributes = {"heads": HEADS, "dim_head": WIDTH, "dim": MODEL, "n_levels": 256}
    for name in ("wq", "wk", "wv", "preattn", "postattn", "wo", *stages):
        attributes |= {f"{name}_requant_mul": 3, f"{name}_requant_div": 2 ** SHIFTS[name]}
    return data, parameters, attributes


def stage(name, x, signed=True):
    return requantize(x, 3, 0, 2 ** SHIFTS[name], signed)


def heads_of(data, parameters, signs):
    projected = [
        stage(name, x[0] @ weight.T + bias, signed)
        for name, x, weight, bias, signed in zip(("wq", "wk", "wv"), data, parameters[::2], parameters[1::2], signs)
    ]
    return zip(*(np.split(x, HEADS, 1) for x in projected))


def self_attention():
    data, parameters, attributes = attention_operands()
    heads = [
        stage("postattn", softmax(stage("preattn", q @ k.T)) @ v) for q, k, v in heads_of(data, parameters, [1] * 3)
    ]
    coefficients = {"isoftmaxA": 1, "isoftmaxB": 86, "isoftmaxC": 3888, "isoftmaxlog2": 64}
    y = stage("wo", np.hstack(heads) @ parameters[6].T + parameters[7])
    return node("MHSA", data, *parameters, signed=1, **coefficients, **attributes), y[None]


def mempool_attention():
    data, _, attributes = attention_operands()
    shapes = [(MODEL, WIDTH)] * 3 + [(WIDTH, MODEL)]
    parameters = [part for shape in shapes for part in (int8(HEADS, *shape), int8(HEADS, 1, shape[1]))]
    outputs = []
    for head, add in enumerate([4, -6]):
        wq, bq, wk, bk, wv, bv, wo, bo = (part[head] for part in parameters)
        q, k, v = (
            stage("wq", data[0][0] @ wq + bq),
            stage("wk", data[1][0] @ wk + bk),
            stage("wv", data[2][0] @ wv + bv),
        )
        mixed = stage("postattn", partial_max(stage("preattn", q @ k.T), 16) @ v)
        outputs.append(requantize(mixed @ wo + bo, 3, add * 256, 256))
    extents = {"S": LENGTH, "E": MODEL, "P": WIDTH}
    return node("MHSA", data, *parameters, wo_requant_add=[4, -6], **extents, **attributes), [outputs]


def linear_attention():
    data, parameters, attributes = attention_operands("normalizer")
    division, heads = {**DIVISION, "Delta": 4096}, []
    for q, k, v in heads_of(data, parameters, [0, 0, 1]):
        normalizer = stage("normalizer", k.sum(0)[:, None])
        heads.append(stage("postattn", divide(q @ stage("preattn", k.T @ v), q @ normalizer, 4096)))
    y = stage("wo", np.hstack(heads) @ parameters[6].T + parameters[7])
    return node("LinearAttention", data, *parameters, act_type=0, **division, **attributes), y[None]


def cross_attention():
    inner, q, k = HEADS * WIDTH, int8(1, MODEL, 13), int8(1, 3, LENGTH)
    shapes = [(inner, MODEL, 1), (inner, 3, 1), (4, inner, 1)]
    wq, bq, wk, bk, wo, bo = parameters = [part for shape in shapes for part in (int8(*shape), int8(shape[0]))]
    gains = integers(inner, 1, low=2, high=5)
    stages = [(gains, 5, 512), (3, 90, 2), (3, 0, 512), (1, 0, 4), (3, 0, 512), (3, 0, 4), (3, 7, 512)]
    values = requantize(wk[..., 0] @ k[0] + bk[:, None], *stages[2])
    keys = requantize(values, *stages[1], signed=False)
    queries, heads = requantize(wq[..., 0] @ q[0] + bq[:, None], *stages[0], signed=False), []
    for query, key, value in zip(*(np.split(x, HEADS) for x in (queries, keys, values))):
        context = requantize(requantize(key, *stages[3]) @ value.T, *stages[4])
        mean = (2 * key.sum(1, keepdims=True) + LENGTH) // (2 * LENGTH)
        heads.append(requantize(divide(query.T @ context, query.T @ mean), *stages[5]).T)
    y = requantize(wo[..., 0] @ np.vstack(heads) + bo[:, None], *stages[6])
    attributes = {"heads": HEADS, "dim_head": WIDTH, "dim": MODEL, "out_dim": 4, "n_levels": 256, "act_type": 0}
    return node("CLCA", [q, k], *parameters, *(x for part in stages for x in part), **attributes, **DIVISION), y[None]


@pytest.mark.parametrize("make", [self_attention, mempool_attention, linear_attention, cross_attention])
def test_attention_matches_numpy_and_says_that_it_is_unverified(make, tmp_path):
    call, wanted = make()
    check([(call, wanted)], tmp_path)
    assert any("unverified" in notice for notice in read_graph(model_of([call], 13)[0], InputSettings()).notices)


def test_float_operators_without_golden_data(tmp_path):
    x, features, times, bias, state = floats(3, 29), floats(14, 29), floats(14, 11), floats(7), floats(3, 14, 11)
    history = np.dstack([state[..., 1:], x @ features.T])
    halves = np.arange(-300, 300, dtype=np.float32) / 4
    quantization = {"scale": 2.0, "zero_point": 1.0, "bit_width": 8, "signed": 1}
    calls = [
        Call(
            "SVDF", x, Fixed(features), Fixed(times), Fixed(bias), state, outputs=2, rank=2, activation_function="Relu"
        ),
        *(Call(name, halves, **quantization) for name in ("Quant", "Dequant")),
        Call("DebugPrint", x),
    ]
    steps = halves * 2 + 1
    wanted = [np.maximum((history * times).reshape(3, 7, -1).sum(2) + bias, 0), history]
    wanted += [saturate(np.sign(steps) * np.floor(np.abs(steps) + 0.5)), (halves - 1) * 2, x]
    model, inputs = model_of(calls)
    expected = {info.name: value for info, value in zip(model.graph.output, wanted)}
    for name, y in run_on_host(model, inputs, l1=L1).items():
        np.testing.assert_allclose(y, expected[name], 1e-5, 1e-4, err_msg=name)
    check_as_c(model, inputs, expected, tmp_path, atol=1e-4, l1=L1)


REQUANTIZED_GEMM = """layer (float[1,3] x) => (float[1,2] y)
    <float[3,2] w = {1,-2,3,4,-5,6}, float[2] b = {700,-9}, float[2] mul = {3,5}, float[2] add = {1,2}> {
    total = Gemm(x, w, b)
    y = RequantShift<div = 16, signed = 0, n_levels = 256>(total, mul, add)
}"""


def test_bias_and_rounding_fold_into_one_constant_of_an_8_bit_layer():
    graph = read_graph(parsed(REQUANTIZED_GEMM), InputSettings())
    (layer,) = graph.nodes
    assert [part.op for part in layer.spelled_out.result.walk() if part.args] == [
        "mul",
        "add",
        "shr",
        "max",
        "min",
        "cast",
    ]
    assert [str(x.dtype) for x in (*layer.inputs, *layer.outputs)] == ["int8", "int8", "int32", "int32", "uint8"]
    assert any("taken as int8" in notice for notice in graph.notices)


def test_a_value_outside_the_input_type_names_the_flag():
    with pytest.raises(TilecError, match="--input-type x="):
        evaluate(read_graph(parsed(REQUANTIZED_GEMM), InputSettings()), {"x": np.float32([[1, 200, 3]])})


def test_a_float_model_becomes_integer_only_on_request():
    model = parsed("m (float[2] x) => (y, z) <float k = {4}> { y = ReduceMean(x) z = Div(x, k) }")
    inputs = {"x": np.float32([1, 2])}
    for types, mean in (({}, 1.5), ({"x": np.dtype(np.uint8)}, 2)):
        outputs = evaluate(read_graph(model, InputSettings(samples=inputs, types=types)), inputs)
        assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([mean], [0.25, 0.5])


@pytest.mark.parametrize(("declared", "shape"), [("float", ()), ("float[4,3]", (4, 3))])
def test_a_valid_loss_keeps_the_meaning_of_onnx(declared, shape):
    model = parsed(f"m (float[4,3] x, int64[4] labels) => ({declared} y) {{ y = SoftmaxCrossEntropyLoss(x, labels) }}")
    graph = read_graph(model, InputSettings())
    assert (graph.outputs["y"].shape, bool(graph.notices)) == (shape, bool(shape))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (node("RequantShift", [[1, 2]], 1, 0, div=3, **BYTE), "power of two"),
        (node("RequantShift", [[1, 2]], 1.5, 0, div=4, **BYTE), "real numbers"),
        (node("RequantShift", [[1, 2]], 1, 0, div=4, n_levels_out=256, **BYTE), "exactly one"),
        (node("RequantizedGemm", [[[1]]], [[1]], 0, 1, div=4, shift=9, **BYTE), "Cortex-M"),
        (node("ITAMax", [[1, 2]], n_levels=128), "256 levels"),
        (node("ITAPartialMax", [[1, 2, 3]], n_levels=256, group_width=2), "group_width"),
        (node("Add", [[1], [2]], out_mul=3), "out_mul"),
    ],
)
def test_what_the_sources_disagree_on_is_refused(call, message):
    with pytest.raises(ModelError, match=f"{call.op_type} node.*{message}"):
        read_graph(model_of([call])[0], InputSettings())


def test_exponential_and_threshold(tmp_path):
    x, low, high = int8(1, 3, 13, 17), [-40.5, 0.0, 7.0], [3.0, 20.5, 90.0]
    halvings, rest = np.divmod(x.max(-1, keepdims=True) - x, 16)
    below, above = (np.reshape(limits, (3, 1, 1)) for limits in (low, high))
    exponential = node("iExp", [x], coeffA=1, coeffB=21, coeffC=240, log2=16, n_levels=256)
    threshold = node("ChannelwiseThreshold2d", [x], thresh_lo=low, thresh_hi=high)
    wanted = saturate(((21 - rest) ** 2 + 240) >> halvings, signed=False), (x >= above) * 1 - (x < below)
    check(list(zip((exponential, threshold), wanted)), tmp_path)
