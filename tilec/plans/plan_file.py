"""Plan files: the model, the flags and the planner's decisions, as JSON."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from tilec.files import parse_record, read_text, replacing, write_text
from tilec.ir.dtypes import HALVES, is_float, is_integer, is_text
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph, Port, Ports
from tilec.ir.memories import Memory
from tilec.ir.ports import with_declared_ports
from tilec.ir.target import Size, Target
from tilec.planner.decisions import Decision, decisions, fingerprint, replay
from tilec.planner.planning import Planned
from tilec.planner.settings import Buffering, Objective, Settings
from tilec.plans.figures import stage_figures, totals
from tilec.plans.flags import Requantize, Request
from tilec.plans.pixels import Normalisation
from tilec.readers.model import Model
from tilec.readers.source import open_model
from tilec.targets import engines_of

PLAN_FORMAT = 2


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class _ModelRecord(_Record):
    path: str  # Relative to the plan file, or `demo:NAME`.
    sha256: str
    layers: str  # The fingerprint of the layers that `stages` refers to.


class _TensorRecord(_Record):
    dtype: str
    shape: list[NonNegativeInt]
    values: list[Any] | None = None  # Of an input that the plan is specialised on.


class _MapRecord(_Record):
    items: list[tuple[str | int, Any]]


class _FlagsRecord(_Record):
    l1: Size
    l2: Size | None
    l3: Size | None
    objective: Objective
    buffering: Buffering
    fuse: bool
    tile: dict[str, dict[str, int]]
    effort: Annotated[float, Field(gt=0, le=1e6)]
    input_type: dict[str, Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]]
    carry: dict[str, str]
    engine: Literal["auto", "cluster"] = "cluster"  # The default is what format 1 means.
    layer_engines: dict[str, str] = {}
    requantize: Requantize = "exact"
    weight_memory: Size = 0
    pixels: dict[str, Normalisation] = {}
    quantized_io: bool = False


_InputRecord = _TensorRecord | _MapRecord | list[_TensorRecord] | None


class _PlanRecord(_Record):
    format: Literal[1, 2]
    model: _ModelRecord
    flags: _FlagsRecord
    inputs: dict[str, _InputRecord]
    inputs_in_l3: list[str]
    solver_status: Literal["optimal", "feasible"]
    solver_gap: Annotated[float, Field(ge=0, le=1e6)]
    figures: dict[str, Any]  # For readers; they are computed again on loading.
    target: Target
    stages: list[Decision]


def write_plan_file(path: Path, model: Model, request: Request, planned: Planned) -> None:
    graph, settings = planned.schedule.graph, request.settings
    if model.path is None and not model.label.startswith("demo:"):  # A ModelProto is saved beside its plan.
        content = model.content()
        model = replace(model, path=path.with_suffix(f".{hashlib.sha256(content).hexdigest()[:8]}{model.suffix}"))
        with replacing(model.path or path) as file:
            file.write(content)
    if model.path and model.path.resolve() == path.resolve():
        raise TilecError(f"{path} is the model itself; save the plan under another name")
    where = Path(os.path.relpath(model.path.resolve(), path.resolve().parent)).as_posix() if model.path else model.label
    # An input that is declared float but holds integers keeps the type that it was planned with.
    floats, plain = {name for name, declared in model.inputs.items() if declared.is_float}, with_declared_ports(graph)
    inferred = {p.name: p.buffer.dtype for p in plain.input_ports if p.name in floats and is_integer(p.buffer.dtype)}
    figures = totals(planned, stage_figures(planned, settings))
    record = _PlanRecord(
        format=2,
        model=_ModelRecord(path=where, sha256=_digest(model), layers=fingerprint(graph)),
        flags=_FlagsRecord.model_validate(
            {
                "l1": planned.l1_bytes,
                "l2": settings.l2_bytes,
                "l3": settings.l3_bytes,
                "objective": settings.objective,
                "buffering": settings.buffering,
                "fuse": settings.fuse,
                "tile": settings.pins,
                "effort": settings.effort,
                "input_type": {name: dtype.name for name, dtype in (inferred | request.types).items()},
                "carry": request.carries,
                "engine": settings.engine,
                "layer_engines": settings.engine_pins,
                "requantize": request.requantize,
                "weight_memory": settings.weight_memory_bytes,
                "pixels": request.pixels,
                "quantized_io": request.quantized_io,
            }
        ),
        inputs={name: _port_record(ports) for name, ports in plain.inputs.items()}
        | {name: _value_record(value) for name, value in graph.static_inputs.items()},
        inputs_in_l3=[p.name for p in graph.input_ports if planned.schedule.homes[p.buffer].memory == Memory.L3],
        solver_status=figures.pop("solver_status"),
        solver_gap=figures.pop("solver_gap"),
        figures=figures,
        target=settings.target,
        stages=list(decisions(planned)),
    ).model_dump()
    stages = ",\n".join(f"    {json.dumps(stage)}" for stage in record.pop("stages"))
    head = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in record.items())
    write_text(path, f'{{\n{head}  "stages": [\n{stages}\n  ]\n}}\n')


def read_plan_file(path: Path) -> SavedPlan:
    try:
        table = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise TilecError(f"{path} is not valid JSON: {error}; save it again with `tilec plan -o`") from None
    return SavedPlan(path, parse_record(_PlanRecord, table, str(path), PLAN_FORMAT))


@dataclass(frozen=True)
class SavedPlan:
    path: Path
    record: _PlanRecord

    def open_model(self) -> Model:
        where = self.record.model.path
        file = Path(os.path.normpath(self.path.resolve().parent / where.replace("\\", "/").replace("\0", "")))
        if not where.startswith("demo:") and not os.path.isfile(file):  # noqa: PTH113 (it also takes absurd names)
            raise TilecError(f"{self.path} is a plan for {file}, which is missing; put it back, or correct model.path")
        model = open_model(where if where.startswith("demo:") else file)
        if _digest(model) != self.record.model.sha256:
            raise TilecError(f"{model.label} has changed since {self.path} was saved; plan it again")
        return model

    def request(self) -> Request:
        flags = self.record.flags
        types = {name: np.dtype(dtype) for name, dtype in flags.input_type.items()}
        settings = Settings(
            target=self.record.target,
            engines=engines_of(self.record.target),
            l1_bytes=flags.l1,
            l2_bytes=flags.l2,
            l3_bytes=flags.l3,
            objective=flags.objective,
            buffering=flags.buffering,
            fuse=flags.fuse,
            pins=flags.tile,
            effort=flags.effort,
            engine=flags.engine,
            engine_pins=flags.layer_engines,
            weight_memory_bytes=flags.weight_memory,
        )
        return Request(settings, {}, {}, types, flags.carry, (), flags.requantize, flags.pixels, flags.quantized_io)

    def stand_ins(self) -> dict[str, Any]:
        """Inputs that give the same graph as the original samples did."""
        try:
            return {name: _value(record) for name, record in self.record.inputs.items() if record is not None}
        except (TypeError, ValueError, OverflowError, SyntaxError) as error:
            raise TilecError(f"{self.path}: inputs is wrong: {error}; plan the model again") from None

    def replay(self, graph: Graph, settings: Settings) -> Planned | None:
        """None if the decisions were made for other layers."""
        record = self.record
        if fingerprint(graph) != record.model.layers:
            return None
        in_l3 = {port.buffer for port in graph.input_ports if port.name in record.inputs_in_l3}
        stages = record.stages
        if record.format == 1 and graph.precision in HALVES:  # Their products had no scratch then, nor room for any.
            stages = [stage.model_copy(update={"scratch": False}) for stage in stages]
        planned = replay(graph, stages, settings, in_l3)
        choice = replace(planned.choice, proven=record.solver_status == "optimal", gap=record.solver_gap)
        return replace(planned, choice=choice)


def _digest(model: Model) -> str:
    """Of the file, and of the weights, which may lie in other files. A demo belongs to the release, and has none."""
    if model.path is None:
        return ""
    digest = hashlib.sha256(model.path.read_bytes())
    for data in model.outside_data():
        digest.update(data)
    return digest.hexdigest()


def _port_record(ports: Ports) -> Any:
    if isinstance(ports, Port):
        return _TensorRecord(dtype=ports.buffer.dtype.name, shape=list(ports.shape))
    return [_port_record(item) for item in ports] if isinstance(ports, list) else None


def _value_record(value: Any) -> Any:
    if isinstance(value, dict):
        return _MapRecord(items=[(np.asarray(key).item(), np.asarray(item).tolist()) for key, item in value.items()])
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return [_value_record(item) for item in value]
    array = np.asarray(value)
    name = "object" if is_text(array.dtype) else array.dtype.name
    return _TensorRecord(dtype=name, shape=list(array.shape), values=array.ravel().tolist())


def _value(record: Any) -> Any:
    if isinstance(record, list):
        return [_value(item) for item in record]
    if isinstance(record, _MapRecord):
        return dict(record.items)
    dtype = np.dtype(record.dtype)
    if record.values is not None:
        return np.array(record.values, dtype).reshape(record.shape)
    # Not a whole number, so that an integer graph's float input stays one.
    return np.broadcast_to(np.asarray(0.5 if is_float(dtype) else 0).astype(dtype), record.shape)
