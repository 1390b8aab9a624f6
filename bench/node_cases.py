"""ONNX's node cases, and the checks that run one on the host or as C."""

import os
import pickle
import re
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
import platformdirs
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

from tilec import backend
from tilec.frontend.model_inputs import input_names
from tilec.frontend.protos import domain_name
from tilec.support import operator_key


@dataclass(frozen=True)
class NodeCase:
    name: str
    operator: str  # For an expanded case, the operator that it spells out.
    model: onnx.ModelProto
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    rtol: float
    atol: float

    @property
    def is_expanded(self) -> bool:
        return "_expanded" in self.name

    def check(self, outputs: dict[str, Any]) -> None:
        """ONNX's own comparison, applied to each tensor. It cannot itself walk a sequence that holds a scalar."""
        for name, stored in self.outputs.items():
            pairs = zip(stored, outputs[name], strict=True) if isinstance(stored, list) else [(stored, outputs[name])]
            for wanted, got in pairs:
                Runner.assert_similar_outputs([np.asarray(wanted)], [got], self.rtol, self.atol)


@cache
def node_cases() -> dict[str, NodeCase]:
    """By name. ONNX takes a quarter of a minute to build them, so they are kept in the user's cache."""
    path = platformdirs.user_cache_path("tilec", ensure_exists=True) / f"onnx-{onnx.__version__}-node-cases.pickle"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        with warnings.catch_warnings(action="ignore"):
            partial.write_bytes(pickle.dumps(collect_testcases(None)))
        partial.replace(path)
    found = {case.name: case for case in pickle.loads(path.read_bytes())}
    cases = {}
    for name, case in sorted(found.items()):
        node, graph = found[re.sub(r"_expanded(_ver\d+)?$", "", name)].model.graph.node[0], case.model.graph
        ((inputs, outputs),) = case.data_sets
        cases[name] = NodeCase(
            name,
            operator_key(domain_name(node.domain), node.op_type),
            case.model,
            dict(zip(input_names(graph), map(backend.plain_value, inputs))),
            dict(zip((info.name for info in graph.output), map(backend.plain_value, outputs))),
            case.rtol,
            case.atol,
        )
    return cases


def check_on_host(case: NodeCase) -> None:
    case.check(dict(zip(case.outputs, backend.prepare(case.model).run(case.inputs))))
