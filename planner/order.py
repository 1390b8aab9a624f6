"""Orders the layers for low peak memory, by a beam search over the graph's topological orders.

Say `x` feeds two branches, each of which widens it to 100k and narrows it to 1k. A file that lists both widenings first
peaks at 200k. Finishing one branch before starting the other peaks at 101k.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import networkx as nx

from tilec.ir.graph import Node, Repeat, read_buffers, written_buffers
from tilec.ir.view import Buffer

_BEAM_WIDTH = 8
_CHOICES = 6  # Of the ready nodes, only the earliest in the file are tried.


def ordered(dag: nx.DiGraph[Node], outputs: set[Buffer]) -> tuple[Node, ...]:
    """The file's own order is kept unless another has a lower peak, as it tends to keep fusable layers together."""
    nodes, search = list(dag), _Search(dag, outputs)
    given, best = search.run(width=1, choices=1), search.run(_BEAM_WIDTH, _CHOICES)
    chosen = best if best.peak_bytes < given.peak_bytes else given

    def with_ordered_body(node: Node) -> Node:
        if not isinstance(node, Repeat):
            return node
        others = (read_buffers(other) + written_buffers(other) for other in nodes if other is not node)
        return replace(node, body=ordered(node.dag, set(written_buffers(node)) & outputs.union(*others)))

    return tuple(with_ordered_body(nodes[number]) for number in chosen.numbers())


class _Prefix(NamedTuple):
    """The beginning of an order."""

    peak_bytes: int
    live_bytes: int
    ready: tuple[int, ...]  # The nodes that could come next.
    last: int = -1
    before: _Prefix | None = None

    def numbers(self) -> list[int]:
        prefix, backwards = self, []
        while prefix.before is not None:
            backwards.append(prefix.last)
            prefix = prefix.before
        return backwards[::-1]


class _Search:
    """Nodes are numbered as in the file, and sets of them are bit masks."""

    def __init__(self, dag: nx.DiGraph[Node], outputs: set[Buffer]) -> None:
        number = {node: place for place, node in enumerate(dag)}
        self._needs = [sum(1 << number[other] for other in dag.predecessors(node)) for node in dag]
        self._successors = [[number[other] for other in dag.successors(node)] for node in dag]
        self._touched = [
            [buffer for buffer in dict.fromkeys(read_buffers(node) + written_buffers(node)) if not buffer.is_constant]
            for node in dag
        ]
        self._written = {buffer for node in dag for buffer in written_buffers(node)}
        self._outputs = outputs
        self._users: dict[Buffer, int] = {}
        for place, buffers in enumerate(self._touched):
            for buffer in buffers:
                self._users[buffer] = self._users.get(buffer, 0) | 1 << place

    def run(self, width: int, choices: int) -> _Prefix:
        """The whole order with the lowest peak found."""
        ready = tuple(place for place, needs in enumerate(self._needs) if not needs)
        input_bytes = sum(buffer.nbytes for buffer in self._users if buffer not in self._written)
        beam = {0: _Prefix(input_bytes, input_bytes, ready)}  # By the set of nodes that are done.
        for _ in self._needs:
            grown: dict[int, _Prefix] = {}
            for done, prefix in beam.items():
                for place in prefix.ready[:choices]:
                    longer, known = self._extended(prefix, done, place), grown.get(done | 1 << place)
                    if known is None or longer.peak_bytes < known.peak_bytes:
                        grown[done | 1 << place] = longer
            beam = dict(sorted(grown.items(), key=lambda item: (item[1].peak_bytes, item[1].live_bytes))[:width])
        return next(iter(beam.values()))

    def _extended(self, prefix: _Prefix, done: int, place: int) -> _Prefix:
        to_do, touched = ~(done | 1 << place), self._touched[place]
        born = sum(buffer.nbytes for buffer in touched if buffer in self._written and not self._users[buffer] & done)
        freed = sum(b.nbytes for b in touched if b not in self._outputs and not self._users[b] & to_do)
        ready = [other for other in prefix.ready if other != place]
        ready += [other for other in self._successors[place] if not self._needs[other] & to_do]
        during = prefix.live_bytes + born
        return _Prefix(max(prefix.peak_bytes, during), during - freed, tuple(sorted(ready)), place, prefix)
