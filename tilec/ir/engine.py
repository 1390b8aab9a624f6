"""Engines offer methods, the solver picks one for each layer, and the schedule records it.

For a 3x3 convolution, the cluster offers `product` and, slower, `reduce`. For a depthwise one of 9x9 it offers only
`reduce`, and says that `window` declined: "its window has 9 rows, and the kernel unrolls at most 7".

An accelerator offers chains: it may want the cores to gather its input first, and to finish its sums afterwards.

Whatever is asked about tiles is asked about many candidates at once: `extents` hold one array for each loop.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.graph import Layer, Operand
from tilec.ir.memories import Memory
from tilec.ir.view import Buffer

Extents = Sequence[Array]


class TileRule(NamedTuple):
    holds: Array
    otherwise: str  # Why the method declines a tile that breaks it.


class Method(ABC):
    """One way to run one layer on one engine."""

    engine: str
    name: str
    reaches: ClassVar[frozenset[Memory]] = frozenset({Memory.L1})
    in_weight_memory: frozenset[Buffer] = frozenset()  # The constants that it reads there, and nowhere else.
    aligned_loops: frozenset[int] = frozenset()  # Their tiles must start at multiples of their size.
    # Whether the first core starts it, as it does a transfer. Else all cores run it.
    is_awaited: ClassVar[bool] = False
    is_compact = False  # It stores its weights as small as their file asks, so its engine's others serve only pins.
    interference = 0.0  # Of the time that an awaited call and the cores share L1, how much is lost.

    def __init__(self, plain: Layer) -> None:
        self.plain = plain

    @property
    def parts(self) -> Sequence["Method"]:
        """What is called for each tile."""
        return (self,)

    @property
    def caveats(self) -> tuple[str, ...]:
        """What makes it far slower than a user would expect."""
        return ()

    def memories_of(self, operand: Operand) -> frozenset[Memory]:
        return frozenset({Memory.WEIGHT_MEMORY}) if operand.buffer in self.in_weight_memory else self.reaches

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        """Tile sizes are tried at multiples of these, the most important first."""
        return ()

    def tile_rules(self, extents: Extents) -> Iterator[TileRule]:
        yield from ()

    def takes(self, extents: Extents) -> Array:
        holds = np.asarray(True)
        for rule in self.tile_rules(extents):
            holds = holds & rule.holds
        return holds

    def scratch_bytes(self, extents: Extents) -> Array:
        """The L1 that it needs beside its tiles."""
        return np.asarray(0)

    @abstractmethod
    def call_cycles(self, extents: Extents) -> Array:
        """For one tile."""

    def blocking_cycles(self, extents: Extents) -> Array:
        """How much of an awaited call has passed when the first core is free again."""
        return np.asarray(0)

    def start_cycles(self) -> float:
        """For a stage, however many tiles it has."""
        return 0

    @property
    def restart_share(self) -> float:
        """How much of that a loop's later steps pay again."""
        return 1

    @abstractmethod
    def peak_rate(self) -> float:
        """Iterations per cycle. No tile goes faster."""


class Chain(Method):
    """Runs a layer in parts, each a method for a layer of its own making.

    Each part but the first reads the result of the part before. The last one has the layer's parallel loops and its
    output, and reads whatever else the layer's result needs. Any of them may have constants of its own, in any layout.
    """

    splits_sums: ClassVar[bool] = False  # Then the last part has all of the layer's loops.

    def __init__(self, plain: Layer, parts: Sequence[Method]) -> None:
        super().__init__(plain)
        self._parts = tuple(parts)
        self.in_weight_memory = frozenset[Buffer]().union(*(part.in_weight_memory for part in parts))
        self.aligned_loops = frozenset[int]().union(*(part.aligned_loops for part in parts))

    @property
    def parts(self) -> Sequence[Method]:
        return self._parts

    @property
    def shared_loops(self) -> int:
        """How many of the layer's loops are those of its last part. The rest are never split."""
        return len(self.plain.loops if self.splits_sums else self.plain.outputs[0].accesses)

    def link(self, part: Method) -> Operand:
        """Through which it reads the part before it. For the first part, its first input."""
        made = {earlier.plain.outputs[0].buffer for earlier in self.parts}
        return next((x for x in part.plain.inputs if x.buffer in made), part.plain.inputs[0])

    def _tiles(self, extents: Extents) -> Iterator[tuple[Method, Extents]]:
        """Each part, from the last, with its own extents."""
        known = list(extents[: self.shared_loops])
        for part in reversed(self.parts):
            own = known + [np.asarray(loop.extent) for loop in part.plain.loops[len(known) :]]
            yield part, own
            data = self.link(part)
            spans = (1 + sum(abs(factor) * (own[loop] - 1) for loop, factor in x.terms) for x in data.accesses)
            known = [np.minimum(span, extent) for span, extent in zip(spans, data.view.shape)]

    def tile_rules(self, extents: Extents) -> Iterator[TileRule]:
        for loop, extent in list(zip(self.plain.loops, extents))[self.shared_loops :]:
            yield TileRule(extent == loop.extent, "its tiles split the sums")
        for part, own in self._tiles(extents):
            yield from part.tile_rules(own)

    def scratch_bytes(self, extents: Extents) -> Array:
        """What its parts hand on."""
        _, *earlier = self._tiles(extents)
        outputs = ((part.plain.outputs[0], own) for part, own in earlier)
        return np.asarray(sum(prod(own[: len(x.accesses)]) * x.dtype.itemsize for x, own in outputs))

    def call_cycles(self, extents: Extents) -> Array:
        return np.asarray(sum(part.call_cycles(own) for part, own in self._tiles(extents)))

    def start_cycles(self) -> float:
        return sum(part.start_cycles() for part in self.parts)


@dataclass(frozen=True)
class Declined:
    """A method that is made for such layers, but cannot take this one."""

    engine: str
    name: str
    reason: str


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def offers(self, layer: Layer) -> Sequence[Method | Declined]:
        """The usually fastest first. The planner also weighs a later one where it may be faster, or saves scratch."""
        ...


def full_name(offer: Method | Declined) -> str:
    return f"{offer.engine}/{offer.name}"
