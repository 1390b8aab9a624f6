"""The one schedule that the host executes and the C emitter prints.

A stage is a rolled loop over the tile number `t`. Positions and addresses are expressions of `t`, so neither code nor
tables grow with the tile count. A double-buffered layer is

    prologue   load tile 0
    body       wait; barrier; store tile t-1; load tile t+1; compute tile t
    epilogue   wait; barrier; store the last tile; wait

All cores walk the same steps. The first one alone starts and awaits transfers, and an accelerator's calls.
An accelerator works one tile ahead, so that the cores can finish its last one meanwhile:

    prologue   load tile 0; wait; barrier; start tile 0; load tile 1
    body       wait; barrier; start tile t+1; await tile t; barrier; store tile t-1; load tile t+2; finish tile t
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

from tilec.ir.arithmetic import equal, maximum, minimum, remainder
from tilec.ir.dtypes import BOOL
from tilec.ir.engine import Chain, Method
from tilec.ir.expr import Expr, const, variable
from tilec.ir.graph import Graph, Layer
from tilec.ir.memories import Channel, Memory
from tilec.ir.target import Target
from tilec.ir.view import Buffer, Counter, Shape

TILE = variable("t")


@dataclass(frozen=True)
class Digit:
    """One loop's tile index: `t // period % count`. The outermost digit never wraps."""

    period: int
    count: int
    wraps: bool = True

    def at(self, t: Expr) -> Expr:
        return remainder(t / self.period, self.count) if self.wraps else t / self.period


