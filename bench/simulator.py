"""One checked inference on the GVSoC of a plan's chip."""

import shutil
import tempfile

from harness.runs import SIMULATOR_VARIABLES, check_plan_as_c, simulator

SIMULATORS = {
    "siracusa": "GVSoC's Siracusa: 8 cores, cold instruction caches",
    "gap9": "GVSoC's GAP9: 8 cores, cold instruction caches",
}
SIMULATOR = SIMULATORS["siracusa"]


def require_simulator(parser, target="siracusa"):
    if not shutil.which(simulator(target)):
        parser.error(f"this needs a GVSoC that simulates {target}; name it in {SIMULATOR_VARIABLES[target]}")


def simulate(plan, expected, atol, *options):
    """The figures that the self-test prints. With `expected` None, the outputs must match the host's."""
    with tempfile.TemporaryDirectory() as folder:
        return check_plan_as_c(plan, expected, folder, atol, "gvsoc", "CFLAGS=-DRUNS=1", *options)
