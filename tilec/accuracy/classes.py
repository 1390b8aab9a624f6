"""Which class an output picks, and the labels that it is held against."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tilec.files import read_arrays
from tilec.ir.dtypes import FLOAT32, FLOAT64, Array, is_float
from tilec.ir.errors import TilecError
from tilec.ir.graph import Port
from tilec.ir.view import Shape


@dataclass(frozen=True)
class Classifier:
    """An output that holds a score for each class along `axis` of `shape`.

    Without such an axis it holds the class's number, or else one score that tells class 1 from class 0.
    """

    port: Port
    shape: Shape  # Without its axes of 1.
    axis: int | None

    @staticmethod
    def of(port: Port, labels: Array | None) -> "Classifier":
        """The classes are on the last axis, unless the labels lack just one other."""
        shape, labelled = _squeezed(port.shape), None if labels is None else _squeezed(labels.shape[1:])
        axes = [axis for axis in range(len(shape)) if shape[:axis] + shape[axis + 1 :] == labelled]
        holds_numbers = _is_number(port) and not axes
        return Classifier(port, shape, None if holds_numbers or not shape else (axes or [len(shape) - 1])[-1])

    def picks(self, outputs: Array) -> Array:
        """Of some samples, for `classes`. `outputs` are real values."""
        scores = outputs.reshape(len(outputs), *self.shape)
        if self.axis is None:
            return scores.copy()
        return np.asarray(scores.argmax(1 + self.axis), np.min_scalar_type(self.shape[self.axis]))

    def classes(self, picks: Array) -> Array:
        """Of all samples. A lone score is a probability if it never leaves 0 to 1, and else a logit."""
        if self.axis is not None or _is_number(self.port):
            return picks
        return np.asarray(picks > (0.5 if ((picks >= 0) & (picks <= 1)).all() else 0))

    def checked(self, labels: Array) -> Array:
        """The labels as class numbers, in the shape of `classes`."""
        given, name = _squeezed(labels.shape[1:]), self.port.name
        wanted = tuple(extent for axis, extent in enumerate(self.shape) if axis != self.axis)
        count = self.shape[self.axis] if self.axis is not None else np.inf if _is_number(self.port) else 2
        if self.axis is not None and given == self.shape:
            rows = labels.reshape(len(labels), *given)
            if not (((rows >= 0) & (rows <= 1)).all() and rows.any(1 + self.axis).all()):
                raise TilecError(f"--labels: they have the shape of {name!r}, but are not one-hot; give class numbers")
            return np.asarray(rows.argmax(1 + self.axis))
        if given != wanted:
            raise TilecError(
                f"--labels: they have the shape {labels.shape}, and the output {name!r} has {self.port.shape}; give "
                f"class numbers of the shape {(len(labels), *wanted)}, or one-hot rows"
            )
        wrong = labels[~((labels >= 0) & (labels < count) & (labels == np.floor(labels)))]
        if wrong.size:
            classes = "" if count == np.inf else f" to {count - 1}"
            raise TilecError(f"--labels: {wrong[0]:g} is no class of {name!r}; use whole numbers from 0{classes}")
        return labels.reshape(len(labels), *wanted)


def _is_number(port: Port) -> bool:
    """As ArgMax gives. Narrower integers are quantised scores, and so are a dialect's sums."""
    dtype = port.buffer.dtype
    is_lone = port.buffer.size == 1 and dtype.itemsize == FLOAT32.itemsize
    return dtype.kind == "b" or (not is_float(dtype) and not port.quantization and (is_lone or dtype.itemsize == 8))


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def read_labels(given: Any, samples: int, outputs: Mapping[str, Port]) -> tuple[str, Array]:
    """The output that they are for, which is the first unless they are keyed by another, and the labels."""
    labels = read_arrays(Path(given)) if isinstance(given, str | PathLike) else given
    if not outputs:
        raise TilecError("--labels: the model has no output of a fixed shape to pick a class from; drop the flag")
    name = next(iter(outputs))
    if isinstance(labels, Mapping):
        if len(labels) != 1:
            raise TilecError(f"--labels: it holds the arrays {list(labels)}; save the labels alone, with numpy.save")
        ((key, labels),) = labels.items()
        name = key if key in outputs else name
    try:
        labels = np.asarray(labels)
    except ValueError:
        raise TilecError("--labels: their rows differ in length; give one class number for each sample") from None
    if labels.dtype.kind not in "biuf":
        raise TilecError(f"--labels: they hold {labels.dtype} data; give class numbers, from 0")
    count = len(np.atleast_1d(labels))
    if count != samples:
        raise TilecError(f"--labels: there are {count:,} labels for {samples:,} samples; give one for each sample")
    return name, np.atleast_1d(labels.astype(FLOAT64) if labels.dtype.kind == "b" else labels)
