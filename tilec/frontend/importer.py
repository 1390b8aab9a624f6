"""Runs each ONNX node's operator on Tensors, which infers shapes, folds constants and collects drafts."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import onnx

from tilec.frontend.builder import Builder, current
from tilec.frontend.drafts import needed_steps
from tilec.frontend.fuse import fuse
from tilec.frontend.lower import lower
from tilec.frontend.model_inputs import InputSettings, declare_inputs
from tilec.frontend.registry import ABSENT, NodeInfo, find_operator
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import is_text
from tilec.ir.errors import ModelError
from tilec.ir.graph import Graph, Port, Ports, Source, flat_ports


def import_model(model: onnx.ModelProto, settings: InputSettings, *, exact_integers: bool = False) -> Graph:
    opsets: dict[str, int] = {}
    for entry in model.opset_import:
        domain = _domain(entry.domain)
        opsets[domain] = max(entry.version, opsets.get(domain, 0))
    scope = Scope(opsets, ChainMap())
    _refuse_unsupported(model.graph, scope)
    with Builder(exact_integers=exact_integers).active() as builder:
        values, inputs = declare_inputs(model.graph, settings)
        results = scope.run(model.graph, values)
        outputs = {info.name: _output_ports(info.name, value) for info, value in zip(model.graph.output, results)}
    ports = flat_ports(list(outputs.values()))
    buffers = [port.buffer for port in ports] + [buffer for port in ports for _, buffer in port.counts]
    needed = set(buffers)
    steps = fuse(needed_steps(builder.regions[0], needed), buffers)
    static = {name: settings.samples[name] for name in inputs if name in builder.static_inputs}
    # An input that only fixed a parameter has no buffer on the target.
    inputs = {
        name: value
        for name, value in inputs.items()
        if name not in static or any(port.buffer in needed for port in flat_ports(value))
    }
    return Graph(lower(steps), inputs, outputs, static, tuple(builder.host_only), tuple(builder.notices))


def _output_ports(name: str, value: Any) -> Ports:
    if isinstance(value, list):
        return [_output_ports(name, item) for item in value]
    if not isinstance(value, Tensor):
        return value  # type: ignore[no-any-return]
    builder = current()
    if is_text(value.dtype):
        builder.host_only.append(f"output {name!r} holds text")
        return np.array(value.value)
    builder.source = Source(("Copy",), "", name)
    view = value.view
    if view.buffer.is_constant or not (view.covers_buffer and view.is_row_major):
        view = builder.allocate(value.dtype, value.shape)
        value.write(view)
    return Port(name, view.buffer, value.shape)


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it runs its nodes on the given inputs, within the scope that holds its node."""

    proto: onnx.GraphProto
    scope: Scope

    def __call__(self, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self.proto.input):
            raise ModelError(f"its body takes {len(self.proto.input)} inputs but gets {len(inputs)}; make them agree")
        source = current().source
        try:
            return self.scope.run(self.proto, {info.name: value for info, value in zip(self.proto.input, inputs)})
        finally:
            current().source = source


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Any]

    def run(self, graph: onnx.GraphProto, inputs: Mapping[str, Any]) -> list[Any]:
        scope = Scope(self.opsets, self.values.new_child())
        for tensor in graph.initializer:
            current().source = Source((), "", tensor.name)
            scope.values[tensor.name] = constant(onnx.numpy_helper.to_array(tensor))
        scope.values.update(inputs)
        uses = Counter(
            name for node in graph.node if node.op_type not in ("Shape", "Size") for name in set(_reads(node))
        )
        uses.update(info.name for info in graph.output)
        shapes = _declared_shapes(graph)
        for node in _sorted_nodes(graph):
            try:
                scope._run_node(node, shapes, uses)
            except ModelError as error:
                raise type(error)(f"{describe(node)}: {error}") from None
        return [scope._lookup(info.name) for info in graph.output]

    def node_info(self, node: onnx.NodeProto, shapes: Mapping[str, tuple[int | None, ...]]) -> NodeInfo:
        domain = _domain(node.domain)
        attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        declared = tuple(shapes.get(name) for name in node.output)
        opset = self.opsets.get(domain, 1)
        return NodeInfo(node.op_type, domain, opset, len(node.input), attributes, tuple(node.output), declared)

    def _run_node(self, node: onnx.NodeProto, shapes: Mapping[str, Any], uses: Counter[str]) -> None:
        info = self.node_info(node, shapes)
        operator = find_operator(info)
        assert operator is not None
        current().source = Source((node.op_type,), node.name, next((name for name in node.output if name), ""))
        if operator.host_only:
            current().host_only.append(f"{describe(node)} runs only on the host")
        inputs = [self._lookup(name) if name else ABSENT for name in node.input]
        while inputs and inputs[-1] is ABSENT:
            inputs.pop()
        result = operator(info, inputs)
        results = result if isinstance(result, tuple) else (result,)  # A list is one output: a sequence.
        if any(node.output[len(results) :]):
            raise ModelError(f"it has {len(node.output)} outputs; give it at most {len(results)}")
        for name, value in zip(node.output, results):
            self.values[name] = value.shared() if isinstance(value, Tensor) and uses[name] > 1 else value

    def _lookup(self, name: str) -> Any:
        if name not in self.values:
            raise ModelError(f"the tensor {name!r} is not defined; make it an input, a constant or a node's output")
        return self.values[name]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return [plain(item) for item in value]
            if isinstance(value, onnx.TensorProto):
                return onnx.numpy_helper.to_array(value)
            if isinstance(value, onnx.GraphProto):
                return Subgraph(value, self)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        return plain(onnx.helper.get_attribute_value(attribute))


def describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def all_nodes(graph: onnx.GraphProto) -> Iterator[tuple[onnx.GraphProto, onnx.NodeProto]]:
    for node in graph.node:
        yield graph, node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def _refuse_unsupported(graph: onnx.GraphProto, scope: Scope) -> None:
    """Report every unknown operator and attribute at once."""
    problems = []
    shapes = _declared_shapes(graph)
    for _, node in all_nodes(graph):
        try:
            info = scope.node_info(node, shapes)
            operator = find_operator(info)
            if operator is None:
                where = f"opset {info.opset} of {info.domain or 'ONNX'}"
                raise ModelError(f"not supported at {where}; see `tilec ops`, or register it with `tilec.op`")
            operator.keywords(info)
        except ModelError as error:
            problems.append(f"{describe(node)}: {error}")
    if problems:
        raise ModelError("\n".join(problems))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _declared_shapes(graph: onnx.GraphProto) -> dict[str, tuple[int | None, ...]]:
    return {
        info.name: tuple(
            dim.dim_value if dim.HasField("dim_value") else None for dim in info.type.tensor_type.shape.dim
        )
        for info in (*graph.value_info, *graph.output)
        if info.type.tensor_type.HasField("shape")
    }


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node reads, those inside its bodies included."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from (name for inner in attribute.g.node for name in _reads(inner))
            yield from (info.name for info in attribute.g.output)


def _sorted_nodes(graph: onnx.GraphProto) -> Sequence[onnx.NodeProto]:
    producers: MutableMapping[str, int] = {}
    for number, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if producers.setdefault(name, number) != number:
                raise ModelError(f"{describe(node)}: the tensor {name!r} is written twice; rename one")
    dag: nx.DiGraph[int] = nx.DiGraph()
    dag.add_nodes_from(range(len(graph.node)))
    for number, node in enumerate(graph.node):
        dag.add_edges_from((producers[name], number) for name in _reads(node) if name in producers)
    try:
        return [graph.node[number] for number in nx.lexicographical_topological_sort(dag)]
    except nx.NetworkXUnfeasible:
        cycle = " -> ".join(describe(graph.node[edge[0]]) for edge in nx.find_cycle(dag)[:8])
        raise ModelError(f"the graph has a cycle through {cycle}; use a Loop for recurrence") from None
