"""The results page and the README show what the benchmarks stored and what tilec prints today."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.command import tilec_command

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text()
FIGURES = json.loads((ROOT / "bench" / "figures" / "firmware.json").read_text())


def test_the_results_page_is_current():
    command = [sys.executable, "-m", "bench.results", "--check"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("table", "way"),
    [
        ("cycles-gap9", "QDQ, `--requantize shift`"),
        ("cycles", "QDQ, `--requantize shift`"),
        ("cycles", "As Deeploy ships it, `--engine cluster`"),
    ],
)
def test_the_readme_repeats_the_cycles_of_the_results_page(table, way):
    (cells,) = (row[1:] for row in FIGURES[table]["rows"] if row[0] == way)
    thousands = [f"{int(cell.split()[0].replace(',', '')) / 1000:,.0f}" for cell in cells]
    assert len(thousands) == 4 and f"| Simulated in GVSoC | {' | '.join(thousands)} |" in README


def test_the_readme_shows_the_plan_that_tilec_prints():
    printed = tilec_command("plan", "demo:resnet8-int8", "--l1", "24k").out
    assert textwrap.indent(printed, "    ") in README
