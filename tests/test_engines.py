"""Engines offer methods, the solver picks, the schedule records, and the emitter prints just that."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tests.toy_engine  # noqa: F401
import tilec
from harness.random_models import oracle
from harness.runs import check_plan_as_c, run_plan
from tests.calls import model_of
from tests.command import refusal, tilec_command
from tests.models import model
from tests.test_chip_kernels import KERNELS, Layers
from tilec.ir.errors import ScheduleError
from tilec.ir.schedule import Await
from tilec.targets import target_text
from tilec.validate import validate

WEIGHTS = np.random.default_rng(0).integers(-128, 128, (64, 48)).astype(np.int8)


def products():
    return model(
        """(int8[40,64] x) => (y) {
            a = MatMulInteger (x, w)  m = ReduceMax (a, axes)  s = Sub (a, m)  f = Cast <to = 1> (s)  y = MatMul (f, v)
        }""",
        w=WEIGHTS,
        axes=np.array([1]),
        v=np.eye(48, 5, dtype=np.float32),
    )


@pytest.fixture
def target(tmp_path):
    def with_toy(macs_per_cycle=500):
        path = tmp_path / "toy.toml"
        cores_alone = target_text("siracusa").partition("[engines.neureka]")[0]
        path.write_text(f"{cores_alone}[engines.toy]\nmacs_per_cycle = {macs_per_cycle}\n")
        return path

    return with_toy


def layers_of(plan):
    return {layer["id"]: layer for stage in plan.summary()["stages"] for layer in stage["layers"]}


@pytest.mark.parametrize("l1", ["3k", "64k"])
def test_the_solver_gives_a_layer_to_an_engine_from_outside_the_package(l1, target, tmp_path):
    plan, alone = (tilec.plan(products(), target=target(), l1=l1, engine=engine) for engine in ("auto", "cluster"))
    layers = layers_of(plan)
    assert (layers["matmulintege1"]["engine"], layers["matmul1"]["engine"]) == ("toy", "cluster")
    assert layers["matmul1"]["declined"]["toy/product"] == "it is no bare product of int8"
    assert {layer["engine"] for layer in layers_of(alone).values()} == {"cluster"}
    assert plan.summary()["cycles"] < alone.summary()["cycles"]
    assert plan.summary()["weight_bytes"] == alone.summary()["weight_bytes"] + WEIGHTS.size
    inputs = plan.sample_inputs()
    expected = oracle(products(), inputs)
    np.testing.assert_array_equal(run_plan(plan, inputs)["y"], expected["y"])
    check_plan_as_c(plan, expected, tmp_path / "firmware")


def test_a_slow_engine_gets_only_the_layer_that_is_pinned_to_it(target):
    assert layers_of(tilec.plan(products(), target=target(1)))["matmulintege1"]["engine"] == "cluster"
    for pin in ("MatmulIntege1 = Toy", {"matmulintege1": "toy"}, ["cluster", "matmulintege1=toy"]):
        assert layers_of(tilec.plan(products(), target=target(1), engine=pin))["matmulintege1"]["engine"] == "toy"


def test_an_engine_loses_a_layer_whose_weights_it_would_make_too_large(target):
    least = tilec.plan(products(), target=target(), l2="min").summary()
    plan = tilec.plan(products(), target=target(), l2=least["l2_bytes"] + least["l2_weight_bytes"], l3=0)
    assert layers_of(plan)["matmulintege1"]["engine"] == "cluster"


def test_a_method_declines_a_pinned_tile_that_it_cannot_honour(target):
    layer = layers_of(tilec.plan(products(), target=target(), tile="matmulintege1:n=8"))["matmulintege1"]
    assert (layer["engine"], layer["tile"]["n"]) == ("cluster", 8)
    assert layer["declined"] == {"toy/product": "its tiles have no multiple of 6 columns"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--engine", "matmul1=toy"], "toy cannot run matmul1: it is no bare product of int8"),
        (["--engine", "reducemax1=toy"], "it has no method for such a layer"),
        (["--engine", "matmulintege1=toy", "--tile", "matmulintege1:n=8"], "it takes none of its tile sizes"),
        (["--engine", "conv9=toy"], "--engine: there is no layer 'conv9'"),
        (["--engine", "matmul1=ne16"], "'ne16' is unknown; use auto, toy, cluster"),
        (["--engine", "auto", "--engine", "cluster"], "give one"),
    ],
)
def test_an_engine_that_cannot_be_had_is_refused(flags, message, target, tmp_path):
    onnx.save(products(), tmp_path / "model.onnx")
    assert message in refusal("plan", tmp_path / "model.onnx", "--target", target(), *flags)


def test_a_target_with_an_unknown_engine_is_refused(tmp_path):
    (path := tmp_path / "chip.toml").write_text(f"{target_text('siracusa')}\n[engines.clustr]\n")
    assert "engines.clustr is not a known engine" in refusal("plan", "demo:kws", "--target", path)


def test_a_plan_file_keeps_its_methods_and_refuses_one_that_declines(target, tmp_path):
    plan = tilec.plan(products(), target=target(), l1="3k")
    plan.save(path := tmp_path / "plan.json")
    assert tilec.load_plan(path).summary()["stages"] == plan.summary()["stages"]
    record = json.loads(path.read_text())
    assert (record["format"], record["stages"][0]["methods"]) == (2, ["toy/product"])
    record["stages"][0]["tile"]["n"] = 5
    path.write_text(json.dumps(record))
    assert "toy/product declines: its tiles have no multiple of 6" in refusal("run", path)


def test_the_validator_wants_a_started_call_awaited(target):
    schedule = tilec.plan(products(), target=target(), l1="3k").schedule
    first, *rest = schedule.body
    unawaited = replace(first, body=tuple(step for step in first.body if not isinstance(step, Await)))
    assert unawaited.body != first.body
    with pytest.raises(ScheduleError, match="wait"):
        validate(replace(schedule, body=(unawaited, *rest)), None, None, None)


def depthwise(size):
    text = "(float[1,4,30,30] x) => (y) { y = Conv <group = 4> (x, w) }"
    return model(text, w=(4, 1, size, size))


@pytest.mark.parametrize(
    ("proto", "flags", "declined"),
    [
        (depthwise(3), {}, {}),
        (depthwise(9), {}, {"cluster/window": "its window has 9 rows, and the kernel unrolls at most 7"}),
        (depthwise(3), {"tile": "conv1:kh=1"}, {"cluster/window": "its tiles split the window"}),
        (
            model("(double[8,9] x) => (y) { y = MatMul (x, w) }", w=np.ones((9, 7))),
            {},
            {"cluster/product": "it sums float64 by float64 in float64, for which the cores have no instruction"},
        ),
    ],
)
def test_a_layer_that_misses_its_tuned_kernel_says_why(proto, flags, declined):
    (layer,) = (
        layer for layer in layers_of(tilec.plan(proto, engine="cluster", **flags)).values() if layer["reductions"]
    )
    assert (layer["declined"], layer["method"]) == (declined, "reduce" if declined else "window")


@pytest.mark.parametrize(("rows", "method"), [(1, "reduce"), (64, "product")])
def test_the_plain_kernel_gets_a_layer_where_it_is_faster(rows, method):
    proto = model(f"(float[{rows},12] x) => (y) {{ y = MatMul (x, w) }}", w=(12, 8))
    (layer,) = layers_of(tilec.plan(proto, engine="cluster")).values()
    declined = {"cluster/product": "it is slower on tiles of this shape"} if method == "reduce" else {}
    assert (layer["method"], layer["declined"]) == (method, declined)


def test_the_table_says_where_scratch_was_too_dear(tmp_path):
    text = "(float[1,3,12,12] x) => (y) { y = Conv (x, w) }"
    onnx.save(model(text, w=(8, 3, 5, 5)), path := tmp_path / "model.onnx")
    out = " ".join(tilec_command("plan", path, "--l1", "2k", "--tile", "conv1:kh=5,kw=5,k=3").out.split())
    assert "* conv1: not on cluster/product: L1 is better spent than on its 9,728 bytes of scratch" in out


@pytest.mark.usefixtures("_tuned_kernels")
@pytest.mark.parametrize("l1", [400, 1500, "64k"])
@pytest.mark.parametrize("kind", KERNELS)
def test_the_recorded_method_has_code_for_its_tiles(kind, l1):
    layers = Layers([0, *f"{kind}{l1}".encode()])
    proto, inputs = model_of([getattr(layers, kind)() for _ in range(10)])
    stages = tilec.plan(proto, inputs=inputs, l1=l1, effort=0.1, engine="cluster").schedule.stages
    calls = [call for stage in stages for call in stage.calls]
    assert [call.method.code(call).kernel.kind for call in calls] == [call.method.name for call in calls]
    assert KERNELS[kind] in {call.method.name for call in calls}


def test_the_emitter_does_not_fall_back_where_a_kernels_scratch_is_missing():
    plan = tilec.plan(model("(float[1,3,12,12] x) => (y) { y = Conv (x, w) }", w=(8, 3, 5, 5)))
    (call,) = (call for stage in plan.schedule.stages for call in stage.calls if call.scratch)
    with pytest.raises(ScheduleError, match="scratch of conv1"):
        call.method.code(replace(call, scratch=None))
