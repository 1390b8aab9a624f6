"""Turns a group's reaches into the schedule's spans, for one choice of tile sizes and loop order.

With 32 rows in tiles of 8 outside 16 channels in tiles of 4, the rows' digit is `t // 4` and the channels' `t % 4`. The
reach "row - 1 to row + 1" becomes the span `8 * (t // 4) - 1` to `8 * (t // 4) + 8`.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.graph import Loop
from tilec.ir.schedule import Digit, Span
from tilec.planner.groups import Box, Member, Reach
from tilec.planner.options import Option
from tilec.planner.scoring import Style, l2_tile_sizes


@dataclass(frozen=True)
class TileLoops:
    loops: tuple[Loop, ...]
    sizes: tuple[int, ...]
    order: tuple[int, ...]
    tiles: int  # Of the stage; L2 tiles count in these too.

    @staticmethod
    def of(option: Option) -> TileLoops:
        loops, sizes = option.group.loops, option.tiling.sizes
        tiles = prod(-(-loop.extent // size) for loop, size in zip(loops, sizes))
        return TileLoops(loops, sizes, option.tiling.style.order, tiles)

    @property
    def counts(self) -> list[int]:
        return [-(-loop.extent // size) for loop, size in zip(self.loops, self.sizes)]

    @property
    def splits_reduction(self) -> bool:
        return any(loop.reduces and count > 1 for loop, count in zip(self.loops, self.counts))

    def widened(self, style: Style) -> TileLoops:
        """The loops of the L2 tiles."""
        sizes = l2_tile_sizes(np.array(self.sizes, np.int64), np.array(self.counts, np.int64), style)
        return TileLoops(self.loops, tuple(sizes.tolist()), self.order, self.tiles)

    def box(self, box: Box) -> tuple[Span, ...]:
        digits, period, counts = {}, self.tiles, self.counts
        for loop in self.order:
            if counts[loop] > 1:
                digits[loop] = Digit(period // counts[loop], counts[loop], wraps=period < self.tiles)
                period //= counts[loop]
        return tuple(self._span(reach, digits) for reach in box)

    def _span(self, reach: Reach, digits: dict[int, Digit]) -> Span:
        access = reach.access
        within = [factor * (self.sizes[loop] - 1) for loop, factor in access.terms]
        return Span(
            tuple((digits[loop], factor * self.sizes[loop]) for loop, factor in access.terms if loop in digits),
            access.first + sum(min(travel, 0) for travel in within),
            access.last + sum(max(travel, 0) for travel in within),
            reach.floor,
            reach.ceiling,
            access.divisor,
        )

    def period(self, box: tuple[Span, ...]) -> int:
        """For how many tiles in a row `box` stays the same."""
        return min((digit.period for span in box for digit, _ in span.terms), default=self.tiles)

    def extents(self, member: Member) -> list[Array]:
        """Of its largest call, as a method takes them."""
        return [np.array([span.max_extent]) for span in self.box(member.box)]

    def scratch_bytes(self, part: Member) -> int:
        return int(part.method.scratch_bytes(self.extents(part)).max()) if part.method else 0
