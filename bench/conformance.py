"""Runs ONNX's node cases on the host and as C, each in the target's L1 and split into tiles in a small one.

python -m bench.conformance                     everything
python -m bench.conformance resize --side host  the cases whose names match
python -m bench.conformance --record            also update tilec/readers/onnx/conformance.json and docs/operators.md

The outcomes are kept by operator, so `--record` runs all cases of each operator that it touches.
"""

import argparse
import json
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx

from harness.node_cases import check_as_c, check_on_host, node_cases
from harness.operator_table import PAGE, Seen, current_page, observe
from tilec.ir.errors import TilecError
from tilec.readers.onnx.support import OUTCOMES, recorded_outcomes

_SIDES = ("host", "c")


Results = dict[str, Seen | str]  # By case; a failure is its reason.


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())
    if found := re.search(
        r"Mismatched elements: (\d+) / (\d+).*?Max absolute difference among violations: (\S+)", text
    ):
        plan = "".join(re.findall(r"^In [\w ]+: ", text))
        return f"{plan}{found[1]} of {found[2]} values are off, by up to {float(found[3]):.1g}."
    return text[:200] if isinstance(error, TilecError | AssertionError) else f"{type(error).__name__}: {text[:200]}"


def _result(name: str, side: str, scratch: Path) -> Seen | str:
    case = node_cases()[name]
    try:
        return observe(check_on_host(case) if side == "host" else check_as_c(case, scratch / str(os.getpid())))
    except Exception as error:
        return _reason(error)


def _traits(results: Results) -> dict[str, Any]:
    """An operator's cells in the table. Its expanded cases tell nothing, since they hold other operators."""
    seen = [item for name, item in results.items() if isinstance(item, Seen) and not node_cases()[name].is_expanded]
    seen = [item for item in seen if not item.host_only] or seen
    if not seen:
        return {"shapes": "-", "tiled": "-", "tuned": "-"}
    work, split = {kind for item in seen for kind in item.work}, {kind for item in seen for kind in item.split}
    deciding = next((kind for kind in ("routine", "nest", "copy", "check") if kind in work), None)
    tiled = "no layer" if not deciding else "no" if deciding not in split else "batch" if "routine" in work else "yes"
    shapes = "values" if any(item.specialised for item in seen) else "static"
    return {
        "shapes": "count" if any(item.counted for item in seen) else shapes,
        "tiled": tiled,
        "tuned": "yes" if any(item.tuned for item in seen) else "no",
    }


def _outcome(results: Results, side: str) -> dict[str, Any]:
    """What is recorded of one operator, from all of its cases."""
    passed = [item for item in results.values() if isinstance(item, Seen)]
    working = [item for item in passed if item.work - {"constant"}]
    counts = {side: len(passed), f"{side}_split": sum(bool(item.split - {"constant"}) for item in passed)}
    if side == "c":
        return counts
    computing = sum(bool(item.work - {"constant", "copy"}) for item in working)
    return counts | {"cases": len(results), "compute": computing, "copy": len(working) - computing} | _traits(results)


def record(results: dict[str, Results]) -> None:
    """Merge each side's results into the recorded outcomes."""
    cases, before = node_cases(), recorded_outcomes()
    operators, failures = (
        before[key] if before["onnx"] == onnx.__version__ else {} for key in ("operators", "failures")
    )
    for side, of_side in results.items():
        for key in {cases[name].operator for name in of_side}:
            own = {name: result for name, result in of_side.items() if cases[name].operator == key}
            operators[key] = operators.get(key, {}) | _outcome(own, side)
        for name, result in of_side.items():
            failures.setdefault(name, {}).pop(side, None)
            if isinstance(result, str):
                failures[name][side] = result

    def one_per_line(entries: dict[str, Any]) -> str:
        kept = sorted((key, value) for key, value in entries.items() if value)
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(value, sort_keys=True)}" for key, value in kept)

    Path(str(OUTCOMES)).write_text(
        f'{{"onnx": "{onnx.__version__}",\n"operators": {{\n{one_per_line(operators)}\n}},\n'
        f'"failures": {{\n{one_per_line(failures)}\n}}}}\n'
    )
    PAGE.write_text(current_page(), encoding="utf-8")


def run_cases(names: list[str], side: str, jobs: int) -> Results:
    results: Results = {}
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(jobs) as pool:
        run = partial(_result, side=side, scratch=Path(scratch))
        for name, result in zip(names, pool.map(run, names, chunksize=8)):
            results[name] = result
            if isinstance(result, str):
                print(f"[{len(results)}/{len(names)}] {name} ({side}): {result}", flush=True)
    print(f"{side}: {sum(isinstance(result, Seen) for result in results.values())} of {len(names)} pass")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--side", choices=list(_SIDES), help="only the host, or only C")
    parser.add_argument("--failing", action="store_true", help="only the cases that are recorded as failing")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to use")
    parser.add_argument("--record", action="store_true", help="update the recorded outcomes and the docs")
    arguments = parser.parse_args()
    sides, cases, recorded = [arguments.side] if arguments.side else _SIDES, node_cases(), recorded_outcomes()
    known = {(name, side) for name, reasons in recorded["failures"].items() for side in reasons}
    names = [name for name in cases if re.search(arguments.pattern, name)]
    names = [name for name in names if not arguments.failing or any((name, side) in known for side in sides)]
    if arguments.record:
        touched = {cases[name].operator for name in names}
        names = [name for name, case in cases.items() if case.operator in touched]
        if recorded["onnx"] != onnx.__version__ and (arguments.side or len(names) < len(cases)):
            sys.exit(f"The outcomes are those of onnx {recorded['onnx']}; record all cases, on both sides.")
    results = {side: run_cases(names, side, arguments.jobs) for side in sides}
    failed = {(name, side) for side in sides for name, result in results[side].items() if isinstance(result, str)}
    if arguments.record:
        record(results)
    elif failed - known:
        sys.exit("Some of these failures are not in the recorded outcomes.")


if __name__ == "__main__":
    main()