@dataclass(frozen=True)
class Span:
    """A range that moves with the tile: `(s + first) // divisor` to `(s + last) // divisor`, where `s` sums
    `coefficient * digit`. It is clamped to `floor` and `ceiling`, which makes the edge tiles."""

    terms: tuple[tuple[Digit, int], ...]
    first: int
    last: int
    floor: int
    ceiling: int
    divisor: int = 1

    @staticmethod
    def whole(extent: int) -> Span:
        return Span((), 0, extent - 1, 0, extent)

    def _sum(self, t: Expr) -> Expr:
        return sum((digit.at(t) * coefficient for digit, coefficient in self.terms), const(0))

    @cached_property
    def _extremes(self) -> tuple[int, int]:
        reaches = [coefficient * (digit.count - 1) for digit, coefficient in self.terms]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)

    @property
    def clipped_below(self) -> bool:
        return (self._extremes[0] + self.first) // self.divisor < self.floor

    @property
    def clipped_above(self) -> bool:
        return (self._extremes[1] + self.last) // self.divisor >= self.ceiling

    def start(self, t: Expr) -> Expr:
        start = (self._sum(t) + self.first) // self.divisor
        return maximum(start, self.floor) if self.clipped_below else start

    def extent(self, t: Expr) -> Expr:
        """Zero for a tile that lies wholly in the padding."""
        low, high = self._extremes
        if self.divisor == 1 and not self.clipped_below:
            extent = const(self.last - self.first + 1)
            if self.clipped_above:
                extent = minimum(self.ceiling - self.first - self._sum(t), extent)
        else:
            stop = (self._sum(t) + self.last) // self.divisor + 1
            extent = (minimum(stop, self.ceiling) if self.clipped_above else stop) - self.start(t)
        may_vanish = (low + self.last) // self.divisor < self.floor or (
            high + self.first
        ) // self.divisor >= self.ceiling
        return maximum(extent, 0) if may_vanish or self.ceiling <= self.floor else extent

    @property
    def max_extent(self) -> int:
        if not self.terms:
            return int(self.extent(TILE).value)
        return max(min(-((self.first - self.last) // self.divisor) + 1, self.ceiling - self.floor), 0)


@lru_cache(maxsize=256)
def _packed_strides(box: tuple[Span, ...], itemsize: int, t: Expr) -> tuple[Expr, ...]:
    strides = [const(itemsize)]
    for span in reversed(box):
        strides.insert(0, strides[0] * span.extent(t))
    return tuple(strides[1:])


@dataclass(frozen=True, eq=False)
class Tile:
    """The part `box` of an operand, in memory.

    With `strides` it is the operand at home, inside its buffer. Without, it is a packed copy that changes every
    `period` tiles and rotates through `slots` places, each `slot_bytes` long.
    """

    buffer: Buffer
    memory: Memory
    offset: int
    box: tuple[Span, ...]
    strides: Shape | None = None
    steps: tuple[tuple[Counter, int], ...] = ()
    period: int = 1
    slots: int = 1
    slot_bytes: int = 0

    @property
    def itemsize(self) -> int:
        return self.buffer.dtype.itemsize

    def stride_bytes(self, t: Expr) -> list[Expr]:
        if self.strides is not None:
            return [const(stride * self.itemsize) for stride in self.strides]
        return list(_packed_strides(self.box, self.itemsize, t))

    def address(self, t: Expr, position: Sequence[Expr] | None = None) -> Expr:
        """The offset in `memory` of the element at `position`; by default, of the tile's first."""
        address = remainder(t / self.period, self.slots) * self.slot_bytes if self.slots > 1 else const(0)
        for counter, stride in self.steps:
            address = address + variable(counter) * (stride * self.itemsize)
        for place, span, step in zip(position or (), self.box, self.stride_bytes(t)):
            address = address + (place - span.start(t)) * step
        return address + self.offset


@dataclass(frozen=True)
class Trigger:
    """A step acts on tile `t + shift`, if that exists and leaves `phase` when divided by `period`."""

    shift: int = 0
    period: int = 1
    phase: int = 0
    first_step: Counter | None = None  # Then it acts only in that loop's first step.

    def fires(self, t: Expr, tiles: int) -> Expr:
        tile = t + self.shift
        fires = equal(remainder(tile, self.period), self.phase) if self.period > 1 else const(True, BOOL)
        if self.shift:
            fires = fires & (tile < tiles if self.shift > 0 else tile >= 0)
        return fires & equal(variable(self.first_step), 0) if self.first_step else fires


@dataclass(frozen=True)
class Move:
    """Start copying `near`'s box from or to `far`, in commands of at most `max_bytes`."""

    near: Tile
    far: Tile
    inbound: bool
    channel: Channel
    max_bytes: int
    max_row_bytes: int
    max_stride_bytes: int
    trigger: Trigger = Trigger()
    for_next_stage: bool = False  # Then it copies that stage's tile 0.

    def tile_number(self, t: Expr) -> Expr:
        return const(0) if self.for_next_stage else t + self.trigger.shift


@dataclass(frozen=True)
class Begin:
    """The DMA's commands join this channel, until another is begun."""

    channel: Channel
    trigger: Trigger = Trigger()


@dataclass(frozen=True)
class Wait:
    channel: Channel
    trigger: Trigger = Trigger()


@dataclass(frozen=True)
class Barrier:
    trigger: Trigger = Trigger()


@dataclass(frozen=True)
class Call:
    """Run `layer`'s loops over `ranges`. A split reduction keeps its running totals in `partial`.

    All cores make the call, and it is over at their next barrier. If its method `is_awaited`, the first core only
    starts it, and it is over at the next Await.
    """

    name: str
    method: Method
    layer: Layer
    ranges: tuple[Span, ...]
    inputs: tuple[Tile, ...]
    outputs: tuple[Tile, ...]
    partial: Tile | None = None
    scratch: Tile | None = None
    trigger: Trigger = Trigger()
    chain: Chain | None = None  # That its method is a part of.

    @property
    def whole(self) -> Method:
        """The method of the graph's layer."""
        return self.chain or self.method


@dataclass(frozen=True)
class Await:
    """Until the calls that were started on this method's engine are done."""

    method: Method
    trigger: Trigger = Trigger()
    but_latest: bool = False  # The one that was started last may go on.


Step: TypeAlias = Begin | Move | Wait | Barrier | Call | Await


@dataclass(frozen=True, eq=False)
class Stage:
    """`prologue` runs with `t = 0`, `body` for each `t` below `tiles`, and `epilogue` with the last `t`."""

    tiles: int
    prologue: tuple[Step, ...]
    body: tuple[Step, ...]
    epilogue: tuple[Step, ...]

    @property
    def calls(self) -> list[Call]:
        return [step for step in self.body if isinstance(step, Call)]

    @property
    def last_calls(self) -> list[Call]:
        """One for each of the graph's layers."""
        return [call for call in self.calls if call.method is call.whole.parts[-1]]

    @property
    def parts(self) -> list[tuple[tuple[Step, ...], range]]:
        """Each list of steps with the values of `t` that it runs for."""
        last = self.tiles - 1
        return [(self.prologue, range(1)), (self.body, range(self.tiles)), (self.epilogue, range(last, self.tiles))]


@dataclass(frozen=True)
class ReadFlag:
    """Every core reads a Rerun's condition."""


@dataclass(frozen=True, eq=False)
class Rerun:
    """Runs `body` up to `counter.limit` times, while the byte at `condition` in L2 is not 0.

    With a `position`, `condition` is the int32 that this counter takes, as in a Repeat.
    """

    counter: Counter
    condition: Tile | None
    body: tuple[Stage | Rerun, ...]
    head: tuple[Barrier | ReadFlag, ...] = ()  # Before each run.
    position: Counter | None = None


@dataclass(frozen=True)
class Home:
    memory: Memory
    offset: int


@dataclass(frozen=True, eq=False)
class Schedule:
    graph: Graph
    target: Target
    body: tuple[Stage | Rerun, ...]
    homes: dict[Buffer, Home]  # Of each buffer that exists as a whole.
    sizes: dict[Memory, int]

    @cached_property
    def stages(self) -> list[Stage]:
        return [stage for stage, _ in stages_in(self.body)]


def stages_in(body: Sequence[Stage | Rerun], runs: int = 1) -> Iterator[tuple[Stage, int]]:
    """Each stage with the most times that it can run."""
    for item in body:
        if isinstance(item, Rerun):
            yield from stages_in(item.body, runs * item.counter.limit)
        else:
            yield item, runs
