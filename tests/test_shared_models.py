"""The real models and the models of known faults, on the host and as C.

A few real models run by default. TILEC_EVERY_BUILD=1 runs all of them, which takes ten minutes.
"""

import os

import pytest

import tilec
from harness.runs import check_plan_as_c, run_plan
from tests.cases import parameters

QUICK = ("mlperf-kws-f32", "public-dtln", "public-mnist-opset7", "public-silero-vad", "torch-llama-step-dynamo")
FLOAT_MODELS = ("mlperf-ad-f32", "mlperf-kws-f32", "mlperf-resnet8-f32", "mlperf-vww-f32", "public-pulp-dronet")
NEEDS_MORE_MEMORY = {"public-superres": {"l2": "256M"}}


def check(case, tmp_path, **flags):
    plan = tilec.plan(case.model, inputs=case.inputs, **flags)
    case.check(run_plan(plan, case.inputs))
    check_plan_as_c(plan, case.outputs, tmp_path, atol=case.atol)


@pytest.mark.parametrize("case", parameters("faults"))
def test_fault_case_passes_in_4k(case, tmp_path):
    check(case, tmp_path, l1="4k")


@pytest.mark.parametrize(
    "case", parameters("models", lambda name: name in QUICK or os.environ.get("TILEC_EVERY_BUILD"))
)
def test_model_passes_in_64k(case, tmp_path):
    check(case, tmp_path, l1="64k", **NEEDS_MORE_MEMORY.get(case.name, {}))


@pytest.mark.parametrize("l1", ["16k", "4k"])
@pytest.mark.parametrize("case", parameters("models", FLOAT_MODELS.__contains__))
def test_float_model_passes_in_a_small_l1(case, l1, tmp_path):
    check(case, tmp_path, l1=l1, l2="256M")
