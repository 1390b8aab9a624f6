"""One self-contained HTML page, for a plan or a sweep."""

from dataclasses import dataclass
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    figure: Any


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[Any]]
    wraps: bool = False  # Whether long text takes more lines, instead of being cut short.


def page(title: str, totals: dict[str, Any], sections: list[Section], tables: list[Table]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tilec.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["shown"] = _shown
    figures = [section.figure.to_plotly_json() for section in sections]
    return environment.get_template("page.html.j2").render(
        title=title,
        totals=totals,
        sections=sections,
        figures=figures,
        tables=tables,
        plotly=get_plotlyjs(),
    )


def _shown(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}" if isinstance(value, float) else str(value)
