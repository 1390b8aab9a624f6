"""Turns the flags of `tilec bench` into one job per row."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain, pairwise, product
from math import prod
from typing import Any, cast

import numpy as np

from tilec.api import plan
from tilec.ir.errors import TilecError
from tilec.planner.alternatives import runners_up
from tilec.plans.command import pin_text
from tilec.plans.flags import PlanningFlags, Request, read_flags
from tilec.readers.model import Model
from tilec.readers.source import named_arrays, open_model
from tilec.targets import load_target

SWEPT = ("target", "l1", "l2", "l3", "objective", "buffering", "requantize")
MAX_ROWS = 1_000_000
_RUNNERS_UP = 4


@dataclass(frozen=True)
class Subject:
    """What the jobs of one model share. It travels to the workers, which need not see the user's files."""

    model: Model
    inputs: Mapping[str, Any] | None
    digest: str


@dataclass(frozen=True)
class Job:
    subject: int
    flags: dict[str, Any]
    simulate: bool
    layer: str | None = None
    origin: str | None = None

    def key(self, subject: Subject) -> str:
        facts = (version("tilec"), subject.model.label, subject.digest, sorted(self.flags.items()), self.simulate)
        return hashlib.sha256(repr((facts, self.layer, self.origin)).encode()).hexdigest()[:16]


def open_subject(source: str, flags: Mapping[str, Any]) -> Subject:
    model = open_model(source)
    inputs = named_arrays(flags["inputs"], model.input_names, "--inputs") if "inputs" in flags else None
    digest = hashlib.sha256(model.content())
    for name, array in sorted((inputs or {}).items()):
        digest.update(pickle.dumps((name, np.shape(array), np.asarray(array).tobytes())))
    return Subject(model, inputs, digest.hexdigest())


def sweep_jobs(subjects: Sequence[Subject], flags: Mapping[str, Any], simulate: bool) -> list[Job]:
    """Every combination of the comma lists. Bad flags are refused before anything is planned."""
    lists: dict[str, list[Any]] = {name: _items(name, flags[name]) for name in SWEPT if name in flags}
    lists["target"] = [load_target(name) for name in lists.get("target", ["siracusa"])]
    lists["requantize"] = list(dict.fromkeys(mode.lower() for mode in lists.get("requantize", ["exact"])))
    if len({target.name for target in lists["target"]}) < len(lists["target"]):
        raise TilecError("--target: two targets have the same name, so their rows would look alike; rename one")
    engines = _engine_lists(flags.get("engine", []))
    if len(subjects) * prod(map(len, [*lists.values(), *engines])) > MAX_ROWS:
        raise TilecError(f"the sweep has more than {MAX_ROWS:,} rows, which is the limit; split its lists")
    fixed = {name: value for name, value in flags.items() if name not in (*SWEPT, "engine", "inputs")}
    for name, values in lists.items():
        for value in values:
            read_flags(cast(PlanningFlags, fixed | {name: value}))
    for target, choice in product(lists["target"], chain(*engines)):
        read_flags({"target": target, "engine": choice})
    lists["engine"] = list(product(*engines))
    combinations = [fixed | dict(zip(lists, values)) for values in product(*lists.values())]
    return [Job(subject, combination, simulate) for subject in range(len(subjects)) for combination in combinations]


def _items(name: str, text: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items or any(len(item) == 3 and item.startswith("0") and item.isdigit() for item in items):
        raise TilecError(f"--{name}: {text!r} is ambiguous; commas separate values, so write 64000 or 16k,64k")
    return list(dict.fromkeys(items))


def _engine_lists(texts: Sequence[str]) -> list[list[str]]:
    """The choices for all layers, then those for each pinned layer. A row takes one from each list."""
    by_layer: dict[str, list[str]] = {"": []}
    for text in texts:
        choices = ["".join(item.lower().split()) for item in text.split(",") if item.strip()]
        if not choices:
            raise TilecError(f"--engine: {text!r} names no engine; use auto, cluster or LAYER=ENGINE")
        if any("=" in first and "=" not in second for first, second in pairwise(choices)):
            raise TilecError(f"--engine: {text!r} is ambiguous; write auto,cluster or conv3=auto,conv3=cluster")
        for choice in choices:
            by_layer.setdefault(choice.rpartition("=")[0], []).append(choice)
    return [list(dict.fromkeys(choices)) or ["auto"] for _, choices in sorted(by_layer.items())]


def layer_jobs(subject: Subject, job: Job, layer: str) -> Iterator[Job]:
    """The solver's own tiling of `layer`, its runners-up, and each `--tile` that the user gave for it."""
    pins: list[str] = job.flags.get("tile", [])
    own = [pin for pin in pins if pin.partition(":")[0].strip().lower() == layer]
    others = [pin for pin in pins if pin not in own]

    def pinned(origin: str, *pin: str) -> Job:
        return replace(job, flags=job.flags | {"tile": [*others, *pin]}, layer=layer, origin=origin)

    free = plan(subject.model, inputs=subject.inputs, **pinned("solver").flags)
    ids = [figures.id for stage in free.stages for figures in stage.layers]
    if layer not in ids:  # It may be joined to another, and then stands alone once a pin names it.
        job = replace(job, flags=job.flags | {"engine": (*job.flags["engine"], f"{layer}=cluster")})
        try:
            free = plan(subject.model, inputs=subject.inputs, **pinned("solver").flags)
        except TilecError:
            advice = f"use an id from the plan's table ({', '.join(ids[:12])})"
            raise TilecError(f"--layer: there is no layer {layer!r}; {advice}") from None
    yield pinned("solver")
    for sizes in runners_up(free.planned, free.request.settings, layer, _RUNNERS_UP):
        yield pinned("runner-up", pin_text(layer, sizes))
    yield from (pinned("yours", pin) for pin in own)


def job_requests(jobs: Sequence[Job], flags: Mapping[str, Any]) -> list[Request]:
    """Each with the files that the sweep's own `flags` name."""
    targets = {load_target(name).name: name for name in _items("target", flags.get("target", "siracusa"))}
    requests = [read_flags(cast(PlanningFlags, job.flags | {"inputs": flags.get("inputs")})) for job in jobs]
    return [replace(request, target_source=targets[request.settings.target.name]) for request in requests]
