"""The command line, as users type it."""

import os
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import tilec
from harness.runs import make_run
from tests.command import refusal, tilec_command
from tests.models import model, renamed, two_convs
from tilec.frontend import registry
from tilec.ir.arithmetic import maximum
from tilec.kernels import maths

KEYS = "l1_bytes l2_bytes weight_bytes dma_bytes dma_commands l3_traffic_bytes cycles cycles_bound"
KEYS += " solver_status solver_gap"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(two_convs(), "model.onnx")
    np.savez("inputs.npz", x=np.random.default_rng(0).standard_normal((1, 4, 24, 24), np.float32))
    return tmp_path


def test_plan_run_and_emit_through_a_saved_plan():
    planned = tilec_command("plan", "model.onnx", "--l1", "8k", "-o", "plan.json", "--json").json
    assert set(KEYS.split()) <= set(planned)
    run = tilec_command("run", "plan.json", "--inputs", "inputs.npz", "-o", "out.npz", "--check", "--json")
    assert run.status == 0 and run.json["check"]["oracle"] == "onnxruntime"
    assert run.json["counted_dma_bytes"] == planned["dma_bytes"] and run.json["host_seconds"] > 0
    arguments = ["--inputs", "inputs.npz", "--expect", "out.npz", "--atol", "1e-5"]
    assert tilec_command("emit", "plan.json", "-o", "firmware", *arguments).status == 0
    assert f"dma_bytes: {planned['dma_bytes']}\n" in make_run("firmware").stdout


def test_the_next_command_can_be_pasted_into_a_shell():
    printed = tilec_command("emit", "model.onnx", "-o", "my 'own' $folder").out
    assert shlex.split(printed.splitlines()[-1])[1:5] == ["make", "-C", "my 'own' $folder", "run"]


def test_a_demo_emits_and_passes_against_the_host():
    assert tilec_command("emit", "demo:autoencoder", "--l1", "16k", "-o", "firmware").status == 0
    assert "PASS" in make_run("firmware").stdout


@pytest.mark.parametrize("size", ["16k", "16K", "16KiB", "16 kB", "16384", "0x4000", " 16 KB ", "0.015625M"])
def test_one_size_has_many_spellings(size):
    assert "of 16,384 bytes" in tilec_command("plan", "model.onnx", "--l1", size, "--target", "GAP9").out


def test_a_size_above_the_targets_is_a_what_if():
    result = tilec_command("plan", "model.onnx", "--l1", "1M", "--json")
    assert "what-if" in result.err and result.json["l1_bytes"] > 0


def test_a_users_target_works_like_a_built_in_one_also_from_windows(folder):
    text = tilec_command("targets", "Siracusa").out
    (folder / "chip.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    plans = [tilec_command("plan", "model.onnx", "--target", name, "--json").json for name in ("chip.TOML", "siracusa")]
    assert plans[0] == plans[1]
    (folder / "chip.TOML").write_text(text.replace("cores = 8", "cores = 2"))
    assert (
        tilec_command("plan", "model.onnx", "--target", "chip.TOML", "--json").json["cycles"] > 2 * plans[0]["cycles"]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cores = 8", "coers = 8", "engines.cluster.coers is not a known key"),
        ('size = "256k"\n', "", "l1.size is missing"),
        ('"256k"', '"lots"', "l1.size is wrong"),
        ("cores = 8", "cores = 0", "cores is wrong"),
        ("format = 2", "format = 3", "upgrade tilec"),
        ("[l1]", "[l1", "not valid TOML"),
    ],
)
def test_a_bad_target_file_names_its_key(old, new, message, folder):
    (folder / "chip.toml").write_text(tilec_command("targets", "siracusa").out.replace(old, new, 1))
    said = refusal("plan", "model.onnx", "--target", "chip.toml")
    assert "chip.toml" in said and message in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--l1", "lots"], "--l1: 'lots' is not a size"),
        (["--l1", "64,000"], "without commas"),
        (["--l1", "64.000"], "ambiguous"),
        (["--l2", "-1"], "--l2: '-1' is not a size"),
        (["--l2", "9G"], "past the limit"),
        (["--l1", "4"], "use --l1"),
        (["--target", "gap8"], "use gap9, siracusa"),
        (["--target", "none.toml"], "none.toml cannot be read"),
        (["--objective", "speed"], "use cycles, traffic, memory"),
        (["--effort", "0"], "--effort"),
        (["--tile", "conv9:h=1"], "no layer 'conv9'"),
        (["--tile", "conv1:z=1"], "h=1..24"),
        (["--tile", "conv1"], "like conv3:h=8,c=16"),
        (["--dim", "batch=2"], "no open dimension 'batch'"),
        (["--shape", "x=1x4x9x9"], "must have (1, 4, 24, 24)"),
        (["--input-type", "x=float7"], "use int8"),
        (["--input-type", "z=int8"], "no input 'z'"),
        (["--carry", "y=x"], "must keep its shape"),
        (["--inputs", "none.npz"], "none.npz cannot be read"),
        (["-o", "model.onnx"], "also an input"),
        (["-o", "model.onnx/plan.json"], "cannot be written"),
    ],
)
def test_a_bad_flag_is_named(arguments, message):
    assert message in refusal("plan", "model.onnx", *arguments)


