"""The stored cycles still replay, the cost model agrees with them, and the fit finds constants that have strayed."""

import tomllib

import numpy as np
import pytest

from bench.cost_model.fit import CONSTANTS, Measured, constants_text, fit
from bench.cost_model.stages import read_stages, replayed
from bench.cost_model.workloads import WORKLOADS
from tilec.kernels.cluster.costs import fitted_cycles

STAGES = read_stages()


def measured(name):
    return Measured(replayed(name, STAGES[name]), [stage["cycles"] for stage in STAGES[name]])


def test_every_workload_has_been_measured():
    assert list(STAGES) == list(WORKLOADS)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_predicted_within_15_percent(name):
    plan = measured(name)
    assert plan.predicted().sum() == pytest.approx(plan.cycles.sum(), rel=0.15)


def test_the_fit_restores_a_strayed_constant_and_leaves_one_without_data(monkeypatch):
    plan, product = measured("kws-int8@64k"), fitted_cycles("product")
    before = dict(product)
    monkeypatch.setitem(product, "packed_step", before["packed_step"] * 1.5)
    monkeypatch.setitem(product, "float_packed_step", 50.0)
    plan.settle()
    assert plan.predicted().sum() > 1.15 * plan.cycles.sum()
    fit([plan], [("product", "packed_step"), ("product", "float_packed_step")])
    assert np.median(plan.predicted() / plan.cycles) == pytest.approx(1, abs=0.05)
    assert product["packed_step"] == pytest.approx(before["packed_step"], rel=0.1)
    assert product["float_packed_step"] == 50


def test_the_constants_file_is_as_the_fit_writes_it():
    text = CONSTANTS.read_text()
    assert constants_text(tomllib.loads(text)) == text
