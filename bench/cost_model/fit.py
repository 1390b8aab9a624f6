"""Fits the constants of `kernels/cluster/cycles_CHIP.toml` to that chip's measured stages, and rewrites that file.

    python -m bench.cost_model.fit [--target CHIP] [--check]

It needs neither GVSoC nor ../shared. The costs in the target file are held fixed.
"""

import argparse
import sys
from collections import defaultdict

import numpy as np

from bench.cost_model.stages import read_stages, replayed
from bench.cost_model.workloads import WORKLOADS
from harness.cost_fit import Measured, fit
from tilec.ir.errors import ScheduleError
from tilec.kernels.cluster.costs import fitted_cycles, fitted_file
from tilec.targets import builtin_names

_HEADING = "# Cycles for each part of each kernel, fitted to GVSoC. `python -m bench.cost_model.fit` writes this file."
_TOLERANCE = 0.15


def constants_text(tables):
    lines = [_HEADING]
    for table in tables:
        lines += ["", f"[{table}]", *(f"{key} = {value}" for key, value in tables[table].items())]
    return "\n".join(lines) + "\n"


def print_errors(title, plans):
    errors = defaultdict(list)
    for plan in plans:
        for methods, ratio in zip(plan.methods, plan.predicted() / plan.cycles):
            errors[methods[0] if len(methods) == 1 else "fused"].append(abs(ratio - 1))
    print(title)
    for method, sizes in sorted(errors.items()):
        median, most = np.percentile(sizes, [50, 90])
        print(f"  {method}: of {len(sizes)} stages, half are within {median:.0%} and nine in ten within {most:.0%}")


def measured_plans(target):
    stages, plans = read_stages(target), {}
    for name in WORKLOADS:
        advice = f"run `python -m bench.cost_model.measure --target {target} --only {name}`"
        if name not in stages:
            sys.exit(f"{name} has not been measured; {advice}")
        try:
            plans[name] = Measured(replayed(target, name, stages[name]), [stage["cycles"] for stage in stages[name]])
        except ScheduleError as error:
            sys.exit(f"{name} no longer replays: {error}; {advice}")
    return plans


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=builtin_names(), default="siracusa")
    parser.add_argument("--check", action="store_true", help="only print the errors, and fail if a workload is far off")
    arguments = parser.parse_args()
    plans = measured_plans(arguments.target)
    print_errors("Now", plans.values())
    if not arguments.check:
        tables = fitted_cycles(arguments.target)
        fit(plans.values(), tables, [(table, key) for table in tables for key in tables[table]])
        print_errors("Fitted", plans.values())
        fitted_file(arguments.target).write_text(constants_text(tables))
    errors = {name: plan.predicted().sum() / plan.cycles.sum() - 1 for name, plan in plans.items()}
    if far := [f"{name} ({error:+.0%})" for name, error in errors.items() if abs(error) > _TOLERANCE]:
        sys.exit(f"over {_TOLERANCE:.0%} off: {', '.join(far)}; fit again, or mend the formulas of their kernels")


if __name__ == "__main__":
    main()
