"""`tilec plan`, `run`, `emit`, `ops` and `targets`."""

import json
import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tilec
from tilec.cli.options import Json, Report, flag_name, with_planning_flags
from tilec.cli.terminal import notify, print_table, progress, progress_bar, say, shortened
from tilec.ir.errors import TilecError

if TYPE_CHECKING:
    from tilec.api import Plan

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx or .tflite file, or demo:NAME.")]
PlanArgument = Annotated[str, typer.Argument(metavar="MODEL|PLAN", help="A model, demo:NAME, or a saved plan.")]


def open_plan(source: str, flags: dict[str, Any], show: Callable[[str], None]) -> "Plan":
    if not source.lower().endswith(".json"):
        return tilec.plan(source, progress=show, **flags)
    for name in flags.keys() - {"inputs"}:
        raise TilecError(f"{flag_name(name)} cannot change the saved plan {source}; give the model instead")
    return tilec.load_plan(source, inputs=flags.get("inputs"), progress=show)


def _notify_random_inputs(planned: "Plan") -> None:
    if names := [repr(shortened(name, 30)) for name in planned.random_input_names]:
        listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        notify([f"seeded random values stand for {listed}; give real ones with --inputs"])


def protect(outputs: list[Path | None], inputs: list[Any]) -> None:
    """Refuse to write over a file that this command reads."""
    read = {Path(path).resolve() for path in inputs if path}
    for path in outputs:
        if path and path.resolve() in read:
            raise TilecError(f"{path} is also an input of this command; write to another file")


@with_planning_flags
def plan(
    model: ModelArgument,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Save the plan as JSON.")] = None,
    report: Report = None,
    as_json: Json = False,
    show: Annotated[str | None, typer.Option(metavar="graph|schedule", help="Print that instead of the table.")] = None,
    *,
    flags: dict[str, Any],
) -> None:
    """Choose tiles and memory offsets, and print the plan."""
    from tilec.cli.plan_table import plan_printer

    print_plan = plan_printer(show, as_json)
    protect([output, report], [model, flags.get("inputs"), flags.get("target")])
    with progress() as tell:
        planned = open_plan(model, flags, tell)
    notify(planned.notices)
    if output:
        planned.save(output)
    if report:
        planned.report(report)
    print_plan(planned)


