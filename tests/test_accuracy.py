"""`tilec accuracy` and `run --dump`, against onnxruntime's tensors."""

import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

import tilec
from harness.cases import ROOT
from tests.calls import floats
from tests.command import refusal, tilec_command
from tests.models import model, renamed
from tests.tflite_nets import Kind, Net
from tilec.readers.onnx.oracle import with_outputs

_RANDOM = np.random.default_rng(1)
WEIGHTS = {
    name: _RANDOM.integers(-127, 128, shape).astype(np.int8)
    for name, shape in {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (5, 128)}.items()
}
STEP = 0.003  # Of every weight.
FRAMES = _RANDOM.integers(0, 256, (70, 8, 8, 3)).astype(np.uint8)
X = (FRAMES.transpose(0, 3, 1, 2) - np.float32(128)) / np.float32(64)
PORTS = "(float[1,3,8,8] x) => (float[1,5] y)"


def float_model():
    body = """a0 = Conv (x, w1) a = Relu (a0) b0 = Conv (a, w2) b = Relu (b0)
        f = Flatten (b) y = Gemm <transB = 1> (f, w3)"""
    return model(f"{PORTS} {{ {body} }}", **{name: x * np.float32(STEP) for name, x in WEIGHTS.items()})


def _scales(**changed):
    scales = {"sx": 0.017, "sa": 0.025, "sb": 0.035, "sy": 0.1, "sw": STEP} | changed
    return {name: np.float32(x) for name, x in scales.items()} | {"zero": np.int8(0), "least": np.int8(-128)}


def qdq_model(**scales):
    """As onnxruntime writes it: each Relu has become its quantiser's range."""
    body = "".join(f"{name}d = DequantizeLinear ({name}, sw, zero) " for name in WEIGHTS)
    body += """xq = QuantizeLinear (x, sx, zero) xd = DequantizeLinear (xq, sx, zero)
        a = Conv (xd, w1d) aq = QuantizeLinear (a, sa, least) ad = DequantizeLinear (aq, sa, least)
        b = Conv (ad, w2d) bq = QuantizeLinear (b, sb, least) bd = DequantizeLinear (bq, sb, least)
        f = Flatten (bd) g = Gemm <transB = 1> (f, w3d)
        gq = QuantizeLinear (g, sy, zero) y = DequantizeLinear (gq, sy, zero)"""
    return model(f"{PORTS} {{ {body} }}", **WEIGHTS, **_scales(**scales))


def qoperator_model():
    body = """x_quantized = QuantizeLinear (x, sx, zero)
        a0_quantized = QLinearConv (x_quantized, sx, zero, w1, sw, zero, sa, least)
        b0_quantized = QLinearConv (a0_quantized, sa, least, w2, sw, zero, sb, least)
        f_quantized = Flatten (b0_quantized)
        y_quantized = QLinearMatMul (f_quantized, sb, least, w3, sw, zero, sy, zero)
        y = DequantizeLinear (y_quantized, sy, zero)"""
    return model(f"{PORTS} {{ {body} }}", **WEIGHTS | {"w3": WEIGHTS["w3"].T}, **_scales())


def oracle(proto, names, samples=X):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(with_outputs(proto, names).SerializeToString(), options)
    each = [session.run(list(names), {"x": sample[np.newaxis]}) for sample in samples]
    return {name: np.concatenate(values) for name, values in zip(names, zip(*each))}


def snr_db(got, wanted):
    return 10 * np.log10(np.sum(wanted.astype(float) ** 2) / np.sum((got - wanted).astype(float) ** 2))


def ratios(found):
    return [layer["snr_db"] for layer in found["layers"]]


@pytest.fixture(scope="module")
def plan():
    return tilec.plan(qdq_model(), l1="2k")


@pytest.fixture(scope="module")
def labels():
    """The float model is right on all but the first ten."""
    classes = oracle(float_model(), ["y"])["y"].argmax(1)
    return (classes + (np.arange(len(X)) < 10)) % 5


@pytest.fixture(scope="module")
def found(plan, labels):
    return plan.accuracy({"x": X}, labels, float_model())


@pytest.fixture
def files(tmp_path, monkeypatch, labels):
    monkeypatch.chdir(tmp_path)
    onnx.save(qdq_model(), "model.onnx")
    onnx.save(float_model(), "float.onnx")
    np.save("x.npy", X)
    np.save("labels.npy", labels)
    return "--inputs", "x.npy", "--labels", "labels.npy", "--reference", "float.onnx"


