"""`tilec.plan`, and the Plan that it gives."""

from __future__ import annotations

import html
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from tilec.files import write_text
from tilec.ir.errors import FitError, ScheduleError, TilecError
from tilec.ir.graph import Graph
from tilec.ir.schedule import Schedule
from tilec.planner.planning import Planned, plan_graph
from tilec.plans.figures import StageFigures, stage_figures
from tilec.plans.flags import PlanningFlags, Request, read_flags
from tilec.plans.graphs import model_graph, streamlined
from tilec.plans.pixels import shape_for_frame
from tilec.plans.plan_file import read_plan_file, write_plan_file
from tilec.plans.samples import random_inputs
from tilec.plans.summary import summary
from tilec.plans.what_if import shifted_cycles
from tilec.readers.model import Model
from tilec.readers.source import ModelLike, named_arrays, open_model
from tilec.validate import validate

if TYPE_CHECKING:
    from tilec.accuracy.dump import Dump
    from tilec.host.batch import BatchProgress
    from tilec.host.executor import Executor, Run

Progress = Callable[[str], None]
_MAX_SPECIALISATIONS = 16


def plan(model: ModelLike | Model, *, progress: Progress | None = None, **flags: Unpack[PlanningFlags]) -> Plan:
    """Plan a model. Each planning flag is a keyword; `progress` is told what is going on."""
    request, opened = read_flags(flags), open_model(model)
    given = flags.get("inputs")
    samples = {} if given is None else named_arrays(given, opened.input_names, "--inputs")
    return _planned(opened, request, samples, progress or (lambda _: None))


def load_plan(path: str | PathLike[str], *, inputs: Any = None, progress: Progress | None = None) -> Plan:
    """Open a saved plan. `inputs` become its sample inputs."""
    saved, progress = read_plan_file(Path(path)), progress or (lambda _: None)
    model, request = saved.open_model(), saved.request()
    samples = {} if inputs is None else named_arrays(inputs, model.input_names, "--inputs")
    plain = replace(model_graph(model, request, saved.stand_ins()), notices=())
    graph = streamlined(plain, request.settings)
    try:
        planned = saved.replay(plain if saved.record.format == 1 else graph, request.settings)
        if planned is None:
            notice = f"{path} comes from a tilec that splits this model into other layers; planned again with its flags"
            request = replace(request, notices=(notice,))
            planned = plan_graph(graph, request.settings)
        return Plan(model, request, samples, planned, progress)
    except (ScheduleError, FitError) as error:
        raise TilecError(f"{path} is no longer a valid plan: {error}; undo the edit, or plan the model again") from None


def _planned(model: Model, request: Request, samples: Mapping[str, Any], progress: Progress) -> Plan:
    progress(f"reading {model.label}")
    frames = {name: np.shape(samples[name]) for name in request.pixels if name in samples and name in model.inputs}
    shapes = {name: x for name, frame in frames.items() if (x := shape_for_frame(model.inputs[name].shape, frame))}
    others = {name: x for name, x in samples.items() if name not in frames}
    graph = model_graph(model, replace(request, shapes=shapes | request.shapes), others)
    try:
        planned = plan_graph(streamlined(graph, request.settings), replace(request.settings, progress=progress))
    except FitError as error:
        raise FitError(f"{model.label} does not fit: {error}", error.memory, error.needed_bytes) from None
    return Plan(model, request, samples, planned, progress)


