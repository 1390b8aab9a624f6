"""Checks that the engine changes no integer, on every outside case that has a layer for an accelerator.

    python -m bench.engines [--only REGEX] [--simulate]

In both modes of --requantize and on both targets, `auto` must equal `cluster` on the host, and the firmware of each
must equal that. With `shift`, `--check` must pass too. --simulate runs the firmware on GVSoC, where that is quick.
"""

import argparse
import re
import tempfile
import traceback
from itertools import product

import numpy as np

import tilec
from bench.simulator import SIMULATORS, require_simulator, simulate
from harness.cases import cases
from harness.quantised_layers import accelerator_pins
from harness.runs import check_plan_as_c, run_plan
from tilec.check import check, compare
from tilec.ir.errors import FitError, ModelError

GROUPS = ("models", "pulp", "faults", "wrong", "exports", "tflite", "workloads")
MOST_SIMULATED_CYCLES = 4_000_000  # As predicted. With an accelerator, GVSoC takes about a minute for these.


def planned(case, **flags):
    try:
        return tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, **flags)
    except FitError:
        return tilec.plan(case.model, inputs=case.inputs, input_type=case.input_types, l2="256M", **flags)


def assert_same(outputs, expected):
    for name, array in expected.items():
        if array.dtype.kind == "f":  # A float sum depends on its tiles.
            assert compare(outputs[name], array)[1], name
        else:
            np.testing.assert_array_equal(outputs[name], array, name)


def check_firmware(plan, target, simulates):
    """Whether it ran."""
    summary, chip = plan.summary(), plan.schedule.target
    fits = summary["l2_bytes"] + summary["l2_weight_bytes"] <= chip.l2.free_bytes
    if not simulates:
        with tempfile.TemporaryDirectory() as folder:
            check_plan_as_c(plan, None, folder, 0, "host", "SANITIZE=0", "CFLAGS=-O1 -DRUNS=1")
    elif fits and summary["cycles"] <= MOST_SIMULATED_CYCLES and not (target == "gap9" and summary["l3_bytes"]):
        simulate(plan, None, 0)
    else:
        return False
    return True


def check_case(case, simulates):
    """How many programs ran."""
    ran = 0
    for mode in ("exact", "shift"):
        expected = None
        for target, engine in product(SIMULATORS, ("cluster", "auto")):
            plan = planned(case, target=target, requantize=mode, engine=engine)
            inputs = plan.sample_inputs()
            outputs = run_plan(plan, inputs)
            assert_same(outputs, expected := expected or outputs)
            ran += check_firmware(plan, target, simulates)
        if mode == "exact" and plan.cycles_with_shifts is None:
            break
        if mode == "shift" and not simulates:
            assert (verdict := check(plan, inputs, outputs)).passed, verdict
    return ran


def has_accelerated_layers(case):
    try:
        return bool(accelerator_pins(case.model, case.inputs, input_type=case.input_types))
    except ModelError:  # It is not read yet.
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run, as GROUP/NAME")
    parser.add_argument("--simulate", action="store_true")
    arguments, failed = parser.parse_args(), 0
    for target in SIMULATORS if arguments.simulate else ():
        require_simulator(parser, target)
    for name, case in ((f"{group}/{name}", case) for group in GROUPS for name, case in cases(group).items()):
        if re.search(arguments.only, name) and has_accelerated_layers(case):
            try:
                print(f"{name}: PASS, with {check_case(case, arguments.simulate)} programs", flush=True)
            except Exception as error:
                failed += 1
                print(f"{name}: FAIL\n{''.join(traceback.format_exception(error)[-3:])[-900:]}", flush=True)
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
