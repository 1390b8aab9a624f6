"""What the plans of a node case are seen to do, and the page of the docs that adds it up."""

from dataclasses import astuple, dataclass
from pathlib import Path

import tilec
from harness.node_cases import split_layers
from tilec.ir.graph import Layer, Routine, layers
from tilec.planner.variants import methods_of
from tilec.readers.onnx.support import operator_rows, recorded_outcomes

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
_MARKER = "<!-- Generated from here on. -->\n"
_TUNED_METHODS = {"product", "window"}


@dataclass(frozen=True)
class Seen:
    """What the plans of a passing case did."""

    host_only: bool
    counted: bool
    specialised: bool
    work: frozenset[str]  # The `_kind` of each layer.
    split: frozenset[str]  # And of each that ran in several tiles.
    tuned: bool


def _kind(layer: Layer) -> str:
    if all(operand.buffer.is_constant for operand in layer.inputs):
        return "constant"
    if isinstance(layer, Routine):
        return "routine" if layer.outputs[0].view.size > 1 else "check"
    return "copy" if len(layer.inputs) == 1 and layer.term is None and layer.result.op == "input" else "nest"


def observe(plans: list[tilec.Plan]) -> Seen:
    graph = plans[0].graph
    # What is offered counts, since the solver gives most of these tiny layers to the plain kernel.
    engines = plans[0].request.settings.engines
    offered = [method for layer in layers(graph.nodes) for engine in engines for method in methods_of(engine, layer)]
    return Seen(
        host_only=bool(graph.host_only),
        counted=any(port.counts for port in graph.output_ports),
        specialised=bool(graph.static_inputs),
        work=frozenset(map(_kind, layers(graph.nodes))),
        split=frozenset(_kind(layer) for plan in plans for layer in split_layers(plan)),
        tuned=any(method.name in _TUNED_METHODS for method in offered),
    )


def _table(header: list[str], rows: list[tuple[str, ...]]) -> str:
    lines = [header, ["---"] * len(header), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def current_page() -> str:
    """docs/operators.md as the registry and the recorded outcomes would have it."""
    outcomes = recorded_outcomes()

    def total(key: str) -> int:
        return sum(item.get(key, 0) for item in outcomes["operators"].values())

    counts = {
        "All": total("cases"),
        "Pass on the host": total("host"),
        "... and compute something at run time": total("compute"),
        "... and only copy or rearrange their inputs": total("copy"),
        "... and give only constants, or their inputs as they lie": total("host") - total("compute") - total("copy"),
        "Pass on the host, and ran there in several tiles": total("host_split"),
        "Pass as C": total("c"),
        "Pass as C, and ran so in several tiles": total("c_split"),
    }
    summary = _table(
        [f"Node cases of onnx {outcomes['onnx']}", "Count (measured)"],
        [(label, f"{count:,}") for label, count in counts.items()],
    )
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
        f"{summary}\n{operators}\n### Cases that do not pass\n\n{failures}"
    )
