"""What `tilec run` prints and saves."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec.api import Plan
from tilec.cli.terminal import print_table, say, shortened
from tilec.host.executor import Run
from tilec.ir.dtypes import Array, compute_type, is_text

if TYPE_CHECKING:
    from tilec.check import Verdict


def flat_arrays(outputs: Mapping[Any, Any], prefix: str = "") -> dict[str, Array]:
    """What an .npz can hold: a sequence's items as `name.0`, `name.1`, and formats that NumPy lacks widened."""
    arrays: dict[str, Array] = {}
    for name, value in outputs.items():
        if isinstance(value, list | dict):
            arrays |= flat_arrays(value if isinstance(value, dict) else dict(enumerate(value)), f"{prefix}{name}.")
        elif value is not None:
            array = np.asarray(value)
            wide = str if is_text(array.dtype) else array.dtype if array.dtype == "f2" else compute_type(array.dtype)
            arrays[f"{prefix}{name}"] = array.astype(wide)
    return arrays


def print_run(
    plan: Plan, run: Run, verdict: "Verdict | None", as_json: bool, samples: int | None, profile: list[float] | None
) -> None:
    """`samples` is the size of a batch, and `profile` the seconds of each stage."""
    summary = plan.summary()
    if as_json:
        summary |= {"counted_dma_bytes": run.dma_bytes, "host_seconds": run.seconds}
        summary |= {} if samples is None else {"samples": samples}
        for stage, seconds in zip(summary["stages"], profile or ()):
            stage["host_seconds"] = seconds
        if verdict:
            error = verdict.largest_error if math.isfinite(verdict.largest_error) else None
            summary["check"] = asdict(verdict) | {"largest_error": error}
        print(json.dumps(summary))
        return
    rows = [
        (shortened(name, 24), array.dtype, "x".join(map(str, array.shape)) or "scalar", _first_values(array))
        for name, array in flat_arrays(run.outputs).items()
    ]
    print_table(("output", "type", "shape", "values"), rows, wrap=("values",))
    say()
    if profile is not None:
        _print_profile(plan, profile)
        say()
    batch = "" if samples is None else f" for {samples:,} samples, {samples / run.seconds:,.0f} a second"
    taken = f"{1000 * run.seconds:.3g} ms" if run.seconds < 0.999 else f"{run.seconds:,.1f} s"
    say(f"Host    {taken} measured{batch}; {run.dma_bytes:,} DMA bytes counted")
    say(f"Chip    {summary['cycles']:,} cycles predicted: {summary['milliseconds']:.3g} ms on {summary['target']}")
    if verdict:
        _print_verdict(verdict)


def _print_verdict(verdict: "Verdict") -> None:
    outcome, steps = f"{'passed' if verdict.passed else 'FAILED'} against {verdict.oracle}", verdict.largest_steps
    if steps is None:
        say(f"Check   {outcome}; largest error {verdict.largest_error:.3g}")
    else:
        worst = f"at most {steps:,} step{'s' * (steps != 1)} off at any quantiser"
        say(f"Check   {outcome}; {worst if steps else 'equal at every quantiser'}")
        say(f"        End to end, where ties add up, the largest difference is {verdict.largest_error:.3g}")
    if verdict.first_difference:
        say(f"        The first to differ is {verdict.first_difference}")


def _print_profile(plan: Plan, profile: list[float]) -> None:
    host, chip = sum(profile), sum(stage.cycles for stage in plan.stages)
    rows = [
        (
            "+".join(layer.id for layer in stage.layers),
            stage.tiles * stage.runs,
            f"{1e6 * seconds:,.1f}",
            f"{seconds / (host or 1):.0%}",
            stage.cycles,
            f"{stage.cycles / (chip or 1):.0%}",
        )
        for stage, seconds in zip(plan.stages, profile)
    ]
    headers = ("layer", "tiles", "measured us", "of host", "predicted cycles", "of chip")
    footer = ("total", "", f"{1e6 * host:,.1f}", "", chip, "")
    print_table(headers, rows, right=headers[1:], wrap=("layer",), footer=footer)


def _first_values(array: Array) -> str:
    shown = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in array.ravel()[:4].tolist()]
    return " ".join(shown + ["..."] * (array.size > 4))
