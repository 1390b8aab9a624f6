"""What the planner promises: the best choice, each kind of saving, and errors that say what would fit."""

import subprocess
import sys
from itertools import permutations, product
from math import prod

import numpy as np
import pytest

import tilec
from harness.cases import cases
from harness.random_models import assert_close, oracle
from harness.runs import check_plan_as_c, run_plan
from tests.cases import parameters
from tests.models import inverted_residual, model, two_convs
from tilec.ir.memories import Memory
from tilec.ir.schedule import Move
from tilec.kernels.cluster import ClusterEngine
from tilec.planner.groups import single
from tilec.planner.placement import live_bound
from tilec.planner.scoring import Scorer, Style
from tilec.planner.tile_sizes import candidate_sizes
from tilec.planner.variants import methods_of


def checked(proto, folder=None, **flags):
    plan = tilec.plan(proto, **flags)
    inputs = plan.sample_inputs()
    expected = oracle(proto, inputs)
    tolerance = assert_close(run_plan(plan, inputs), expected)
    if folder:
        check_plan_as_c(plan, expected, folder, tolerance)
    return plan


def fused_runs(plan):
    return [[layer.ops[0] for layer in stage.layers] for stage in plan.stages if len(stage.layers) > 1]


SMALL_LAYERS = {
    "matmul": lambda: model("(float[7,12] x) => (float[7,10] y) { y = MatMul (x, w) }", w=(12, 10)),
    "conv": lambda: model(
        "(float[1,1,9,8] x) => (float[1,1,9,8] y) { y = Conv <pads=[1,1,1,1]> (x, w) }", w=(1, 1, 3, 3)
    ),
    "pool": lambda: model("(float[1,6,21] x) => (float[1,6,10] y) { y = MaxPool <kernel_shape=[3], strides=[2]> (x) }"),
}


def every_tiling(group, target):
    """The L1, traffic and cycles of all methods, tile sizes and orders, with one or two buffers."""
    sizes = np.array(list(product(*(range(1, loop.extent + 1) for loop in group.loops)))).T
    reductions = [number for number, loop in enumerate(group.loops) if loop.reduces]
    parallel = range(len(group.loops) - len(reductions))
    found = []
    for method in methods_of(ClusterEngine(target), group.root):
        taken = np.broadcast_to(method.takes(sizes), sizes.shape[1])
        scorer = Scorer(group.run_by([method]), sizes[:, taken], target, 4)
        for order, double in product(permutations(parallel), (False, True)):
            (costs,) = scorer.costs([Style((*order, *reductions), double)])
            found.append([costs.l1_bytes, costs.traffic_bytes, costs.cycles])
    return np.rint(np.concatenate(found, axis=1))


@pytest.mark.parametrize("objective", ["cycles", "traffic"])
@pytest.mark.parametrize("l1", [120, 300, 700, 4096])
@pytest.mark.parametrize("name", SMALL_LAYERS)
def test_brute_force_finds_nothing_better_than_the_solver(name, l1, objective):
    plan = tilec.plan(SMALL_LAYERS[name](), l1=l1, objective=objective)
    (option,) = plan.planned.choice.options
    l1_bytes, traffic_bytes, cycles = every_tiling(single(plan.planned.timeline, 0), plan.schedule.target)

    def rank(traffic_bytes, cycles):
        return (traffic_bytes if objective == "traffic" else 0, cycles)

    fits = l1_bytes <= l1
    assert rank(option.cost.traffic_bytes, option.cost.cycles) == min(map(rank, traffic_bytes[fits], cycles[fits]))
    assert plan.summary()["solver_status"] == "optimal"


def one_node(x, y, node, **weights):
    return model(f"({x} x) => ({y} y) {{ y = {node} }}", **weights)


