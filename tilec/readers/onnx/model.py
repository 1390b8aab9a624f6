"""An ONNX model, and onnxruntime as its oracle."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from tilec.frontend.model_inputs import InputSettings, input_names
from tilec.frontend.protos import names_read, sorted_nodes
from tilec.ir.dtypes import Array
from tilec.ir.graph import Graph
from tilec.readers.model import DeclaredInput, Model, Oracle, TensorIndex, UsageRow
from tilec.readers.onnx import oracle
from tilec.readers.onnx.index import tensor_index
from tilec.readers.onnx.reading import read_graph
from tilec.readers.onnx.support import node_usage

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE, onnx.TensorProto.BFLOAT16)


@dataclass(frozen=True)
class OnnxModel(Model):
    proto: onnx.ModelProto

    suffix = ".onnx"

    @property
    def inputs(self) -> dict[str, DeclaredInput]:
        kinds = {info.name: info.type.tensor_type for info in self.proto.graph.input}
        return {name: _declared(kinds[name]) for name in input_names(self.proto.graph)}

    def graph(self, settings: InputSettings) -> Graph:
        return read_graph(self.proto, settings)

    def with_outputs(self, names: Iterable[str]) -> OnnxModel:
        return replace(self, proto=oracle.with_outputs(self.proto, names))

    def tensor_index(self) -> TensorIndex:
        return tensor_index(self.proto.graph)

    def usage(self) -> list[UsageRow]:
        return node_usage(self.proto)

    def content(self) -> bytes:
        return self.proto.SerializeToString(deterministic=True)

    def outside_data(self) -> Iterable[bytes]:
        return (tensor.raw_data for tensor in self.proto.graph.initializer)

    def oracle(self) -> Oracle:
        return _OnnxRuntime(self)


def _declared(kind: onnx.TypeProto.Tensor) -> DeclaredInput:
    shape = tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in kind.shape.dim)
    return DeclaredInput(shape, kind.elem_type in _FLOATS)


class _OnnxRuntime(Oracle):
    name = "onnxruntime"

    def __init__(self, model: OnnxModel) -> None:
        self._proto = oracle.with_quantizers_inlined(model.proto)
        self.model = replace(model, proto=self._proto)

    @property
    def flow(self) -> Sequence[tuple[Sequence[str], Sequence[str]]]:
        nodes = sorted_nodes(self._proto.graph.node)
        return [(list(names_read(node)), [name for name in node.output if name]) for node in nodes]

    @property
    def quantized(self) -> Mapping[str, int]:
        return dict.fromkeys(oracle.quantized_names(self._proto), 1)  # ONNX rounds in floats, at other places.

    @property
    def has_hidden_quantizers(self) -> bool:
        return oracle.has_hidden_quantizers(self._proto)

    def ask(self, graph: Graph, inputs: Mapping[str, Any], cuts: Mapping[str, Array] | None = None) -> dict[str, Any]:
        if cuts is None:
            return oracle.ask_onnxruntime(self._proto, graph, inputs)
        return oracle.ask_with_cuts(self._proto, graph, inputs, cuts)