def test_the_figures_are_those_of_onnxruntimes_tensors(found, labels):
    ours, theirs = oracle(qdq_model(), ["xd", "ad", "bd", "y"]), oracle(float_model(), ["a", "b", "y"])
    assert [layer["reference_tensor"] for layer in found["layers"]] == ["x", "a", "b", "y"]
    assert ratios(found) == pytest.approx(list(map(snr_db, ours.values(), [X, *theirs.values()])), abs=0.1)
    own, other = ours["y"].argmax(1), theirs["y"].argmax(1)
    assert (found["samples"], found["reference_top1"]) == (70, 60 / 70)
    assert (found["top1"], found["agreement"]) == (np.mean(own == labels), np.mean(own == other))


@pytest.mark.parametrize(("scale", "culprit"), [("sx", "quantize1"), ("sa", "conv1"), ("sb", "conv2"), ("sy", "gemm1")])
def test_a_coarse_scale_is_blamed_on_its_layer(scale, culprit):
    assert tilec.plan(qdq_model(**{scale: 0.9})).accuracy(X, reference=float_model())["worst_layer"] == culprit


def test_the_qoperator_form_is_held_against_the_tensors_after_its_relus(found):
    other = tilec.plan(qoperator_model()).accuracy(X, reference=float_model())
    assert ratios(other) == pytest.approx(ratios(found), abs=0.1)


def test_frames_and_integer_ports_give_the_same_figures(found, labels):
    framed = tilec.plan(qdq_model(), pixels="x=128/64", quantized_io=True).accuracy(FRAMES, labels, float_model())
    assert ratios(framed) == ratios(found) and framed["top1"] == found["top1"]
    levels = oracle(qdq_model(), ["xq"])["xq"]
    assert tilec.plan(qdq_model(), quantized_io=True).accuracy(levels, labels, float_model())["top1"] == found["top1"]


def test_shift_is_held_against_the_exact_form(plan, found, labels):
    shifted = tilec.plan(qdq_model(), requantize="shift").accuracy(X, labels)
    assert shifted["reference_top1"] == found["top1"] and shifted["worst_layer"] in ("conv1", "conv2", "gemm1")
    assert ratios(shifted)[0] == 200 and 30 < min(ratios(shifted)) < 200
    same = plan.accuracy(X, reference=qdq_model())
    assert (same["agreement"], same["worst_layer"], set(ratios(same))) == (1, None, {200})


def test_a_tflite_model_is_held_against_an_onnx_one_with_its_channels_first(tmp_path):
    net, kernel = Net(), WEIGHTS["w1"].transpose(0, 2, 3, 1)
    image = net.input(Kind("int8", 1 / 64, 0), 1, 8, 8, 3)
    weights = net.constant(Kind("int8", STEP), *kernel.shape, data=kernel)
    bias = net.constant(Kind("int32", STEP / 64), 8, data=np.zeros(8, np.int32))
    result = net.op(
        "CONV_2D", [image, weights, bias], Kind("int8", 0.05, 3), "Conv2D", stride_h=1, stride_w=1, padding="VALID"
    )
    net.graph.tensors[image.number].name, net.graph.tensors[result.number].name = "x", "a"
    (tmp_path / "model.tflite").write_bytes(net.content())
    text = "(float[1,8,8,3] x) => (float[1,6,6,8] y) { t = Transpose <perm = [0,3,1,2]> (x) a = Conv (t, w)"
    reference = model(text + " y = Transpose <perm = [0,2,3,1]> (a) }", w=WEIGHTS["w1"] * np.float32(STEP))
    levels, plan = (FRAMES - np.int16(128)).astype(np.int8), tilec.plan(tmp_path / "model.tflite")
    wanted = snr_db((plan.run_batch(levels)["a"] - 3.0) * 0.05, oracle(reference, ["y"], levels / np.float32(64))["y"])
    assert wanted > 30 and ratios(plan.accuracy(levels, reference=reference)) == pytest.approx([wanted], abs=0.01)


def test_labels_may_be_a_column_floats_or_one_hot(plan, found, labels):
    for given in (labels[:, np.newaxis], labels.astype(np.float32), np.eye(5, dtype=bool)[labels], labels.tolist()):
        alone = plan.accuracy(X, given)
        assert (alone["top1"], alone["reference_top1"], alone["agreement"]) == (found["top1"], None, None)


