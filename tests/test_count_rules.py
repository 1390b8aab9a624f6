"""An operator names the rule that passes a run-time count through it."""

import numpy as np
import pytest

import tilec
from tests.calls import parsed
from tilec.frontend.model_inputs import InputSettings
from tilec.frontend.registry import OPERATORS
from tilec.ir.evaluate import evaluate
from tilec.ops import count_rules
from tilec.readers.onnx.reading import read_graph

X = np.arange(4, dtype=np.float32)
SAMPLES = {"x": X, "keep": X > 1}


def graph_of(operator):
    text = f"g (float[4] x, bool[4] keep) => (float[N] y) {{ kept = Compress (x, keep)\n y = {operator} (kept) }}"
    return read_graph(parsed(text), InputSettings(SAMPLES))


@pytest.mark.parametrize(
    ("name", "rule"), [("Twice", count_rules.elementwise), ("Relu", None)], ids=["its own", "of the one it replaces"]
)
def test_a_users_operator_passes_the_count_by_a_rule(monkeypatch, name, rule):
    monkeypatch.setitem(OPERATORS, name, list(OPERATORS.get(name, [])))
    tilec.op(name, counts=rule)(lambda x: x * 2)
    graph = graph_of(name)
    assert not graph.static_inputs
    assert evaluate(graph, {"x": X, "keep": X > 0})["y"].tolist() == [2, 4, 6]


def test_an_operator_without_a_rule_specialises_the_plan(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Twice", [])
    tilec.op("Twice")(lambda x: x * 2)
    graph = graph_of("Twice")
    assert list(graph.static_inputs) == ["keep"]
    assert evaluate(graph, SAMPLES)["y"].tolist() == [4, 6]
