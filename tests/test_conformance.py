"""A sample of ONNX's node cases, the tables made from all of them, and the backend API."""

import re

import numpy as np
import onnx
import pytest

import tilec
from harness.node_cases import check_as_c, check_on_host, node_cases, split_plans
from harness.operator_table import PAGE, current_page, observe
from tests.calls import Call, check_on_host_and_as_c, floats, model_of, parsed
from tilec import backend
from tilec.frontend.registry import OPERATORS
from tilec.ir.errors import TilecError
from tilec.readers.onnx.support import operator_rows, recorded_outcomes
from tilec.readers.source import open_model

OUTCOMES = recorded_outcomes()
X = floats(7, 211)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cases")


def passing_cases(operator, side):
    cases = [case for case in node_cases().values() if case.operator == operator]
    return [case for case in cases if side not in OUTCOMES["failures"].get(case.name, {})]


def passing(side):
    return [operator for operator, outcome in OUTCOMES["operators"].items() if outcome[side]]


@pytest.mark.parametrize("operator", passing("host"))
def test_a_node_case_of_each_operator_passes_on_the_host_in_the_tiles_that_the_table_claims(operator):
    wanted = {"yes": {"nest", "copy"}, "batch": {"routine"}}.get(OUTCOMES["operators"][operator]["tiled"])
    seen = (observe(check_on_host(case)) for case in passing_cases(operator, "host"))
    assert any(not wanted or item.split & wanted for item in seen)


@pytest.mark.parametrize("operator", passing("c")[::8])
def test_a_node_case_of_some_operators_passes_as_c(operator, folder):
    check_as_c(passing_cases(operator, "c")[0], folder)


def test_a_wrong_value_fails_a_case(folder, monkeypatch):
    case = node_cases()["test_abs"]
    monkeypatch.setitem(case.outputs, "y", case.outputs["y"] * np.float32(1.01))
    with pytest.raises(AssertionError, match="Mismatched"):
        check_on_host(case)
    with pytest.raises(AssertionError, match="Mismatched"):
        check_as_c(case, folder)


def test_a_value_that_is_wrong_only_in_tiles_fails_a_case(folder, monkeypatch):
    case, other = node_cases()["test_abs"], node_cases()["test_neg"]
    wrong = split_plans(other, tilec.plan(other.model))
    monkeypatch.setattr("harness.node_cases.split_plans", lambda *_: wrong)
    with pytest.raises(AssertionError, match="In smallest tiles"):
        check_on_host(case)
    with pytest.raises(AssertionError, match="In smallest tiles"):
        check_as_c(case, folder)


@pytest.mark.parametrize(
    ("name", "work", "split", "tuned"),
    [
        ("test_conv_with_strides_padding", "nest", True, True),
        ("test_log1p_scalar", "nest", False, False),
        ("test_cumsum_2d_axis_1", "routine", True, False),
        ("test_cumsum_1d", "routine", False, False),
        ("test_transpose_default", "copy", True, False),
        ("test_shape", "constant", True, False),
    ],
)
def test_what_a_case_does_is_read_from_its_plans(name, work, split, tuned):
    seen = observe(check_on_host(node_cases()[name]))
    assert (seen.work, bool(seen.split), seen.tuned) == ({work}, split, tuned)


def test_the_docs_table_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run `python -m bench.conformance --failing --record`"


def test_every_operator_of_the_default_domain_is_supported():
    defined = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain}
    assert defined - {row.name for row in operator_rows() if not row.domain} == set()


def test_a_models_refused_operators_come_first_with_their_reasons():
    model = parsed("g (float[2] x) => (float[2] y) { a = Relu (x) b = Relu (a) c = Elu <leak = 1> (b) y = Zap (c) }")
    rows = open_model(model).support()
    assert [(row.name, row.nodes, row.supported) for row in rows] == [
        ("Elu", 1, False),
        ("Zap", 1, False),
        ("Relu", 2, True),
    ]
    assert "'leak'" in rows[0].note and "tilec.op" in rows[1].note
    assert not backend.is_compatible(model)


def test_the_docs_example_registers_an_operator_that_tiles(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Rise", [])
    exec(re.search(r"(?s)```python\n(.*?)```", PAGE.read_text(encoding="utf-8"))[1], {})
    rise = np.maximum(X - np.pad(X, ((0, 0), (3, 0)))[:, :-3], 0)
    model, inputs = model_of([Call("Rise", X, domain="com.example", lag=3)])
    check_on_host_and_as_c(model, inputs, tmp_path, oracle=lambda *_: [rise], l1="1k")


def test_the_backend_follows_new_shapes_and_new_static_values():
    prepared = backend.prepare(parsed("g (float[N] x, int64[2] s) => (float[A,B] y) { y = Reshape (x, s) }"), l1="4k")
    for size, shape in ((6, [2, 3]), (6, [3, 2]), (8, [2, 4])):
        x = floats(size)
        np.testing.assert_array_equal(prepared.run([x, np.int64(shape)])["y"], x.reshape(shape), strict=True)


def test_the_backend_runs_a_single_node_on_the_cpu_only():
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    np.testing.assert_array_equal(backend.run_node(node, [X])[0], -X)
    with pytest.raises(TilecError, match="CUDA"):
        backend.run_node(node, [X], "CUDA")
