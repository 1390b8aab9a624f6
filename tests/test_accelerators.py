"""N-EUREKA and NE16: the real drivers and packed weights, against the register models and the simulators."""

import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import tilec
from harness.quantised_layers import accelerator_pins, check_networks
from harness.random_models import oracle
from harness.runs import check_plan_as_c, make_run, run_plan
from tests.command import refusal, tilec_command
from tests.models import model
from tests.test_runtime import MACHINES, RISCV_CC, TARGETS, require, require_platform
from tilec.targets import target_text

ACCELERATORS = {"siracusa": "neureka", "gap9": "ne16"}
PADS = {"pads": [1, 1, 1, 1]}


def convolutions(*layers):
    """Independent QLinearConvs, each given as the shapes of its data and its weights, and its attributes."""
    ports, nodes, constants = [], [], {}
    for n, (data, weights, attributes) in enumerate(layers):
        ports.append(f"int8{list(data)} x{n}")
        listed = f"<{', '.join(f'{key} = {value}' for key, value in attributes.items())}>" * bool(attributes)
        nodes.append(f"y{n} = QLinearConv {listed} (x{n}, one, zero, w{n}, s{n}, none, one, zero)")
        constants[f"w{n}"] = np.random.default_rng(n).integers(-30, 31, weights).astype(np.int8)
        constants[f"s{n}"] = np.linspace(0.02, 0.04, weights[0], dtype=np.float32) / np.prod(weights[1:]) ** 0.5
        constants[f"s{n}"] = constants[f"s{n}"].astype(np.float32)
    text = f"({', '.join(ports)}) => ({', '.join(f'y{n}' for n in range(len(layers)))}) {{ {' '.join(nodes)} }}"
    return model(text, one=np.float32(1), zero=np.int8(-7), none=np.int8(0), **constants)


def dense():
    return convolutions(((1, 24, 18, 18), (40, 24, 3, 3), PADS))


def convolutions_of(plan):
    return [layer for stage in plan.stages for layer in stage.layers if layer.reductions]


# Each layer, with the mapping that is fastest on N-EUREKA and on NE16.
MAPPED = [
    (((1, 40, 7, 11), (37, 40, 1, 1), {}), "1x1", "1x1"),
    (((1, 8, 12, 24), (8, 8, 1, 1), {}), "1x1-folded", "1x1-folded"),
    (((1, 28, 13, 8), (33, 28, 3, 3), PADS), "3x3", "3x3"),
    (((1, 8, 12, 36), (8, 1, 3, 3), PADS | {"group": 8}), "3x3-folded", "3x3-folded"),
    (((1, 60, 7, 8), (60, 1, 3, 3), PADS | {"group": 60}), "depthwise", "depthwise"),
    (((1, 50, 20), (50, 1, 3), {"pads": [2, 0], "group": 50}), "depthwise", "depthwise"),
    (
        ((1, 80, 9, 10), (80, 1, 3, 3), PADS | {"group": 80, "strides": [2, 2]}),
        "depthwise-oversampled",
        "depthwise-strided",
    ),
    (((1, 64, 12, 12), (64, 64, 3, 3), PADS | {"strides": [2, 2]}), "3x3-folded", "3x3-strided"),
    (((1, 1, 20, 9), (64, 1, 7, 4), {"pads": [3, 1, 3, 2]}), "gathered-1x1", "gathered-1x1"),
    (((1, 6, 9, 9), (64, 6, 3, 3), {"pads": [2, 2, 2, 2], "dilations": [2, 2]}), "gathered-1x1", "gathered-1x1"),
    (((1, 576, 1, 1), (9, 576, 1, 1), {}), "vector", "vector"),
]


@pytest.mark.parametrize(("platform", "target"), [*MACHINES, ("host", "gap9"), ("qemu", "gap9")])
def test_each_mapping_gives_the_integers_of_the_file(platform, target, tmp_path):
    require_platform(platform, target)
    proto = convolutions(*(layer for layer, *_ in MAPPED))
    pins = {f"qlinearconv{number + 1}": ACCELERATORS[target] for number in range(len(MAPPED))}
    plan = tilec.plan(proto, target=target, engine=pins)
    methods = {layer.id: layer.method.removesuffix("-sram") for layer in convolutions_of(plan)}
    assert [methods[name] for name in pins] == [names[TARGETS.index(target)] for _, *names in MAPPED]
    check_plan_as_c(plan, oracle(proto, plan.sample_inputs()), tmp_path, 0, platform)


@pytest.mark.parametrize("order", [(0, 3, 2, 1), (3, 2, 0, 1)])
@pytest.mark.parametrize("target", TARGETS)
def test_results_may_lie_in_any_order(target, order, tmp_path):
    layers = [((2, *data[1:]), *rest) for (data, *rest), *_ in MAPPED[:-1]]
    proto = convolutions(*layers)
    for output, (data, *_) in zip(proto.graph.output, layers):
        perm = [axis for axis in order if axis < len(data)]
        proto.graph.node.append(onnx.helper.make_node("Transpose", [output.name], [f"{output.name}t"], perm=perm))
        output.name += "t"
    pins = accelerator_pins(proto, {}, target=target)
    plan = tilec.plan(proto, target=target, engine=pins, effort=0.2)
    assert len(pins) > len(layers) / 2
    check_plan_as_c(plan, oracle(proto, plan.sample_inputs()), tmp_path, 0, "host", "CFLAGS=-O0 -DRUNS=1")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("platform", "target"), [(x, target) for x in ("host", "gvsoc") for target in TARGETS])
