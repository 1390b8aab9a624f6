"""The real models and the models of known faults, on the host and as C."""

import pytest

from tests.cases import parameters
from tests.harness import check_as_c, run_on_host


def check(case, tmp_path, **flags):
    case.check(run_on_host(case.model, case.inputs, **flags))
    check_as_c(case.model, case.inputs, case.outputs, tmp_path, atol=case.atol, **flags)


@pytest.mark.parametrize("case", parameters("faults"))
def test_fault_case_passes_in_4k(case, tmp_path):
    check(case, tmp_path, l1="4k")


@pytest.mark.parametrize("case", parameters("models"))
def test_model_passes_in_64k(case, tmp_path):
    check(case, tmp_path, l1="64k")