def test_python_refuses_what_the_command_line_does():
    for flags in ({"l1": "lots"}, {"l1": 1.5j}, {"L1": "8k"}, {"inputs": {"z": 1}}, {"tile": {"conv1": {"h": "a"}}}):
        with pytest.raises(tilec.TilecError):
            tilec.plan("model.onnx", **flags)
    with pytest.raises(tilec.TilecError, match="demo:kws"):
        tilec.plan("demo:alexnet")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": np.zeros((1, 4, 24, 24))}, "no input 'image'"),
        ({"x": np.zeros((4, 24, 24))}, "shape"),
        ({"x": np.full((1, 4, 24, 24), "a")}, "pass numbers"),
        ({"x": np.array([{}], object)}, "pickled"),
        ({}, "'x'"),
    ],
)
def test_bad_inputs_are_named_and_nothing_is_written(arrays, message, folder):
    np.savez("bad.npz", **arrays)
    assert message in refusal("run", "model.onnx", "--inputs", "bad.npz", "-o", "out.npz")
    assert not (folder / "out.npz").exists()


def test_an_npy_file_of_doubles_gives_the_same_outputs():
    np.save("x.npy", np.load("inputs.npz")["x"].astype(np.float64))
    for inputs in ("x.npy", "inputs.npz"):
        assert tilec_command("run", "model.onnx", "--inputs", inputs, "-o", f"from-{inputs}.npz").status == 0
    assert (np.load("from-x.npy.npz")["y"] == np.load("from-inputs.npz.npz")["y"]).all()


def test_open_dimensions_default_only_at_the_front():
    onnx.save(model("(float[n,m] x) => (float[n,m] y) { y = Relu (x) }"), "open.onnx")
    assert "--dim m=N" in refusal("plan", "open.onnx")
    result = tilec_command("plan", "open.onnx", "--dim", "m=5", "--json")
    assert "taken as 1" in result.err and result.json["l2_bytes"] == 20


def test_every_unsupported_node_is_reported_at_once():
    onnx.save(model("(float[2] x) => (float[2] y) { a = Foo (x) b = Relu <c = 1> (a) y = Bar (b) }"), "odd.onnx")
    said = refusal("plan", "odd.onnx")
    assert all(word in said for word in ("odd.onnx", "Foo", "Bar", "unknown attribute 'c'"))
    listed = tilec_command("ops", "odd.onnx")
    assert listed.status == 2 and "Foo" in listed.out


