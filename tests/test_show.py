"""`tilec plan --show`.

The texts in `golden` come from stored plans, whose decisions no change to the cost model moves. After a change that is
meant to alter them, write them again and read the difference:

    REFRESH_GOLDEN=1 python -m pytest tests/test_show.py && git diff tests/golden
"""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import tests.toy_engine  # noqa: F401
import tilec
from harness.random_models import Generator, fitting_plan
from tests.command import refusal, tilec_command
from tests.models import model, renamed, two_convs
from tests.test_chip_kernels import emitted
from tilec.ir.arithmetic import maximum
from tilec.ir.expr import variable
from tilec.ir.expr_text import expr_text
from tilec.ir.graph_text import graph_text
from tilec.ir.schedule_text import schedule_text
from tilec.targets import target_text

GOLDEN = Path(__file__).parent / "golden"
PLANS = Path(__file__).parent / "stored" / "6e20ac9"


def shown(source, what, *flags):
    result = tilec_command("plan", source, "--show", what, *flags)
    assert result.status == 0, result.err
    return result.out


def assert_golden(name, text):
    if os.environ.get("REFRESH_GOLDEN"):
        (GOLDEN / name).write_text(text)
    assert text == (GOLDEN / name).read_text()


@pytest.mark.parametrize("what", ["graph", "schedule"])
@pytest.mark.parametrize("name", ["quantised", "loop", "l3"])
def test_the_text_is_as_it_was(name, what):
    assert_golden(f"{name}.{what}.txt", shown(PLANS / f"{name}.json", what))


def test_a_gather_and_a_routine_are_as_they_were(tmp_path):
    text = "(float[9,4] x, int32[3] at) => (y) <int64 axis = {1}> { rows = Gather (x, at) y = CumSum (rows, axis) }"
    onnx.save(model(text), tmp_path / "model.onnx")
    assert_golden("routine.graph.txt", shown(tmp_path / "model.onnx", "graph"))


@pytest.mark.parametrize("seed", range(6))
def test_a_schedule_shows_every_step_that_its_firmware_takes(seed):
    generator = Generator(seed)
    plan = fitting_plan(generator.model(), generator.inputs, generator.flags())
    text, (_, code) = schedule_text(plan.schedule), emitted(plan)
    steps = {"barrier": "tc_barrier", "begin": "tc_dma_begin", "wait": "tc_dma_wait|tc_l3_finish"}
    steps |= {"load|store": "tc_dma_(?:in|out|split)|tc_l3_start", "call|start": r"_\d+\(core, /"}
    for word, call in steps.items():
        assert len(re.findall(rf"^ +(?:{word})\b", text, re.MULTILINE)) == len(re.findall(call, code)), word
    graph = graph_text(plan.graph, plan.planned.timeline.names)
    assert all(f"{layer.id}: " in graph for stage in plan.stages for layer in stage.layers)


def test_an_accelerators_call_is_started_and_awaited(tmp_path):
    (tmp_path / "toy.toml").write_text(f"{target_text('siracusa')}\n[engines.toy]\nmacs_per_cycle = 500\n")
    proto = model("(int8[40,64] x) => (y) { y = MatMulInteger (x, w) }", w=np.ones((64, 48), np.int8))
    plan = tilec.plan(proto, target=tmp_path / "toy.toml", engine="matmulintege1=toy")
    pattern = r"start matmulintege1 by toy/job.*await toy\n"
    assert re.search(pattern, schedule_text(plan.schedule), re.DOTALL)


def test_an_expression_means_what_it_reads_as():
    a, b, c = map(variable, "abc")
    for expr in (a - (b - c), a - b - c, (a + b) * c, a * (b % c), (a + -3) >> (b & c), maximum(a, b + c) * -2):
        values = {"a": 700, "b": 11, "c": 7}
        wanted = expr.evaluate(lambda part, _, values=values: values[part.value])
        assert eval(expr_text(expr, lambda *_: None), values | {"where": np.where}) == wanted


@pytest.mark.parametrize("what", ["graph", " Schedule", "GRAPH"])
def test_tensor_names_stay_printable_text(what, tmp_path):
    names = {"x": "in\nput \x1b[2J", "y": "[bold]\u202eé"}
    onnx.save(renamed(two_convs(), names), tmp_path / "model.onnx")
    text = shown(tmp_path / "model.onnx", what, "-o", tmp_path / "plan.json")
    assert all(line.isprintable() for line in text.split("\n")) and all(repr(x) in text for x in names.values())
    assert "Cycles" not in text and (tmp_path / "plan.json").exists()


def test_a_wrong_request_is_refused_before_the_model_is_read():
    assert "use graph, schedule" in refusal("plan", "missing.onnx", "--show", "tiles")
    assert "--show and --json" in refusal("plan", "missing.onnx", "--show", "graph", "--json")
