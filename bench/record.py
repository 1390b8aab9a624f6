"""Where the benchmarks keep their figures: `figures/BENCHMARK.json`, from which `bench.results` makes its page."""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name("figures")
_PRODUCT = ("tilec", "kernels", "planner")


def read_tables(benchmark):
    file = FOLDER / f"{benchmark}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def markdown(columns, rows):
    lines = [columns, ["---", *["--:"] * (len(columns) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def record(benchmark, name, columns, rows, *, hardware=None, keep=True):
    """Prints a table and, with `keep`, stores it with its origin. `hardware` is this machine unless given."""
    rows = list(rows)
    print(markdown(columns, rows), end="\n\n", flush=True)
    if keep:
        origin = {"command": _command(), "commit": commit_of(FOLDER.parents[1]), "hardware": hardware or machine()}
        write_tables(benchmark, read_tables(benchmark) | {name: {**origin, "columns": columns, "rows": rows}})


def write_tables(benchmark, tables):
    text = json.dumps(tables, indent=1)
    one_line_a_row = re.sub(r'\[\n +("[^\n]*(?:\n +"[^\n]*)*)\n +\]', lambda row: json.dumps(json.loads(row[0])), text)
    (FOLDER / f"{benchmark}.json").write_text(one_line_a_row + "\n")


def machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores"


def _command():
    """Paths are named by their role, as they mean nothing on another machine."""
    arguments = ["CHECKOUT" if Path(x).is_dir() else "FILE" if Path(x).is_file() else x for x in sys.argv[1:]]
    return " ".join(["python -m", sys.modules["__main__"].__spec__.name, *arguments])


def commit_of(checkout):
    def git(*arguments):
        return subprocess.run(["git", "-C", checkout, *arguments], capture_output=True, text=True).stdout.strip()

    commit = git("rev-parse", "--short", "HEAD") or "an unknown commit"
    return f"{commit} with changes" if git("status", "--porcelain", "--", *_PRODUCT) else commit