def test_an_index_out_of_range_is_an_error_here_and_a_status_in_c():
    proto = model("(float[5,3] x, int64[2] i) => (float[2,3] y) { y = Gather (x, i) }")
    inputs = {"x": np.ones((5, 3), np.float32), "i": np.array([1, 2**32])}
    plan = tilec.plan(proto, inputs=inputs)
    with pytest.raises(tilec.IndexRangeError, match="Gather"):
        plan.run(inputs)
    plan.emit("firmware", expect={"y": np.ones((2, 3))})
    done = make_run("firmware")
    assert done.returncode and "FAIL: status 4" in done.stdout and "Sanitizer" not in done.stderr


def test_check_names_the_layer_that_an_operator_gets_wrong(monkeypatch):
    wrong = registry.Operator("Relu", "", 1, lambda x: maximum(x, 0.25))
    monkeypatch.setitem(registry.OPERATORS, "Relu", [wrong])
    result = tilec_command("run", "model.onnx", "--check")
    assert result.status == 1 and "FAILED against onnxruntime" in result.out and "layer conv1 ('b')" in result.out


def test_check_without_onnxruntime_names_the_layer_that_a_kernel_gets_wrong(monkeypatch, tmp_path):
    text = "(float[4,8] x) => (float[4,8] y) { a = MatMul (x, w) b = MatMul (a, w) c = Erf (b) y = MatMul (c, w) }"
    onnx.save(model(text, w=(8, 8)), "erf.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(maths.FLOAT32_FORMS, "erf", maths.tanh)
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "cache"))  # The wrong kernel must not outlive this test.
    monkeypatch.setattr("tilec.host.cache._environment", lambda: "with a wrong erf")
    monkeypatch.setattr("tilec.host.cache._loaded", {})
    result = tilec_command("run", "erf.onnx", "--check")
    assert result.status == 1 and "NumPy evaluator" in result.out and "layer matmul2" in result.out


def test_emit_keeps_foreign_and_edited_files_unless_forced(folder):
    emit = ("emit", "model.onnx", "-o", "firmware")
    (folder / "firmware").mkdir()
    (folder / "firmware" / "Makefile").write_text("mine")
    assert "Makefile" in refusal(*emit)
    assert [path.name for path in (folder / "firmware").iterdir()] == ["Makefile"]
    assert tilec_command(*emit, "--force").status == tilec_command(*emit, "--l1", "8k").status == 0
    (folder / "firmware" / "main.c").write_text("mine")
    assert "main.c" in refusal(*emit)
    assert (folder / "firmware" / "main.c").read_text() == "mine"
    assert "--name" in refusal(*emit, "--name", "a;rm")


def test_a_failed_write_leaves_the_old_file(folder, monkeypatch):
    (folder / "out.npz").write_text("old")

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    assert "No space left" in refusal("run", "model.onnx", "-o", "out.npz")
    assert (folder / "out.npz").read_text() == "old" and not list(folder.glob(".*"))


def test_names_stay_text_in_the_terminal_and_in_c():
    names = {"x": "*/ #error $(shell false) ??/", "b": "\x1b[31m" + "n" * 275, "y": '[bold]"\\\n%s'}
    onnx.save(renamed(two_convs(), names), "odd.onnx")
    for command, terminal in (("plan", True), ("plan", False), ("run", True), ("run", False)):
        printed = tilec_command(command, "odd.onnx", "--l1", "8k", terminal=terminal).out
        assert max(map(len, printed.splitlines())) <= 80 and "\x1b" not in printed
        assert command == "plan" or "[bold]" in printed
    assert tilec_command("emit", "odd.onnx", "-o", "firmware").status == 0
    assert "PASS" in make_run("firmware").stdout


def test_ctrl_c_stops_a_solve():
    script = """if True:
        import random, signal
        from ortools.sat.python import cp_model
        from tilec.planner.cp_sat import solve
        model, draw = cp_model.CpModel(), random.Random(0)
        picks = [model.new_bool_var("") for _ in range(80)]
        for _ in range(9):  # A market split, which takes CP-SAT days.
            weights = [draw.randrange(100) for _ in picks]
            model.add(sum(w * x for w, x in zip(weights, picks)) == sum(weights) // 2)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
        print(flush=True)
        solve(model, 1e6)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            os.kill(child.pid, signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()
