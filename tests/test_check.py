"""`tilec run --check` passes what is right, and names the layer that is wrong."""

import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tilec
from tests.command import tilec_command
from tests.models import model
from tilec.check import check
from tilec.check.tolerance import difference
from tilec.frontend import registry
from tilec.frontend.builder import current
from tilec.frontend.quantized import Quantizer
from tilec.host import build
from tilec.ir.arithmetic import maximum
from tilec.ir.dtypes import FLOAT16, INT32
from tilec.ir.evaluate import evaluate

DEPTH = 14


def chain(depth=DEPTH, width=24):
    """Sums in halves of a step meet many ties, and each layer doubles a difference."""
    random, steps = np.random.default_rng(1), []
    weights = {"s": np.float32(0.013), "ws": np.float32(1 / 6), "z": np.int8(0)}
    for number in range(1, depth + 1):
        shape = (24 if number == depth else width, 24 if number == 1 else width, 1, 1)
        weights[f"w{number}"] = random.integers(-2, 3, shape).astype(np.int8)
        steps.append(
            f"""f{number} = DequantizeLinear (q{number - 1}, s, z)  v{number} = DequantizeLinear (w{number}, ws, z)
            c{number} = Conv (f{number}, v{number})  q{number} = QuantizeLinear (c{number}, s, z)"""
        )
    text = f"(int8[1,24,16,16] q0) => (y) {{ {' '.join(steps)} y = DequantizeLinear (q{depth}, s, z) }}"
    return model(text, **weights)


def verdict_on(plan):
    inputs = plan.sample_inputs()
    return check(plan, inputs, plan.run(inputs))


def test_ties_that_grow_are_shown_but_are_no_failure(tmp_path):
    onnx.save(chain(), path := tmp_path / "chain.onnx")
    verdict = tilec_command("run", path, "--check", "--json").json["check"]
    assert (verdict["passed"], verdict["oracle"], verdict["largest_steps"]) == (True, "onnxruntime", 1)
    assert verdict["largest_error"] > 3 * 0.013
    result = tilec_command("run", path, "--check")
    assert result.status == 0 and "at most 1 step off" in result.out and "End to end" in result.out


@pytest.mark.parametrize("wrong", [1, 6, DEPTH])
def test_an_integer_form_that_is_two_steps_off_is_named(wrong, monkeypatch):
    requantized = Quantizer.requantized

    def shifted(quantizer, *operands):
        is_wrong = current().source.output_name == f"q{wrong}"
        return requantized(replace(quantizer, zero_point=2 * is_wrong), *operands)

    monkeypatch.setattr(Quantizer, "requantized", shifted)
    verdict = verdict_on(tilec.plan(chain(), l1="16k"))
    assert not verdict.passed and verdict.first_difference.startswith(f"layer conv{wrong} (")
    assert f"'q{wrong}'" in verdict.first_difference


def with_wrong_kernel(monkeypatch, name):
    """The host's kernel for that layer gives one more than the graph says."""
    kernel = build.host_kernel

    def shifted(call, form):
        result = call.layer.result
        wrong = replace(call.layer, result=(result.cast(INT32) + 1).cast(result.dtype))
        return kernel(replace(call, layer=wrong) if call.name == name else call, form)

    monkeypatch.setattr(build, "host_kernel", shifted)


@pytest.mark.parametrize("has_onnxruntime", [True, False])
def test_a_kernel_that_is_one_step_off_is_named(has_onnxruntime, monkeypatch):
    with_wrong_kernel(monkeypatch, "conv3")
    if not has_onnxruntime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    verdict = verdict_on(tilec.plan(chain(5), l1="16k", no_fuse=True))
    assert not verdict.passed and verdict.first_difference == "layer conv3 ('q3')"


def test_a_wrong_kernel_is_named_inside_a_fused_group(monkeypatch):
    with_wrong_kernel(monkeypatch, "conv2")
    plan = tilec.plan(chain(3, width=96), l1="32k", objective="memory")
    assert any("conv2" in [call.name for call in stage.calls[:-1]] for stage in plan.schedule.stages)
    assert verdict_on(plan).first_difference == "layer conv2 ('q2')"


def test_outputs_that_the_schedule_does_not_give_fail():
    plan = tilec.plan(chain(2))
    inputs = plan.sample_inputs()
    assert check(plan, inputs, {"y": plan.run(inputs)["y"] + np.float32(0.013)}).first_difference == "the output 'y'"


