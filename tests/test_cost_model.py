"""The cost model agrees with the stored cycles, and the fit finds a constant that has strayed."""

import subprocess
import sys
from pathlib import Path

import pytest

import tilec
from harness.cost_fit import Measured, fit
from tilec.kernels.cluster.costs import fitted_cycles


def test_the_stored_stages_replay_and_each_workload_is_predicted_within_15_percent():
    command = [sys.executable, "-m", "bench.cost_model.fit", "--check"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_fit_restores_a_strayed_constant_and_leaves_one_without_data(monkeypatch):
    plan, fitted = tilec.plan("demo:resnet8-int8", l1="64k", engine="cluster"), fitted_cycles("siracusa")
    product = fitted["product"]
    measured, true_step = Measured(plan.planned, [stage.cycles for stage in plan.stages]), product["packed_step"]
    monkeypatch.setitem(product, "packed_step", true_step * 1.5)
    monkeypatch.setitem(product, "float_packed_step", 50.0)
    measured.settle()
    assert measured.predicted().sum() > 1.2 * measured.cycles.sum()
    fit([measured], fitted, [("product", "packed_step"), ("product", "float_packed_step")])
    assert product["packed_step"] == pytest.approx(true_step, rel=0.01)
    assert product["float_packed_step"] == 50
