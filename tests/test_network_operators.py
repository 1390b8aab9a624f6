"""Convolutions, pools, normalisations, recurrences and losses, in ragged tiles and over their attributes."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.calls import (
    Call,
    Fixed,
    assert_outputs,
    by_onnxruntime,
    by_reference,
    check_on_host,
    check_on_host_and_as_c,
    floats,
    integers,
    model_of,
    parsed,
)
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import ModelError
from tilec.ir.evaluate import evaluate
from tilec.ir.graph import Repeat, layers
from tilec.readers.onnx.demo import DEMOS, demo_model
from tilec.readers.onnx.reading import read_graph

L1 = "2k"
LINE, IMAGE, VOLUME = floats(2, 6, 61), floats(1, 6, 13, 11), floats(1, 3, 7, 5, 11)
AUTO_PADS = ("SAME_UPPER", "SAME_LOWER", "VALID")


def weights(*shape):
    return Fixed(floats(*shape, low=-0.5, high=0.5))


def convolutions():
    yield Call("Conv", LINE, weights(9, 2, 3), weights(9), group=3, dilations=[4], pads=[8, 0])
    yield Call("Conv", IMAGE, floats(12, 1, 3, 2), group=6, strides=[2, 1], auto_pad="SAME_LOWER")
    yield Call("Conv", VOLUME, weights(5, 3, 2, 3, 1), pads=[1, 0, 2, 0, 1, 0])
    yield Call("Gemm", floats(29, 13), weights(17, 29), weights(13, 1), transA=1, transB=1, alpha=0.5, beta=2.0)
    yield from (Call("MatMul", floats(2, 1, 7, 23), floats(3, 23, 11)), Call("MatMul", floats(61), weights(2, 61, 7)))


def transposed():
    for auto_pad in AUTO_PADS:
        yield Call("ConvTranspose", IMAGE, weights(6, 2, 3, 4), weights(2), strides=[2, 2], auto_pad=auto_pad)
    yield Call("ConvTranspose", LINE, floats(6, 2, 2), weights(4), group=2, strides=[3], output_padding=[2])
    yield Call("ConvTranspose", IMAGE, weights(6, 3, 3, 3), strides=[2, 1], output_shape=[26, 12])


def deformable():
    offsets, mask = floats(1, 2 * 6 * 2, 7, 11), floats(1, 2 * 6, 7, 11)
    attributes = {"group": 3, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 1, 1]}
    yield Call("DeformConv", IMAGE, weights(9, 2, 3, 2), offsets, weights(9), mask, **attributes)


def pools():
    for name, auto_pad in product(("MaxPool", "AveragePool", "LpPool"), AUTO_PADS):
        yield Call(name, IMAGE, kernel_shape=[4, 3], strides=[2, 2], auto_pad=auto_pad)
    window = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    yield from (Call("AveragePool", IMAGE, count_include_pad=count, **window) for count in (0, 1))
    for order, x in product((0, 1), (np.rint(IMAGE), VOLUME)):  # Rounding makes ties.
        rank = x.ndim - 2
        yield Call("MaxPool", x, outputs=2, storage_order=order, kernel_shape=[2] * rank, pads=[1] * 2 * rank)
    yield Call("LpPool", LINE, kernel_shape=[3], dilations=[2], p=3)
    yield from (Call(name, LINE) for name in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"))


def unpooling():
    places = np.random.default_rng(0).permutation(2 * 4 * 6)[:12].reshape(1, 2, 2, 3)
    for shape in (None, [1, 2, 5, 7]):
        yield Call("MaxUnpool", floats(1, 2, 2, 3), places, shape, kernel_shape=[2, 2], strides=[2, 2])


def padding():
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Call("Pad", IMAGE, [0, 1, 3, 0, 0, 0, 2, 5], mode=mode)
    yield Call("Pad", IMAGE, [2, -3, -1, 4], np.float32(1.5).reshape(1), [-1, 2])
    yield Call("Pad", IMAGE, [-1, -2, 0, 3], None, [2, 3], mode="edge")


def normalizations():
    gain, shift = weights(6), weights(6)
    yield Call("BatchNormalization", IMAGE, gain, shift, floats(6), floats(6, low=0.5))
    yield Call("BatchNormalization", LINE, gain, shift, floats(6), floats(6, low=0.5), training_mode=1, outputs=3)
    yield Call("InstanceNormalization", IMAGE, gain, shift)
    yield Call("GroupNormalization", IMAGE, gain, shift, num_groups=3)
    yield Call("LayerNormalization", IMAGE, weights(13, 11), weights(11), axis=2, outputs=3)
    yield Call("RMSNormalization", LINE, weights(61))
    yield from (Call("LpNormalization", LINE, axis=1, p=p) for p in (1, 2))
    yield from (Call("MeanVarianceNormalization", IMAGE), Call("LRN", IMAGE, size=3, alpha=0.5))


def distributions():
    for name, axis in product(("Softmax", "LogSoftmax", "Hardmax"), (1, -1)):
        yield Call(name, np.rint(IMAGE * 2), axis=axis)


def losses():
    labels = integers(2, 61, high=6)
    for name, reduction in product(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), ("mean", "none")):
        yield Call(name, LINE, labels, floats(6, low=0.5), ignore_index=2, reduction=reduction)


def recurrent(name, *, steps=5, direction="forward", lengths=None, extra=(), **attributes):
    gates, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[name], 2 if direction == "bidirectional" else 1
    matrices = [weights(count, gates * 13, width) for width in (11, 13)]
    inputs = [floats(steps, 3, 11), *matrices, weights(count, gates * 26), lengths, floats(count, 3, 13), *extra]
    return Call(name, *inputs, outputs=3 if name == "LSTM" else 2, hidden_size=13, direction=direction, **attributes)


def recurrences():
    lengths = np.int32([5, 2, 4])
    yield recurrent("RNN", direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3])
    yield recurrent("GRU", direction="bidirectional", lengths=lengths)
    yield recurrent("GRU", linear_before_reset=1, clip=0.7)
    yield recurrent("LSTM", direction="reverse", lengths=lengths, extra=[floats(1, 3, 13), weights(1, 39)])
    functions = {"activation_alpha": [0.3, 1.5], "activation_beta": [0.4, 0.6]}
    yield recurrent("LSTM", steps=1, input_forget=1, activations=["HardSigmoid", "Softsign", "ScaledTanh"], **functions)


@pytest.mark.parametrize(
    ("family", "opset", "oracle"),
    [
        pytest.param(family, opset, oracle, id=f"{family.__name__}-{opset}")
        for family, opset, oracle in [
            *((family, 21, by_onnxruntime) for family in (convolutions, transposed, pools, padding, recurrences)),
            *((family, 22, by_reference) for family in (deformable, unpooling, losses)),
            (normalizations, 23, by_onnxruntime),
            (distributions, 11, by_onnxruntime),
            (distributions, 13, by_onnxruntime),
        ]
    ],
)
def test_family_matches_its_oracle_in_ragged_tiles(family, opset, oracle, tmp_path):
    check_on_host_and_as_c(*model_of(list(family()), opset), tmp_path, oracle, l1=L1)


def untiled(model, inputs):
    return evaluate(read_graph(model, InputSettings(samples=inputs)), inputs)


small, margin = st.integers(1, 4), st.integers(0, 3)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(small, small, small, small, margin, margin, margin)
def test_transposed_convolution_scatters_every_tap(extent, size, stride, dilation, before, after, extra):
    x, w = floats(1, 2, extent), floats(2, 3, size)
    whole = np.zeros((1, 3, (extent - 1) * stride + (size - 1) * dilation + 1 + extra), np.float32)
    assume(before + after < whole.shape[2])
    for place, tap in product(range(extent), range(size)):
        whole[..., place * stride + tap * dilation] += x[..., place] @ w[..., tap]
    attributes = {"strides": [stride], "dilations": [dilation], "pads": [before, after], "output_padding": [extra]}
    (y,) = untiled(*model_of([Call("ConvTranspose", x, Fixed(w), **attributes)])).values()
    np.testing.assert_allclose(y, whole[..., before : whole.shape[2] - after], atol=1e-5)


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_padding_may_be_wider_than_the_data(mode):
    x = floats(1, 3)
    (y,) = untiled(*model_of([Call("Pad", x, [2, 7, 1, 8], mode=mode)])).values()
    np.testing.assert_array_equal(y, np.pad(x, [(2, 1), (7, 8)], mode))


def test_batch_first_layout_only_moves_axes():
    call = recurrent("LSTM", direction="bidirectional")
    swapped = [x.swapaxes(0, 1) if isinstance(x, np.ndarray) else x for x in call.inputs]
    y, h, c = untiled(*model_of([Call("LSTM", *swapped, outputs=3, layout=1, **call.attributes)])).values()
    for got, wanted in zip(
        (y.transpose(1, 2, 0, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)), by_onnxruntime(*model_of([call]))
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(("steps", "loops"), [(1, 0), (50, 1)])
def test_a_recurrence_is_one_rolled_loop_with_one_product(steps, loops):
    graph = read_graph(model_of([recurrent("LSTM", steps=steps)])[0], InputSettings())
    assert sum(isinstance(node, Repeat) for node in graph.nodes) == loops
    assert sum(layer.term is not None for layer in layers(graph.nodes)) == 2


FOLDING = """folding (float[1,1,9,7] x) => ({outputs})
    <int64[8] pads = {{0,0,1,2,0,0,1,0}}, float[2,1,2,2] w = {{1,2,3,4,-1,0.5,2,1}}, float[2] a = {{0.5,2}},
     float[2] b = {{1,-3}}> {{
    padded = Pad(x, pads)
    raw = Conv(padded, w, b)
    normal = BatchNormalization(raw, a, b, b, a)
    y = Relu(normal)
}}"""


@pytest.mark.parametrize("outputs", ["y", "y, raw", "y, padded"])
def test_pad_and_batch_normalization_fold_into_a_convolution_that_runs_once(outputs):
    model, inputs = parsed(FOLDING.format(outputs=outputs)), {"x": floats(1, 1, 9, 7)}
    check_on_host(model, inputs)
    found = [layer for layer in read_graph(model, InputSettings()).nodes if layer.source.op_types != ("Copy",)]
    assert len(found) == len(outputs.split())
    assert sum(layer.term is not None for layer in found) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("Conv", IMAGE, weights(4, 6, 3, 3), kernel_shape=[5, 5]), "kernel_shape"),
        (Call("Conv", IMAGE, weights(4, 6, 3, 3), strides=[0, 1]), "strides"),
        (Call("Conv", IMAGE, weights(4, 6, 3, 3), weights(3)), "one value per channel"),
        (Call("Conv", IMAGE, weights(4, 6, 3, 3), pads=[1] * 4, auto_pad="VALID"), "both pads and auto_pad"),
        (Call("MaxPool", IMAGE, kernel_shape=[14, 1]), "does not fit"),
        (Call("Pad", IMAGE, [1, 1]), "two for each"),
        (Call("GroupNormalization", IMAGE, weights(6), weights(6), num_groups=4), "divisor"),
        (recurrent("GRU", activations=["Sigmoid", "Mystery"]), "Mystery"),
    ],
)
def test_invalid_attributes_are_named(call, message):
    with pytest.raises(ModelError, match=f"{call.op_type} node.*{message}"):
        untiled(*model_of([call]))


@pytest.mark.parametrize("name", DEMOS)
def test_demo_gives_varied_outputs_that_match_onnxruntime(name):
    model = demo_model(name)
    x = floats(*(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))
    inputs = {"input": np.rint(x * 32).astype(np.int8) if name.endswith("-int8") else x}
    (wanted,), outputs = by_onnxruntime(model, inputs), untiled(model, inputs)
    assert np.ptp(wanted.astype(float)) > 0
    if name.endswith("-int8"):
        np.testing.assert_allclose(outputs["output"].astype(int), wanted, atol=2)
    else:
        assert_outputs(outputs, {"output": wanted})
