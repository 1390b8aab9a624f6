"""Runs attention for a block of queries at a time, where its whole matrix of scores would not fit L2.

    scores[head, 1024, 1024] = q k    p = softmax(scores)    y = p v

becomes a loop over the heads and over 32 blocks of rows, in which `scores` and `p` are `[32, 1024]`. Rows that are left
over get a copy of the layers, whose ids end in `rest`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import mul

import networkx as nx

from tilec.ir.graph import Graph, Nest, Node, Operand, Repeat, dependencies, read_buffers, written_buffers
from tilec.ir.view import Buffer, Counter
from tilec.plans.rows import renumbered

_BLOCK_BYTES, _FEWEST_ROWS = 128 * 1024, 4

_RowLoops = dict[int, int]  # For each loop of a layer that counts rows: how many rows one step of it passes.


def with_query_blocks(graph: Graph, l2_bytes: int, pinned: Collection[str]) -> Graph:
    nodes = graph.nodes
    for node in graph.nodes:
        if isinstance(node, Nest) and "Softmax" in node.source.op_types and node in nodes:
            scores = max(node.inputs + node.outputs, key=lambda operand: operand.buffer.size)
            if 2 * scores.buffer.nbytes > max(l2_bytes, 2 * _BLOCK_BYTES) and len(scores.view.shape) > 1:
                blocked = _blocked(replace(graph, nodes=nodes), scores, min(_BLOCK_BYTES, l2_bytes // 8), pinned)
                nodes = blocked or nodes
    return replace(graph, nodes=nodes)


def _blocked(graph: Graph, scores: Operand, block_bytes: int, pinned: Collection[str]) -> tuple[Node, ...] | None:
    members, later = _members(graph.nodes, scores.buffer)
    nests = [x for x in members if isinstance(x, Nest) and x.source.layer_id not in pinned]
    others = [node for node in graph.nodes if node not in members]
    outside = {buffer for node in others for buffer in _buffers(node)} | {*graph.output_buffers}
    outside |= {port.buffer for port in graph.input_ports}
    private = {x for node in members for x in written_buffers(node) if any(x in read_buffers(y) for y in members)}
    rows = scores.buffer.size // scores.view.shape[-1]
    found = [_row_loops(nest, private, rows) for nest in nests]
    if len(nests) < len(members) or scores.buffer not in private or private & outside or not all(found):
        return None
    passes = sorted({rows, *(count for loops in found for count in loops.values())})
    if any(outer % inner for inner, outer in pairwise(passes)):
        return None
    size = max(_FEWEST_ROWS, 1 << (block_bytes * rows // scores.buffer.nbytes // 2).bit_length())
    loop = _loop(list(zip(nests, found)), private, passes, min(size, passes[1]))
    return (*(x for x in others if x not in later), *loop, *(x for x in others if x in later))


def _buffers(node: Node) -> set[Buffer]:
    return {*read_buffers(node), *written_buffers(node)}


def _members(nodes: Sequence[Node], scores: Buffer) -> tuple[list[Node], set[Node]]:
    """The layers that pass tensors of the scores' size to each other, with those between them; and those after them."""
    links = nx.Graph([(node, x) for node in nodes for x in _buffers(node) if x.size == scores.size])
    dag, users = dependencies(nodes), nx.node_connected_component(links, scores).intersection(nodes)
    after, before = (set().union(*(reach(dag, node) for node in users)) for reach in (nx.descendants, nx.ancestors))
    members = [node for node in nodes if node in users or node in after & before]
    return members, after | set(nodes[nodes.index(members[-1]) :])


def _row_loops(nest: Nest, private: Collection[Buffer], rows: int) -> _RowLoops:
    """Empty unless each row of its results needs only that row of the `private` tensors."""
    found: set[tuple[tuple[int | None, int], ...]] = set()
    for operand in (x for x in nest.inputs + nest.outputs if x.buffer in private):
        counts = list(accumulate(operand.view.shape, mul))
        if not (operand.view.covers_buffer and rows in counts):
            return {}
        found.add(tuple((x.plain_loop, rows // n) for x, n in zip(operand.accesses, counts[: counts.index(rows) + 1])))
    first, *others = found
    loops = {loop: count for loop, count in first if loop is not None and not nest.loops[loop].reduces}
    accesses = [access for operand in nest.inputs + nest.outputs for access in operand.accesses]
    is_separable = all(x.plain_loop in loops or not any(map(x.coefficient, loops)) for x in accesses)
    exprs = [nest.result, nest.term, *(access.position for access in accesses)]
    is_plain = all(x.fill is None for x in nest.inputs) and not any(x.find("index") for x in exprs if x is not None)
    return loops if is_separable and is_plain and not others and len(loops) == len(first) else {}


@dataclass(frozen=True)
class _Block:
    """`size` rows, from `first` and what the `counters` add to it, each by its number of rows."""

    first: int
    size: int
    counters: dict[Counter, int]
    buffers: dict[Buffer, Buffer]  # In place of the private ones.


def _loop(
    nests: Sequence[tuple[Nest, _RowLoops]], private: Collection[Buffer], passes: Sequence[int], size: int
) -> list[Node]:
    """`passes` are the rows in one step of each outer axis, and in all."""
    heads = {Counter(outer // inner): inner for inner, outer in pairwise(passes[1:])}

    def layers(first: int, size: int, counters: dict[Counter, int], suffix: str) -> Iterator[Nest]:
        block = _Block(first, size, counters, {x: replace(x, size=x.size // passes[-1] * size) for x in private})
        for nest, loops in nests:
            source = replace(nest.source, layer_id=nest.source.layer_id + suffix)
            yield _in_block(replace(nest, source=source), loops, block)

    blocks, left = Counter(passes[1] // size), passes[1] % size
    body: list[Node] = [Repeat(blocks, None, tuple(layers(0, size, heads | {blocks: size}, "")))]
    body += layers(passes[1] - left, left, heads, "rest") if left else []
    for counter in heads:
        body = [Repeat(counter, None, tuple(body))]
    return body


def _in_block(nest: Nest, row_loops: _RowLoops, block: _Block) -> Nest:
    extents = [loop.extent for loop in nest.loops]
    for loop, passed in row_loops.items():
        extents[loop] = block.size if passed == 1 else 1
    kept = [loop for loop, extent in enumerate(extents) if extent > 1]

    def part(operand: Operand) -> Operand:
        view, shape = operand.view, list(operand.view.shape)
        for axis, access in enumerate(operand.accesses):
            if (loop := access.plain_loop) is None or loop not in row_loops:
                continue
            shape[axis], stride, passed = extents[loop], view.strides[axis], row_loops[loop]
            own = {x: n // passed for x, n in block.counters.items() if 0 < n // passed < nest.loops[loop].extent}
            steps = tuple((counter, stride * count) for counter, count in own.items())
            view = replace(view, offset=view.offset + (passed == 1) * block.first * stride, steps=view.steps + steps)
        if view.buffer in block.buffers:
            view = replace(operand.view, buffer=block.buffers[view.buffer])
        axes = [axis for axis, x in enumerate(operand.accesses) if x.plain_loop not in row_loops or shape[axis] > 1]
        view = replace(view, shape=tuple(shape)).permute(axes)
        return renumbered(Operand(view, tuple(operand.accesses[axis] for axis in axes)), kept)

    loops = tuple(replace(nest.loops[loop], extent=extents[loop]) for loop in kept)
    return replace(nest, loops=loops, inputs=tuple(map(part, nest.inputs)), outputs=tuple(map(part, nest.outputs)))
