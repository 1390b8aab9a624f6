"""Plans, checks and times one job, wherever it runs."""

import getpass
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from tilec.api import Plan, plan
from tilec.check import compare
from tilec.ir.errors import FitError, TilecError
from tilec.ir.evaluate import evaluate
from tilec.plans.command import pin_text
from tilec.sweep.jobs import Job, Subject
from tilec.sweep.rows import Row

_TIMING_SECONDS = 0.2
_LEAST_RUNS, _MOST_RUNS = 5, 200
_RESULT_FLAGS = ("dim", "shape", "input_type", "requantize", "pixels", "quantized_io")
_references: dict[tuple[str, str], dict[str, Any]] = {}  # The latest model's outputs, from the untiled evaluator.


def measure(subject: Subject, job: Job, worker: str | None = None) -> Row:
    flags = job.flags
    asked = {
        "model": subject.model.label,
        "target": flags["target"].name,
        **{name: flags.get(name, "free") for name in ("l1", "l2", "l3")},
        "objective": flags.get("objective", "cycles").lower(),
        "buffering": flags.get("buffering", "auto").lower(),
        "engine": ",".join(flags["engine"]),
        "requantize": flags["requantize"],
        "origin": job.origin,
        "tile": flags["tile"][-1] if job.origin in ("runner-up", "yours") else None,
        "worker": worker or f"{socket.gethostname()}:{os.getpid()}",
        "key": job.key(subject),
    }
    try:
        planned = plan(subject.model, inputs=subject.inputs, **flags)
    except FitError as error:
        return Row(**asked, status="does not fit", message=str(error).partition("does not fit: ")[2])
    inputs = planned.sample_inputs()
    run = planned.execute(inputs, copies=True)
    row = Row.model_validate(planned.summary() | asked | {"counted_dma_bytes": run.dma_bytes})
    expected = _reference(subject, job, planned, inputs)
    if wrong := [name for name, value in run.outputs.items() if not compare(value, expected[name])[1]]:
        row.status, row.message = "outputs differ", f"{wrong[0]!r} differs from the untiled result"
    stages = [number for number, stage in enumerate(planned.stages) if any(x.id == job.layer for x in stage.layers)]
    with timing_lock():
        low, row.host_seconds, high = np.percentile(_times(planned, inputs), (25, 50, 75)).tolist()
        row.host_spread_seconds = high - low
        for number in stages:
            row.layer_host_seconds = float(np.median([planned.profile(inputs)[number] for _ in range(_LEAST_RUNS)]))
    simulated = simulate(planned) if job.simulate else []
    row.simulated_cycles = simulated[0] if simulated else None
    for number in stages:
        layer = next(layer for layer in planned.stages[number].layers if layer.id == job.layer)
        row.tile, row.layer_cycles = pin_text(layer.id, layer.tile), planned.stages[number].cycles
        row.layer_simulated_cycles = simulated[1 + number] if simulated else None
    return row


def timing_lock() -> FileLock:
    """Held while timing, so that no two of this user's sweeps or workers time at once on this machine."""
    return FileLock(
        Path(tempfile.gettempdir()) / f"tilec-timing-{os.getuid() if os.name == 'posix' else getpass.getuser()}.lock"
    )


def _reference(subject: Subject, job: Job, planned: Plan, inputs: dict[str, Any]) -> dict[str, Any]:
    key = subject.digest, repr([job.flags.get(name) for name in _RESULT_FLAGS])
    outputs = _references.get(key) or evaluate(planned.graph, inputs)
    _references.clear()
    return _references.setdefault(key, outputs)


def _times(planned: Plan, inputs: dict[str, Any]) -> list[float]:
    times, end = list[float](), time.perf_counter() + _TIMING_SECONDS
    while len(times) < _LEAST_RUNS or (len(times) < _MOST_RUNS and time.perf_counter() < end):
        times.append(planned.execute(inputs, copies=True).seconds)
    return times


def simulate(planned: Plan) -> list[int]:
    """Cycles on GVSoC: of the whole inference, then of each stage."""
    with tempfile.TemporaryDirectory() as folder:
        planned.emit(folder)
        command = ["make", "-s", "-C", folder, "run", "PLATFORM=gvsoc", "PROFILE=1", "CFLAGS=-DRUNS=1"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        except FileNotFoundError:
            raise TilecError("--gvsoc needs make, which was not found; install it") from None
    if done.returncode:
        said = [
            line
            for line in (done.stdout + done.stderr).splitlines()
            if re.search("FAIL|error|\\*\\*\\*|overflow", line)
        ]
        raise TilecError(f"--gvsoc: the simulation of {planned.model.label} failed: {' '.join(said[:2])}")
    return [int(cycles) for cycles in re.findall(r"^(?:cycles|stage \S+): (\d+)$", done.stdout, re.MULTILINE)]
