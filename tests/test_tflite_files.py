"""TFLite files through each command, and those that are refused."""

import csv
import sys

import numpy as np
import pytest

import tilec
from tests.command import refusal, tilec_command
from tests.tflite_families import FLOAT, kind, unit, weighted, window
from tests.tflite_nets import Kind, Net, assert_same, schema
from tilec.readers.tflite.registry import BUILTINS


def classifier():
    """Quantised inside, with floats at its ports."""
    net = Net()
    x = net.inner("QUANTIZE", [net.input(FLOAT, 1, 8, 8, 4)], kind(net, "int8"))
    w, b, result = weighted(net, x, (16, 3, 3, 4), 0)
    y = net.inner("CONV_2D", [x, w, b], result, "Conv2D", **window(2, activation="RELU"))
    w, b, result = weighted(net, y, (10, 256), 0)
    net.op("DEQUANTIZE", [net.inner("FULLY_CONNECTED", [y, w, b], result)], FLOAT)
    return net


def test_a_saved_plan_runs_and_is_checked_by_litert(tmp_path):
    net = classifier()
    np.savez(tmp_path / "x.npz", **net.samples)
    planned = tilec_command("plan", net.save(tmp_path), "-o", tmp_path / "plan.json", "--json").json
    assert [layer["id"] for stage in planned["stages"] for layer in stage["layers"]] == ["quantize1", "conv1", "dense1"]
    files = "--inputs", tmp_path / "x.npz", "-o", tmp_path / "y.npz"
    verdict = tilec_command("run", tmp_path / "plan.json", *files, "--check", "--json").json["check"]
    assert (verdict["oracle"], verdict["passed"], verdict["largest_steps"]) == ("LiteRT", True, 0)
    assert_same(dict(np.load(tmp_path / "y.npz")), net.expected())
    net.model.description = "another"
    net.save(tmp_path)
    assert "has changed" in refusal("run", tmp_path / "plan.json")


def test_the_check_finds_a_layer_that_is_one_step_off(tmp_path, monkeypatch):
    monkeypatch.setattr("tilec.readers.tflite.ops.products.level_range", lambda output, _: (output.zero_point + 1, 127))
    result = tilec_command("run", classifier().save(tmp_path), "--check", "--json")
    assert result.status == 1 and "conv1" in result.json["check"]["first_difference"]


def test_without_litert_the_evaluator_checks(tmp_path, monkeypatch):
    path = classifier().save(tmp_path)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    verdict = tilec_command("run", path, "--check", "--json").json["check"]
    assert verdict["passed"] and "LiteRT is not installed" in verdict["oracle"]


def test_a_sweep_takes_it(tmp_path):
    assert (
        tilec_command(
            "bench", classifier().save(tmp_path), "--l1", "4k,8k", "--jobs", 1, "--csv", tmp_path / "s.csv"
        ).status
        == 0
    )
    with (tmp_path / "s.csv").open() as rows:
        assert [int(row["cycles"]) > 0 for row in csv.DictReader(rows)] == [True, True]


def test_ports_have_names_scales_and_an_open_batch(tmp_path):
    net = Net()
    net.op("LOGISTIC", [net.input(Kind("uint8", 0.5, 7), 1, 6)], unit("uint8", 0))
    for tensor in net.graph.tensors:
        tensor.name, tensor.shapeSignature = None, [-1, 6]
    path = net.save(tmp_path).rename(tmp_path / "model.lite")
    source = tilec.plan(path).graph.inputs["input0"]
    assert (source.shape, source.quantization.scale, source.quantization.zero_point) == ((1, 6), 0.5, 7)
    assert tilec.plan(path, shape="input0=5x6").graph.outputs["output0"].shape == (5, 6)
    assert "must have (5, 6)" in refusal("plan", path, "--shape", "input0=5x7")
    assert "is uint8 already" in refusal("plan", path, "--input-type", "input0=int8")


def test_ops_lists_them():
    listed = tilec_command("ops", "--json").json["operators"]
    assert {row["name"] for row in listed if row["domain"] == "tflite"} == set(BUILTINS)


@pytest.mark.parametrize(
    ("name", "dtype", "options", "message"),
    [
        ("WHERE", "float32", {}, "WHERE node 'WHERE_1': it is not among the supported operators"),
        ("FlexErf", "float32", {}, "convert with TFLITE_BUILTINS only"),
        ("SIN", "int8", {}, "its input has the type int8; use float32"),
        ("FULLY_CONNECTED", "float32", {"weights_format": 1}, "the option weights_format is 1"),
        ("ADD", "float32", {"fused_activation_function": "SIGN_BIT"}, "'SIGN_BIT'; use 'NONE' or"),
    ],
)
def test_what_is_not_supported_is_named(name, dtype, options, message, tmp_path):
    net = Net()
    net.op(name, [net.input(kind(net, dtype), 4, 4)], **options)
    assert message in " ".join(refusal("plan", net.save(tmp_path)).split())
    result = tilec_command("ops", net.save(tmp_path), "--json")
    assert result.status == 2 and [row["supported"] for row in result.json["operators"]] == [False]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("type", schema.TensorType.INT4, "has the type int4"),
        ("sparsity", schema.SparsityParametersT(), "has the type sparse int8"),
        ("quantization", None, "has 0 scales"),
        ("shape", [16, 3, 3, 5], "damaged"),
    ],
)
def test_weights_that_cannot_be_read_are_named(field, value, message, tmp_path):
    net = classifier()
    setattr(net.graph.tensors[net.graph.operators[1].inputs[1]], field, value)
    with pytest.raises(tilec.ModelError, match=message):
        tilec.plan(net.save(tmp_path))


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    content, path = classifier().content(), tmp_path / "cut.tflite"
    for length in range(1, len(content) - 16, 61):
        path.write_bytes(content[:length])
        with pytest.raises(tilec.ModelError, match=r"cut\.tflite is .*damaged"):
            tilec.plan(path)