def test_random_networks_equal_the_host(platform, target, seed, tmp_path):
    require_platform(platform, target)
    plan = check_networks(seed + 3 * TARGETS.index(target), tmp_path, target, platform, networks=4)
    assert ACCELERATORS[target] in {layer.engine for layer in convolutions_of(plan)}


@pytest.mark.parametrize("requantize", ["exact", "shift"])
@pytest.mark.parametrize("target", TARGETS)
def test_the_engine_changes_no_integer(target, requantize):
    auto, cores = (tilec.plan(dense(), target=target, requantize=requantize, engine=x) for x in ("auto", "cluster"))
    assert [convolutions_of(plan)[0].engine for plan in (auto, cores)] == [ACCELERATORS[target], "cluster"]
    assert auto.summary()["cycles"] < cores.summary()["cycles"] / 2 and not cores.summary()["weight_memory_bytes"]
    inputs = auto.sample_inputs()
    np.testing.assert_equal(run_plan(auto, inputs), run_plan(cores, inputs))


def test_weights_take_the_fewest_bits_that_hold_them():
    def weight_bytes(low, high):
        proto = dense()
        weights = np.resize(np.arange(low, high + 1), (40, 24, 3, 3)).astype(np.int8)
        next(x for x in proto.graph.initializer if x.name == "w0").CopyFrom(onnx.numpy_helper.from_array(weights, "w0"))
        return tilec.plan(proto).summary()["weight_memory_bytes"]

    plane = 40 * 32
    assert [weight_bytes(*ends) for ends in ((0, 1), (-1, 2), (-1, 3), (-128, 127))] == [
        2 * plane,
        2 * plane,
        3 * plane,
        8 * plane,
    ]


@pytest.mark.parametrize(
    ("layer", "flags", "reason"),
    [
        (((1, 8, 9, 9), (8, 1, 5, 5), {"group": 8}), {}, "its window or its padding does not fit in 3x3"),
        (((1, 8, 9, 9), (8, 4, 3, 3), {"group": 2}), {}, "it has groups, or a batch of weights"),
        (((1, 64, 9, 9), (8, 64, 3, 3), {}), {"tile": "qlinearconv1:k=32"}, "its tiles split the sums"),
        (((1, 4, 1, 1), (3, 4, 1, 1), {}), {}, "slower|cost more"),
    ],
)
def test_a_layer_that_stays_on_the_cores_says_why(layer, flags, reason):
    (figures,) = convolutions_of(tilec.plan(convolutions(layer), **flags))
    (given,) = (why for method, why in figures.declined.items() if method.startswith("neureka/"))
    assert figures.engine == "cluster" and re.search(reason, given)


def test_the_table_shows_the_engines_the_weight_memory_and_what_shifts_would_gain(tmp_path):
    onnx.save(dense(), path := tmp_path / "model.onnx")
    exact, shift, cores = (
        tilec_command("plan", path, *x).out for x in ([], ["--requantize", "Shift"], ["--engine", "cluster"])
    )
    assert re.search(r"qlinearconv1 +neureka ", exact) and re.search(r"qlinearconv1 +cluster ", cores)
    assert "bytes of weights, which init loads" in exact and "SRAM" not in cores
    cycles = re.search(r"Cycles +([\d,]+) predicted", shift)[1]
    assert f"--requantize shift would take {cycles} cycles" in exact and "would take" not in shift + cores


