"""How the command ends when its output cannot be written, or after Ctrl-C."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from tilec.ir.errors import TilecError

_STDOUT, _STDERR = 1, 2
# As a shell reports the two signals.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Stream(io.FileIO):
    """After one failed write it drops the rest, or Python would try again on its way out."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self.fileno() == _STDERR:  # There is nowhere to say so, and the result may still be wanted.
                return len(data)
            if isinstance(error, BrokenPipeError):  # The reader has seen enough, as `head` does.
                raise SystemExit(_PIPE_CLOSED) from None
            raise TilecError(f"stdout cannot be written: {error.strerror}; send it elsewhere") from None


def guard_streams() -> None:
    """Streams that a caller has put in their place are left alone."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _guarded(sys.__stdout__, _STDOUT)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _guarded(sys.__stderr__, _STDERR)


def _guarded(stream: io.TextIOWrapper | None, descriptor: int) -> TextIO:
    if stream is None:  # The shell has closed it.
        return io.StringIO()
    if not stream.isatty():
        stream = io.TextIOWrapper(io.BufferedWriter(_Stream(descriptor, "w", closefd=False)), stream.encoding)
    stream.reconfigure(errors="backslashreplace", line_buffering=True)  # A tensor's name may not fit the locale.
    return stream


@contextmanager
def ending_at_ctrl_c() -> Iterator[None]:
    """The status is 130 even if a library dropped the KeyboardInterrupt, or made another error of it."""
    is_heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # A background job ignores it.
    if not is_heeded or threading.current_thread() is not threading.main_thread():
        yield
        return
    presses = []

    def press(number: int, _: object) -> None:
        presses.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, press)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if presses:
            sys.exit(_INTERRUPTED)
