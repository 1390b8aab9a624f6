"""The data behind `tilec ops`: what the registry declares, beside what ONNX's node cases showed."""

import json
from importlib.resources import files
from typing import Any

import onnx

import tilec.ops  # noqa: F401
from tilec.frontend.functions import SchemaFunction
from tilec.frontend.protos import domain_name
from tilec.frontend.registry import ANY_DOMAIN, OPERATORS, Operator
from tilec.frontend.survey import Finding, newest_opsets, survey
from tilec.readers.model import OperatorRow, UsageRow

OUTCOMES = files(__package__) / "conformance.json"  # Written by bench/conformance.py.


def recorded_outcomes() -> dict[str, Any]:
    return dict(json.loads(OUTCOMES.read_text(encoding="utf-8")))


def operator_key(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


def operator_rows() -> list[OperatorRow]:
    """Every supported operator, those of the default domain first."""
    declared: dict[tuple[str, str], list[Operator]] = {}
    for operator in (operator for versions in OPERATORS.values() for operator in versions):
        in_onnx = operator.domain == ANY_DOMAIN and onnx.defs.has(operator.name)  # A dialect's reading of it.
        declared.setdefault(("" if in_onnx else operator.domain, operator.name), []).append(operator)
    newest, introduced = newest_opsets(), dict[tuple[str, str], int]()
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        introduced.setdefault((schema.domain, schema.name), schema.since_version)
        if SchemaFunction.find(schema.name, schema.domain, newest[schema.domain]):
            declared.setdefault((schema.domain, schema.name), [])
    outcomes, rows = recorded_outcomes()["operators"], []
    for (domain, name), versions in sorted(declared.items()):
        first = max(introduced.get((domain, name), 1), min((operator.since for operator in versions), default=1))
        opsets = f"{max(first, 1 if domain else 7)}-{newest[domain]}" if domain in newest else "any"
        rows.append(_row(name, domain, opsets, versions, outcomes.get(operator_key(domain, name))))
    return rows


def _row(name: str, domain: str, opsets: str, versions: list[Operator], outcome: dict[str, Any] | None) -> OperatorRow:
    limits = " ".join(dict.fromkeys(operator.limits for operator in versions if operator.limits))
    host_only = any(operator.host_only for operator in versions)
    domain = "any" if domain == ANY_DOMAIN else domain
    if outcome is None:
        return OperatorRow(name, domain, opsets, "-", "yes", "no" if host_only else "yes", "-", "-", limits)
    host, c = (f"{outcome[side]}/{outcome['cases']}" for side in ("host", "c"))
    shapes, tiled, tuned = outcome["shapes"], outcome["tiled"], outcome["tuned"]
    return OperatorRow(name, domain, opsets, shapes, host, "no" if host_only else c, tiled, tuned, limits)


def node_usage(model: onnx.ModelProto) -> list[UsageRow]:
    return list(map(_usage, survey(model)))


def _usage(finding: Finding) -> UsageRow:
    name, domain, meaning = finding.node.op_type, domain_name(finding.node.domain), finding.meaning
    if isinstance(meaning, Operator):
        return UsageRow(name, domain, 1, True, meaning.host_only, meaning.limits)
    return UsageRow(name, domain, 1, not finding.problem, False, finding.problem)
