"""Plain questions about ONNX's messages: a graph's nodes and their order, a tensor's contents."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

import networkx as nx
import numpy as np
import onnx

from tilec.ir.dtypes import Array, DType
from tilec.ir.errors import ModelError
from tilec.ir.limits import MAX_FOLDED_ELEMENTS

DeclaredShapes = dict[str, tuple[int | None, ...]]


def describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def domain_name(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in sorted(imports, key=lambda entry: entry.version)}


def element_type(code: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"{code} is not an element type of ONNX; export the model again") from None


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(graph: onnx.GraphProto) -> Iterator[tuple[onnx.GraphProto, onnx.NodeProto]]:
    for node in graph.node:
        yield graph, node
        for body in bodies(node):
            yield from all_nodes(body)


def initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return {**dense, **{tensor.values.name: tensor for tensor in graph.sparse_initializer}}


def declared_shapes(graph: onnx.GraphProto) -> DeclaredShapes:
    return {
        info.name: tuple(
            dim.dim_value if dim.HasField("dim_value") else None for dim in info.type.tensor_type.shape.dim
        )
        for info in (*graph.value_info, *graph.output)
        if info.type.tensor_type.HasField("shape")
    }


def names_read(node: onnx.NodeProto) -> set[str]:
    """The names that a node reads, with those that its bodies take from outside."""
    names = set(node.input)
    for body in bodies(node):
        inside = {name for inner in body.node for name in inner.output}
        inside.update((info.name for info in body.input), initializers(body))
        names |= {info.name for info in body.output}.union(*map(names_read, body.node)) - inside
    return names - {""}


def sorted_nodes(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, number) != number:
                raise ModelError(f"{describe(node)}: the tensor {name!r} is written twice; rename one")
    dag: nx.DiGraph[int] = nx.DiGraph()
    dag.add_nodes_from(range(len(nodes)))
    for number, node in enumerate(nodes):
        dag.add_edges_from((producers[name], number) for name in sorted(names_read(node)) if name in producers)
    try:
        return [nodes[number] for number in nx.lexicographical_topological_sort(dag)]
    except nx.NetworkXUnfeasible:
        cycle = " -> ".join(describe(nodes[edge[0]]) for edge in nx.find_cycle(dag)[:8])
        raise ModelError(f"the graph has a cycle through {cycle}; use a Loop for recurrence") from None


def tensor_array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
    if min(tensor.dims, default=0) < 0 or prod(tensor.dims) > MAX_FOLDED_ELEMENTS:
        raise ModelError(
            f"the constant {name!r} has the shape {tuple(tensor.dims)}; "
            f"use no negative extent, and stay within the limit of {MAX_FOLDED_ELEMENTS:,} elements"
        )
    try:
        return _dense(tensor) if isinstance(tensor, onnx.SparseTensorProto) else _stored(tensor)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ModelError(f"the constant {name!r} is damaged ({error}); export the model again") from None


def _stored(tensor: onnx.TensorProto) -> Array:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ModelError(f"the data of the constant {tensor.name!r} is in another file; pass the model by its path")
    return onnx.numpy_helper.to_array(tensor)


def _dense(tensor: onnx.SparseTensorProto) -> Array:
    values, indices = tensor_array(tensor.values), tensor_array(tensor.indices)
    dense = np.full(tuple(tensor.dims), "" if values.dtype.hasobject else 0, values.dtype)
    dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = values
    return dense
