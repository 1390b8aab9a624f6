"""What an emitted folder promises: its self-test, its API, its size and its predicted cycles."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tilec
from harness.runs import check_plan_as_c, make_run, run_plan
from tests.calls import Call, Fixed, floats, integers, model_of, parsed
from tests.cases import parameters
from tests.test_runtime import CLANG, MACHINES, RISCV_CC, TARGETS, require, require_platform
from tilec.readers.onnx.demo import demo_model
from tilec.targets import target_text


def small_conv(rows=12, **flags):
    x, w = integers(1, 8, rows, 6, high=99, dtype=np.uint8), integers(8, 8, 3, 3, low=-9, dtype=np.int8)
    model, inputs = model_of([Call("ConvInteger", x, Fixed(w), pads=[1] * 4)])
    return tilec.plan(model, inputs=inputs, **flags)


def output_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("platform", "target"), MACHINES)
def test_one_wrong_expected_value_fails(platform, target, tmp_path):
    require_platform(platform, target)
    plan = small_conv(l1="2k", target=target)
    ((name, expected),) = plan.run().items()
    expected.flat[-1] += 1
    done = make_run(plan.emit(tmp_path, expect={name: expected}), platform)
    assert done.returncode != 0
    assert "FAIL: 1 values differ" in done.stdout


@pytest.mark.parametrize(("platform", "target"), [machine for machine in MACHINES if "host" not in machine])
def test_a_whole_network_runs_twice_with_the_same_result(platform, target, tmp_path):
    require_platform(platform, target)
    check_plan_as_c(tilec.plan(demo_model("kws"), target=target, l1="16k"), None, tmp_path, 0, platform)


@pytest.mark.parametrize("platform", ["gvsoc", "pmsis"])
def test_weights_stream_from_l3(platform, tmp_path):
    require_platform(platform)
    model, inputs = model_of([Call("MatMul", floats(4, 96), Fixed(floats(96, 64)))])
    assert check_plan_as_c(tilec.plan(model, inputs=inputs, l1="4k", l2="12k"), None, tmp_path, 0, platform)[
        "l3_traffic_bytes"
    ]


@pytest.mark.parametrize(("platform", "target"), [("qemu", "siracusa"), ("gvsoc", "siracusa"), ("gvsoc", "gap9")])
def test_a_sample_that_would_crowd_l2_goes_to_a_file(platform, target, tmp_path):
    require_platform(platform, target)
    model, inputs = model_of([Call("ReduceMax", integers(3, 100_000, high=2**31, dtype=np.int32), [1])])
    check_plan_as_c(tilec.plan(model, inputs=inputs, target=target), None, tmp_path, 0, platform, "CFLAGS=-DRUNS=1")
    assert (tmp_path / "sample.bin").exists()


@pytest.mark.parametrize("platform", ["host", "qemu", "gvsoc"])
def test_the_folder_may_have_any_name(platform, tmp_path):
    require_platform(platform)
    model, inputs = model_of([Call("MatMul", floats(4, 96), Fixed(floats(96, 64)))])
    plan = tilec.plan(model, inputs=inputs, l1="4k", l2="12k")  # It loads its weights from a file.
    check_plan_as_c(plan, None, tmp_path / "Zoë's réseau (2)", 0, platform)


@pytest.mark.parametrize(("target", "variable"), [("siracusa", "GVSOC"), ("gap9", "GVSOC"), ("gap9", "GVSOC_GAP9")])
def test_gvsoc_is_given_no_path_that_it_could_garble(target, variable, tmp_path, monkeypatch):
    require("make", RISCV_CC, CLANG)
    monkeypatch.delenv("GVSOC_GAP9", raising=False)
    folder, stand_in = small_conv(target=target).emit(tmp_path / "mon réseau"), tmp_path / "simulator"
    stand_in.write_text('#!/bin/sh\necho "$@" && test -f "${3#--binary=}"\n')
    stand_in.chmod(0o755)
    for path in (stand_in, "../simulator"):
        printed = output_of(make_run(folder, "gvsoc", f"{variable}={path}"))
        assert printed == f"--target={target} --work-dir=. --binary=network.elf run\n"


def test_a_sample_that_fits_nowhere_is_refused_with_a_target_that_holds_it(tmp_path):
    require_platform("host")
    model, target = parsed("g (int8[3500,1000] x) => (int8[3500,1000] y) { y = Neg(x) }"), tmp_path / "larger.toml"
    with pytest.raises(tilec.TilecError, match="the self-test's inputs and expected outputs take 7,000,000") as refused:
        tilec.plan(model).emit(tmp_path / "firmware")
    assert not (tmp_path / "firmware").exists()
    advice = re.search(r'size = "\w+"', str(refused.value))[0]
    target.write_text(target_text("siracusa").replace('size = "8M"', advice))
    check_plan_as_c(tilec.plan(model, target=target), None, tmp_path / "firmware", 0, "host", "CFLAGS=-DRUNS=1")


@pytest.mark.parametrize("runtime", ["siracusa", "gap9"])
def test_more_cores_than_the_runtime_has_can_be_planned_but_not_emitted(runtime, tmp_path):
    (tmp_path / "wide.toml").write_text(target_text(runtime).replace("cores = 8", "cores = 9"))
    plan = small_conv(target=tmp_path / "wide.toml")
    with pytest.raises(tilec.TilecError, match=r"has 9 cores.*engines\.cluster\.cores to 8"):
        plan.emit(tmp_path / "firmware")
    assert not (tmp_path / "firmware").exists()


@pytest.mark.parametrize("platform", ["host", "gvsoc"])
def test_gap9_moves_rows_that_lie_far_apart_one_by_one(platform, tmp_path):
    require_platform(platform, "gap9")
    model, inputs = model_of([Call("ReduceMax", floats(3, 136 * 136), [0])])
    plans = [tilec.plan(model, inputs=inputs, target=target, l1="16k") for target in TARGETS]
    check_plan_as_c(plans[1], run_plan(plans[1], inputs), tmp_path, 0, platform)
    assert plans[1].summary()["dma_commands"] >= 4 * plans[1].stages[0].tiles > 4
    assert plans[0].summary()["dma_commands"] == 2 * plans[0].stages[0].tiles


def test_gap9_on_bare_metal_refuses_a_plan_that_needs_l3(tmp_path):
    require("make", RISCV_CC, CLANG)
    model, inputs = model_of([Call("MatMul", floats(4, 96), Fixed(floats(96, 64)))])
    done = make_run(tilec.plan(model, inputs=inputs, target="gap9", l1="4k", l2="12k").emit(tmp_path), "gvsoc")
    assert done.returncode != 0
    assert "bytes in L3, which the simulated GAP9 lacks" in done.stderr


TWO_NETWORKS = r"""
#include <stdio.h>
#include "summer_api.h"
#include "doubler_api.h"

