"""Runs the command line in this process, which saves the imports."""

import contextlib
import io
import json
from dataclasses import dataclass
from unittest import mock

from tilec.cli import main


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def tilec_command(*arguments, terminal=False):
    out, err = Terminal() if terminal else io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["tilec", *map(str, arguments)]),
        mock.patch.dict("os.environ", {"COLUMNS": "80", "TERM": "dumb"}),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Result(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def refusal(*arguments):
    """The one message of a command that must exit with status 2."""
    result = tilec_command(*arguments)
    assert (result.status, result.out) == (2, "")
    assert result.err.count("error: ") == 1
    return result.err