LARGER_LAYERS = {
    "matmul": lambda: one_node("float[37,50]", "float[37,44]", "MatMul (x, w)", w=(50, 44)),
    "int8 matmul": lambda: one_node("int8[45,70]", "int32[45,30]", "MatMulInteger (x, w)", w=np.ones((70, 30), "i1")),
    "vector": lambda: one_node("float[1,300]", "float[1,130]", "MatMul (x, w)", w=(300, 130)),
    "conv": lambda: one_node("float[1,1,22,19]", "float[1,12,22,19]", "Conv <pads=[1,1,1,1]> (x, w)", w=(12, 1, 3, 3)),
    "int8 conv": lambda: one_node(
        "int8[1,6,13,11]", "int32[1,10,13,11]", "ConvInteger <pads=[1,1,1,1]> (x, w)", w=np.ones((10, 6, 3, 3), "i1")
    ),
    "depthwise": lambda: one_node(
        "float[1,12,17,15]", "float[1,12,17,15]", "Conv <pads=[1,1,1,1], group=12> (x, w)", w=(12, 1, 3, 3)
    ),
    "pool": lambda: one_node("float[1,30,201]", "float[1,30,100]", "MaxPool <kernel_shape=[3], strides=[2]> (x)"),
    "maximum": lambda: one_node("float[150,211]", "float[150,1]", "ReduceMax (x, axes)", axes=np.array([1])),
}
# The mean and the worst loss over L1 sizes that docs/planner.md states. They are measured, not proved.
PRUNING_LOSSES = {"cycles": (0.03, 0.30), "traffic": (0.015, 0.14)}


@pytest.mark.parametrize("name", LARGER_LAYERS)
def test_pruning_loses_no_more_to_brute_force_than_the_docs_say(name):
    def planned(l1, objective):
        plan = tilec.plan(LARGER_LAYERS[name](), l1=l1, objective=objective, no_fuse=True, engine="cluster")
        (option,) = [option for option in plan.planned.choice.options if option.group.loops[-1].reduces]
        return option, plan.schedule.target

    option, target = planned(300, "cycles")
    group = option.group
    assert candidate_sizes(group, group.methods[0], {}, 300).shape[1] < prod(loop.extent for loop in group.loops) / 2
    l1_bytes, traffic_bytes, cycles = every_tiling(group, target)
    for objective, (mean, worst) in PRUNING_LOSSES.items():
        losses = []
        for l1 in np.geomspace(300, 30_000, 40).astype(int).tolist():
            cost = planned(l1, objective)[0].cost
            chosen, possible = (cost.cycles, cycles) if objective == "cycles" else (cost.traffic_bytes, traffic_bytes)
            losses.append(chosen / possible[l1_bytes <= l1].min() - 1)
        assert min(losses) == 0 and np.mean(losses) <= mean and max(losses) <= worst, (objective, losses)


def test_an_operand_that_stays_the_same_is_fetched_once():
    proto = model("(float[64,32] x) => (float[64,16] y) { y = MatMul (x, w) }", w=(32, 16))
    plan = checked(proto, l1="8k", tile="matmul1:m=4,n=16,k=32")
    assert plan.stages[0].tiles == 16
    assert plan.summary()["dma_bytes"] == 4 * (64 * 32 + 32 * 16 + 64 * 16)


def test_with_room_in_l1_only_weights_inputs_and_outputs_move():
    summary = checked(inverted_residual(), l1="1M", objective="traffic").summary()
    # The input is read twice: to change its layout, and for the skip connection.
    assert summary["dma_bytes"] <= summary["weight_bytes"] + 3 * 4 * 8 * 32 * 32


def test_an_inverted_residual_block_runs_patch_by_patch(tmp_path):
    plan = checked(inverted_residual(), tmp_path, l1="32k", l2="min")
    assert any(run.count("Conv") == 3 for run in fused_runs(plan))
    assert plan.summary()["l2_bytes"] <= 2 * 4 * 8 * 32 * 32
    assert tilec.plan(inverted_residual(), l1="32k", no_fuse=True).summary()["l2_bytes"] >= 2 * 4 * 48 * 32 * 32


def test_attention_scores_never_leave_l1():
    text = """(float[2,96,8] q, float[2,8,96] k, float[2,96,8] v) => (float[2,96,8] y) {
        scores = MatMul (q, k)
        weights = Softmax (scores)
        y = MatMul (weights, v)
    }"""
    plan = checked(model(text), l1="16k", objective="traffic")
    assert plan.summary()["dma_bytes"] == 4 * 4 * 2 * 96 * 8