class Plan:
    """A validated schedule for one model. It is safe to run from several threads."""

    def __init__(
        self, model: Model, request: Request, samples: Mapping[str, Any], planned: Planned, progress: Progress
    ) -> None:
        settings = request.settings
        validate(
            planned.schedule, settings.l1_bytes, settings.l2_bytes, settings.l3_bytes, settings.weight_memory_bytes
        )
        self.model, self.request, self.planned = model, request, planned
        self.schedule: Schedule = planned.schedule
        self.graph: Graph = planned.schedule.graph
        self.notices: tuple[str, ...] = request.notices + self.graph.notices + _draw_notices(self.graph)
        self._samples, self._progress = samples, progress
        self._specialised: list[Plan] = []
        self._lock = threading.Lock()

    @cached_property
    def stages(self) -> list[StageFigures]:
        return stage_figures(self.planned, self.request.settings)

    def summary(self) -> dict[str, Any]:
        """What `tilec plan --json` prints."""
        return {"model": self.model.label, **summary(self.planned, self.stages)}

    @cached_property
    def cycles_with_shifts(self) -> int | None:
        """As predicted with `requantize="shift"`, if that changes a layer that an accelerator may take."""
        return shifted_cycles(self.planned, replace(self.request.settings, l1_bytes=self.planned.l1_bytes))

    @property
    def random_input_names(self) -> list[str]:
        """The inputs that it was given no sample for."""
        return [name for name in self.graph.inputs if name not in (*self._samples, *self.graph.static_inputs)]

    def sample_inputs(self) -> dict[str, Any]:
        """Those that it was planned with, and seeded random ones for the rest."""
        return random_inputs(self.graph) | dict(self._samples)

    def run(self, inputs: Mapping[str, Any] | None = None, threads: int = 1) -> dict[str, Any]:
        """One inference on the host, through the schedule. Arrays go in and come out by name."""
        if threads == 1 and type(inputs) is dict and not self.graph.static_inputs:
            return self.executor.outputs(inputs)
        return self.execute(inputs, threads).outputs

    def execute(
        self, inputs: Mapping[str, Any] | None = None, threads: int = 1, *, strict: bool = False, copies: bool = False
    ) -> Run:
        """As `run`, with the counted traffic and the time.

        With `copies` it makes every transfer. `strict` also delays each until its wait, as a chip may.
        """
        plan, named = self._prepared(inputs, threads)
        return plan.executor.run(named, threads=threads, check=strict, copies=copies)

    def run_batch(
        self, inputs: Mapping[str, Any], threads: int = 1, *, progress: BatchProgress | None = None
    ) -> dict[str, Any]:
        """One inference per sample, spread over `threads`. The first axis of each input and output counts samples.

        That axis comes before the model's own, or takes the place of a leading 1. Static inputs are given once.
        `progress` is told how many samples are done, and of how many.
        """
        return self.execute_batch(inputs, threads, progress=progress).outputs

    def execute_batch(
        self, inputs: Mapping[str, Any], threads: int = 1, *, progress: BatchProgress | None = None
    ) -> Run:
        """As `run_batch`, with the traffic and the time of all samples together."""
        named = named_arrays(inputs, self.model.input_names, "inputs")
        return self._plan_of_many(named, threads).executor.run_batch(named, threads=threads, progress=progress)

    def run_stream(
        self, inputs: Mapping[str, Any], threads: int = 1, *, progress: BatchProgress | None = None
    ) -> dict[str, Any]:
        """As `run_batch`, but in order, and each sample gets the state that the one before left.

        A state among `inputs` has no sample axis, and is the first. Without one it is the model's own, or zeros.
        """
        return self.execute_stream(inputs, threads, progress=progress).outputs

    def execute_stream(
        self, inputs: Mapping[str, Any], threads: int = 1, *, progress: BatchProgress | None = None
    ) -> Run:
        """As `run_stream`, with the traffic and the time of all samples together, and the last `state`."""
        fed = [name for name in self.model.input_names if name not in self.request.carries.values()]
        named = named_arrays(inputs, fed, "inputs")
        return self._plan_of_many(named, threads).executor.run_stream(named, threads=threads, progress=progress)

    def _plan_of_many(self, inputs: Mapping[str, Any], threads: int) -> Plan:
        static = {name: x for name, x in inputs.items() if name in self.graph.static_inputs}
        return self._prepared({**self._samples, **static}, threads)[0]

    def tensors(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Every layer's result and the outputs, by the file's tensor names and in its shapes."""
        plan, named = self._prepared(inputs, 1)
        outputs = plan.executor.run(named).outputs
        return plan._dump.run(named) | outputs

    @cached_property
    def _dump(self) -> Dump:
        from tilec.accuracy.dump import Dump

        return Dump(self.model, self.request, self.graph, self._progress)

    def accuracy(
        self,
        inputs: Any,
        labels: Any = None,
        reference: ModelLike | None = None,
        *,
        threads: int = 1,
        progress: BatchProgress | None = None,
    ) -> dict[str, Any]:
        """What `tilec accuracy --json` prints. `inputs` are as for `run_batch`, and `labels` an array or a file.

        With `requantize="shift"` and no `reference`, the reference is the model's exact form.
        """
        from tilec.accuracy.sides import Side
        from tilec.accuracy.validation import Validation

        fed = [name for name in self.model.input_names if name not in self.request.carries.values()]
        named = named_arrays(inputs, fed, "--inputs")
        plan, other = self._plan_of_many(named, threads), None
        if reference is not None:
            other = open_model(reference)
        elif self.request.requantize == "shift":
            other = replace(self.model, label=f"{self.model.label} with --requantize exact")
        validation = Validation(Side(self.model, plan.graph), self.request, named, labels, other, self._progress)
        found = validation.measure(plan.executor, threads, progress or (lambda *_: None))
        return {"model": self.model.label, "reference": other and other.label, **found}

    def profile(self, inputs: Mapping[str, Any] | None = None) -> list[float]:
        """The seconds that each of `stages` takes on the host, with its copies: the least of a few runs."""
        plan, named = self._prepared(inputs, 1)
        if plan is not self:
            static = ", ".join(map(repr, self.graph.static_inputs))
            raise TilecError(f"the plan was made for other values of {static}; profile `plan.specialised(inputs)`")
        return self.executor.profile(named)

    def _prepared(self, inputs: Mapping[str, Any] | None, threads: int) -> tuple[Plan, Mapping[str, Any]]:
        if not isinstance(inputs, dict):
            inputs = self.sample_inputs() if inputs is None else named_arrays(inputs, self.model.input_names, "inputs")
        if threads < 1:
            raise TilecError(f"--threads: {threads} is too few; use 1 or more")
        return self.specialised(inputs) if self.graph.static_inputs else self, inputs

    @cached_property
    def executor(self) -> Executor:
        from tilec.host.executor import Executor  # Numba takes a second to import.

        return Executor(self.schedule, self._progress)

    def specialised(self, inputs: Mapping[str, Any]) -> Plan:
        """The plan for these values of the static inputs: this one, or one that is made and kept for them."""
        with self._lock:
            for candidate in (self, *self._specialised):
                if all(_same(inputs.get(name, x), x) for name, x in candidate.graph.static_inputs.items()):
                    return candidate
            fresh = _planned(self.model, self.request, {**self.graph.static_inputs, **inputs}, self._progress)
            self._specialised = [fresh, *self._specialised[:_MAX_SPECIALISATIONS]]
            return fresh

    def save(self, path: str | PathLike[str]) -> None:
        """Write a plan file, which `load_plan`, `tilec run` and `tilec emit` take in place of the model."""
        write_plan_file(Path(path), self.model, self.request, self.planned)

    def report(self, path: str | PathLike[str]) -> None:
        """Write the plan as one self-contained HTML page."""
        write_text(Path(path), self._page())

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self._page())}" style="width:100%;height:900px;border:0"></iframe>'

    def _page(self) -> str:
        from tilec.report.plan_page import plan_page  # Plotly is slow to import.

        return plan_page(
            self.model.label, self.request, self.planned, self.stages, self.notices, self.cycles_with_shifts
        )

    def emit(
        self,
        folder: str | PathLike[str],
        *,
        expect: Mapping[str, Any] | str | PathLike[str] | None = None,
        atol: float | None = None,
        name: str = "network",
        force: bool = False,
        library: bool = False,
    ) -> Path:
        """Write the C project. Its self-test runs the sample inputs, and expects `expect` or the host's outputs.

        A `library` has no self-test: only what an application links, with a make fragment and a CMake target.
        """
        from tilec.emit.folder import write_folder
        from tilec.emit.project import Sample, check_prefix, project_files

        check_prefix(name)
        if library and (expect is not None or atol is not None):
            flag = "--expect" if expect is not None else "--atol"
            raise TilecError(f"{flag} is for the self-test, which --library leaves out; drop one of them")
        if atol is not None and not (math.isfinite(atol) and atol >= 0):
            raise TilecError(f"--atol: {atol} is not a tolerance; use 0 or more")
        if self.graph.host_only:
            raise TilecError(f"{self.model.label} cannot be emitted: {self.graph.host_only[0]}; use `tilec run`")
        inputs, names = self.sample_inputs(), list(self.graph.outputs)
        if self.specialised(inputs) is not self:
            static = ", ".join(map(repr, self.graph.static_inputs))
            raise TilecError(f"--inputs: the plan was made for other values of {static}; plan again with these inputs")
        if library:
            sample = None
        elif expect is None:
            sample = Sample(inputs, self.run(inputs), atol, self.graph.precision)
        else:
            sample = Sample(inputs, named_arrays(expect, names, "--expect"), atol or 0.0)
            if set(sample.outputs) != set(names):
                raise TilecError(f"--expect: it holds {list(sample.outputs)}; key the arrays by the outputs {names}")
        files = project_files(self.schedule, name, sample, self.request.settings.l2_bytes)
        write_folder(Path(folder), files, force, name if library else None)
        return Path(folder)


def _draw_notices(graph: Graph) -> tuple[str, ...]:
    return tuple(
        f"{name} draws its random values while planning, so every run gets the same, in firmware too; "
        "for fresh ones, make them an input of the model"
        for name in graph.random_operators
    )


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) or isinstance(other, dict):
        return bool(one == other)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    one, other = np.asarray(one), np.asarray(other)
    return one.shape == other.shape and bool(((one == other) | ((one != one) & (other != other))).all())
