"""One self-contained HTML page, for a plan or a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs


@dataclass(frozen=True)
class Total:
    value: Any
    caption: str
    is_alarming: bool = False


@dataclass(frozen=True)
class Cell:
    """Text that sorts by a number."""

    text: str
    order: float


@dataclass(frozen=True)
class Table:
    """A cell that holds a list has a line for each item."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    cut: Sequence[str] = ()  # The columns that get what width is left, and cut a longer text short.
    wrapped: Sequence[str] = ()  # Those whose text takes more lines instead.


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    figure: Any
    shares_time: bool = False  # Such figures zoom together.
    details: Table | None = None


def page(
    title: str, totals: Sequence[Total], parts: Sequence[Section | Table], notices: Sequence[str], command: str = ""
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tilec.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"shown": _shown, "order": _order}
    return environment.get_template("page.html.j2").render(
        title=title,
        totals=totals,
        notices=notices,
        command=command,
        parts=parts,
        figures=[part.figure.to_plotly_json() for part in parts if isinstance(part, Section)],
        plotly=get_plotlyjs(),
    )


def _shown(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, float):
        return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else value.text if isinstance(value, Cell) else str(value)


def _order(value: Any) -> float | None:
    return value.order if isinstance(value, Cell) else value if type(value) in (int, float) else None
