"""What makes recurrent and language models fast: kept weights, joined cells, caches, tables and attention."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.calls import by_onnxruntime
from tests.command import tilec_command
from tests.models import model
from tilec.ir.errors import ScheduleError
from tilec.ir.schedule import Move, Rerun
from tilec.validate import validate

RANDOM = np.random.default_rng(0)


def lstm(steps=20, hidden=32):
    text = f"(float[{steps},1,8] x) => (y) {{ y = LSTM <hidden_size = {hidden}> (x, w, r) }}"
    return model(text, w=(1, 4 * hidden, 8), r=(1, 4 * hidden, hidden))


def checked(proto, folder, given=None, **flags):
    inputs = tilec.plan(proto, **flags).sample_inputs() | (given or {})
    plan = tilec.plan(proto, inputs=inputs, **flags)
    expected = dict(zip((output.name for output in proto.graph.output), by_onnxruntime(proto, inputs)))
    outputs = run_plan(plan, inputs)
    for name, wanted in expected.items():
        np.testing.assert_allclose(outputs[name], wanted, 0, 1e-5)
    check_plan_as_c(plan, expected, folder, 1e-5)
    plan.save(folder / "plan.json")
    assert tilec.load_plan(folder / "plan.json").summary()["stages"] == plan.summary()["stages"]
    plan.report(folder / "report.html")
    return plan


def stage_ids(plan):
    return [[layer["id"] for layer in stage["layers"]] for stage in plan.summary()["stages"]]


@pytest.mark.parametrize(("l1", "is_kept"), [("64k", True), ("8k", False)])
def test_a_loop_fetches_its_weights_once_if_they_fit(l1, is_kept, tmp_path):
    plan = checked(lstm(), tmp_path, l1=l1)
    assert (plan.summary()["dma_bytes"] < 2 * plan.summary()["weight_bytes"]) == is_kept
    (loop,) = (item for item in plan.schedule.body if isinstance(item, Rerun))
    assert len(loop.body) == 2  # The product, then the gates with the state's update.


def test_a_layer_that_is_joined_to_another_can_still_be_pinned_and_swept(tmp_path):
    onnx.save(lstm(), tmp_path / "m.onnx")
    assert ["lstm6"] not in stage_ids(tilec.plan(lstm())) and ["lstm6"] in stage_ids(
        tilec.plan(lstm(), tile="lstm6:d1=8")
    )
    assert "solver" in tilec_command("bench", tmp_path / "m.onnx", "--l1", "32k", "--layer", "lstm6").out


def with_kept_load(schedule, change):
    def changed(stage):
        steps = [change(x) if isinstance(x, Move) and x.trigger.first_step else x for x in stage.prologue]
        return replace(stage, prologue=tuple(steps))

    items = (replace(x, body=tuple(map(changed, x.body))) if isinstance(x, Rerun) else x for x in schedule.body)
    return replace(schedule, body=tuple(items))


def test_the_validator_refuses_kept_weights_that_another_stage_of_the_loop_overwrites():
    schedule = tilec.plan(lstm()).schedule
    (loop,) = (item for item in schedule.body if isinstance(item, Rerun))
    (kept,) = (x.near for x in loop.body[0].prologue if isinstance(x, Move) and x.trigger.first_step)
    validate(with_kept_load(schedule, lambda move: move))
    written = loop.body[1].last_calls[0].outputs[-1]
    moved = with_kept_load(schedule, lambda move: replace(move, near=replace(kept, offset=written.offset)))
    with pytest.raises(ScheduleError):
        validate(moved)


CACHE = """(float[1,64] x, int64[1,1] place, float[100,64] cache) => (float[100,64] updated, float[1,100] y) {{
    updated = ScatterND (cache, {}, x) y = Gemm <transB = 1> (x, updated) }}"""


@pytest.mark.parametrize("place", ["place", "fixed"])
def test_a_carried_cache_writes_only_its_new_row(place, tmp_path):
    proto = model(CACHE.format(place), fixed=np.array([[7]]))
    plan = checked(proto, tmp_path, {"place": np.array([[-3]])}, carry="updated=cache", l1="8k")
    assert max(plan.summary()["l2_bytes"], plan.summary()["dma_bytes"]) < 1.2 * 100 * 64 * 4


def test_a_scatter_at_constant_places_is_a_copy(tmp_path):
    text = "(float[6,50] x, float[3,50] new) => (y) { y = ScatterND (x, places, new) }"
    plan = checked(model(text, places=np.array([[1], [2], [5]])), tmp_path)
    assert {layer["method"] for stage in plan.summary()["stages"] for layer in stage["layers"]} == {"map"}


def test_a_table_in_l3_gives_up_only_the_rows_asked_for(tmp_path):
    proto = model("(int64[2,3] ids) => (y) { y = Gather (table, ids) }", table=(1000, 32))
    plan = checked(proto, tmp_path, {"ids": np.array([[0, 999, -1], [5, 5, -1000]])}, l1="16k", l2="64k")
    assert plan.summary()["l3_traffic_bytes"] == 6 * 32 * 4
    with pytest.raises(tilec.TilecError, match="range"):
        plan.run({"ids": np.array([[0, 1, 2], [3, 4, 1000]])})


def test_no_weight_streams_from_l3_while_l2_has_room_for_it():
    chain = " ".join(f"t{n + 1} = MatMul (t{n}, w{n})" for n in range(8))
    proto = model(f"(float[1,64] t0) => (t8) {{ {chain} }}", **{f"w{n}": (64, 64) for n in range(8)})
    traffic = [tilec.plan(proto, l1="16k", l2=f"{size}k").summary()["l3_traffic_bytes"] for size in (72, 104, 136)]
    assert [size // 2**14 for size in traffic] == [4, 2, 0]


@pytest.mark.parametrize("operator", ["Softmax (x)", "LayerNormalization (x, gain)"])
@pytest.mark.parametrize("rows", [1, 200])
def test_a_normalisation_is_one_stage(operator, rows):
    plan = tilec.plan(model(f"(float[{rows},96] x) => (y) {{ y = {operator} }}", gain=(96,)), l1="32k")
    assert len(stage_ids(plan)) == 1


@pytest.mark.parametrize(("heads", "tokens"), [(3, 181), (1, 289)])
def test_attention_never_stores_scores_that_would_spill(heads, tokens, tmp_path):
    shape = f"float[1,{heads},{tokens},4]"
    text = f"""({shape} q, {shape} k, {shape} v, float[{tokens}] mask) => (y) {{
        keys = Transpose <perm = [0,1,3,2]> (k) a = MatMul (q, keys) b = Add (a, mask) p = Softmax (b)
        z = MatMul (p, v) y = Transpose <perm = [0,2,1,3]> (z) }}"""
    plan = checked(model(text), tmp_path, l1="4k", l2="256k")
    assert plan.summary()["l3_traffic_bytes"] == 0 and plan.summary()["l2_bytes"] < heads * tokens**2 * 4 / 2
    assert any("matmul2rest" in ids for ids in stage_ids(plan))


def test_scores_that_are_an_output_are_written_block_by_block(tmp_path):
    text = """(float[300,4] q, float[4,300] k, float[300,4] v) => (p, y) {
        a = MatMul (q, k) p = Softmax (a) y = MatMul (p, v) }"""
    assert checked(model(text), tmp_path, l2="600k").summary()["l3_bytes"] == 0
