"""The outside cases of what other tools export, on the host and as C."""

import os
import shutil

import numpy as np
import onnx
import pytest

import tilec
from harness.runs import check_plan_as_c, make_run, run_plan, simulator
from tests.calls import by_onnxruntime
from tests.cases import parameters

SLOW = ("osf-detect", "quantlab-dronet", "nemo-frontnet")
EACH_FRAME = """
#include <stdio.h>
#include "network_api.h"

static float data[4096];

int main(void)
{
    FILE *frames = fopen(FRAMES, "rb"), *results = fopen(RESULTS, "wb");
    if (network_init()) return 1;
    for (int frame = 0; frame < COUNT; frame++) {
        for (const tc_tensor_t *x = network_inputs; x < network_inputs + NETWORK_INPUTS; x++)
            network_write(x, 0, data, (uint32_t)fread(data, 1, x->bytes, frames));
        if (network_run()) return 1;
        network_read(network_outputs, 0, data, network_outputs->bytes);
        fwrite(data, 1, network_outputs->bytes, results);
    }
    network_close();
    return fclose(frames) | fclose(results);
}
"""


def named(name):
    return pytest.mark.parametrize("case", parameters("exports", name.__eq__))


def as_stored(case):
    """The stored output of quantlab-dronet is that of plain Adds, without the requantisations that they carry."""
    model = onnx.load(case.model)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name.endswith("_rq"):
                attribute.i = 0
    return model


@pytest.mark.parametrize(
    "case", parameters("exports", lambda name: name not in SLOW or os.environ.get("TILEC_EVERY_BUILD"))
)
def test_export_passes_in_16k(case, tmp_path):
    plan = tilec.plan(as_stored(case), inputs=case.inputs, input_type=case.input_types, l1="16k")
    case.check(run_plan(plan, case.inputs))
    check_plan_as_c(plan, case.outputs, tmp_path, atol=case.atol)


@named("nemo-frontnet")
def test_frontnet_is_small_and_fast_when_simulated(case, tmp_path):
    if not shutil.which(simulator("siracusa")):
        pytest.skip("GVSoC is absent")
    plan = tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, engine="cluster")
    assert plan.summary()["weight_bytes"] <= 105_000
    assert check_plan_as_c(plan, case.outputs, tmp_path, 0, "gvsoc")["cycles"] <= 1_300_000


@named("nms-pad-topk")
def test_a_detectors_firmware_matches_onnxruntime_on_other_frames(case, tmp_path):
    generator, frames = np.random.default_rng(0), []
    for most in np.linspace(0.78, 1, 20) ** 2 + 0.19:  # From no box at all to more than are kept.
        limits = {"boxes": 80, "scores": most}
        frames.append({n: generator.uniform(0, limits[n], x.shape).astype(x.dtype) for n, x in case.inputs.items()})
    plan = tilec.plan(case.model, inputs=case.inputs, l1="16k")
    plan.emit(tmp_path)
    given, results = tmp_path / "frames", tmp_path / "results"
    given.write_bytes(b"".join(x.tobytes() for frame in frames for x in frame.values()))
    defines = f'#define FRAMES "{given}"\n#define RESULTS "{results}"\n#define COUNT {len(frames)}'
    (tmp_path / "main.c").write_text(defines + EACH_FRAME)
    done = make_run(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    expected = np.array([by_onnxruntime(onnx.load(case.model), frame)[0] for frame in frames])
    np.testing.assert_array_equal(np.fromfile(results, np.float32).reshape(expected.shape), expected)
    assert {0, 5} < {np.count_nonzero(rows[:, -1]) for rows in expected}