def test_the_hidden_layer_of_an_mlp_never_leaves_l1():
    text = "(float[200,8] x) => (float[200,8] y) { a = MatMul (x, w1) b = Relu (a) y = MatMul (b, w2) }"
    plan = checked(model(text, w1=(8, 64), w2=(64, 8)), l1="12k", objective="traffic")
    assert fused_runs(plan) == [["MatMul", "MatMul"]]


def test_an_elementwise_layer_overwrites_its_input():
    plan = checked(model("(float[5000] x) => (float[5000] y) { y = Tanh (x) }"), l1="4k")
    assert plan.summary()["l2_bytes"] == 4 * 5000


def test_shape_operators_cost_no_layer():
    text = """(float[6,32] x) => (float[3,32] y) {
        a, b = Split <axis = 1, num_outputs = 2> (x)
        c = MatMul (a, w)
        d = MatMul (b, w)
        e = Concat <axis = 1> (c, d)
        y = Reshape (e, shape)
    }"""
    plan = checked(model(text, w=(16, 8), shape=np.array([3, 32])))
    assert [layer.ops[0] for stage in plan.stages for layer in stage.layers] == ["MatMul", "MatMul"]


def test_flattening_reorders_the_weights_and_not_the_data():
    text = "(float[1,1,6,6] x) => (float[1,5] y) { a = Conv (x, w) b = Flatten (a) y = MatMul (b, dense) }"
    plan = checked(model(text, w=(4, 1, 3, 3), dense=(64, 5)))
    assert [layer.ops[0] for stage in plan.stages for layer in stage.layers] == ["Conv", "MatMul"]


def test_weights_are_prefetched_unless_fusion_is_off():
    def prefetches(**flags):
        stages = tilec.plan("demo:autoencoder-int8", l1="64k", **flags).schedule.stages
        return sum(isinstance(step, Move) and step.for_next_stage for stage in stages for step in stage.body)

    assert prefetches() > 0 == prefetches(no_fuse=True)


def test_branches_are_finished_one_at_a_time_to_save_memory():
    wide = " ".join(f"a{n} = MatMul (x, up)" for n in range(4))
    narrow = " ".join(f"b{n} = MatMul (a{n}, down)" for n in range(4))
    text = f"(float[8,4] x) => (float[8,4] b0, float[8,4] b1, float[8,4] b2, float[8,4] b3) {{ {wide} {narrow} }}"
    plan = checked(model(text, up=(4, 256), down=(256, 4)), no_fuse=True)
    assert plan.summary()["l2_bytes"] < 2 * 4 * 8 * 256


def test_the_l2_arena_is_as_small_as_its_live_bytes():
    planned = tilec.plan("demo:resnet8", l1="16k").planned
    blocks = [placed.block for placed in planned.layout.placed(planned.choice) if placed.memory == Memory.L2]
    assert planned.schedule.sizes[Memory.L2] == live_bound(blocks)


def test_each_objective_wins_its_own_figure():
    fast, quiet, small = (
        tilec.plan("demo:vww-int8", l1="16k", objective=goal).summary() for goal in ("cycles", "traffic", "memory")
    )
    assert fast["cycles_bound"] < fast["cycles"] <= min(quiet["cycles"], small["cycles"])
    assert quiet["dma_bytes"] < fast["dma_bytes"]
    assert small["l2_bytes"] < fast["l2_bytes"] and small["cycles"] <= 1.25 * fast["cycles"]


@pytest.mark.parametrize("buffering", ["single", "double"])
def test_tensors_larger_than_l2_stream_through_l3(buffering, tmp_path):
    plan = checked(two_convs(), tmp_path, l1="2k", l2="6k", buffering=buffering)
    summary, homes = plan.summary(), plan.schedule.homes
    assert summary["l2_bytes"] + summary["l2_weight_bytes"] <= 6 * 1024
    assert {homes[port.buffer].memory for port in plan.graph.input_ports + plan.graph.output_ports} == {Memory.L3}
    assert summary["l3_traffic_bytes"] >= 4 * 12 * 24 * 24


