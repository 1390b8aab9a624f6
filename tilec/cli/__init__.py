"""The `tilec` command. Its modules import the compiler only inside a command, so that `--help` is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tilec.cli import accuracy, bench, commands
from tilec.cli.process import ending_at_ctrl_c, guard_streams
from tilec.ir.errors import TilecError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS = (commands.plan, commands.run, accuracy.accuracy, commands.emit, bench.bench, commands.ops, commands.targets)
for _command in _COMMANDS:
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
    guard_streams()
    try:
        with ending_at_ctrl_c():
            try:
                app()
            finally:
                sys.stdout.flush()
    except (TilecError, OSError) as error:
        from tilec.cli.terminal import printable

        advice = "; check that path, and the disk's free space" if isinstance(error, OSError) else ""
        print(f"error: {printable(str(error), keep_lines=True)}{advice}", file=sys.stderr)
        sys.exit(2)
