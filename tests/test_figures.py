"""What the table and `--json` say of each stage."""

import shlex

import pytest

import tilec
from tests.command import tilec_command
from tests.models import model, two_convs
from tilec.plans.command import plan_command
from tilec.plans.flags import read_flags


def test_stages_have_their_macs_and_weights():
    summary = tilec.plan(two_convs(), no_fuse=True).summary()
    convs = [stage for stage in summary["stages"] if stage["macs"]]
    assert [(x["macs"], x["weight_bytes"]) for x in convs] == [(576 * n, 4 * n) for n in (8 * 4 * 9, 8 * 8 * 9)]
    assert all(x["macs_per_cycle"] == pytest.approx(x["macs"] / x["cycles"], abs=1e-6) for x in (*convs, summary))
    dot = tilec.plan(model("(float[1,40] x) => (float[1,1] y) { y = MatMul (x, w) }", w=(40, 1)))
    assert dot.summary()["macs"] == 40


@pytest.mark.parametrize(("width", "tables"), [(80, 2), (116, 1), (150, 1)])
def test_the_table_has_the_work_at_any_width(width, tables, monkeypatch):
    monkeypatch.setattr("tilec.cli.plan_table.terminal_width", lambda: width)
    lines = tilec_command("plan", "demo:autoencoder-int8", "--engine", "cluster").out.splitlines()
    totals = [line for line in lines if line.startswith("total")]
    assert len(totals) == tables and "264,192" in totals[-1] and max(map(len, lines)) <= width


def test_a_layer_that_waits_on_l3_is_limited_by_it():
    stages = tilec.plan("demo:autoencoder-int8", l1="16k", l2="64k", engine="cluster").stages
    assert {stage.limited_by for stage in stages if stage.l3_traffic_bytes > 10_000} == {"L3"}
    assert "L3" not in {stage.limited_by for stage in stages if not stage.l3_traffic_bytes}


@pytest.mark.parametrize(
    ("operator", "flags", "limit"),
    [
        ("MatMul", {}, "compute"),
        ("MatMul", {"l1": 200}, "L1"),
        ("MatMul", {"l1": "2k", "l2": "6k"}, "L3"),
        ("Add", {"l1": "8k"}, "DMA"),
        ("Add", {"l1": "8k", "buffering": "single"}, "DMA"),
    ],
)
def test_the_limit_is_the_true_cause(operator, flags, limit):
    proto = model(f"(float[64,64] x) => (float[64,64] y) {{ y = {operator} (x, w) }}", w=(64, 64))
    assert [stage.limited_by for stage in tilec.plan(proto, **flags).stages] == [limit]


def test_a_branch_in_a_loop_counts_for_one_step():
    text = """(float[8] x, bool c) => (float[8] y) <int64 n = {5}> {
        y = Loop (n, "", x) <body = step (int64 i, bool go, float[8] s) => (bool on, float[8] t) {
            on = Identity (go)
            t = If (c) <then_branch = a () => (float[8] u) { u = Exp (s) },
                else_branch = b () => (float[8] v) { v = Neg (s) }>
        }>
    }"""
    loops = tilec.plan(model(text)).summary()["loops"]
    assert [(x["id"], x["depth"], x["steps"]) for x in loops] == [
        ("loop #1", 0, 5),
        ("branch #1", 1, 1),
        ("branch #2", 1, 1),
    ]
    assert all(x["cycles"] == 5 * x["step_cycles"] for x in loops)


def test_a_command_has_every_flag():
    words = (
        "--target gap9 --l1 min --l2 1000 --l3 0 --weight-memory 1k --objective traffic --buffering single "
        "--engine cluster --requantize shift --effort 2.5 --inputs 'my x.npz' --no-fuse --quantized-io "
        "--tile conv1:h=2,c=4 --engine conv2=ne16 --dim n=2 --shape x=1x3 --input-type x=int8 --pixels x=1,2.5/3 "
        "--carry a=b"
    )
    flags = {"target": "gap9", "l1": "min", "l2": 1000, "l3": 0, "weight_memory": "1k", "objective": "traffic"}
    flags |= {"buffering": "single", "engine": ["cluster", "conv2=ne16"], "requantize": "shift", "effort": 2.5}
    flags |= {"inputs": "my x.npz", "no_fuse": True, "quantized_io": True, "tile": "conv1:h=2,c=4", "dim": "n=2"}
    flags |= {"shape": "x=1x3", "input_type": "x=int8", "pixels": "x=1,2.5/3", "carry": "a=b"}
    assert flags.keys() == tilec.plans.flags.PlanningFlags.__annotations__.keys()
    assert shlex.split(plan_command("a b.onnx", read_flags(flags))) == [
        "tilec",
        "plan",
        "a b.onnx",
        *shlex.split(words),
    ]