def test_weights_that_the_weight_memory_cannot_hold_come_from_l2():
    proto = convolutions(*[((1, 28, 12, 12), (32, 28, 3, 3), PADS)] * 3)
    summaries = [tilec.plan(proto, weight_memory=size).summary() for size in (0, "13 kB", None)]
    assert [summary["weight_memory_bytes"] // (32 * 32 * 6) for summary in summaries] == [0, 2, 3]
    assert len({summary["weight_bytes"] for summary in summaries}) == 1
    assert summaries[0]["dma_bytes"] - summaries[2]["dma_bytes"] >= summaries[2]["weight_memory_bytes"]


@pytest.mark.parametrize(("platform", "target"), MACHINES[:-1])
def test_the_weight_memory_is_filled_from_a_file_where_l2_has_no_room(platform, target, tmp_path):
    require_platform(platform, target)
    plan = tilec.plan(dense(), l2="min")
    assert plan.summary()["weight_memory_bytes"] and not plan.summary()["l3_bytes"]
    check_plan_as_c(plan, None, tmp_path, 0, platform)
    assert (tmp_path / "network_weights.bin").stat().st_size == plan.summary()["weight_memory_bytes"]


def with_a_second_network(folder, **flags):
    """Its weights would take the place of the first one's, were their parts not separate."""
    tilec.plan(dense(), **flags).emit(folder / "first")
    other = tilec.plan(convolutions(((1, 30, 8, 8), (50, 30, 3, 3), {})), **flags).emit(folder / "other", name="other")
    for file in other.glob("other_*"):
        shutil.copy(file, folder / "first")
    main = folder / "first" / "main.c"
    text = main.read_text().replace('#include "tc_runtime.h"', '#include "other_api.h"\n#include "tc_runtime.h"')
    main.write_text(
        text.replace(
            "    unsigned long wrong = 0;\n    for (int run",
            "    if (status == TC_OK) status = other_init();\n    unsigned long wrong = 0;\n    for (int run",
        )
    )
    assert "other_init" in main.read_text()
    return main.parent


@pytest.mark.parametrize("platform", ["host", "gvsoc"])
def test_two_networks_get_separate_parts_of_the_weight_memory(platform, tmp_path):
    require_platform(platform)
    assert "PASS" in make_run(with_a_second_network(tmp_path), platform, "MORE_NETWORKS=other").stdout


def test_networks_whose_parts_do_not_fit_fail_to_link_for_the_chip_and_to_start_on_the_host(tmp_path):
    require("make", RISCV_CC)
    (chip := tmp_path / "chip.toml").write_text(target_text("siracusa").replace('size = "4M"', 'size = "20k"'))
    folder = with_a_second_network(tmp_path, target=chip)
    assert "FAIL: status 2" in make_run(folder, "host", "MORE_NETWORKS=other").stdout
    script = folder / "runtime" / "gvsoc.ld"
    script.write_text(script.read_text().replace("LENGTH = 4M", "LENGTH = 20K"))
    done = subprocess.run(
        ["make", "-C", folder, "PLATFORM=gvsoc", "MORE_NETWORKS=other"], capture_output=True, text=True
    )
    assert done.returncode and "region `WEIGHT_MEMORY' overflowed" in done.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_a_plan_file_keeps_its_mappings_and_its_mode(target, tmp_path):
    plan = tilec.plan(dense(), target=target, l1="12k", requantize="shift")
    plan.save(path := tmp_path / "plan.json")
    again = tilec.load_plan(path)
    assert again.summary()["stages"] == plan.summary()["stages"]
    np.testing.assert_equal(again.run(), plan.run())


def test_a_plan_file_cannot_move_weights_to_where_its_method_does_not_read_them(tmp_path):
    tilec.plan(dense()).save(path := tmp_path / "plan.json")
    record = json.loads(path.read_text())
    stage = next(stage for stage in record["stages"] if "weight-memory" in stage["operands"])
    stage["operands"][stage["operands"].index("weight-memory")] = "l2"
    path.write_text(json.dumps(record))
    assert "do not read" in refusal("run", path)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("[engines.neureka]", "[engines.ne16]", "engines.ne16 is a part of gap9, but its runtime is siracusa"),
        ("start_cycles", "starts", "engines.neureka: start_cycles is missing"),
    ],
)
def test_a_wrong_table_of_an_accelerator_is_refused(right, wrong, message, tmp_path):
    (path := tmp_path / "chip.toml").write_text(target_text("siracusa").replace(right, wrong))
    assert message in refusal("plan", "demo:kws", "--target", path)


# A change to the emitted folder, and what the register model or the self-test then says.
FAULTS = {
    "no wait": ("network_schedule.c", "tc_jobs_wait_earlier();", ";", "FAIL|runtime"),
    "no clock": ("network_schedule.c", "tc_jobs_open();", "{}", "clock and priority are not set"),
    "an L2 pointer": (
        "runtime/tc_jobs.h",
        "l1 + job->input)",
        "l1 + job->input + 0xC000000)",
        "outside the acquired L1",
    ),
    "plain padding": ("runtime/tc_jobs.h", "(TC_BLOCK - rows) << 20", "0", "outside the last block"),
    "a filter mask": ("runtime/tc_jobs.h", "SET(0x78, 0)", "SET(0x78, 1)", "broken, absent or not modelled"),
    "no soft clear": ("runtime/tc_jobs.h", "#ifdef TC_TARGET_GAP9", "#if 0", "needs a soft clear"),
}


@pytest.fixture(scope="module")
def emitted(tmp_path_factory):
    plan = tilec.plan(dense(), target="gap9", buffering="double", tile="qlinearconv1:h=4,w=18,c=40")
    return plan.emit(tmp_path_factory.mktemp("emitted"))


@pytest.mark.parametrize("fault", FAULTS)
def test_the_register_model_catches_a_wrong_driver(emitted, fault, tmp_path):
    require("make", "cc")
    name, right, wrong, message = FAULTS[fault]
    folder = shutil.copytree(emitted, tmp_path / "firmware")
    text = (folder / name).read_text()
    if fault == "no wait":  # On NE16 the clear before the next job waits too.
        text = text.replace("tc_jobs_wait();", ";")
    assert right in text
    (folder / name).write_text(text.replace(right, wrong))
    done = make_run(folder, "host", "SANITIZE=0", "CFLAGS=-O0 -Wno-error")
    assert done.returncode and re.search(message, done.stdout), done.stdout + done.stderr
