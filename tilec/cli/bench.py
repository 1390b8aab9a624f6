"""`tilec bench`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilec.cli.commands import protect
from tilec.cli.options import Json, Report, with_planning_flags
from tilec.cli.terminal import notify, print_table, progress, say, shortened

if TYPE_CHECKING:
    from tilec.sweep.rows import Row


@with_planning_flags
def bench(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...")],
    layer: Annotated[str | None, typer.Option(help="Compare this layer's tiling with others and your --tile.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=256, help="Plan this many combinations at once.")] = 1,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    gvsoc: Annotated[bool, typer.Option("--gvsoc", help="Add cycles simulated on GVSoC.")] = False,
    csv: Annotated[Path | None, typer.Option(help="Write rows here as they finish, and resume from it.")] = None,
    report: Report = None,
    as_json: Json = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Plan, check and time every combination.

    --target, --l1, --l2, --l3, --objective, --buffering, --engine and --requantize take comma lists: --l1 8k,16k,64k.
    """
    from tilec.sweep.jobs import job_requests, layer_jobs, open_subject, sweep_jobs
    from tilec.sweep.journal import Journal
    from tilec.sweep.rows import mark_front
    from tilec.sweep.runners import run_jobs

    protect([csv, report], [*models, flags.get("inputs"), *flags.get("target", "").split(",")])
    protect([report], [csv])
    with progress() as show:
        subjects = [open_subject(model, flags) for model in dict.fromkeys(models)]
        work = sweep_jobs(subjects, flags, gvsoc)
        if layer is not None:
            work = [one for job in work for one in layer_jobs(subjects[job.subject], job, layer.strip().lower())]
        journal = Journal(csv) if csv else None
        keyed = {job.key(subjects[job.subject]): job for job in work}
        stored = {key: journal.row_of(job, subjects[job.subject]) for key, job in keyed.items()} if journal else {}
        done = {key: row for key, row in stored.items() if row}
        notify([f"{len(done)} rows are taken from {csv}; delete it to measure them again"] if done else [])
        show(f"row {len(done) + 1} of {len(keyed)}")
        for row in run_jobs(subjects, [job for key, job in keyed.items() if key not in done], jobs, scheduler):
            done[row.key] = row
            if journal:
                journal.add(row)
            show(f"row {min(len(done) + 1, len(keyed))} of {len(keyed)}")
    rows = [done[key] for key in keyed]
    mark_front(rows)
    if journal:
        journal.rewrite(rows)
    if report:
        from tilec.files import write_text
        from tilec.sweep.page import sweep_page

        write_text(report, sweep_page(rows, job_requests(list(keyed.values()), flags)))
    if as_json:
        print(json.dumps({"rows": [row.model_dump() for row in rows]}))
    else:
        _print_rows(rows, by_layer=layer is not None)
    raise typer.Exit(1 if any(row.status == "outputs differ" for row in rows) else 0)


def _print_rows(rows: Sequence["Row"], by_layer: bool) -> None:
    """One table for each model and target, and each value of any further flag past the two that become columns."""
    names = ("l1", "engine", "requantize", "buffering", "objective", "l2", "l3")
    varied = [name for name in names if len({getattr(row, name) for row in rows}) > 1]
    columns = [] if by_layer else varied[: 1 if any(row.simulated_cycles for row in rows) else 2] or ["l1"]
    tables: dict[str, list[Row]] = {}
    for row in rows:
        rest = "".join(f" --{name} {getattr(row, name)}" for name in varied if name not in columns)
        tables.setdefault(f"{shortened(row.model, 50)} on {row.target}{rest}", []).append(row)
    for title, table in tables.items():
        say(title)
        cells = [_layer_cells(row) if by_layer else _sweep_cells(row, columns) for row in table]
        headers = [header for header in cells[0] if header != "GVSoC" or any(row["GVSoC"] for row in cells)]
        lines = [["" if row[header] is None else row[header] for header in headers] for row in cells]
        words = ("", "tiling", "--tile", "engine", "requantize", "buffer", "objective")
        print_table(
            headers, lines, right=[header for header in headers if header not in words], wrap=("--tile", "engine")
        )
        for row in table:
            if row.message:
                which = " ".join(str(getattr(row, name)) for name in columns) or row.tile
                say(f"! {which}: {row.status}: {row.message}")
        say()
    legend = "For the layer's stage; `total` is the model." if by_layer else "* Pareto front, K its knee."
    say(f"{legend} Host time is measured; cycles are predicted.")


def _milliseconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{1000 * seconds:.3g}" if seconds < 1 else f"{1000 * seconds:.0f}"


def _sweep_cells(row: "Row", columns: Sequence[str]) -> dict[str, Any]:
    mark = "!" if row.status != "ok" else "K" if row.knee else "*" if row.pareto else ""
    spread = row.host_seconds and f" ±{50 * (row.host_spread_seconds or 0) / row.host_seconds:.0f}%"
    return {
        "": mark,
        **{name.removesuffix("ing"): getattr(row, name) for name in columns},
        "host ms": f"{_milliseconds(row.host_seconds)}{spread}" if spread else "no fit",
        "cycles": row.cycles,
        "GVSoC": row.simulated_cycles,
        "ms": _milliseconds(row.milliseconds and row.milliseconds / 1000),
        "DMA": row.dma_bytes,
        "cmds": row.dma_commands,
        "L1": row.l1_bytes,
        "L2": row.l2_bytes,
    }


def _layer_cells(row: "Row") -> dict[str, Any]:
    return {
        "tiling": row.origin,
        "host ms": _milliseconds(row.layer_host_seconds) or "no fit",
        "cycles": row.layer_cycles,
        "GVSoC": row.layer_simulated_cycles,
        "total": row.cycles,
        "--tile": row.tile,
    }
