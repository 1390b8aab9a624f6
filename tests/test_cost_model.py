"""The cost model agrees with the stored cycles, and the fit finds a constant that has strayed."""

import subprocess
import sys
from pathlib import Path

import pytest

import tilec
from harness.cost_fit import Measured, fit
from tilec.kernels.cluster.costs import fitted_cycles
from tilec.targets import builtin_names, target_text


@pytest.mark.parametrize("target", builtin_names())
def test_the_stored_stages_replay_and_each_workload_is_predicted_within_15_percent(target):
    command = [sys.executable, "-m", "bench.cost_model.fit", "--target", target, "--check"]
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


def predicted(tmp_path, right="", changed=""):
    """The cycles of a float network on GAP9's cores, with one text of the target file replaced."""
    text = target_text("gap9").partition("[engines.ne16]")[0]
    assert right in text
    (tmp_path / "chip.toml").write_text(text.replace(right, changed))
    return tilec.plan("demo:kws", target=tmp_path / "chip.toml", engine="cluster").summary()["cycles"]


def test_the_runtime_of_a_target_picks_its_kernel_cycles(tmp_path, monkeypatch):
    before = predicted(tmp_path)
    monkeypatch.setitem(fitted_cycles("siracusa")["product"], "call", 100_000)
    assert predicted(tmp_path) == before
    assert predicted(tmp_path, 'runtime = "gap9"', 'runtime = "siracusa"') > before + 100_000


def test_a_stored_float_peak_of_one_means_the_same_cores_and_a_lower_one_slower_ones(tmp_path):
    cycles = {
        peak: predicted(tmp_path, "float_macs_per_cycle = 0.5", f"float_macs_per_cycle = {peak}")
        for peak in (0.25, 0.5, 1)
    }
    assert cycles[1] == cycles[0.5] < cycles[0.25] / 1.5
