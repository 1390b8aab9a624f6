"""Joins neighbouring elementwise layers into one with several results. The end of an LSTM's step,

    memory = f * c + i * g    output = o * tanh(memory)    outputs[step] = output    h = output    c = memory

becomes one layer that writes `outputs[step]`, `h` and `c`. It has the id of the first.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from tilec.ir.graph import Graph, Nest, Node, Repeat, input_value, layers, read_buffers, several, written_buffers
from tilec.ir.view import Buffer
from tilec.kernels.endings import with_used_inputs

_MOST_OPERANDS, _MOST_PARTS, _FARTHEST_MOVE = 20, 400, 8
_SHORT_COPY = 512  # Starting its stage takes longer than its work.


def with_cells(graph: Graph, pinned: Collection[str]) -> Graph:
    """Those in a loop are joined, and elsewhere those of one node, of single numbers, or short copies."""
    readers = Counter(buffer for layer in layers(graph.nodes) for buffer in set(read_buffers(layer)))
    readers.update([*graph.output_buffers, *_conditions(graph.nodes)])

    def joined(nodes: Sequence[Node], in_loop: bool) -> tuple[Node, ...]:
        done: list[Node] = []
        for node in nodes:
            if isinstance(node, Repeat):
                node = replace(node, body=joined(node.body, in_loop or node.counter.limit > 1))
            elif isinstance(node, Nest) and done and isinstance(first := done[place := _partner(done, node)], Nest):
                belong = (
                    in_loop or not node.loops or _is_same_node(first, node) or all(map(_is_short_copy, (first, node)))
                )
                is_free = {first.source.layer_id, node.source.layer_id}.isdisjoint(pinned)
                if belong and is_free and _may_join(first, node):
                    done[place] = _joined(first, node, readers)
                    continue
            done.append(node)
        return tuple(done)

    return replace(graph, nodes=joined(graph.nodes, False))


def _partner(earlier: Sequence[Node], nest: Nest) -> int:
    """The node before it; but a single number moves up to the last node that it must follow."""
    reads, writes = set(read_buffers(nest)), set(written_buffers(nest))
    for place in range(len(earlier) - 1, -1, -1)[: 0 if nest.loops else _FARTHEST_MOVE]:
        if (reads | writes).intersection(written_buffers(earlier[place])) or writes & set(read_buffers(earlier[place])):
            return place
    return -1


def _conditions(nodes: Sequence[Node]) -> list[Buffer]:
    loops = [node for node in nodes if isinstance(node, Repeat)]
    return [x.condition.buffer for x in loops if x.condition] + [b for x in loops for b in _conditions(x.body)]


def _is_same_node(first: Nest, second: Nest) -> bool:
    return first.source.output_name == second.source.output_name and first.source.op_types == second.source.op_types


def _is_short_copy(nest: Nest) -> bool:
    return nest.outputs[0].view.size <= _SHORT_COPY and all(result.op == "input" for result in nest.results)


def _may_join(first: Nest, second: Nest) -> bool:
    """Where one writes what the other reads, both must mean the same element."""
    if first.term is not None or second.term is not None or not all(x.is_affine for x in second.inputs):
        return False
    if [loop.extent for loop in first.loops] != [loop.extent for loop in second.loops]:
        return False
    operands = len(first.inputs + first.outputs + second.inputs)
    if operands >= _MOST_OPERANDS or sum(1 for x in (first, second) for _ in x.result.walk()) > _MOST_PARTS:
        return False
    outputs = first.outputs + second.outputs
    clashes = (x != y for x in first.inputs + second.inputs for y in outputs if x.buffer is y.buffer)
    return len({output.buffer for output in outputs}) == len(outputs) and not any(clashes)


def _joined(first: Nest, second: Nest, readers: Counter[Buffer]) -> Nest:
    """A result that only `second` reads is no longer stored."""
    results, inputs = dict(zip(first.outputs, first.results)), list(first.inputs)
    handed_on = [x for x in second.inputs if x in results]
    inputs += [x for x in second.inputs if x not in results and x not in inputs]
    values = {
        input_value(number, x.dtype): results[x] if x in results else input_value(inputs.index(x), x.dtype)
        for number, x in enumerate(second.inputs)
    }
    readers.subtract(set(read_buffers(first)) & set(read_buffers(second)))
    readers.subtract({x.buffer for x in handed_on} - set(read_buffers(first)))
    kept = [x for x in first.outputs if x not in handed_on or readers[x.buffer]]
    result = several([*(results[x] for x in kept), second.result.substitute(values)])
    source = first.source.joined(second.source)
    return with_used_inputs(Nest(source, first.loops, tuple(inputs), (*kept, *second.outputs), result))
