"""Saved plans give the same schedule, open in later releases, and refuse what is no longer valid."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilec
from harness.random_models import Generator, fitting_plan, oracle
from tests.models import inverted_residual, model, two_convs

STORED = Path(__file__).parent / "stored"


def schedule_text(plan, folder):
    plan.emit(folder, expect=oracle(plan.model.proto, plan.sample_inputs()))
    return (folder / "network_schedule.c").read_text()


@pytest.fixture
def saved(tmp_path):
    onnx.save(inverted_residual(), tmp_path / "model.onnx")
    tilec.plan(tmp_path / "model.onnx", l1="32k", l2="min").save(tmp_path / "plans" / "plan.json")
    return tmp_path / "plans" / "plan.json"


def edited(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
    return path


@pytest.mark.parametrize("seed", range(12))
def test_a_loaded_plan_is_the_same_schedule(seed, tmp_path):
    generator = Generator(seed)
    plan = fitting_plan(generator.model(), generator.inputs, generator.flags())
    plan.save(tmp_path / "plan.json")
    loaded = tilec.load_plan(tmp_path / "plan.json", inputs=generator.inputs)
    assert loaded.summary() | {"model": ""} == plan.summary() | {"model": ""}
    assert schedule_text(loaded, tmp_path / "loaded") == schedule_text(plan, tmp_path / "planned")


def test_open_dimensions_and_static_inputs_are_stored(tmp_path):
    proto = model("(float[n,m] x, int64[2] shape) => (float[a,b] y) { r = Reshape (x, shape) y = Relu (r) }")
    inputs = {"x": np.ones((4, 6), np.float32), "shape": np.array([3, 8])}
    tilec.plan(proto, inputs=inputs).save(tmp_path / "plan.json")
    loaded = tilec.load_plan(tmp_path / "plan.json")
    assert loaded.run()["y"].shape == (3, 8)
    assert loaded.run(inputs | {"shape": np.array([12, 2])})["y"].shape == (12, 2)


def test_a_plan_moves_with_its_model_and_reads_the_same_from_windows(saved, tmp_path_factory):
    summary = tilec.load_plan(saved).summary()
    moved = shutil.move(saved.parents[1], tmp_path_factory.mktemp("elsewhere") / "project") / "plans" / "plan.json"
    text = json.dumps(json.loads(moved.read_text()), sort_keys=True, indent=4)
    moved.write_text(text.replace("../", "..\\\\"), encoding="utf-8-sig", newline="\r\n")
    assert tilec.load_plan(moved).summary() | {"model": ""} == summary | {"model": ""}


def test_a_changed_or_missing_model_is_refused(saved):
    onnx.save(two_convs(), saved.parents[1] / "model.onnx")
    with pytest.raises(tilec.TilecError, match=r"model\.onnx has changed since .*plan\.json"):
        tilec.load_plan(saved)
    (saved.parents[1] / "model.onnx").unlink()
    with pytest.raises(tilec.TilecError, match=r"model\.onnx, which is missing"):
        tilec.load_plan(saved)


def test_a_valid_edit_is_carried_out(saved):
    plan = tilec.load_plan(edited(saved, lambda record: record["stages"][-1]["tile"].update(h=1, w=1)))
    assert [plan.stages[-1].layers[-1].tile[axis] for axis in "hw"] == [1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record["stages"][-1]["tile"].update(h=32, w=32), "bytes of L1"),
        (lambda record: record["stages"][-1]["tile"].update(h=33), r"stages\.\d: its tile is larger"),
        (lambda record: record["stages"][-1]["tile"].update(h=0), r"stages\.\d\.tile\.h is wrong"),
        (lambda record: record["stages"][-1]["tile"].update(z=1), "exactly the axes"),
        (lambda record: record["stages"][-1]["operands"].__setitem__(-1, "l1"), "cannot stay in L1"),
        (lambda record: record["stages"].reverse(), "before one that it needs"),
        (lambda record: record["stages"].pop(), "exactly one stage"),
        (lambda record: record["stages"][0].update(prefetch=True), "no stage before it"),
        (lambda record: record["stages"][0].update(bufering="single"), r"stages\.0\.bufering is not a known key"),
        (lambda record: record["flags"].pop("l1"), r"flags\.l1 is missing"),
        (lambda record: record.update(format=99), "format 99.*upgrade tilec"),
    ],
)
def test_an_invalid_edit_is_refused(saved, change, message):
    with pytest.raises(tilec.TilecError, match=rf"plan\.json.*{message}"):
        tilec.load_plan(edited(saved, change))


def test_decisions_for_other_layers_are_made_again_from_the_stored_flags(saved):
    before = tilec.load_plan(saved).summary()
    plan = tilec.load_plan(edited(saved, lambda record: record["model"].update(layers="of another release")))
    assert plan.summary() == before and "planned again" in plan.notices[0]


def test_files_of_format_1_still_open():
    """These files stand for what users have stored. Never edit them: add a migration instead."""
    plan = tilec.load_plan(STORED / "plan-format-1.json")
    assert plan.summary()["l1_bytes"] <= 16 * 1024 and plan.run()["output"].shape == (1, 12)
    assert tilec.plan("demo:autoencoder", target=STORED / "target-format-1.toml").summary()["target"] == "siracusa"
