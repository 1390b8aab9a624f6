"""One checked inference on GVSoC's Siracusa."""

import os
import shutil
import tempfile

from harness.runs import check_plan_as_c

SIMULATOR = "GVSoC's Siracusa: 8 cores, cold instruction caches"


def require_simulator(parser):
    if not shutil.which(os.environ.get("GVSOC", "gvsoc")):
        parser.error("this needs gvsoc, on PATH or in GVSOC")


def simulate(plan, expected, atol, *options):
    """The figures that the self-test prints. With `expected` None, the outputs must match the host's."""
    with tempfile.TemporaryDirectory() as folder:
        return check_plan_as_c(plan, expected, folder, atol, "gvsoc", "CFLAGS=-DRUNS=1", *options)
