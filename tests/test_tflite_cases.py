"""Published and converted TFLite models, on the host and as C in 16k of L1.

A few run by default. TILEC_EVERY_BUILD=1 runs all of them.
"""

import os

import numpy as np
import pytest

import tilec
from harness.runs import check_plan_as_c, check_stream_as_c, run_plan
from tests.cases import parameters
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.evaluate import evaluate
from tilec.readers.source import open_model

QUICK = ("mlperf-kws-int8",)
STATEFUL = ("keyword-svdf", "microwakeword-okay-nabu", "mnist-lstm-int8")


def is_built(name):
    return name in QUICK or os.environ.get("TILEC_EVERY_BUILD")


@pytest.mark.parametrize("case", parameters("tflite"))
def test_case_lowers_to_its_results(case):
    case.check(evaluate(open_model(case.model).graph(InputSettings()), case.inputs))


@pytest.mark.parametrize("case", parameters("tflite", is_built))
def test_case_passes_in_16k(case, tmp_path):
    plan = tilec.plan(case.model, inputs=case.inputs, l1="16k")
    case.check(run_plan(plan, case.inputs))
    check_plan_as_c(plan, case.outputs, tmp_path, atol=case.atol)


@pytest.mark.skipif(not os.environ.get("TILEC_EVERY_BUILD"), reason="set TILEC_EVERY_BUILD=1 to build these")
@pytest.mark.parametrize("case", parameters("tflite", STATEFUL.__contains__))
def test_stateful_case_passes_its_steps(case, tmp_path):
    model, tensors = open_model(case.model), case.folder / "steps_tensors.npz"
    inputs, expected = (dict(np.load(case.folder / f"steps_{side}.npz")) for side in ("inputs", "outputs"))
    for key, array in np.load(tensors).items() if tensors.exists() else ():
        expected[model.subgraphs[0].tensors[int(key.removeprefix("tensor"))].name] = array
    plan = tilec.plan(model.with_outputs(expected), l1="16k")
    np.testing.assert_equal(plan.run_stream(inputs), expected)
    check_stream_as_c(plan, inputs, expected, tmp_path)
