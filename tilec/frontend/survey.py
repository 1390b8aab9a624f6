"""What each node of a model means, or why it is refused, before any shape is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from tilec.frontend.blame import crash_error
from tilec.frontend.functions import SchemaFunction, resolve
from tilec.frontend.protos import DeclaredShapes, bodies, declared_shapes, describe, opset_versions
from tilec.frontend.registry import Operator
from tilec.frontend.scope import Scope
from tilec.ir.errors import ModelError
from tilec.ir.limits import MAX_NESTING, MAX_NODES

_MAX_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class Finding:
    node: onnx.NodeProto
    meaning: Operator | onnx.FunctionProto | SchemaFunction | None
    problem: str = ""


def survey(model: onnx.ModelProto) -> list[Finding]:
    """One finding per node, with those in bodies and in each call of the model's functions."""
    _check_model(model)
    findings = []
    for finding in _walk(model.graph.node, Scope.of(model), declared_shapes(model.graph), 0):
        findings.append(finding)
        if len(findings) > MAX_NODES:
            raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit; split it")
    return findings


def refuse_unsupported(model: onnx.ModelProto) -> None:
    """Report every unknown operator and attribute at once."""
    problems = list(dict.fromkeys(f"{describe(item.node)}: {item.problem}" for item in survey(model) if item.problem))
    if len(problems) > _MAX_PROBLEMS_SHOWN:
        problems[_MAX_PROBLEMS_SHOWN:] = [f"and {len(problems) - _MAX_PROBLEMS_SHOWN} more; see `tilec ops MODEL`"]
    if problems:
        raise ModelError("\n".join(problems))


def newest_opsets() -> dict[str, int]:
    return {domain: versions[1] for domain, versions in onnx.defs.C.schema_version_map().items()}


def _check_model(model: onnx.ModelProto) -> None:
    if not model.graph.output:
        raise ModelError("the model has no outputs; export it again with at least one")
    if any(isinstance(name, bytes) for name in _names(model)):
        raise ModelError("a name in the model is not UTF-8, so the file is damaged; copy or export it again")
    opsets = opset_versions(model.opset_import)
    if not opsets:
        raise ModelError("the model names no opset, so its operators have no meaning; export it again")
    for domain, newest in newest_opsets().items():
        if opsets.get(domain, 0) > newest:
            raise ModelError(
                f"the model uses opset {opsets[domain]} of {domain or 'ONNX'}, but the newest known is {newest}; "
                "export it at an older opset, or upgrade tilec and onnx"
            )


def _names(message: Any) -> Iterator[Any]:
    """Protobuf hands over a string that it cannot decode as bytes."""
    for field, value in message.ListFields():
        items = value if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]
        if field.type == field.TYPE_MESSAGE and field.name != "metadata_props":
            yield from (name for item in items for name in _names(item))
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            yield from items


def _walk(nodes: Sequence[onnx.NodeProto], scope: Scope, shapes: DeclaredShapes, depth: int) -> Iterator[Finding]:
    for node in nodes:
        if depth > MAX_NESTING:
            raise ModelError(
                f"{describe(node)}: bodies and functions nest deeper than the limit of {MAX_NESTING}; "
                "flatten them, and let no function call itself"
            )
        try:
            finding = Finding(node, resolve(scope.node_info(node, shapes), node.overload, scope.functions))
        except ModelError as error:
            finding = Finding(node, None, str(error))
        except Exception as error:  # An operator's `when` and its annotations are code, too.
            raise crash_error(describe(node), error) from error
        yield finding
        if isinstance(finding.meaning, onnx.FunctionProto):
            yield from _walk(finding.meaning.node, scope.entered(finding.meaning, node), {}, depth + 1)
        for body in bodies(node):
            yield from _walk(body.node, scope, declared_shapes(body), depth + 1)
