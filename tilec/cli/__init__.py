"""The `tilec` command. Its modules import the compiler only inside a command, so that `--help` is quick."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tilec.cli import bench, commands
from tilec.ir.errors import TilecError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (commands.plan, commands.run, commands.emit, bench.bench, commands.ops, commands.targets):
    app.command()(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilec {version('tilec')}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fit an ONNX model into the scratchpads of a PULP chip: plan its tiles, run them here, emit them as C.

    Try: tilec plan demo:resnet8 --l1 64k
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A tensor's name may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except TilecError as error:
        from tilec.cli.terminal import printable

        print(f"error: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(2)
