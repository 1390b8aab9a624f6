"""`tilec accuracy`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tilec.cli.commands import PlanArgument, open_plan
from tilec.cli.options import Json, with_planning_flags
from tilec.cli.terminal import notify, print_table, progress, progress_bar, say, shortened, terminal_width
from tilec.ir.errors import TilecError


@with_planning_flags
def accuracy(
    model: PlanArgument,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Each sample's class, as an .npy.")] = None,
    reference: Annotated[str | None, typer.Option(metavar="MODEL", help="The float model to compare with.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="Spread the samples over this many threads.")] = 1,
    as_json: Json = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Run the samples of --inputs through the plan: top-1, and each layer's noise against a reference."""
    from tilec.cli.batch import planning_flags

    if "inputs" not in flags:
        raise TilecError("accuracy needs samples; give them with --inputs, along the first axis of each array")
    with progress() as show:
        plan = open_plan(model, planning_flags(model, flags, is_stream=False), show)
        found = plan.accuracy(
            flags["inputs"], labels, reference, threads=threads, progress=lambda *counts: show(progress_bar(*counts))
        )
    notify(plan.notices)
    if plan.graph.states:
        notify(["each sample runs on its own: no state is carried from one to the next"])
    if found["reference"] is None and labels is None:
        notify(["there is nothing to compare with; give --labels, --reference or --requantize shift"])
    if left_out := found["unmatched_layers"]:
        listed = ", ".join(left_out[:4]) + ", ..." * (len(left_out) > 4)
        notify([f"the reference has no tensor of the same name and shape for {listed}"])
    if as_json:
        print(json.dumps(found))
    else:
        _print_accuracy(found)


def _print_accuracy(found: Mapping[str, Any]) -> None:
    from tilec.accuracy.noise import EXACT_DB

    rows = [
        (
            layer["id"] + "*" * (layer["id"] == found["worst_layer"]),
            "exact" if layer["snr_db"] == EXACT_DB else f"{layer['snr_db']:.1f}",
            f"{layer['lost_db']:.1f}",
            shortened(layer["reference_tensor"], max(terminal_width() - 35, 20)),
        )
        for layer in found["layers"]
    ]
    if rows:
        print_table(("layer", "SNR dB", "lost dB", "against"), rows, right=("SNR dB", "lost dB"), wrap=("against",))
        say()
    judged = f", by the output {shortened(found['output'], 36)!r}" if found["output"] else ""
    say(f"Samples    {found['samples']:,}{judged}")
    if found["reference"]:
        say(f"Reference  {found['reference']}")
    if found["top1"] is not None:
        other = "" if found["reference_top1"] is None else f"; the reference has {found['reference_top1']:.1%}"
        say(f"Top-1      {found['top1']:.1%}{other}")
    if found["agreement"] is not None:
        say(f"Agreement  {found['agreement']:.1%} get the same class from both")
    if found["worst_layer"]:
        say(f"Worst      * {found['worst_layer']} adds most error")
