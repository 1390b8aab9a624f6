"""Writes docs/results.md: the words of `results.md.j2` around the figures that the benchmarks stored.

    python -m bench.results [--check]

It runs no benchmark.
"""

import argparse
import sys
from pathlib import Path

import jinja2

from bench.record import markdown, read_tables

PAGE = Path(__file__).resolve().parents[1] / "docs" / "results.md"


def _table(benchmark, name, method):
    stored = read_tables(benchmark)[name]
    origin = f"{method}: `{stored['command']}` at commit {stored['commit']}, on {stored['hardware']}."
    return f"{markdown(stored['columns'], stored['rows'])}\n\n{origin}"


def current_page():
    text = Path(__file__).with_name("results.md.j2").read_text()
    return jinja2.Template(text, keep_trailing_newline=True, undefined=jinja2.StrictUndefined).render(table=_table)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is out of date")
    if not parser.parse_args().check:
        PAGE.write_text(current_page())
    elif PAGE.read_text() != current_page():
        sys.exit("docs/results.md is out of date; run `python -m bench.results`")


if __name__ == "__main__":
    main()
