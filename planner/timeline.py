"""The layers in the order they run, and when each buffer is alive. A position is an index into that order.

For `a = f(x); b = g(a); y = h(a, b)`, `a` is alive from position 0 to 2 and `b` from 1 to 2. A buffer that is used both
inside and outside a loop is alive for all of that loop.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from tilec.ir import view as ir_view
from tilec.ir.dtypes import Array
from tilec.ir.graph import Graph, Layer, Nest, Node, Repeat, layers, read_buffers, written_buffers
from tilec.ir.view import Buffer


@dataclass(frozen=True)
class Lifetime:
    first: int
    last: int


class Timeline:
    def __init__(self, graph: Graph, nodes: tuple[Node, ...]) -> None:
        self.graph, self.nodes = graph, nodes
        self.layers: list[Layer] = []
        self.runs: list[int] = []  # How often each layer runs at most.
        self.certain: list[bool] = []  # Whether no condition can make that less often.
        self._blocks: list[int] = []  # Equal for neighbours with no control flow between them.
        self.readers: dict[Buffer, list[int]] = defaultdict(list)
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        self._block = 0
        self._regions: list[tuple[Repeat, Lifetime]] = []
        self._add(nodes, 1, True)
        self.names = layer_names(graph)
        self.inputs = [port.buffer for port in graph.input_ports]
        self.conditions = {region.condition.buffer for region, _ in self._regions if region.condition}
        self.pinned = {*self.inputs, *graph.output_buffers, *self.conditions}  # These never live in L1.
        self.constants = [buffer for buffer in self.readers if buffer.is_constant]
        self.carried: set[Buffer] = set()  # Alive across the edge of a Repeat.
        self.lifetimes = self._lifetimes()
        every = [*self.constants, *self.lifetimes]
        accumulators = [x.term.dtype.itemsize for x in self.layers if isinstance(x, Nest) and x.term is not None]
        self.alignment = max([4, *accumulators, *(buffer.dtype.itemsize for buffer in every)])

    def __len__(self) -> int:
        return len(self.layers)

    def name_at(self, position: int) -> str:
        return self.names[self.layers[position]]

    def follows_directly(self, position: int) -> bool:
        """Whether the layer before it always runs just before it, and so can prefetch for it."""
        return position > 0 and self._blocks[position - 1] == self._blocks[position]

    def _innermost(self, position: int) -> tuple[Repeat, Lifetime] | None:
        return next((x for x in self._regions if x[1].first <= position <= x[1].last), None)

    def counter_at(self, position: int) -> ir_view.Counter | None:
        """Of the innermost loop or branch around it."""
        region = self._innermost(position)
        return region[0].counter if region else None

    def steps_at(self, position: int) -> int:
        counter = self.counter_at(position)
        return counter.limit if counter else 1

    def loop_around(self, position: int) -> range:
        """The positions of the innermost one, or else its own."""
        region = self._innermost(position)
        return range(region[1].first, region[1].last + 1) if region else range(position, position + 1)

    @cached_property
    def normalisations(self) -> dict[int, int]:
        """Of each operator that scales its data by their own statistics: the first position, by the last."""
        found, first = dict[int, int](), 0
        for position, layer in enumerate(self.layers):
            if not (self.follows_directly(position) and _operator(layer) == _operator(self.layers[first])):
                first = position
            if not isinstance(layer, Nest) or (_reduces(layer) and any(x.buffer.is_constant for x in layer.inputs)):
                first = min(position + 1, len(self) - 1)  # A routine or a product is no part of one.
            elif not _reduces(layer) and any(map(_reduces, self.layers[first:position])):
                statistics = {x.outputs[0].buffer for x in self.layers[first:position]}
                if any(x.buffer in statistics and x.buffer.size < layer.outputs[0].view.size for x in layer.inputs):
                    found = {last: start for last, start in found.items() if start != first} | {position: first}
        return found

    def reads_part(self, position: int) -> bool:
        """Whether the layer leaves some of the previous one's result unread."""
        if not self.follows_directly(position):
            return False
        layer, result = self.layers[position], self.layers[position - 1].outputs[0].buffer
        iterations = prod(loop.extent for loop in layer.loops)
        return any(x.buffer is result and min(x.view.size, iterations) < result.size for x in layer.inputs)

    def aligned(self, size: int) -> int:
        return -(-size // self.alignment) * self.alignment

    def live_bytes(self, buffers: Sequence[Buffer]) -> Array:
        """How much of `buffers` is alive at each position."""
        changes = np.zeros(max(len(self), 1) + 1, np.int64)
        for buffer in buffers:
            changes[self.lifetimes[buffer].first] += self.aligned(buffer.nbytes)
            changes[self.lifetimes[buffer].last + 1] -= self.aligned(buffer.nbytes)
        return changes.cumsum()[:-1]

    def _add(self, nodes: Sequence[Node], runs: int, certain: bool) -> None:
        for node in nodes:
            position = len(self.layers)
            if isinstance(node, Repeat):
                self._block += 1
                may_stop = node.condition is not None and node.position is None
                self._add(node.body, runs * node.counter.limit, certain and not may_stop)
                self._block += 1
                self._regions.append((node, Lifetime(position, len(self.layers) - 1)))
                continue
            self.layers.append(node)
            self.runs.append(runs)
            self.certain.append(certain)
            self._blocks.append(self._block)
            for uses, buffers in ((self.readers, read_buffers(node)), (self.writers, written_buffers(node))):
                for buffer in dict.fromkeys(buffers):
                    uses[buffer].append(position)

    def _lifetimes(self) -> dict[Buffer, Lifetime]:
        uses: dict[Buffer, list[int]] = defaultdict(list)
        for buffer in self.inputs:
            uses[buffer].append(-1)
        for table in (self.writers, self.readers):
            for buffer, positions in table.items():
                uses[buffer] += positions
        for buffer in self.graph.output_buffers:
            uses[buffer].append(len(self))
        for region, span in self._regions:  # Inner regions come first.
            condition = [region.condition.buffer] if region.condition else []
            for buffer in {*read_buffers(region), *written_buffers(region)}:
                if buffer in condition or min(uses[buffer]) < span.first or max(uses[buffer]) > span.last:
                    uses[buffer] += [span.first, span.last]
                    self.carried.add(buffer)
        end = max(len(self) - 1, 0)
        return {
            buffer: Lifetime(min(max(min(positions), 0), end), max(min(max(positions), end), 0))
            for buffer, positions in uses.items()
            if not buffer.is_constant
        }


def _reduces(layer: Layer) -> bool:
    return isinstance(layer, Nest) and layer.term is not None


def _operator(layer: Layer) -> str | None:
    return next((name for name in layer.source.op_types if name != "Total"), None)


def layer_names(graph: Graph) -> dict[Layer, str]:
    """Short ids such as `conv3`. They count in the file's order, so that they are the same under any flags."""
    seen: Counter[str] = Counter()
    names = {}
    for layer in layers(graph.nodes):
        first = layer.source.op_types[0] if layer.source.op_types else "copy"
        kind = re.sub("[^a-z]", "", re.sub("Linear$|^Global|(?<=Norm)alization", "", first).lower())
        kind = kind.replace("average", "avg")[:12] or "op"
        seen[kind] += 1
        names[layer] = layer.source.layer_id or f"{kind}{seen[kind]}"
    return names
