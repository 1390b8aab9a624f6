"""A TFLite model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from tilec.frontend.model_inputs import InputSettings
from tilec.ir.errors import ModelError
from tilec.ir.graph import Graph
from tilec.readers.model import DeclaredInput, Model, OperatorRow, Oracle, Scale, TensorIndex, UsageRow
from tilec.readers.tflite.file import Subgraph, decode
from tilec.readers.tflite.oracle import LiteRt
from tilec.readers.tflite.reading import problems, read_graph
from tilec.readers.tflite.registry import ANY, BUILTINS

DOMAIN = "tflite"


@dataclass(frozen=True)
class TfliteModel(Model):
    data: bytes
    subgraphs: tuple[Subgraph, ...]

    suffix = ".tflite"

    @property
    def inputs(self) -> dict[str, DeclaredInput]:
        tensors = [self.subgraphs[0].tensors[number] for number in self.subgraphs[0].inputs]
        return {x.name: DeclaredInput(x.shape, x.type_name.startswith("float")) for x in tensors}

    def graph(self, settings: InputSettings) -> Graph:
        return read_graph(self.subgraphs, settings)

    def with_outputs(self, names: Iterable[str]) -> TfliteModel:
        main, *others = self.subgraphs
        numbers = {tensor.name: number for number, tensor in enumerate(main.tensors)}
        added = []
        for name in names:
            if name not in numbers:
                raise ModelError(f"{self.label} has no tensor {name!r}; use a name from its main graph")
            added.append(numbers[name])
        return replace(self, subgraphs=(replace(main, outputs=tuple(dict.fromkeys([*main.outputs, *added]))), *others))

    def tensor_index(self) -> TensorIndex:
        tensors, operations = self.subgraphs[0].tensors, self.subgraphs[0].operations
        converting = [x for x in operations if x.name in ("QUANTIZE", "DEQUANTIZE")]
        return TensorIndex(
            frozenset(tensors[number].name for x in operations for number in x.outputs),
            {x.name: Scale(x.scales, x.zero_points, x.quantized_axis) for x in tensors if x.scales.any()},
            [(tensors[x.inputs[0]].name, tensors[x.outputs[0]].name) for x in converting],
            {},  # An activation is part of its operator.
        )

    def usage(self) -> list[UsageRow]:
        return [
            UsageRow(x.name, DOMAIN, 1, not problem, False, problem or BUILTINS[x.name].operator.limits)
            for x, _, problem in problems(self.subgraphs)
        ]

    def content(self) -> bytes:
        return self.data

    def oracle(self) -> Oracle:
        return LiteRt(self, self.subgraphs)


def load_tflite(path: Path, data: bytes) -> TfliteModel:
    try:
        return TfliteModel(str(path), path, data, decode(data))
    except ModelError as error:
        raise ModelError(f"{path} {error}") from None


def operator_rows() -> list[OperatorRow]:
    rows = []
    for name, builtin in sorted(BUILTINS.items()):
        types = "" if builtin.types in (ANY, ()) else f"{', '.join(builtin.types)}."
        limits = f"{types} {builtin.operator.limits}".strip()
        rows.append(OperatorRow(name, DOMAIN, "any", "-", "yes", "yes", "-", "-", limits))
    return rows