def test_labels_choose_among_outputs_and_a_carried_state_starts_from_zeros():
    text = """(float[1,3] x, float[1,3] h) => (float[1,3] next, float[1,1] score, int64[1] least) {
        next = Add (x, h) score = ReduceMax <axes = [1]> (next) least = ArgMin <axis = 1, keepdims = 0> (next) }"""
    plan, x = tilec.plan(model(text, opset=17), carry="next=h"), X[:, :, 0, 0]
    assert plan.accuracy(x, x.max(1) > 0)["top1"] == plan.accuracy(x, {"least": x.argmin(1)})["top1"] == 1


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"labels": np.zeros(69, int)}, "69 labels for 70 samples"),
        ({"labels": np.full(70, 5)}, "5 is no class of 'y'; use whole numbers from 0 to 4"),
        ({"labels": np.full(70, 0.5)}, "0.5 is no class"),
        ({"labels": np.zeros((70, 4))}, r"shape \(70, 4\)"),
        ({"labels": np.zeros((70, 5))}, "not one-hot"),
        ({"labels": ["cat"] * 70}, "class numbers"),
        ({"inputs": X[:0]}, "no sample"),
        ({"inputs": X[:, :2]}, r"shape \(70, 2, 8, 8\)"),
        ({"reference": renamed(float_model(), {"x": "image"})}, r"has the inputs \['image'\]"),
        ({"reference": model("(float[1,3,8,9] x) => (float[1,3,8,9] y) { y = Relu (x) }")}, r"\(1, 3, 8, 9\)"),
        ({"reference": model("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu (x) }")}, "same outputs"),
    ],
)
def test_bad_input_is_refused_before_any_sample_runs(plan, changed, message):
    with pytest.raises(tilec.TilecError, match=message):
        plan.accuracy(**{"inputs": X} | changed, progress=lambda *_: pytest.fail("it began"))


def test_memory_does_not_grow_with_the_samples(plan):
    peaks = []
    for copies in (2, 40):
        samples = np.tile(X, (copies, 1, 1, 1))
        plan.accuracy(samples, reference=float_model(), progress=lambda done, _: done or tracemalloc.start())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < samples.nbytes / 10


def test_the_command_takes_a_plan_file_and_says_what_it_lacks(files, found):
    assert tilec_command("plan", "model.onnx", "-o", "plan.json").status == 0
    names = {"model": "the model", "reference": "the model"}
    assert tilec_command("accuracy", "plan.json", *files, "--json").json | names == found
    printed = tilec_command("accuracy", "model.onnx", *files).out
    assert f"{found['top1']:.1%}; the reference has 85.7%" in printed and f"* {found['worst_layer']} adds" in printed
    onnx.save(renamed(float_model(), {"a0": "m", "a": "n"}), "float.onnx")
    assert "same name and shape for conv1" in tilec_command("accuracy", "model.onnx", *files).err
    assert "--inputs" in refusal("accuracy", "model.onnx")


@pytest.mark.skipif(not (ROOT / "workloads").is_dir(), reason="../shared/cases/workloads is absent")
def test_the_digit_classifier_loses_its_accuracy_at_the_outlier_channel():
    folder = ROOT / "workloads" / "digits-int8"
    found = tilec.plan(folder / "model.onnx").accuracy(
        folder / "validation.npz", folder / "labels.npy", folder / "float.onnx"
    )
    assert (round(found["top1"], 2), round(found["reference_top1"], 2), found["worst_layer"]) == (0.57, 0.93, "conv3")


def test_a_dump_has_each_layers_tensor_in_the_files_shape(files):
    ran = tilec_command("run", "model.onnx", "--inputs", "x.npy", "--batch", "--dump", "all.npz", "--json").json
    dumped = dict(np.load("all.npz"))
    assert [x["output"] for stage in ran["stages"] for x in stage["layers"]] == list(dumped) == ["xq", "aq", "bq", "y"]
    for name, wanted in oracle(qdq_model(), list(dumped)).items():
        assert dumped[name].dtype == wanted.dtype and dumped[name].shape == wanted.shape
        assert np.mean(dumped[name] != wanted) < 0.01
    assert "also an input" in refusal("run", "model.onnx", "--inputs", "x.npy", "--dump", "x.npy")


def test_a_dump_has_fused_results_a_loops_and_one_whose_bias_its_reader_adds():
    text = """(float[1,3,18,18] x) => (float[1,8,16,16] y, float[1,8,16,16] z) {
        a = Conv (x, w1, bias)
        b = Conv (x, w2, bias)
        c = Add (a, b)
        y = Conv (c, w3)
        z = Loop (three, "", y) <body = step (int64 i, bool go, float[1,8,16,16] s) => (bool on, float[1,8,16,16] t) {
            on = Identity (go)
            t = Mul (s, y)
        }>
    }"""
    proto = model(text, w1=(8, 3, 3, 3), w2=(8, 3, 3, 3), w3=(8, 8, 1, 1), bias=(8,), three=np.array(3))
    plan, x = tilec.plan(proto, l1="4k", objective="traffic"), floats(1, 3, 18, 18)
    tensors = plan.tensors({"x": x})
    assert any(len(stage.layers) > 1 for stage in plan.stages) and set(tensors) == {"x", "a", "c", "y", "z"}
    for name, wanted in oracle(proto, list(tensors), x).items():
        np.testing.assert_allclose(tensors[name], wanted, rtol=1e-4, atol=1e-4, err_msg=name)
