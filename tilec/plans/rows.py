"""Gathers row by row from a large table, so that only the rows that are asked for have to leave L3.

y[i, k] = table[ids[i], k]    becomes    rows[i] = ids[i], or -1 if that is out of range
                                         for each step: with row = rows[step], y[step, k] = table[row, k]
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod

from tilec.ir.arithmetic import where
from tilec.ir.dtypes import INT32
from tilec.ir.expr import Expr
from tilec.ir.graph import Access, Graph, Nest, Node, Operand, Repeat, Source, layers
from tilec.ir.view import Buffer, Counter, View
from tilec.kernels.endings import with_used_inputs

_ROW_WORTH_BYTES = 512  # Moving a row by itself takes about as long as moving so much more of the table.


def with_gathered_rows(graph: Graph, l2_bytes: int, pinned: Collection[str]) -> Graph:
    """Only if L2 cannot hold the constants and the ports. In L2, the cores reach a table faster by themselves."""
    constants = {x.buffer for layer in layers(graph.nodes) for x in layer.inputs if x.buffer.is_constant}
    ports = {port.buffer for port in (*graph.input_ports, *graph.output_ports)}
    if sum(buffer.nbytes for buffer in constants | ports) <= l2_bytes:
        return graph

    def rewritten(nodes: Sequence[Node]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Repeat):
                yield replace(node, body=tuple(rewritten(node.body)))
            elif isinstance(node, Nest) and node.source.layer_id not in pinned:
                yield from _row_by_row(node) or [node]
            else:
                yield node

    return replace(graph, nodes=tuple(rewritten(graph.nodes)))


def _row_by_row(nest: Nest) -> list[Node] | None:
    lookups = [(n, axis) for n, x in enumerate(nest.inputs) for axis, a in enumerate(x.accesses) if not a.is_affine]
    if len(lookups) != 1 or nest.term is not None or nest.result.find("index"):
        return None
    ((number, axis),) = lookups
    table, position = nest.inputs[number], nest.inputs[number].accesses[axis].position
    assert position is not None
    outer = sorted({loop for leaf in position.find("input") for loop in nest.inputs[leaf.value].loops})
    count, rows = prod(nest.loops[loop].extent for loop in outer), table.view.shape[axis]
    row_bytes = table.view.size // rows * table.dtype.itemsize
    is_worth = count * (row_bytes + _ROW_WORTH_BYTES) < rows * row_bytes
    accesses = [x for operand in nest.inputs + nest.outputs for x in operand.accesses if x.position is None]
    is_separable = all(x.plain_loop in outer or not any(map(x.coefficient, outer)) for x in accesses)
    is_whole = all(x.fill is None for x in nest.inputs) and not table.accesses[axis].terms
    if not (is_worth and is_separable and is_whole) or position.find("index"):
        return None
    counters, row = {loop: Counter(nest.loops[loop].extent) for loop in outer}, Counter(rows)
    index = _index_layer(nest, position, outer, rows)
    inputs = [_at_steps(x, counters, {axis: row} if x is table else {}) for x in nest.inputs]
    loops = tuple(loop for number, loop in enumerate(nest.loops) if number not in outer)
    body = replace(nest, loops=loops, inputs=tuple(inputs), outputs=(_at_steps(nest.outputs[0], counters, {}),))
    asked = index.outputs[0].view
    for counter in counters.values():
        asked = asked.at_step(counter, reverse=False)
    *around, innermost = counters.values() or [Counter(1)]
    repeat = Repeat(innermost, asked, (with_used_inputs(body),), row)
    for counter in reversed(around):
        repeat = Repeat(counter, None, (repeat,))
    return [index, repeat]


def _index_layer(nest: Nest, position: Expr, outer: Sequence[int], rows: int) -> Nest:
    loops = tuple(nest.loops[loop] for loop in outer)
    shape = [loop.extent for loop in loops]
    view = View.dense(Buffer(INT32, prod(shape), f"{nest.source.output_name} rows"), shape)
    wide = position.cast(INT32) if position.dtype.itemsize < 4 else position
    result = where((wide >= 0) & (wide < rows), wide.cast(INT32), -1)
    output = Operand(view, tuple(map(Access.along, range(len(loops)))))
    index = with_used_inputs(
        Nest(Source(("Index",), nest.source.node_name, view.buffer.name), loops, nest.inputs, (output,), result)
    )
    return replace(index, inputs=tuple(renumbered(x, outer) for x in index.inputs))


def _at_steps(operand: Operand, by_loop: dict[int, Counter], by_axis: dict[int, Counter]) -> Operand:
    """Without the axes that counters now move along."""
    view, accesses = operand.view, operand.accesses
    counters = {axis: by_loop[x.plain_loop] for axis, x in enumerate(accesses) if x.plain_loop in by_loop} | by_axis
    kept = [axis for axis in range(len(accesses)) if axis not in counters]
    steps = view.steps + tuple((counter, view.strides[axis]) for axis, counter in counters.items())
    stepping = Operand(replace(view.permute(kept), steps=steps), tuple(accesses[axis] for axis in kept))
    inner = [loop for loop in range(max(operand.loops, default=0) + 1) if loop not in by_loop]
    return renumbered(stepping, inner)


def renumbered(operand: Operand, loops: Sequence[int]) -> Operand:
    """For a layer that has only `loops`."""
    accesses = (replace(x, terms=tuple((loops.index(n), factor) for n, factor in x.terms)) for x in operand.accesses)
    return replace(operand, accesses=tuple(accesses))