static int32_t x[3] = {1, 2, 3}, zeros[3], sum[3], twice[3];

int main(void) {
    if (summer_init() || doubler_init()) return 1;
    summer_write(&summer_inputs[1], 0, zeros, sizeof zeros);
    for (int run = 0; run < 3; run++) {
        summer_write(&summer_inputs[0], 0, x, sizeof x);
        if (summer_run()) return 1;
        summer_read(&summer_outputs[0], 0, sum, sizeof sum);
        doubler_write(&doubler_inputs[0], 0, sum, sizeof sum);
        if (doubler_run()) return 1;
        doubler_read(&doubler_outputs[0], 0, twice, sizeof twice);
        printf("got %d %d %d\n", (int)twice[0], (int)twice[1], (int)twice[2]);
    }
    summer_close();
    doubler_close();
    return 0;
}
"""


@pytest.mark.parametrize(("platform", "target"), MACHINES)
def test_two_networks_link_and_one_carries_its_state(platform, target, tmp_path):
    require_platform(platform, target)
    summer = parsed("g (int32[3] x, int32[3] state) => (int32[3] sum) { sum = Add(x, state) }")
    doubler = parsed("g (int32[3] x) => (int32[3] y) { y = Add(x, x) }")
    folder = tilec.plan(summer, target=target, carry={"sum": "state"}).emit(tmp_path / "summer", name="summer")
    for file in tilec.plan(doubler, target=target).emit(tmp_path / "doubler", name="doubler").glob("doubler_*"):
        shutil.copy(file, folder)
    (folder / "main.c").write_text(TWO_NETWORKS)
    printed = output_of(make_run(folder, platform, "MORE_NETWORKS=doubler"))
    assert re.findall(r"got (.*)", printed) == ["2 4 6", "4 8 12", "6 12 18"]


def test_emission_is_the_same_in_every_process(tmp_path):
    script = "import sys, tilec; tilec.plan('demo:kws', l1='8k').emit(sys.argv[1])"
    folders = []
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, tmp_path / seed], env=environment, check=True)
        files = (path for path in (tmp_path / seed).rglob("*") if path.is_file())
        folders.append({path.relative_to(tmp_path / seed): path.read_bytes() for path in files})
    assert folders[0] == folders[1]


def compiled(plan, folder):
    """For the chip: the bytes of code, and the deepest chain of stack frames."""
    require(RISCV_CC)
    flags = "--specs=picolibc.specs -march=rv32imfc -mabi=ilp32f -O2 -DTC_PLATFORM_GVSOC -I. -Iruntime -fstack-usage"
    command = [RISCV_CC, *flags.split(), "-c", "network_schedule.c"]
    output_of(subprocess.run(command, cwd=plan.emit(folder), capture_output=True, text=True))
    sections = subprocess.check_output(
        [RISCV_CC.replace("gcc", "size"), "-A", folder / "network_schedule.o"], text=True
    )
    frames = re.findall(r":(\w+)\S*\t(\d+)\t", (folder / "network_schedule.su").read_text())
    levels = ("infer", "stage_", ("map_", "reduce_", "window_", "product_", "routine_"), "tc_")
    stack = sum(max((int(size) for name, size in frames if name.startswith(level)), default=0) for level in levels)
    return int(re.search(r"\.text\s+(\d+)", sections)[1]), stack


def test_code_and_stack_do_not_grow_with_the_tile_count(tmp_path):
    few, many = (small_conv(rows, l1="2k", engine="cluster") for rows in (64, 2048))
    assert many.stages[-1].tiles > 20 * few.stages[-1].tiles > 20
    (code, stack), (more_code, more_stack) = compiled(few, tmp_path / "few"), compiled(many, tmp_path / "many")
    assert more_code < 1.15 * code
    assert more_stack <= stack + 32


def test_layers_share_kernels_and_the_stack_does_not_grow_with_them(tmp_path):
    def chain(layers):
        steps = " ".join(f"x{n + 1} = MatMul(x{n}, w)" for n in range(layers))
        model = parsed(f"g (float[8,8] x0, float[8,8] w) => (float[8,8] x{layers}) {{ {steps} }}")
        return tilec.plan(model, no_fuse=True)

    (_, stack), (_, more_stack) = compiled(chain(3), tmp_path / "few"), compiled(chain(40), tmp_path / "many")
    assert more_stack <= stack + 16
    assert (tmp_path / "many" / "network_kernels.h").read_text().count("TC_FUNCTION") == 1


def test_the_largest_frames_fit_the_default_stack(tmp_path):
    def conv(channels, size):
        x, w = integers(1, channels, 9, 9, dtype=np.uint8), integers(7, channels, size, size, dtype=np.int8)
        return Call("ConvInteger", x, Fixed(w), pads=[1] * 4)

    model, inputs = model_of([conv(4, 5), conv(4, 3), conv(1, 6), conv(6, 3)])
    _, stack = compiled(tilec.plan(model, inputs=inputs, l1="1k"), tmp_path)
    runtime = (tmp_path / "runtime" / "tc_runtime.h").read_text()
    assert stack + 128 <= int(re.search(r"define TC_STACK_BYTES (\d+)", runtime)[1])


@pytest.mark.parametrize("l1", ["64k", "16k", "8k"])
@pytest.mark.parametrize("name", ["kws", "resnet8"])
@pytest.mark.parametrize("target", TARGETS)
def test_predicted_cycles_are_within_15_percent_of_simulated_ones(target, name, l1, tmp_path):
    require_platform("gvsoc", target)
    plan = tilec.plan(demo_model(name), target=target, l1=l1, engine="cluster")
    simulated = check_plan_as_c(plan, None, tmp_path, 0, "gvsoc")["cycles"]
    assert plan.summary()["cycles"] == pytest.approx(simulated, rel=0.15)


@pytest.mark.parametrize(("platform", "target"), [("qemu", "siracusa"), ("gvsoc", "siracusa"), ("gvsoc", "gap9")])
@pytest.mark.parametrize("case", parameters("pulp", lambda name: name.startswith("Models-MLPerf")))
def test_mlperf_cases_give_their_stored_outputs(case, platform, target, tmp_path):
    require_platform(platform, target)
    plan = tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, target=target, l1=64000)
    check_plan_as_c(plan, case.outputs, tmp_path, case.atol, platform)
