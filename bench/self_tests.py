"""Runs the self-test of every whole model that fits a chip on its simulator, and prints predicted and simulated cycles.

    python -m bench.self_tests --target siracusa|gap9 [--only REGEX] [--resume FILE] [--jobs N]

It reads ../shared and needs GVSoC. GAP9's has no L3. A model predicted to take over 30M cycles is left out.
A whole run with the default flags stores its figures for `bench.results`.
"""

import argparse
import json
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from bench.firmware import planned, record_on
from bench.simulator import SIMULATORS, require_simulator, simulate
from harness.cases import cases
from tilec import FitError, TilecError

MOST_SIMULATED_CYCLES = 30_000_000  # As predicted. GVSoC takes minutes for more.
TOLERANCE = 0.15


def prediction(case, target, l1, engine):
    """The cells of the case's row, and the prediction's relative error if it was simulated."""
    try:
        plan = planned(case, target, l1=l1, engine=engine)
    except FitError as error:
        return ["-", f"does not fit {error.memory.upper()}", "-"], None
    predicted = plan.summary()["cycles"]
    if target == "gap9" and plan.summary()["l3_bytes"]:
        return [f"{predicted:,}", "needs L3", "-"], None
    if predicted > MOST_SIMULATED_CYCLES:
        return [f"{predicted:,}", "too long", "-"], None
    cycles = simulate(plan, case.outputs, case.atol)["cycles"]
    return [f"{predicted:,}", f"{cycles:,}", f"{predicted / cycles - 1:+.1%}"], predicted / cycles - 1


def outcome(case, **flags):
    try:
        cells, error = prediction(case, **flags)
    except (AssertionError, TilecError, subprocess.TimeoutExpired) as failure:
        return {"case": case.name, "verdict": "FAIL", "cells": ["-"] * 3, "cause": str(failure)}
    return {"case": case.name, "verdict": "left out" if error is None else "PASS", "cells": cells, "error": error}


def show(result):
    print(f"{result['case']:44}", *(f"{cell:>16}" for cell in result["cells"]), f" {result['verdict']}", flush=True)
    if "cause" in result:
        print(result["cause"], flush=True)


def earlier_results(file, flags):
    """Those of the same flags that did not fail, by case."""
    lines = map(json.loads, file.read_text().splitlines()) if file and file.exists() else []
    return {line["case"]: line for line in lines if line["flags"] == flags and line["verdict"] != "FAIL"}


def results(wanted, flags, file, jobs):
    earlier = earlier_results(file, flags)
    yield from (earlier[case.name] for case in wanted if case.name in earlier)
    with ProcessPoolExecutor(jobs) as pool:
        run_all = pool.map if jobs > 1 else map
        for result in run_all(partial(outcome, **flags), [case for case in wanted if case.name not in earlier]):
            if file:
                with file.open("a") as lines:
                    print(json.dumps(result | {"flags": flags}), file=lines)
            yield result


def record_predictions(target, results):
    """Deeploy's many models get one row, with their range of errors."""
    own, simulated = cases("models"), [x for x in results if x["verdict"] == "PASS"]
    rows = [[x["case"], *x["cells"]] for x in results if x["case"] in own]
    errors = [x["error"] for x in simulated if x["case"] not in own]
    rows.append([f"{len(errors)} of Deeploy's models", "", "", f"{min(errors):+.1%} to {max(errors):+.1%}"])
    close = sum(abs(x["error"]) <= TOLERANCE for x in simulated)
    rows.append([f"**Within {TOLERANCE:.0%}**", "", "", f"**{close} of {len(simulated)}**"])
    record_on(target, "predictions", ["Model", "Predicted", "Simulated", "Error"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=SIMULATORS, required=True)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--l1", default="64k", help="default: %(default)s")
    parser.add_argument("--engine", default="auto", help="default: %(default)s")
    parser.add_argument("--resume", type=Path, metavar="FILE", help="keeps each result; only failures run again")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes")
    arguments = parser.parse_args()
    known = cases("models") | {name: case for name, case in cases("pulp").items() if name.startswith("Models-")}
    wanted = [case for name, case in known.items() if re.search(arguments.only, name)]
    if not wanted:
        parser.error("--only matches no case" if known else "../shared/cases is absent")
    require_simulator(parser, arguments.target)

    flags, done = {"target": arguments.target, "l1": arguments.l1, "engine": arguments.engine}, []
    show({"case": "case", "cells": ["predicted", "simulated", "error"], "verdict": ""})
    for result in results(wanted, flags, arguments.resume, arguments.jobs):
        show(result)
        done.append(result)
    passed, failed = ([x for x in done if x["verdict"] == verdict] for verdict in ("PASS", "FAIL"))
    close = sum(abs(result["error"]) <= TOLERANCE for result in passed)
    print(
        f"{len(passed)} passed, {close} of them predicted within {TOLERANCE:.0%}; {len(failed)} failed, of {len(done)}"
    )
    if not failed and all(getattr(arguments, x) == parser.get_default(x) for x in ("only", "l1", "engine")):
        record_predictions(arguments.target, done)
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