def test_a_float_layer_of_a_quantised_model_is_named(monkeypatch):
    proto = model(
        """(int8[4,8] x) => (y) {
            f = DequantizeLinear (x, s, z)  m = MatMul (f, w)  e = Erf (m)  n = MatMul (e, w)
            y = QuantizeLinear (n, s, z)
        }""",
        **{"s": np.float32(0.01), "z": np.int8(0), "w": (8, 8)},
    )
    assert verdict_on(tilec.plan(proto)).passed
    monkeypatch.setitem(registry.OPERATORS, "Erf", [registry.Operator("Erf", "", 1, lambda x: maximum(x, 0))])
    assert verdict_on(tilec.plan(proto)).first_difference == "layer matmul1 ('e')"


def test_a_tie_that_a_float_sum_tips_is_no_failure_though_its_layer_magnifies_it():
    proto = model(
        """(float[2000,300] x) => (y) {
            m = MatMul (x, w)  q = QuantizeLinear (m, s, z)  y = DequantizeLinear (q, s, z)
        }""",
        **{"s": np.float32(0.02), "z": np.int8(0), "w": (300, 256)},
    )
    plan = tilec.plan(proto, l2="16M", tile="matmul1:k=70")
    inputs = plan.sample_inputs()
    assert (plan.run(inputs)["y"] != evaluate(plan.graph, inputs)["y"]).any()
    assert verdict_on(plan).passed


@pytest.mark.parametrize("kind", ["int4", "float8e4m3fn", "uint16"])
def test_any_quantised_type_is_judged_at_its_quantiser(kind):
    proto = model(
        f"""(float[4,8] x) => (y) <{kind} z = {{0}}> {{
            q = QuantizeLinear (x, s, z)  f = DequantizeLinear (q, s, z)  y = MatMul (f, w)
        }}""",
        21,
        **{"s": np.float32(0.3), "w": (8, 8)},
    )
    proto.ir_version = 10
    verdict = verdict_on(tilec.plan(proto))
    assert (verdict.passed, verdict.oracle, verdict.largest_steps) == (True, "onnxruntime", 0)


def test_loops_and_branches_are_followed_stage_by_stage(monkeypatch):
    proto = model(
        """(int32[3] x, bool flag) => (y) {
            y = Loop (trips, go, x) <body = step (int64 i, bool on, int32[3] a) => (bool next, int32[3] b) {
                next = Identity (on)
                b = If (flag) <then_branch = yes () => (int32[3] c) { c = Mul (a, a) },
                               else_branch = no () => (int32[3] d) { d = Neg (a) }>
            }>
        }""",
        trips=np.array(3),
        go=np.array(True),
    )
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    inputs = {"x": np.int32([1, 2, 3]), "flag": np.array(False)}
    for wrong, passes in (("mul1", True), ("neg1", False)):
        with monkeypatch.context() as patch:
            with_wrong_kernel(patch, wrong)
            plan = tilec.plan(proto)
            verdict = check(plan, inputs, plan.run(inputs))
        assert verdict.passed == passes and (passes or wrong in verdict.first_difference)


def tail_of(function):
    text = f"(float[4,8] x) => (y) {{ m = MatMul (x, w)  a = Add (m, b)  y = {function} (a) }}"
    return model(text, 20, w=(8, 8), b=np.float32(-8 if function == "Gelu" else -19))


@pytest.mark.parametrize("function", ["Sigmoid", "Softplus", "Mish", "Gelu"])
def test_the_oracles_own_error_near_zero_is_no_failure(function):
    assert verdict_on(tilec.plan(tail_of(function))).passed


def test_a_fault_before_an_output_near_zero_is_still_found(monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, "Add", [registry.Operator("Add", "", 1, lambda a, b: a + b - 0.5)])
    assert verdict_on(tilec.plan(tail_of("Sigmoid"))).first_difference == "layer matmul1 ('y', at 'a')"


def test_small_outputs_without_such_functions_get_no_allowance(monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, "Neg", [registry.Operator("Neg", "", 1, lambda x: x * -1.01)])
    proto = model("(float[9] x) => (y) { a = Mul (x, c)  y = Neg (a) }", c=np.float32(1e-9))
    assert not verdict_on(tilec.plan(proto)).passed


def test_a_model_with_16_bit_floats_gets_four_of_their_last_places():
    expected, step = np.float32([1.5, 0]), 2**-10
    assert difference(expected + 4 * step, expected, precision=FLOAT16).close
    assert not difference(expected + 5 * step, expected, precision=FLOAT16).close
    assert not difference(expected + step, expected).close


def test_the_last_bit_of_a_64_bit_integer_counts():
    assert not difference(np.array([2**62 + 1]), np.array([2**62])).close
