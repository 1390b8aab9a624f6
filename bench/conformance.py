"""Runs ONNX's node cases on the host and as C.

python -m bench.conformance                     everything
python -m bench.conformance resize --side host  the cases whose names match
python -m bench.conformance --record            also update tilec/readers/onnx/conformance.json and docs/operators.md
"""

import argparse
import json
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx

from harness.node_cases import NodeCase, check_as_c, check_on_host, node_cases
from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import TilecError
from tilec.ir.graph import Routine, layers
from tilec.kernels.contraction import contraction
from tilec.readers.onnx.reading import read_graph
from tilec.readers.onnx.support import OUTCOMES, operator_rows, recorded_outcomes

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
_MARKER = "<!-- Generated from here on. -->\n"
_SIDES = ("host", "c")
_NOT_RUN = "Not run."


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())
    if found := re.search(
        r"Mismatched elements: (\d+) / (\d+).*?Max absolute difference among violations: (\S+)", text
    ):
        return f"{found[1]} of {found[2]} values are off, by up to {float(found[3]):.1g}."
    return text[:200] if isinstance(error, TilecError | AssertionError) else f"{type(error).__name__}: {text[:200]}"


def _failures_of(name: str, sides: list[str], scratch: Path) -> dict[str, str]:
    case, failures = node_cases()[name], {}
    for side in sides:
        try:
            if side == "host":
                check_on_host(case)
            else:
                check_as_c(case, scratch / str(os.getpid()))
        except Exception as error:
            failures[side] = _reason(error)
    return failures


def _traits(cases: list[NodeCase]) -> dict[str, Any]:
    """What an operator lowers to in its cases."""
    graphs = []
    for case in cases:
        try:
            graphs += [] if case.is_expanded else [read_graph(case.model, InputSettings(samples=case.inputs))]
        except TilecError:
            continue  # It is listed among the failures.
    graphs = [graph for graph in graphs if not graph.host_only] or graphs
    made = [layer for graph in graphs for layer in layers(graph.nodes) if layer.source.op_types != ("Copy",)]
    copies = any(graph.nodes and graph.input_ports for graph in graphs)
    batches = [bool(layer.loops) for layer in made if isinstance(layer, Routine) and layer.outputs[0].view.size > 1]
    counted = any(port.counts for graph in graphs for port in graph.output_ports)
    return {
        "cases": len(cases),
        "shapes": "count" if counted else "values" if any(graph.static_inputs for graph in graphs) else "static",
        "tiled": ("batch" if any(batches) else "no") if batches else "yes" if made or copies else "no layer",
        "tuned": any(map(contraction, made)),
    }


def record(results: dict[str, dict[str, str]], sides: list[str]) -> None:
    """Merge this run into the recorded outcomes. A case that has never run counts as failing."""
    cases, before = node_cases(), recorded_outcomes()
    known = before["failures"] if before.get("onnx") == onnx.__version__ else None
    failures = {}
    for name in cases:
        old = dict.fromkeys(_SIDES, _NOT_RUN) if known is None else known.get(name, {})
        new = {side: why for side, why in old.items() if side not in sides} | results[name] if name in results else old
        failures.update({name: new} if new else {})
    operators = {}
    for key, group in groupby(sorted(cases.values(), key=lambda case: case.operator), lambda case: case.operator):
        members = list(group)
        passed = {side: sum(side not in failures.get(case.name, {}) for case in members) for side in _SIDES}
        operators[key] = _traits(members) | passed

    def one_per_line(entries: dict[str, Any]) -> str:
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(value, sort_keys=True)}" for key, value in entries.items())

    Path(str(OUTCOMES)).write_text(
        f'{{"onnx": "{onnx.__version__}",\n"operators": {{\n{one_per_line(operators)}\n}},\n'
        f'"failures": {{\n{one_per_line(failures)}\n}}}}\n'
    )
    PAGE.write_text(current_page(), encoding="utf-8")


def _table(header: list[str], rows: list[tuple[str, ...]]) -> str:
    lines = [header, ["---"] * len(header), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def current_page() -> str:
    """docs/operators.md as the registry and the recorded outcomes would have it."""
    outcomes = recorded_outcomes()
    total, host, c = (sum(item[key] for item in outcomes["operators"].values()) for key in ("cases", "host", "c"))
    operators = _table(
        ["Operator", "Domain", "Opsets", "Shapes", "Host", "C", "Tiled", "Tuned", "Limits"],
        [astuple(row) for row in operator_rows()],
    )
    failures = _table(
        ["Case", "Host", "C"],
        [(name, why.get("host", "Passes."), why.get("c", "Passes.")) for name, why in outcomes["failures"].items()],
    )
    return (
        f"{PAGE.read_text(encoding='utf-8').partition(_MARKER)[0]}{_MARKER}\n"
        f"Of the {total:,} node cases in onnx {outcomes['onnx']}, **{host:,}** pass on the host and **{c:,}** as C "
        f"(measured).\n\n{operators}\n### Cases that do not pass\n\n{failures}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--side", choices=list(_SIDES), help="only the host, or only C")
    parser.add_argument("--failing", action="store_true", help="only the cases that are recorded as failing")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to use")
    parser.add_argument("--record", action="store_true", help="update the recorded outcomes and the docs")
    arguments = parser.parse_args()
    sides, recorded = [arguments.side] if arguments.side else list(_SIDES), recorded_outcomes()["failures"]
    names = [name for name in node_cases() if re.search(arguments.pattern, name)]
    names = [name for name in names if not arguments.failing or recorded.get(name, {}).keys() & set(sides)]
    results = {}
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(arguments.jobs) as pool:
        run = partial(_failures_of, sides=sides, scratch=Path(scratch))
        for name, failures in zip(names, pool.map(run, names, chunksize=8)):
            results[name] = failures
            for side, reason in failures.items():
                print(f"[{len(results)}/{len(names)}] {name} ({side}): {reason}", flush=True)
    for side in sides:
        print(f"{side}: {sum(side not in failures for failures in results.values())} of {len(names)} pass")
    if arguments.record:
        record(results, sides)
    elif any(failures.keys() - recorded.get(name, {}).keys() for name, failures in results.items()):
        sys.exit("Some of these failures are not in the recorded outcomes.")


if __name__ == "__main__":
    main()