def test_weights_larger_than_l2_ship_as_an_image(tmp_path):
    plan = checked(
        model("(float[2,200] x) => (float[2,150] y) { y = MatMul (x, w) }", w=(200, 150)), tmp_path, l1="4k", l2="32k"
    )
    assert plan.summary()["l3_traffic_bytes"] == (tmp_path / "network_weights.bin").stat().st_size == 4 * 200 * 150


def test_l3_is_left_alone_when_l2_is_enough():
    assert tilec.plan(two_convs(), l1="8k").summary()["l3_bytes"] == 0


@pytest.mark.parametrize(
    ("memory", "flags"), [("l1", {"l1": 8}), ("l2", {"l2": "4k", "l3": 0}), ("l3", {"l2": "8k", "l3": 64})]
)
def test_a_model_that_does_not_fit_is_told_a_size_that_does(memory, flags):
    with pytest.raises(tilec.FitError, match=rf"layer \w+\d .* use --{memory} (\w+)") as caught:
        tilec.plan(two_convs(), **{"l1": "8k"} | flags)
    advice = str(caught.value).partition(f"use --{memory} ")[2].split()[0].strip(",")
    assert tilec.plan(two_convs(), **{"l1": "8k"} | flags | {memory: advice}).summary()[f"{memory}_bytes"] > 0


def test_the_least_l1_works_and_one_byte_less_does_not():
    proto = SMALL_LAYERS["conv"]()
    least = checked(proto, l1="min").summary()["l1_bytes"]
    with pytest.raises(tilec.FitError) as caught:
        tilec.plan(proto, l1=least - 1)
    assert caught.value.needed_bytes == least


def test_pins_are_obeyed_and_the_solver_picks_the_rest():
    plan = checked(two_convs(), l1="8k", tile=["Conv2: H=5, c=3", "conv2:k=4"], buffering="single")
    stage = next(stage for stage in plan.stages if stage.layers[-1].id == "conv2")
    assert {axis: stage.layers[-1].tile[axis] for axis in "hck"} == {"h": 5, "c": 3, "k": 4}
    assert {stage.buffering for stage in plan.stages} == {"single"}


def test_a_search_that_ends_far_from_its_bound_goes_on():
    case = cases("workloads").get("yolo-int8") or pytest.skip("../shared/cases is absent")
    summary = tilec.plan(case.model, target="gap9", requantize="shift").summary()
    assert summary["solver_gap"] <= 0.1 and summary["cycles"] < 7_200_000


def test_a_solver_short_of_time_gives_a_valid_plan_and_its_gap():
    hurried, patient = (tilec.plan("demo:vww-int8", l1="8k", effort=effort).summary() for effort in (1e-6, 1))
    assert hurried["solver_status"] == "feasible"
    assert hurried["cycles"] * (1 - hurried["solver_gap"]) <= patient["cycles"] + 100 <= hurried["cycles"] + 100


def test_the_same_input_gives_the_same_plan_in_any_process(monkeypatch):
    printed = set()
    for seed in ("1", "2"):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        command = [sys.executable, "-m", "tilec", "plan", "demo:resnet8", "--l1", "24k", "--l2", "256k", "--json"]
        printed.add(subprocess.run(command, capture_output=True, check=True).stdout)
    assert len(printed) == 1


GOALS = {  # DMA bytes at 64000 and at 16000, and the L2 arena.
    "Models-MLPerf-KeywordSpotting": (30_000, 67_000, 1_024),
    "Models-MLPerf-ImageClassification": (92_000, 315_000, 4_096),
    "Models-MLPerf-VisualWakeWords": (284_000, 472_000, 30_000),
    "Models-MLPerf-AnomalyDetection": (281_000, 284_000, 768),
}


@pytest.mark.parametrize("case", parameters("pulp", GOALS.__contains__))
def test_mlperf_plans_keep_their_traffic_and_memory(case):
    rows = ((64000, "traffic", "dma_bytes"), (16000, "traffic", "dma_bytes"), (64000, "memory", "l2_bytes"))
    for (l1, objective, figure), most in zip(rows, GOALS[case.name]):
        plan = tilec.plan(case.model, input_type=case.input_types, l1=l1, objective=objective)
        assert plan.summary()[figure] <= most
        case.check(run_plan(plan, case.inputs))
