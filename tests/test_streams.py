"""State between runs: a TFLite model's variables, and `--carry`."""

import numpy as np
import onnx
import pytest

import tilec
from harness.runs import check_plan_as_c, check_stream_as_c
from tests.command import refusal, tilec_command
from tests.tflite_families import FLOAT, add, lstm, svdf, variable
from tests.tflite_nets import Net, assert_same
from tilec.ir.memories import Memory

RUNNING_SUM = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[1,40] x, float[1,40] before) => (float[1,40] after) { after = Add (x, before) }"""


def delay_line(length=40):
    """Gives the sample of two runs ago, and a running sum. Its variables start from a ramp, ones and zeros."""
    net = Net()
    x = net.input(FLOAT, length)
    firsts = np.arange(length), np.ones(length), np.zeros(length)
    handles = [variable(net, name, first.astype(np.float32))(net) for name, first in zip(("old", "new", "sum"), firsts)]
    old, new, total = (net.inner("READ_VARIABLE", [handle], FLOAT) for handle in handles)
    total = add(net, total, x)
    for handle, value in zip(handles, (new, x, total)):
        net.inner("ASSIGN_VARIABLE", [handle, value], [])
    net.output(old, total)
    return net


def test_svdf_and_lstm_keep_their_state(tmp_path):
    net = Net()
    svdf(net, "int8")
    lstm(net, "int8")
    plan, steps = tilec.plan(net.save(tmp_path), l1="2k", engine="cluster", effort=0.1), net.steps(4)
    assert_same(plan.run_stream(steps), net.expected(steps))
    check_stream_as_c(plan, steps, net.expected(steps), tmp_path / "c")


@pytest.mark.parametrize(("length", "l2"), [(40, "64k"), (700, "3k")])
def test_firmware_keeps_variables_until_a_reset(length, l2, tmp_path):
    net = delay_line(length)
    plan, steps = tilec.plan(net.save(tmp_path), l1="1k", l2=l2, inputs=net.samples), net.steps(4)
    assert any(plan.schedule.homes[state].memory == Memory.L3 for state in plan.graph.states) == (l2 == "3k")
    assert_same(plan.run_stream(steps), net.expected(steps))
    check_stream_as_c(plan, steps, net.expected(steps), tmp_path / "stream")
    check_plan_as_c(plan, net.expected(), tmp_path / "self-test")
    plan.save(tmp_path / "plan.json")
    assert_same(tilec.load_plan(tmp_path / "plan.json").run_stream(steps), net.expected(steps))


def test_a_run_and_each_sample_of_a_batch_start_from_the_first_state(tmp_path):
    net = delay_line()
    plan, expected = tilec.plan(net.save(tmp_path)), net.expected()
    plan.run_stream(net.steps(2))
    for _ in range(2):
        assert_same(plan.run(net.samples), expected)
    twice = plan.run_batch({name: np.stack([x, x]) for name, x in net.samples.items()})
    assert_same(twice, {name: np.stack([y, y]) for name, y in expected.items()})


def test_a_stream_goes_on_from_the_state_of_another(tmp_path):
    net = delay_line()
    plan, steps = tilec.plan(net.save(tmp_path)), net.steps(5)
    state = plan.execute_stream({name: x[:2] for name, x in steps.items()}).state
    rest = plan.run_stream({name: x[2:] for name, x in steps.items()} | state)
    assert_same(rest, {name: y[2:] for name, y in net.expected(steps).items()})


def test_the_command_streams_and_a_batch_says_that_it_does_not(tmp_path):
    net = delay_line()
    steps = net.steps(3)
    np.savez(tmp_path / "x.npz", **steps)
    command = "run", net.save(tmp_path), "--inputs", tmp_path / "x.npz", "-o", tmp_path / "y.npz"
    result = tilec_command(*command, "--stream", "--check", "--json")
    assert result.json["check"]["passed"] and result.json["samples"] == 3 and "not carried" not in result.err
    assert_same(dict(np.load(tmp_path / "y.npz")), net.expected(steps))
    assert "not carried" in tilec_command(*command, "--batch").err
    assert "give one of the two" in refusal(*command, "--batch", "--stream")
    assert "--stream needs samples" in refusal("run", net.save(tmp_path), "--stream")


@pytest.mark.parametrize("first", [None, np.full((1, 40), 5, np.float32)])
def test_a_carried_state_starts_from_the_given_one_or_zeros(first, tmp_path):
    onnx.save(onnx.parser.parse_model(RUNNING_SUM), tmp_path / "m.onnx")
    x = np.arange(160, dtype=np.float32).reshape(4, 40)
    np.savez(tmp_path / "x.npz", x=x, **({} if first is None else {"before": first}))
    flags = "--carry", "after=before", "--inputs", tmp_path / "x.npz", "-o", tmp_path / "y.npz"
    assert tilec_command("run", tmp_path / "m.onnx", *flags, "--stream", "--check").status == 0
    np.testing.assert_equal(np.load(tmp_path / "y.npz")["after"], x.cumsum(0) + (0 if first is None else first))


@pytest.mark.parametrize(("l2", "home"), [("64k", Memory.L2), ("1k", Memory.L3)])
def test_a_carried_state_is_zero_at_first_and_after_a_reset(l2, home, tmp_path):
    plan = tilec.plan(onnx.parser.parse_model(RUNNING_SUM.replace("40", "400")), carry="after=before", l2=l2)
    assert [plan.schedule.homes[state].memory for state in plan.graph.states] == [home]
    x = np.arange(1600, dtype=np.float32).reshape(4, 1, 400)
    check_stream_as_c(plan, {"x": x}, {"after": x.cumsum(0)}, tmp_path)
