"""Rules that hold across plans: of more memory, of the bound, of the target's keys and of the constants' homes."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest

import tilec
from tests.models import inverted_residual, model, two_convs
from tests.test_planner import checked
from tilec.ir.memories import Memory
from tilec.ir.target import Target
from tilec.planner.decisions import decisions, replay
from tilec.targets import engines_of, target_text

PRUNING_SLACK = 1.03  # What docs/planner.md allows: the solver sees only some tilings, and which depends on the room.


def last_step():
    """A causal stack of which only the last position is used."""
    text = """(float[1,4,400] x) => (y) {
        a = Conv <pads = [2,0]> (x, w1)
        b = Conv <pads = [4,0], dilations = [2]> (a, w2)
        c = Conv <pads = [8,0], dilations = [4]> (b, w2)
        d = Gather <axis = 2> (c, last)
        y = MatMul (d, w3)
    }"""
    return model(text, w1=(16, 4, 3), w2=(16, 16, 3), last=np.array(-1), w3=(16, 4))


def dropping_pool():
    text = "(float[1,1,14,14] x) => (y) { a = Conv (x, w) y = MaxPool <kernel_shape = [5,5], strides = [7,7]> (a) }"
    return model(text, w=(32, 1, 3, 3))


MODELS = {
    "last step": last_step,
    "dropping pool": dropping_pool,
    "inverted residual": inverted_residual,
    "vectors": lambda: "demo:autoencoder",
    "kws": lambda: "demo:kws-int8",
}


def assert_never_slower(summaries):
    cycles = np.array([summary["cycles"] for summary in summaries])
    assert (cycles <= PRUNING_SLACK * np.minimum.accumulate(cycles)).all(), cycles
    assert all(0 < summary["cycles_bound"] <= summary["cycles"] for summary in summaries)


@pytest.mark.parametrize("name", MODELS)
def test_more_l1_is_never_slower(name):
    proto = MODELS[name]()
    assert_never_slower([tilec.plan(proto, l1=f"{size}k").summary() for size in (4, 16, 24, 64, 96, 160, 240, 1024)])


@pytest.mark.parametrize("name", MODELS)
def test_more_l2_is_never_slower(name):
    proto = MODELS[name]()
    assert_never_slower([tilec.plan(proto, l1="16k", l2=f"{size}k").summary() for size in (16, 32, 64, 128, 256, 1024)])


def test_results_that_nothing_reads_are_skipped_though_l1_has_room_for_them():
    fused, apart = checked(last_step(), l1="1M").summary(), tilec.plan(last_step(), l1="1M", no_fuse=True).summary()
    assert fused["cycles"] < apart["cycles_bound"]


def mixed():
    """Bytes and floats, a lookup in a table that L1 cannot hold, and tiles of many short rows."""
    text = """(int8[40,64] q, int64[300] places, float[1,4,24,24] x) => (a, b, c, y) {
        a = MatMulInteger (q, w)
        c = MatMulInteger (q, w)
        b = Gather (table, places)
        y = Conv <pads = [1,1,1,1]> (x, filters)
    }"""
    return model(text, w=np.ones((64, 48), np.int8), table=(2000,), filters=(8, 4, 3, 3))


def keys_of(table, path=()):
    for key, value in table.items():
        yield from keys_of(value, (*path, key)) if isinstance(value, dict) else [(*path, key)]


SIRACUSA = tomllib.loads(target_text("siracusa"))
COST_KEYS = [path for path in keys_of(SIRACUSA) if path[0] in ("dma", "l3_dma", "engines")]
MORE_IS_BETTER = ("max_bytes", "max_row_bytes", "max_stride_bytes", "queue_depth", "per_cycle", "cores")


@pytest.fixture(scope="module")
def plan():
    engines = ["matmulintege1=cluster", "matmulintege2=neureka"]
    return tilec.plan(mixed(), l1="2k", l2="20k", buffering="double", tile="conv1:h=5,w=5", engine=engines)


@pytest.mark.parametrize("path", COST_KEYS, ids=".".join)
def test_a_worse_value_of_any_key_of_a_target_makes_the_same_decisions_slower(path, plan):
    def cycles(table):
        settings = replace(plan.request.settings, target=(target := Target(**table)), engines=engines_of(target))
        in_l3 = {port.buffer for port in plan.graph.input_ports if plan.schedule.homes[port.buffer].memory == Memory.L3}
        return sum(replay(plan.graph, list(decisions(plan.planned)), settings, in_l3).choice.cycles)

    table = inner = plan.schedule.target.model_dump()
    for link in ("dma", "l3_dma"):  # Many commands, each quick to issue, so that they can fill a queue.
        table[link] |= {"max_bytes": 128, "issue_cycles": 1, "command_cycles": 20}
    before = cycles(table)
    for key in path[:-1]:
        inner = inner[key]
    least = 16 if path[-1].endswith("bytes") else 0.125 if path[-1].endswith("per_cycle") else 1
    inner[path[-1]] = least if path[-1].endswith(MORE_IS_BETTER) else inner[path[-1]] + 100_000
    assert cycles(table) > before


def test_l2_goes_to_the_constant_that_is_read_most_often():
    """Either matrix fits L2, but not both. The smaller is read once, and the larger at every step."""
    text = """(float[1,96] x) => (y) {
        h = MatMul (x, once)
        y = Loop (n, "", h) <body = step (int64 i, bool c, float[1,128] a) => (bool d, float[1,128] b) {
            d = Identity (c)
            m = MatMul (a, often)
            b = Tanh (m)
        }>
    }"""
    plan = checked(model(text, n=np.array(20), once=(96, 128), often=(128, 128)), l1="8k", l2="96k")
    homes = {buffer.name: home.memory for buffer, home in plan.schedule.homes.items() if buffer.is_constant}
    assert homes == {"once": Memory.L3, "often": Memory.WEIGHTS}
    assert plan.summary()["l3_traffic_bytes"] == 4 * 96 * 128


def test_the_least_l3_is_enough_and_no_more_than_the_default_takes():
    flags = {"l1": "2k", "l2": "12k"}
    least = tilec.plan(two_convs(), l3="min", **flags).summary()["l3_bytes"]
    assert 0 < least <= tilec.plan(two_convs(), **flags).summary()["l3_bytes"]
    assert tilec.plan(two_convs(), l3=least, **flags).summary()["l3_bytes"] <= least
