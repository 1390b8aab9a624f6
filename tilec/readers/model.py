"""What the rest of tilec knows of a model, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tilec.frontend.model_inputs import InputSettings
from tilec.ir.dtypes import FLOAT32, Array
from tilec.ir.graph import Graph, Quantization


@dataclass(frozen=True)
class DeclaredInput:
    shape: tuple[int | None, ...]  # None for an open dimension.
    is_float: bool


@dataclass(frozen=True)
class Scale:
    """What a tensor's integers stand for: one scale and zero point, or one for each item of `axis`."""

    scale: Array
    zero_point: Array
    axis: int = 0

    @staticmethod
    def of(quantization: Quantization) -> Scale:
        return Scale(np.array(quantization.scale, FLOAT32), np.array(quantization.zero_point))

    def real(self, samples: Array) -> Array:
        """`samples` has one more axis than the tensor, in front."""
        shape = (-1, *[1] * ((-1 - self.axis) % max(samples.ndim - 1, 1)))
        return np.asarray(
            (samples.astype(FLOAT32) - self.zero_point.astype(FLOAT32).reshape(shape)) * self.scale.reshape(shape)
        )


@dataclass(frozen=True)
class TensorIndex:
    """What a file says of the tensors that its main graph computes."""

    names: frozenset[str]
    scales: Mapping[str, Scale]
    conversions: Sequence[tuple[str, str]]  # What each quantiser and dequantiser reads and writes.
    clamped: Mapping[str, str]  # For a tensor that only a Relu or a Clip reads, the result of that.


@dataclass(frozen=True)
class OperatorRow:
    """Text for people. `host` and `c` count the node cases that pass; "-" means that ONNX has none to tell by."""

    name: str
    domain: str
    opsets: str
    shapes: str
    host: str
    c: str
    tiled: str
    tuned: str
    limits: str


@dataclass(frozen=True)
class UsageRow:
    """One operator of a model. `note` says why it is refused, or else what limits it."""

    name: str
    domain: str
    nodes: int
    supported: bool
    host_only: bool
    note: str


@dataclass(frozen=True)
class Model(ABC):
    label: str  # For messages: its path, or `demo:NAME`.
    path: Path | None

    suffix: ClassVar[str]

    @property
    @abstractmethod
    def inputs(self) -> dict[str, DeclaredInput]: ...

    @property
    def input_names(self) -> list[str]:
        return list(self.inputs)

    @abstractmethod
    def graph(self, settings: InputSettings) -> Graph:
        """Runs its operators on the front end's tensors."""

    @abstractmethod
    def with_outputs(self, names: Iterable[str]) -> Model:
        """With these inner tensors as further outputs."""

    @abstractmethod
    def tensor_index(self) -> TensorIndex: ...

    @abstractmethod
    def usage(self) -> list[UsageRow]:
        """A row for each node: whether its operator and attributes are known. Shapes are for `graph` to check."""

    def support(self) -> list[UsageRow]:
        """`usage` by operator, refused ones first."""
        rows = [replace(row, nodes=count) for row, count in Counter(self.usage()).items()]
        return sorted(rows, key=lambda row: (row.supported, row.domain, row.name))

    @abstractmethod
    def content(self) -> bytes:
        """One file that holds all of it."""

    def outside_data(self) -> Iterable[bytes]:
        """What may lie in other files than `path`."""
        return ()

    @abstractmethod
    def oracle(self) -> Oracle: ...


class NoOracleError(Exception):
    """Says why an oracle cannot judge a model."""


class Oracle(ABC):
    """The runtime that defines a format's results.

    In a deep network one tie that rounds the other way grows to many steps. So it can be given tilec's integers.
    """

    name: str
    model: Model  # In the form whose tensors it can be asked about.

    @property
    @abstractmethod
    def flow(self) -> Sequence[tuple[Sequence[str], Sequence[str]]]:
        """The tensors that each node of the main graph reads and writes, in the order of the data."""

    @property
    @abstractmethod
    def quantized(self) -> Mapping[str, int]:
        """What the main graph's quantisers give, in that order, and by how many steps tilec may differ on each."""

    @property
    @abstractmethod
    def has_hidden_quantizers(self) -> bool:
        """In a loop or a branch, where they cannot be cut."""

    @abstractmethod
    def ask(self, graph: Graph, inputs: Mapping[str, Any], cuts: Mapping[str, Array] | None = None) -> dict[str, Any]:
        """The model's outputs, which include `cuts`. Whatever reads one of those gets the given array instead."""
