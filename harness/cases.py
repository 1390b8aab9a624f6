"""The outside test cases, read in place from `../shared`."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2] / "shared" / "cases"


@dataclass(frozen=True)
class Case:
    folder: Path
    atol: float
    input_types: dict
    flags: dict  # For `tilec.plan`.

    @property
    def name(self):
        return self.folder.name

    @property
    def model(self):
        return next(path for name in ("model.onnx", "model.tflite") if (path := self.folder / name).exists())

    @property
    def inputs(self):
        return dict(np.load(self.folder / "inputs.npz"))

    @property
    def outputs(self):
        return dict(np.load(self.folder / "outputs.npz"))

    def check(self, outputs):
        for name, stored in self.outputs.items():
            assert outputs[name].shape == stored.shape, name
            got, relative = outputs[name].astype(np.float64), 1e-5 if self.atol else 0
            np.testing.assert_allclose(got, stored.astype(np.float64), relative, self.atol, err_msg=name)


def _flags(words):
    pairs = [(flag.removeprefix("--").replace("-", "_"), value) for flag, value in zip(words[::2], words[1::2])]
    return {flag: [x for other, x in pairs if other == flag] if flag == "carry" else value for flag, value in pairs}


def cases(group):
    """The cases of one folder by name; none where it is absent."""
    if not (ROOT / group).is_dir():
        return {}
    with (ROOT / group / "index.csv").open() as index:
        return {
            row["case"]: Case(
                ROOT / group / row["case"],
                float(row["atol"]),
                dict(pair.rsplit("=", 1) for pair in row["input_types"].split()),
                _flags(row.get("flags", "").split()),
            )
            for row in csv.DictReader(index)
        }
