"""Output for people: tables on stdout, notices and progress on stderr. Users' text never becomes markup."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: str, keep_lines: bool = False) -> str:
    """With control characters spelled out, so that a tensor's name cannot drive the terminal."""
    return "".join(x if x.isprintable() or (keep_lines and x == "\n") else repr(x)[1:-1] for x in text)


def shortened(text: str, width: int) -> str:
    """Exporters' names differ at their ends."""
    return text if len(text) <= width else f"...{text[3 - width :]}"


def terminal_width() -> int:
    return Console().width if sys.stdout.isatty() else 80


def say(text: str = "") -> None:
    Console(soft_wrap=not sys.stdout.isatty()).print(Text(printable(text)))


def notify(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"note: {printable(notice)}", file=sys.stderr)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    wrap: Collection[str] = (),
    footer: Sequence[object] = (),
) -> None:
    """Columns named in `right` hold numbers. Only those in `wrap` give way on a narrow terminal."""
    plain = not sys.stdout.isatty()
    table = Table(box=None if plain else box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_footer=bool(footer))
    table.padding = (0, 1, 0, 0) if plain else (0, 0)
    for header, last in zip(headers, footer or [""] * len(headers)):
        justify = "right" if header in right else "left"
        table.add_column(header, _cell(last), justify=justify, no_wrap=header not in wrap, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(width=10_000 if plain else None)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> Text:
    return Text(f"{value:,}" if type(value) is int else printable(str(value)))


def progress_bar(done: int, total: int, width: int = 30) -> str:
    """Text for `progress` to show."""
    return f"[{'#' * (width * done // max(total, 1)):.<{width}}] {done:,} of {total:,} samples"


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A function that shows what is going on, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with Console(stderr=True).status("") as status:
        yield lambda text: status.update(Text(printable(text)))
