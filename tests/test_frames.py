"""`--pixels` and `--quantized-io` give the results of the float path."""

from dataclasses import replace

import numpy as np
import pytest

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.cases import parameters
from tests.command import tilec_command
from tests.models import model
from tilec.check import check
from tilec.ir.evaluate import evaluate
from tilec.ir.graph import layers
from tilec.plans import pixels

MEAN, STD = np.float32([124, 116, 104]), np.float32([58, 57, 57])
FLAG = "x=124,116,104/58,57,57"
SCALES = {"s": np.float32(0.02), "z": np.int8(-3), "t": np.float32(0.11), "u": np.int8(5)}


def classifier(shape="1,3,10,12", start="n = Identity (x)", channels=3, **constants):
    weights = np.random.default_rng(1).integers(-127, 128, (4, channels, 3, 3), np.int8)
    text = f"""(float[{shape}] x) => (float[] y) {{
        {start}
        q = QuantizeLinear (n, s, z)
        d = DequantizeLinear (q, s, z)
        v = DequantizeLinear (w, s)
        c = Conv (d, v)
        r = QuantizeLinear (c, t, u)
        y = DequantizeLinear (r, t, u)
    }}"""
    return model(text, w=weights, **SCALES, **constants)


def frame_of(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def channels_first(frame):
    return ((frame - MEAN) / STD).transpose(0, 3, 1, 2)


STARTS = {
    "channels first": (classifier(), (1, 10, 12, 3), channels_first),
    "a batch": (classifier("2,3,10,12"), (2, 10, 12, 3), channels_first),
    "open sizes": (classifier("1,3,H,W"), (1, 7, 9, 3), channels_first),
    "channels last": (
        classifier("1,10,12,3", "n = Transpose <perm = [0,3,1,2]> (x)"),
        (1, 10, 12, 3),
        lambda frame: (frame - MEAN) / STD,
    ),
    "its own scaling": (
        classifier(start="n = Mul (x, gain)", gain=np.float32([0.5, 1, -2]).reshape(3, 1, 1)),
        (1, 10, 12, 3),
        channels_first,
    ),
    "a crop": (
        classifier(start="n = Slice (x, first, last)", first=np.int64([0, 0, 1, 2]), last=np.int64([1, 3, 8, 11])),
        (1, 10, 12, 3),
        channels_first,
    ),
}


@pytest.mark.parametrize(("proto", "shape", "normalised"), STARTS.values(), ids=STARTS)
def test_a_frame_gives_the_float_paths_results_and_no_float_image(proto, shape, normalised):
    frame = frame_of(*shape)
    real = {"x": normalised(frame)}
    graph = tilec.plan(proto, pixels=FLAG, inputs={"x": frame}).graph
    np.testing.assert_equal(evaluate(graph, {"x": frame}), evaluate(tilec.plan(proto, inputs=real).graph, real))
    lookup, convolution, *_ = layers(graph.nodes)
    assert lookup.outputs[0].dtype == np.int8 and convolution.term is not None


@pytest.mark.parametrize(("shape", "start"), [("1,1,10,12", "n = Identity (x)"), ("1,10,12", "n = Unsqueeze (x, one)")])
def test_a_grey_frame_has_one_channel(shape, start):
    proto, frame = classifier(shape, start, 1, one=np.int64([1])), frame_of(1, 10, 12, 1)
    real = {"x": ((frame - np.float32(128)) / 64).reshape([int(size) for size in shape.split(",")])}
    got = evaluate(tilec.plan(proto, pixels={"x": (128, 64)}).graph, {"x": frame})
    np.testing.assert_equal(got, evaluate(tilec.plan(proto).graph, real))


def test_a_float_convolution_reads_a_frame():
    proto, inputs = model("(float[1,3,6,7] x) => (float[] y) { y = Conv (x, w) }", w=(2, 3, 3, 3)), frame_of(1, 6, 7, 3)
    got = evaluate(tilec.plan(proto, pixels=FLAG).graph, {"x": inputs})
    np.testing.assert_equal(got, evaluate(tilec.plan(proto).graph, {"x": channels_first(inputs)}))


def test_both_flags_hold_when_saved_tiled_batched_and_as_c(tmp_path):
    proto, frames = classifier(), frame_of(3, 10, 12, 3)
    tilec.plan(proto, pixels=FLAG, quantized_io=True, l1=512, engine="cluster").save(tmp_path / "plan.json")
    plan = tilec.load_plan(tmp_path / "plan.json", inputs={"x": frames[:1]})
    outputs = run_plan(plan, {"x": frames[:1]})
    real = evaluate(tilec.plan(proto).graph, {"x": channels_first(frames[:1])})["y"]
    assert not plan.notices and outputs["y"].dtype == np.int8
    np.testing.assert_equal((outputs["y"] - np.float32(5)) * SCALES["t"], real)
    np.testing.assert_equal(plan.run_batch({"x": frames})["y"][:1], outputs["y"])
    assert check(plan, {"x": frames[:1]}, outputs).passed
    check_plan_as_c(plan, outputs, tmp_path / "c")


def test_the_check_notices_a_wrong_table(monkeypatch):
    lookup = pixels._Frame._looked_up
    monkeypatch.setattr(pixels._Frame, "_looked_up", lambda self, nest, table: lookup(self, nest, table[::-1]))
    plan = tilec.plan(classifier(), pixels=FLAG, l1=512, engine="cluster", quantized_io=True)
    assert not check(plan, plan.sample_inputs(), plan.run()).passed


def test_quantized_ports_are_the_integers_and_state_their_scale(tmp_path):
    plan, levels = tilec.plan(classifier(), quantized_io=True), frame_of(1, 3, 10, 12).view(np.int8)
    real = evaluate(tilec.plan(classifier()).graph, {"x": (levels + np.float32(3)) * SCALES["s"]})["y"]
    np.testing.assert_equal((evaluate(plan.graph, {"x": levels})["y"] - np.float32(5)) * SCALES["t"], real)
    ports = plan.graph.input_ports + plan.graph.output_ports
    assert [(x.quantization.scale, x.quantization.zero_point) for x in ports] == [(SCALES["s"], -3), (SCALES["t"], 5)]
    plan.save(tmp_path / "plan.json")
    again = tilec.load_plan(tmp_path / "plan.json")
    assert [replace(x, buffer=None) for x in again.graph.input_ports] == [replace(ports[0], buffer=None)]


def test_a_port_that_is_not_converted_at_once_stays_in_floats():
    plan = tilec.plan(classifier(start="n = Sigmoid (x)"), quantized_io=True)
    assert [x.buffer.dtype for x in plan.graph.input_ports + plan.graph.output_ports] == [np.float32, np.int8]
    assert plan.notices == ("--quantized-io leaves the input 'x' in floats, as it is not quantised at once",)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x=0", "write it like image=0/255"),
        ("x=0/a", "write it like image=0/255"),
        ("x=0/0", "no STD of 0"),
        ("x=nan/1", "finite"),
        ("x=1,2/3", "has 3 channels"),
        ("image=0/255", "use 'x'"),
    ],
)
def test_a_bad_normalisation_is_refused(text, said):
    with pytest.raises(tilec.TilecError, match=f"--pixels.*{said}"):
        tilec.plan(classifier(), pixels=text)


def test_unclear_channels_are_refused():
    done = tilec_command("plan", "demo:autoencoder", "--pixels", "input=0/255")
    assert done.status == 2 and "unclear which axes" in done.err


@pytest.mark.parametrize("case", parameters("workloads", "mnv3-int8".__eq__))
def test_a_large_frame_needs_no_l3(case):
    plan = tilec.plan(case.model, target="gap9", pixels="image=124,116,104/58,57,57")
    assert plan.summary()["l3_traffic_bytes"] == 0
