"""Orders the layers for low peak memory, by a beam search over topological orders."""

from collections.abc import Sequence
from dataclasses import replace

from tilec.ir.graph import Node, Repeat, dependencies, read_buffers, written_buffers
from tilec.ir.view import Buffer

_BEAM_WIDTH = 8
_CHOICES = 6  # Of the ready nodes, only the earliest in the file are tried.


def ordered(nodes: Sequence[Node], outputs: set[Buffer]) -> tuple[Node, ...]:
    """The file's own order is kept unless another has a lower peak, as it tends to keep fusable layers together."""
    nodes = [
        replace(node, body=ordered(node.body, set(written_buffers(node)) & _used_outside(node, nodes, outputs)))
        if isinstance(node, Repeat)
        else node
        for node in nodes
    ]
    search = _Search(nodes, outputs)
    given, best = search.run(width=1, choices=1), search.run(_BEAM_WIDTH, _CHOICES)
    return tuple(nodes[number] for number in (best if best[0] < given[0] else given)[1])


def _used_outside(region: Node, nodes: Sequence[Node], outputs: set[Buffer]) -> set[Buffer]:
    return outputs.union(*(read_buffers(node) + written_buffers(node) for node in nodes if node is not region))


class _Search:
    """Sets of nodes are bit masks."""

    def __init__(self, nodes: Sequence[Node], outputs: set[Buffer]) -> None:
        dag, number = dependencies(nodes), {node: place for place, node in enumerate(nodes)}
        self._before = [sum(1 << number[other] for other in dag.predecessors(node)) for node in nodes]
        self._after = [[number[other] for other in dag.successors(node)] for node in nodes]
        self._touched = [
            [buffer for buffer in dict.fromkeys(read_buffers(node) + written_buffers(node)) if not buffer.is_constant]
            for node in nodes
        ]
        self._written = {buffer for node in nodes for buffer in written_buffers(node)}
        self._outputs = outputs
        self._users: dict[Buffer, int] = {}
        for place, buffers in enumerate(self._touched):
            for buffer in buffers:
                self._users[buffer] = self._users.get(buffer, 0) | 1 << place

    def run(self, width: int, choices: int) -> tuple[int, list[int]]:
        """The lowest peak found, and its order."""
        ready = tuple(place for place, before in enumerate(self._before) if not before)
        inputs = sum(buffer.nbytes for buffer in self._users if buffer not in self._written)
        beam: dict[int, tuple[int, int, tuple[int, ...], tuple[object, ...]]] = {0: (inputs, inputs, ready, ())}
        for _ in self._before:
            grown: dict[int, tuple[int, int, tuple[int, ...], tuple[object, ...]]] = {}
            for done, (peak, live, ready, history) in beam.items():
                for place in ready[:choices]:
                    now, touched = done | 1 << place, self._touched[place]
                    during = live + sum(b.nbytes for b in touched if b in self._written and not self._users[b] & done)
                    freed = sum(b.nbytes for b in touched if not self._users[b] & ~now and b not in self._outputs)
                    if now not in grown or max(peak, during) < grown[now][0]:
                        opened = [other for other in self._after[place] if not self._before[other] & ~now]
                        waiting = tuple(sorted([other for other in ready if other != place] + opened))
                        grown[now] = (max(peak, during), during - freed, waiting, (place, history))
            beam = dict(sorted(grown.items(), key=lambda item: item[1][:2])[:width])
        peak, _, _, history = next(iter(beam.values()))
        order: list[int] = []
        while history:
            place, history = history  # type: ignore[assignment]
            order.append(place)
        return peak, order[::-1]
