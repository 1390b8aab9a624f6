"""The wheel holds every file, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_is_complete_and_runs_on_its_own(tmp_path):
    source, leftovers = tmp_path / "source", shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    shutil.copytree(ROOT, source, symlinks=True, ignore=leftovers)
    wanted = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for folder, package in (("tilec", "tilec"), ("kernels", "tilec/kernels"), ("planner", "tilec/planner"))
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("tilec/")} == wanted
        wheel.extractall(tmp_path / "site")
    script = "import tilec; tilec.plan('demo:autoencoder-int8').emit('firmware'); print(tilec.__file__)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert printed.startswith(str(tmp_path / "site")) and (tmp_path / "firmware" / "Makefile").exists()
