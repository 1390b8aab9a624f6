"""What tilec does as it was told, but probably not as it was meant."""

import numpy as np
import onnx
import pytest

import tilec
from tests.command import tilec_command
from tests.models import model
from tilec.check import check

SCALED = "b = Cast <to = 1> (x)  c = Sub (b, mean)  a = Div (c, spread)"


def quantizing(before, scale):
    constants = {
        "s": np.float32(scale),
        "z": np.int8(0),
        "mean": np.float32([120] * 3 + [130]),
        "spread": np.float32(60),
    }
    return model(f"(float[3,4] x) => (y) {{ {before}  y = QuantizeLinear (a, s, z) }}", **constants)


@pytest.mark.parametrize(
    ("before", "scale", "kind", "warns"),
    [
        ("a = Identity (x)", 0.02, "uint8", True),
        ("a = Transpose (x)", 0.02, "int8", True),
        ("b = Relu (x)  a = Concat <axis = 0> (b, b)", 0.02, "uint16", True),
        (SCALED, 0.002, "uint8", True),
        (SCALED, 0.02, "uint8", False),
        ("a = Identity (x)", 1.5, "uint8", False),
        ("a = Identity (x)", 0.02, None, False),
    ],
)
def test_an_input_type_that_mostly_saturates_the_first_quantiser_gets_a_notice(before, scale, kind, warns):
    notices = tilec.plan(quantizing(before, scale), input_type={"x": kind} if kind else {}).notices
    assert ["input 'x'" in notice and "saturate" in notice for notice in notices] == [True] * warns


def test_such_an_input_is_still_read_as_real_values():
    plan = tilec.plan(quantizing("a = Identity (x)", 0.02), input_type="x=uint8")
    inputs = {"x": np.tile(np.uint8([0, 1, 2, 200]), (3, 1))}
    outputs = plan.run(inputs)
    assert outputs["y"][0].tolist() == [0, 50, 100, 127]
    assert check(plan, inputs, outputs).oracle == "onnxruntime"


@pytest.mark.parametrize("source", ["noise.onnx", "noise.json"])
def test_emit_says_that_firmware_repeats_its_random_draws(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[3,4] x) => (y) { r = RandomNormalLike (x)  y = Add (x, r) }"), "noise.onnx")
    tilec.plan("noise.onnx").save("noise.json")
    result = tilec_command("emit", source, "-o", "firmware")
    assert result.status == 0 and result.err.count("RandomNormalLike") == 1 and "the same, in firmware" in result.err
