"""Output that cannot be written, and writers that are interrupted or killed."""

import ctypes
import os
import signal
import subprocess
import sys

import pytest

import tilec
from tests.command import tilec_command
from tests.models import two_convs
from tilec.emit.folder import write_folder
from tilec.files import replacing, write_text

needs_full_device = pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="there is no /dev/full")
# One prints through rich, one through typer, one with `print`.
PRINTERS = [["plan", "demo:autoencoder-int8"], ["--help"], ["targets", "gap9"]]


def command(arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-m", "tilec", *arguments], text=True, check=False, **streams)


@needs_full_device
@pytest.mark.parametrize("arguments", PRINTERS, ids=lambda arguments: arguments[0])
def test_a_full_stdout_is_one_error(arguments):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = command(arguments, stdout=full)
    assert done.returncode == 2 and done.stderr.startswith("error: stdout") and done.stderr.count("\n") == 1


@needs_full_device
def test_a_full_stderr_leaves_the_status_as_it_is():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert command(["targets", "unknown"], stderr=full).returncode == 2


@pytest.mark.parametrize("arguments", PRINTERS[1:], ids=lambda arguments: arguments[0])
def test_a_closed_pipe_ends_the_command_quietly(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = command(arguments, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_ctrl_c_that_a_library_drops_still_ends_with_130(monkeypatch):
    call_back = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr("tilec.cli.commands.print_table", lambda *_, **__: call_back())
    monkeypatch.setattr("sys.unraisablehook", lambda _: None)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert tilec_command("targets").status == 130
    finally:
        signal.signal(signal.SIGINT, previous)


KILLED = """
import os, pathlib, signal, sys
from tilec.emit.folder import write_folder
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
write_folder(pathlib.Path(sys.argv[1]), {"other_api.h": b"", "runtime/other.h": b""}, force=False)
"""


def hidden(folder):
    return [path.name for path in folder.rglob(".*")]


def test_the_next_emit_removes_the_drafts_of_a_killed_one(tmp_path):
    plan = tilec.plan(two_convs())
    plan.emit(tmp_path)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=False).returncode == -signal.SIGKILL
    assert len(hidden(tmp_path)) == 3
    (tmp_path / f".main.c.{'0a' * 16}").touch()  # As the first release left them.
    (tmp_path / ".main.c.swp").touch()
    plan.emit(tmp_path)
    assert hidden(tmp_path) == [".main.c.swp"]


def test_any_write_removes_dead_drafts_but_no_live_one(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=False)
    with replacing(tmp_path / "runtime" / "slow") as file:
        file.write(b"whole")
        write_text(tmp_path / "runtime" / "quick", "")
        write_folder(tmp_path / "runtime", {"slow": b"overtaken"}, force=True)
        assert len(hidden(tmp_path / "runtime")) == 1
    assert (tmp_path / "runtime" / "slow").read_text() == "whole" and not hidden(tmp_path / "runtime")
