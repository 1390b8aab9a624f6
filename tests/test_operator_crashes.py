"""A crash inside an operator is a fault in that operator, unless ONNX's schema refuses the node."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import tilec
from harness.node_cases import node_cases
from tests.calls import Call, floats, model_of, parsed
from tilec.frontend.model_inputs import InputSettings
from tilec.frontend.registry import OPERATORS, Operator
from tilec.ir.errors import ModelError, OperatorCrashError
from tilec.readers.onnx.reading import read_graph
from tilec.readers.source import open_model

X = floats(2, 3)


@pytest.fixture
def break_operator(monkeypatch):
    def replace(name, domain="", **options):
        monkeypatch.setitem(OPERATORS, name, [])
        tilec.op(name, domain=domain, **options)(lambda *inputs, **attributes: {}["typo"])

    return replace


@pytest.mark.parametrize(("name", "domain"), [("Neg", ""), ("Mine", "com.example")])
def test_a_crash_names_the_node_and_keeps_its_cause(name, domain, break_operator):
    break_operator(name, domain)
    with pytest.raises(
        OperatorCrashError, match=f"{name} node '{name}0'.*KeyError.*test_operator_crashes.py"
    ) as caught:
        tilec.plan(model_of([Call(name, X, domain=domain)])[0])
    assert not isinstance(caught.value, ModelError)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_crash_in_the_branch_that_the_sample_does_not_take_is_not_suppressed(break_operator):
    break_operator("Neg")
    model = parsed("""g (bool c, float[2,3] x) => (float[2,3] y) {
        y = If (c) <then_branch = t () => (a) { a = Relu (x) }, else_branch = e () => (b) { b = Neg (x) }>
    }""")
    with pytest.raises(OperatorCrashError, match="If node 'y': Neg node 'b'") as caught:
        tilec.plan(model, inputs={"c": np.array(True), "x": X})
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_crash_while_operators_are_looked_up_is_not_a_refusal(break_operator):
    break_operator("Neg", when=lambda node: int("typo"))
    with pytest.raises(OperatorCrashError, match=r"Neg node 'Neg0'.*ValueError"):
        open_model(model_of([Call("Neg", X)])[0]).support()


def test_narrowed_integers_do_not_put_the_blame_on_the_model(break_operator):
    break_operator("Softplus")
    with pytest.raises(OperatorCrashError):
        tilec.plan(model_of([Call("Softplus", X)])[0], input_type="Softplus0_in0=int8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("Neg", X > 0), r"input 0 \(X\) is a tensor\(bool\)"),
        (Call("MatMul", X, X), r"\(float32 \(2, 3\), float32 \(2, 3\)\): Incompatible dimensions"),
        (Call("Unsqueeze", X, [7]), "ONNX refuses.*7"),
        (Call("Cast", X, to=0), "ONNX refuses"),
    ],
)
def test_a_node_that_onnx_refuses_is_the_models_fault(call, message, break_operator):
    break_operator(call.op_type)
    with pytest.raises(ModelError, match=f"{call.op_type} node.*{message}"):
        tilec.plan(model_of([call])[0])


def test_no_valid_node_case_is_blamed_for_a_crash(monkeypatch):
    monkeypatch.setattr(Operator, "__call__", lambda *_: {}["typo"])
    for case in node_cases().values():
        if not case.is_expanded and case.model.graph.node[0].op_type in OPERATORS:
            with pytest.raises(OperatorCrashError):
                read_graph(case.model, InputSettings(samples=case.inputs))


def test_the_command_prints_a_crash_as_one_message(tmp_path):
    onnx.save(model_of([Call("Relu", X)])[0], tmp_path / "m.onnx")
    script = "import tilec.cli, tilec.ops; tilec.ops.activation.maximum = None; tilec.cli.main()"
    command = [sys.executable, "-c", script, "plan", tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode and "Relu node 'Relu0'" in line and "fault in tilec" in line
