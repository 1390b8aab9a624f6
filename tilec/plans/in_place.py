"""Writes a state's next value straight over its old one, where that is no longer needed.

next = copy(cache); next[position] = row; y = attend(next); cache = copy(next)    becomes
cache[position] = row; y = attend(cache)
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tilec.ir.graph import Graph, Nest, Node, Operand, Repeat, layers, read_buffers, written_buffers
from tilec.ir.ports import in_buffers
from tilec.ir.view import Buffer, View


def with_states_in_place(graph: Graph, pinned: Collection[str]) -> Graph:
    for place in reversed(range(len(graph.nodes))):
        copy = graph.nodes[place]
        if isinstance(copy, Nest) and _is_whole_copy(copy) and copy.source.layer_id not in pinned:
            source, state = copy.inputs[0].buffer, copy.outputs[0].buffer
            if state in graph.states and _may_share(graph, place, source, state):
                graph = _renamed(graph, source, state)
    return replace(graph, nodes=tuple(x for x in graph.nodes if not _is_idle(x, pinned)))


def _is_whole_copy(nest: Nest) -> bool:
    if nest.term is not None or nest.result.op != "input" or len(nest.inputs) > 1:
        return False
    (source,), (target,) = nest.inputs, nest.outputs
    covers = source.view.covers_buffer and target.view.covers_buffer
    return covers and _moved(source, source.buffer, target.buffer) == target


def _is_idle(node: Node, pinned: Collection[str]) -> bool:
    """Whether it copies something onto itself."""
    is_copy = isinstance(node, Nest) and node.term is None and node.result.op == "input"
    return (
        is_copy and not isinstance(node, Repeat) and node.inputs == node.outputs and node.source.layer_id not in pinned
    )


def _may_share(graph: Graph, place: int, source: Buffer, state: Buffer) -> bool:
    """For the copy at `place`, which must be the state's only writer and come after all of the source's."""
    before, after = graph.nodes[:place], graph.nodes[place + 1 :]
    given = {port.buffer for port in (*graph.input_ports, *graph.recoded)}
    if source.is_constant or source in given or state in graph.result_buffers:
        return False
    if any(state in written_buffers(node) for node in (*before, *after)):
        return False
    return not any(source in written_buffers(node) for node in after) and _is_read_in_time(before, source, state)


def _is_read_in_time(nodes: Sequence[Node], source: Buffer, state: Buffer) -> bool:
    """Whether no element of the state is read after the source's has been written, or by another iteration."""
    is_replaced = np.zeros(state.size, bool)

    def elements(view: View) -> np.ndarray:
        return is_replaced if view.steps else view.array(is_replaced)

    for node in nodes:
        reads = [x for layer in layers([node]) for x in layer.inputs if x.buffer is state]
        writes = [x for layer in layers([node]) for x in layer.outputs if x.buffer is source]
        if state in read_buffers(node) and (not reads or any(elements(x.view).any() for x in reads)):
            return False
        for operand in writes:
            elements(operand.view)[...] = True
        is_elementwise = isinstance(node, Nest) and node.term is None
        own = [_moved(x, source, state) for x in writes] if is_elementwise else []
        if any(elements(x.view).any() for x in reads if x not in own):
            return False
    return True


def _moved(operand: Operand, old: Buffer, new: Buffer) -> Operand:
    return replace(operand, view=_in(operand.view, old, new))


def _in(view: View, old: Buffer, new: Buffer) -> View:
    return replace(view, buffer=new) if view.buffer is old else view


def _renamed(graph: Graph, old: Buffer, new: Buffer) -> Graph:
    def renamed(node: Node) -> Node:
        if isinstance(node, Repeat):
            condition = node.condition and _in(node.condition, old, new)
            return replace(node, condition=condition, body=tuple(map(renamed, node.body)))
        inputs, outputs = (tuple(_moved(x, old, new) for x in operands) for operands in (node.inputs, node.outputs))
        return replace(node, inputs=inputs, outputs=outputs)

    return replace(
        graph,
        nodes=tuple(map(renamed, graph.nodes)),
        outputs={name: in_buffers(ports, {old: new}) for name, ports in graph.outputs.items()},
        named=tuple(replace(x, view=_in(x.view, old, new)) for x in graph.named),
    )