@with_planning_flags
def run(
    model: PlanArgument,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Save the outputs as .npz.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare with onnxruntime, LiteRT or NumPy.")] = False,
    threads: Annotated[int, typer.Option(min=1, help="Spread the work over this many threads.")] = 1,
    batch: Annotated[bool, typer.Option("--batch", help="Run each sample along the first axis of --inputs.")] = False,
    stream: Annotated[bool, typer.Option("--stream", help="As --batch, but in order, and the state is kept.")] = False,
    dump: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Save every layer's result.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each layer on this machine.")] = False,
    as_json: Json = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Execute the schedule on this machine, tile by tile."""
    from tilec.cli import batch as batches
    from tilec.cli.run_report import flat_arrays, print_run
    from tilec.files import write_arrays

    if batch and stream:
        raise TilecError("--batch runs samples apart, and --stream runs them in a row; give one of the two")
    many = batch or stream
    protect([output, dump], [model, flags.get("inputs"), flags.get("target")])
    if output and dump and output.resolve() == dump.resolve():
        raise TilecError(f"-o and --dump both name {dump}; give each its own file")
    with progress() as show:
        planned = open_plan(model, batches.planning_flags(model, flags, stream) if many else flags, show)
        verdict, samples = None, None
        if many:
            given = batches.Samples.read(planned, flags["inputs"], stream)
            execute = planned.execute_stream if stream else planned.execute_batch
            done = execute(given.arrays, threads, progress=lambda *counts: show(progress_bar(*counts)))
            if not (samples := len(given)):
                raise TilecError(f"--inputs: {flags['inputs']} holds no sample; give at least one")
            (inputs,) = given.inputs([0])
            verdict = given.check(done.outputs, show) if check else None
        else:
            inputs = planned.sample_inputs()
            done = planned.execute(inputs, threads)
        if check and not many:
            from tilec.check import check as checked

            show("checking")
            verdict = checked(planned, inputs, done.outputs)
        tensors = {} if dump is None else given.tensors(show) if many else planned.tensors(inputs)
        shown = planned.specialised(inputs) if profile else planned
        seconds = shown.profile(inputs) if profile else None
    notify(planned.notices)
    if batch and planned.graph.states:
        notify([batches.NOT_CARRIED])
    if not many:
        _notify_random_inputs(planned)
    if output:
        write_arrays(output, flat_arrays(done.outputs))
    if dump:
        write_arrays(dump, flat_arrays(tensors))
    print_run(shown, done, verdict, as_json, samples, seconds)
    raise typer.Exit(1 if verdict and not verdict.passed else 0)


@with_planning_flags
def emit(
    model: PlanArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    expect: Annotated[Path | None, typer.Option(help="Outputs for the self-test (.npz). Default: the host's.")] = None,
    atol: Annotated[float | None, typer.Option(help="The self-test's absolute tolerance.")] = None,
    name: Annotated[str, typer.Option(metavar="PREFIX", help="The prefix of every C symbol.")] = "network",
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that are not tilec's, or edited.")] = False,
    library: Annotated[bool, typer.Option("--library", help="Only what an application links: no self-test.")] = False,
    *,
    flags: dict[str, Any],
) -> None:
    """Write the schedule as a C project with a self-test, or as a library."""
    from tilec.cli.plan_table import print_totals

    with progress() as show:
        planned = open_plan(model, flags, show)
        planned.emit(output, expect=expect, atol=atol, name=name, force=force, library=library)
    notify(planned.notices)
    if library:
        next_step = f"include {output / name}.mk in your Makefile, or {name}.cmake in your CMakeLists.txt"
    else:
        _notify_random_inputs(planned)
        next_step = f"make -C {shlex.quote(str(output))} run PLATFORM=host    (or qemu, gvsoc, pmsis)"
    print_totals(planned)
    say(f"Next    {next_step}")


def ops(model: Annotated[str | None, typer.Argument(metavar="[MODEL]")] = None, as_json: Json = False) -> None:
    """List the operators, or those that a model uses and whether each is supported."""
    from tilec.readers.onnx.support import operator_rows
    from tilec.readers.source import open_model
    from tilec.readers.tflite.model import operator_rows as tflite_rows

    if model is None:
        known = operator_rows() + tflite_rows()
        if as_json:
            return print(json.dumps({"operators": list(map(asdict, known))}))
        rows = [(x.name, shortened(x.domain, 13), x.opsets, x.host, x.c, x.tiled, x.limits) for x in known]
        return print_table(("operator", "domain", "opsets", "host", "C", "tiled", "limits"), rows, wrap=("limits",))
    used = open_model(model).support()
    if as_json:
        print(json.dumps({"operators": list(map(asdict, used))}))
    else:
        verdicts = ["no" if not x.supported else "host only" if x.host_only else "yes" for x in used]
        table = [(shortened(x.name, 30), x.nodes, verdict, x.note) for x, verdict in zip(used, verdicts)]
        print_table(("operator", "nodes", "supported", "note"), table, right=("nodes",), wrap=("note",))
    raise typer.Exit(0 if all(row.supported for row in used) else 2)


def targets(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the built-in targets, or print one as TOML to copy and edit."""
    from tilec.ir.sizes import format_size
    from tilec.targets import builtin_names, load_target, target_text

    if name is not None:
        load_target(name)
        return print(target_text(name), end="")
    rows = [
        (x.name, x.cluster.cores, f"{x.clock_mhz:g}", *(format_size(level.free_bytes) for level in (x.l1, x.l2, x.l3)))
        for x in map(load_target, builtin_names())
    ]
    headers = ("target", "cores", "MHz", "free L1", "free L2", "free L3")
    return print_table(headers, rows, right=headers[1:])
