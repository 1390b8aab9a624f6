"""The outside test cases as pytest parameters."""

import pytest

from harness.cases import cases


def parameters(group, wanted=lambda name: True):
    """For `pytest.mark.parametrize`: the wanted cases, or one skip that says why there are none."""
    found = [pytest.param(case, id=name) for name, case in cases(group).items() if wanted(name)]
    return found or [pytest.param(None, marks=pytest.mark.skip(reason=f"../shared/cases/{group} is absent"))]
