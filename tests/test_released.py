"""What users stored with 6e20ac9, or copied from its docs, still works.

That release wrote the files in `stored/6e20ac9`. Never edit them: add a migration instead.
"""

import csv
import json
import pkgutil
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilec
from harness.random_models import oracle
from harness.runs import check_plan_as_c
from tests.command import tilec_command
from tests.models import model
from tests.test_docs import follow_tutorial
from tests.test_runtime import TOOLS, require
from tilec.frontend import registry

STORED = Path(__file__).parent / "stored" / "6e20ac9"
# Each plan, with what makes it worth keeping.
PLANS = {
    "fused": lambda stage: len(stage["layers"]) == 3,
    "l3": lambda stage: "l3" in stage["operands"],
    "no-scratch": lambda stage: not stage["scratch"],
    "split-window": lambda stage: stage["tile"].get("kh") == 1,
    "split-product": lambda stage: stage["tile"].get("kh") == 2,
    "quantised": lambda stage: stage["tile"].get("h") == 3,
    "loop": lambda stage: stage["layers"] == ["next#1"],
}
SWEEP = ("bench", "conv.onnx", "--l1", "8,4k", "--target", "siracusa,gap9,chip.toml")
DOCUMENTED_NAMES = [
    *(f"tilec.{name}" for name in ("plan", "load_plan", "op", "Tensor", "backend.prepare", "kernels", "planner")),
    *(f"tilec.{name}" for name in ("cli", "emit", "host", "ops", "report", "sweep", "targets", "validate")),
    *(f"tilec.{name}Error" for name in ("Tilec", "Model", "IndexRange", "Fit")),
    *(f"tilec.frontend.primitives.{name}" for name in ("compute", "reduce", "matmul", "convolve", "take")),
    "tilec.frontend.routines.routine",
    "tilec.frontend.tensor.Tensor",
    "tilec.ir.arithmetic.maximum",
    "tilec.ir.arithmetic.sqrt",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def examples(page):
    """Each block of code on one page of the docs, with its language."""
    section = (STORED / "examples.md").read_text().split(f"## {page}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w+)\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_replays_its_decisions(name, monkeypatch):
    stored = json.loads(Path(f"{name}.json").read_text())
    assert stored["format"] == 1 and any(map(PLANS[name], stored["stages"]))
    monkeypatch.setattr("tilec.api.plan_graph", lambda *_: pytest.fail("it was planned again"))
    plan = tilec.load_plan(f"{name}.json")
    plan.save("again.json")
    again = json.loads(Path("again.json").read_text())
    assert again["target"].pop("weight_memory") == {"size": 0, "reserved": 0}
    for link in ("dma", "l3_dma"):
        del again["target"][link]["max_stride_bytes"]
    assert not plan.notices and again["flags"]["engine"] == "cluster" and again["target"] == stored["target"]
    for old, new in zip(stored["stages"], again["stages"], strict=True):
        has_scratch, methods = old.pop("scratch"), new.pop("methods")
        assert new == old and (has_scratch or methods == ["cluster/reduce"])
    for figure in ("l1_bytes", "l2_bytes", "l3_bytes", "dma_bytes", "dma_commands", "l3_traffic_bytes"):
        assert again["figures"][figure] <= stored["figures"][figure], figure
    inputs = plan.sample_inputs()
    np.testing.assert_allclose(plan.run(inputs)["y"], oracle(plan.model.proto, inputs)["y"], atol=1e-5)


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_becomes_firmware(name, folder):
    require("make", *TOOLS["host"])
    check_plan_as_c(tilec.load_plan(f"{name}.json"), None, folder / "firmware", 0, "host")


def test_a_target_opens():
    plan = tilec.plan("conv.onnx", target="chip.toml")
    assert plan.summary()["target"] == "chip" and plan.schedule.target.runtime == "gap9"


def test_a_sweep_resumes_with_engine_cluster():
    stored = [row | {"engine": "cluster", "requantize": "exact"} for row in csv_rows("sweep.csv")]
    resumed = tilec_command(*SWEEP, "--engine", "cluster", "--csv", "sweep.csv", "--json")
    assert "6 rows are taken" in resumed.err
    assert [row["key"] for row in resumed.json["rows"]] == [row["key"] for row in stored[:6]]
    assert csv_rows("sweep.csv") == stored[6:] + stored[:6]
    assert "6 rows are taken" in tilec_command(*SWEEP, "--engine", "cluster", "--csv", "sweep.csv").err


def test_a_sweeps_rows_are_kept_but_never_taken_for_auto():
    stored = [row | {"engine": "cluster", "requantize": "exact"} for row in csv_rows("sweep.csv")]
    fresh = tilec_command(*SWEEP, "--csv", "sweep.csv")
    assert fresh.status == 0 and "taken" not in fresh.err
    rows = csv_rows("sweep.csv")
    assert rows[: len(stored)] == stored and [row["engine"] for row in rows[len(stored) :]] == ["auto"] * 6


@pytest.mark.parametrize("name", DOCUMENTED_NAMES)
def test_a_documented_name_is_there(name):
    assert pkgutil.resolve_name(name)


def test_the_example_of_the_python_api(capsys):
    exec(examples("python.md")[0][1], {})
    assert re.fullmatch(r"\d+ \(1, 10\)\n", capsys.readouterr().out) and Path("firmware/Makefile").exists()


def test_the_example_of_a_batch(capsys):
    plan = tilec.plan("conv.onnx")
    names = {"plan": plan, "samples": np.random.default_rng(0).standard_normal((5, 3, 12, 12), np.float32)}
    exec(examples("host.md")[0][1], names)
    np.testing.assert_allclose(names["outputs"]["y"][4:], plan.run({"x": names["samples"][4:]})["y"], atol=1e-5)
    assert capsys.readouterr().out.endswith("5 5\n")


@pytest.mark.parametrize(
    ("page", "domain", "operator", "meaning"),
    [
        ("architecture.md", "example", "UnitLength", lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
        ("operators.md", "com.example", "Rise", lambda x: np.maximum(np.diff(x, prepend=0), 0)),
    ],
)
def test_the_examples_of_an_operator(page, domain, operator, meaning, monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, operator, [])
    exec(examples(page)[0][1], {})
    proto = model(f"(float[5,40] x) => (float[5,40] y) {{ y = {domain}.{operator} (x) }}")
    proto.opset_import.append(onnx.helper.make_opsetid(domain, 1))
    x = np.random.default_rng(0).standard_normal((5, 40), np.float32)
    np.testing.assert_allclose(tilec.backend.prepare(proto, l1=256).run([x])[0], meaning(x), atol=1e-6)


def test_the_example_of_the_c_api(folder):
    require("make", *TOOLS["host"])
    plan = tilec.plan(model("(float[4] x) => (float[4] y) { y = Relu (x) }"))
    include, statements = examples("firmware.md")[0][1].split("\n\n")
    (plan.emit("firmware") / "main.c").write_text(f"""#include <stdio.h>
{include}
int main(void) {{
    float image[4] = {{1, -2, 3, -4}}, scores[4];
    {statements}
    printf("scores %g %g %g %g\\n", scores[0], scores[1], scores[2], scores[3]);
    return 0;
}}
""")
    printed = subprocess.check_output(["make", "-s", "-C", folder / "firmware", "run", "PLATFORM=host"], text=True)
    assert "scores 1 0 3 0" in printed


def test_the_tutorial():
    require("make", *TOOLS["host"])
    follow_tutorial(examples("tutorial.md"))
