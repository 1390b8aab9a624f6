"""ONNX's node cases, the plans that split one into tiles, and the checks that run those on the host or as C."""

import io
import os
import pickle
import re
import shutil
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import platformdirs
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import tilec
from tilec import backend
from tilec.frontend.model_inputs import input_names
from tilec.frontend.protos import domain_name
from tilec.ir.graph import Layer
from tilec.ir.ports import input_arrays, output_values
from tilec.readers.onnx.support import operator_key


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


def split_layers(plan: tilec.Plan) -> set[Layer]:
    """The layers that the schedule computes in several tiles."""
    return {
        call.whole.plain
        for stage in plan.schedule.stages
        for call in stage.last_calls
        if any(span.max_extent < loop.extent for span, loop in zip(call.ranges, call.layer.loops))
    }


def split_plans(case: NodeCase, whole: tilec.Plan) -> dict[str, tilec.Plan]:
    """Plans in the least L1 that they can have, without any that splits no layer.

    Left to itself the planner then takes tiles of one element, or leaves a small routine whole in L2. So a second plan
    pins each axis to just over its half, which gives tiles of several elements and a shorter last one.
    """
    halves = {
        name: {loop.name: min(loop.extent // 2 + 1, loop.extent - 1) for loop in layer.loops if loop.extent > 1}
        for layer, name in whole.planned.timeline.names.items()
    }
    pins = {name: sizes for name, sizes in halves.items() if sizes}
    if not pins:
        return {}
    plans = {
        "smallest tiles": tilec.plan(case.model, inputs=case.inputs, l1="min"),
        "uneven halves": tilec.plan(case.model, inputs=case.inputs, l1="min", tile=pins, buffering="double"),
    }
    return {label: plan for label, plan in plans.items() if split_layers(plan)}


def check_on_host(case: NodeCase) -> list[tilec.Plan]:
    """Gives the plans that it ran, the target's own first."""
    prepared = backend.prepare(case.model)
    case.check(dict(zip(case.outputs, prepared.run(case.inputs))))

    def check(plan: tilec.Plan) -> None:
        for strict in (False, True):
            case.check(plan.execute(case.inputs, strict=strict).outputs)

    return _check_split(case, prepared.plan(case.inputs), check)


def check_as_c(case: NodeCase, folder: Path) -> list[tilec.Plan]:
    """As `check_on_host`. `folder` may hold an earlier case, so that the runtime is compiled only once."""
    whole = tilec.plan(case.model, inputs=case.inputs)
    _build_and_check(case, whole, folder)
    return _check_split(case, whole, lambda plan: _build_and_check(case, plan, folder))


def _check_split(case: NodeCase, whole: tilec.Plan, check: Callable[[tilec.Plan], None]) -> list[tilec.Plan]:
    plans = split_plans(case, whole)
    for label, plan in plans.items():
        try:
            check(plan)
        except AssertionError as error:
            raise AssertionError(f"In {label}: {error}") from error
    return [whole, *plans.values()]


def _build_and_check(case: NodeCase, plan: tilec.Plan, folder: Path) -> None:
    if plan.graph.host_only:
        raise AssertionError("Host only.")
    plan.emit(folder, expect=case.outputs)
    shutil.copy(Path(__file__).with_name("pipe.c"), folder)
    sources = "SOURCES=pipe.c network_schedule.c network_weights.c"
    _run(["make", "-s", "-C", str(folder), "all", "PLATFORM=host", sources])
    inputs = b"".join(array.tobytes() for _, array in input_arrays(plan.graph, case.inputs))
    stream = io.BytesIO(_run([str(folder / "build" / "host" / "network.elf")], inputs))
    order = [buffer for port in plan.graph.output_ports for buffer in (port.buffer, *dict(port.counts).values())]
    contents = {buffer: np.frombuffer(stream.read(buffer.nbytes), buffer.dtype) for buffer in order}
    case.check(output_values(plan.graph, contents.__getitem__))


def _run(command: list[str], stdin: bytes = b"") -> bytes:
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=600, check=False)
    if done.returncode:
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if not line.startswith("CC ")]
        errors = [line for line in lines if "error" in line.lower()] or lines
        raise AssertionError(f"{Path(command[0]).name} exits with {done.returncode}: {' '.join(errors[:1])}")
    return done.stdout
