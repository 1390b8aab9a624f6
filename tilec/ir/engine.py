"""Engines offer methods, the solver picks one for each layer, and the schedule records it.

For a 3x3 convolution, the cluster offers `product` and, slower, `reduce`. For a depthwise one of 9x9 it offers only
`reduce`, and says that `window` declined: "its window has 9 rows, and the kernel unrolls at most 7".

Whatever is asked about tiles is asked about many candidates at once: `extents` hold one array for each loop.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.graph import Layer
from tilec.ir.memories import Memory

Extents = Sequence[Array]


class TileRule(NamedTuple):
    holds: Array
    otherwise: str  # Why the method declines a tile that breaks it.


class Method(ABC):
    """One way to run one layer on one engine."""

    engine: ClassVar[str]
    name: ClassVar[str]
    reaches: ClassVar[frozenset[Memory]] = frozenset({Memory.L1})
    # Whether the first core starts it, as it does a transfer. Else all cores run it.
    is_awaited: ClassVar[bool] = False

    def __init__(self, plain: Layer) -> None:
        self.plain = plain

    @property
    def layer(self) -> Layer:
        """What is tiled and run: `plain`, or the same loops and results from constants of another layout or size."""
        return self.plain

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

    def start_cycles(self) -> float:
        """For a stage, however many tiles it has."""
        return 0

    @abstractmethod
    def peak_rate(self) -> float:
        """Iterations per cycle. No tile goes faster."""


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
