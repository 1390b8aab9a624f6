"""Runs a model through the whole product, and checks that planned and counted traffic agree on the way."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np

import tilec

TRAFFIC = ("dma_bytes", "dma_commands", "l3_traffic_bytes")
SIMULATOR_VARIABLES = {"siracusa": "GVSOC", "gap9": "GVSOC_GAP9"}


def simulator(target):
    """The program that `make run PLATFORM=gvsoc` finds in the environment.

    For GAP9 make would fall back on GVSOC, but a GVSoC built for Siracusa lacks that chip, so here it must be named.
    """
    return os.environ.get(SIMULATOR_VARIABLES[target], "gvsoc" if target == "siracusa" else "$GVSOC_GAP9")


def _check_traffic(plan, counted):
    planned = [plan.summary()[key] for key in TRAFFIC]
    if all(plan.planned.timeline.certain):
        assert counted == planned
    else:  # A plan counts both sides of a branch, and a loop's greatest count.
        assert all(done <= most for done, most in zip(counted, planned))


def run_plan(plan, inputs):
    """The outputs, which the runs that users get and one that delays each copy until its wait must agree on."""
    usual, strict = plan.execute(inputs), plan.execute(inputs, strict=True)
    for run in (usual, strict):
        _check_traffic(plan, [run.dma_bytes, run.dma_commands, run.l3_bytes])
    for outputs in (usual.outputs, plan.run(inputs)):
        np.testing.assert_equal(_contents(outputs), _contents(strict.outputs))
    return usual.outputs


def _contents(value):
    """Arrays as their bytes, since NumPy does not know the NaNs of every format."""
    if isinstance(value, dict):
        return {key: _contents(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_contents, value))
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) and value.dtype != object else value


def run_on_host(model, inputs, **flags):
    return run_plan(tilec.plan(model, inputs=inputs, **flags), inputs)


def make_run(folder, platform="host", *options):
    command = ["make", "-s", "-C", str(folder), "run", f"PLATFORM={platform}", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=1200, check=False)


def printed_figures(text):
    return {key: int(value) for key, value in re.findall(r"^([\w +]+): (\d+)$", text, re.MULTILINE)}


def check_plan_as_c(plan, expected, folder, atol=0, platform="host", *options):
    """Gives the figures that the self-test printed. With `expected` None, C must match the host."""
    plan.emit(folder, expect=expected, atol=None if expected is None and not atol else atol)
    done = make_run(folder, platform, *options)
    assert done.returncode == 0 and "PASS" in done.stdout, (done.stdout + done.stderr)[-4000:]
    figures = printed_figures(done.stdout)
    _check_traffic(plan, [figures[key] for key in TRAFFIC])
    return figures


def check_stream_as_c(plan, inputs, expected, folder, atol=0):
    """The firmware keeps its state from one sample to the next, and starts again after a reset."""
    plan.emit(folder, force=True)
    names, steps = [name for name in plan.graph.inputs if name in inputs], len(next(iter(inputs.values())))
    assert names == list(plan.graph.inputs)[: len(names)]
    program = (Path(__file__).parent / "stream.c").read_text()
    (folder / "main.c").write_text(f"#define STEPS {steps}\n#define FED {len(names)}\n{program}")
    (folder / "samples.bin").write_bytes(b"".join(inputs[x][step].tobytes() for step in range(steps) for x in names))
    done = make_run(folder)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    record = np.dtype([(port.name, port.buffer.dtype, port.shape) for port in plan.graph.output_ports])
    for results in np.fromfile(folder / "results.bin", record).reshape(2, steps):
        for name, array in expected.items():
            np.testing.assert_allclose(results[name], array, 0, atol, err_msg=name)


def check_as_c(model, inputs, expected, folder, atol=0, **flags):
    return check_plan_as_c(tilec.plan(model, inputs=inputs, **flags), expected, folder, atol)
