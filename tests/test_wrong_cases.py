"""The outside cases that a release once got wrong, or called wrong."""

import csv

import numpy as np
import pytest

from harness.cases import ROOT
from harness.runs import make_run
from tests.cases import parameters
from tests.command import tilec_command


def flags_of(case):
    with (ROOT / "wrong" / "index.csv").open() as index:
        return next(row["flags"].split() for row in csv.DictReader(index) if row["case"] == case.name)


@pytest.mark.parametrize("case", parameters("wrong"))
def test_a_case_passes_on_the_host_under_check_and_as_c(case, tmp_path):
    given = case.model, "--inputs", case.folder / "inputs.npz", *flags_of(case)
    run = tilec_command("run", *given, "--check", "--json", "-o", tmp_path / "outputs.npz")
    assert (run.status, run.json["check"]["oracle"]) == (0, "onnxruntime")
    case.check(dict(np.load(tmp_path / "outputs.npz")))
    expected = "--expect", case.folder / "outputs.npz", "--atol", case.atol
    assert tilec_command("emit", *given, *expected, "-o", tmp_path / "firmware").status == 0
    assert "PASS" in make_run(tmp_path / "firmware").stdout
