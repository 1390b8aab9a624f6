"""The audio, language and other-precision cases. TILEC_EVERY_BUILD=1 adds the four large ones."""

import os

import numpy as np
import onnx
import pytest

import tilec
from harness.random_models import oracle
from harness.runs import check_plan_as_c, check_stream_as_c, run_plan
from tests.cases import parameters

LARGE = ("yolo-int8", "mnv3-int8", "vit-block-int8", "attention-long")
MOST_BYTES = {
    "block-w4": ("weight_bytes", 7_000),
    "denoiser-gru-w8": ("weight_bytes", 1_340_000),
    "llm-step": ("l2_bytes", 560_000),
    "embedding-in-l3": ("l3_traffic_bytes", 1_024),
}
STEPS = 50


def planned(case):
    return tilec.plan(case.model, inputs=case.inputs, engine="cluster", **case.flags)


@pytest.mark.parametrize(
    "case", parameters("workloads", lambda x: x not in LARGE or os.environ.get("TILEC_EVERY_BUILD"))
)
def test_a_workload_passes_on_the_host_and_as_c(case, tmp_path):
    plan = planned(case)
    case.check(run_plan(plan, case.inputs))
    check_plan_as_c(plan, case.outputs, tmp_path, case.atol)
    if case.name in MOST_BYTES:
        figure, most = MOST_BYTES[case.name]
        assert plan.summary()[figure] <= most


def seeded_steps(case):
    """Floats are like the stored sample's, and an integer counts the steps, as a token's place does."""
    random, states = np.random.default_rng(0), {pair.split("=")[1] for pair in case.flags["carry"]}
    return {
        name: np.stack([random.permuted(x) if x.dtype.kind == "f" else np.full_like(x, step) for step in range(STEPS)])
        for name, x in case.inputs.items()
        if name not in states
    }


@pytest.mark.parametrize("case", parameters("workloads", lambda name: name.startswith(("denoiser", "llm"))))
def test_a_carried_state_does_not_drift_from_onnxruntime(case, tmp_path):
    proto, steps = onnx.load(case.model), seeded_steps(case)
    carries = dict(pair.split("=") for pair in case.flags["carry"])
    state, results = {name: np.zeros_like(case.inputs[name]) for name in carries.values()}, []
    for step in range(STEPS):
        results.append(oracle(proto, state | {name: x[step] for name, x in steps.items()}))
        state = {name: results[-1][output] for output, name in carries.items()}
    expected = {name: np.stack([result[name] for result in results]) for name in results[0]}
    plan = planned(case)
    for name, got in plan.run_stream(steps).items():
        np.testing.assert_allclose(got, expected[name], 0, 10 * case.atol, err_msg=name)
    check_stream_as_c(plan, steps, expected, tmp_path, 10 * case.atol)
