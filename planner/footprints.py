"""Tile extents, bytes and transfer times, for many tile sizes at once. Each array has one item per candidate.

Cut 32 rows into tiles of [8, 16, 32]. That is [4, 2, 1] tiles, and a 3x3 window with padding 1 needs at most
[10, 18, 32] rows of its input for each, or [9.5, 17, 32] on average.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.target import Link
from tilec.ir.transfers import commands_for
from tilec.planner.groups import Box, Reach, Stream


@dataclass(frozen=True)
class StreamCost:
    """Of moving one tile."""

    full_bytes: Array
    mean_bytes: Array
    cycles: Array
    issue_cycles: Array


class Footprints:
    def __init__(self, extents: Sequence[int], sizes: Array) -> None:
        """`sizes` has one row per loop."""
        self.sizes = sizes
        self.counts = -(-np.array(extents, np.int64)[:, None] // sizes)
        self.ones = np.ones(sizes.shape[1], np.int64)
        self.tiles = self.counts.prod(axis=0)
        self._axes: dict[Reach, tuple[Array, Array]] = {}
        self._blocks: dict[tuple[frozenset[int], tuple[int, ...]], Array] = {}

    def axis(self, reach: Reach) -> tuple[Array, Array]:
        """The largest and the mean extent of a tile."""
        if reach not in self._axes:
            access, limit = reach.access, reach.ceiling - reach.floor
            width, low, high, count = self.ones * (access.last - access.first), access.first, access.last, self.ones
            for loop, factor in access.terms:
                width = width + abs(factor) * (self.sizes[loop] - 1)
                travel = factor * (self.sizes[loop] * self.counts[loop] - 1)
                low, high, count = low + np.minimum(travel, 0), high + np.maximum(travel, 0), count * self.counts[loop]
            width = -(-width // access.divisor) + 1
            clipped = np.maximum(reach.floor - low // access.divisor, 0)
            clipped = clipped + np.maximum(high // access.divisor + 1 - reach.ceiling, 0)
            largest = np.minimum(width, limit)
            self._axes[reach] = largest, np.clip(width - clipped / count, np.minimum(largest, 1), largest)
        return self._axes[reach]

    def extents(self, box: Box) -> list[Array]:
        return [self.axis(reach)[0] for reach in box]

    def elements(self, box: Box) -> Array:
        return prod(self.extents(box), start=self.ones)

    def blocks(self, box: Box, order: tuple[int, ...]) -> Array:
        """How often `box` changes while the tile loops run in `order`. It stays put in loops inside all of its own."""
        loops = frozenset(loop for reach in box for loop, _ in reach.access.terms)
        if (loops, order) not in self._blocks:
            blocks, outer = self.ones, self.ones
            for loop in order:
                outer = outer * self.counts[loop]
                if loop in loops:
                    blocks = np.where(self.counts[loop] > 1, outer, blocks)
            self._blocks[loops, order] = blocks
        return self._blocks[loops, order]

    def transfer(self, stream: Stream, link: Link) -> StreamCost:
        itemsize = stream.buffer.dtype.itemsize
        row, rows, follows, run = self.ones, self.ones, self.ones, self.ones * 0  # Run 0 is the row, run 1 the rows.
        row_stride = self.ones * 0
        for reach, stride in zip(stream.box[::-1], stream.view.strides[::-1]):
            extent = self.axis(reach)[0]
            run = run + ((extent > 1) & (follows != stride))
            row_stride = np.where((run == 1) & (rows == 1), stride, row_stride)
            follows = np.where(extent > 1, extent * stride, follows)
            row, rows = np.where(run == 0, row * extent, row), np.where(run == 1, rows * extent, rows)
        full = self.elements(stream.box) * itemsize
        mean = prod((self.axis(reach)[1] for reach in stream.box), start=self.ones) * itemsize
        row = np.maximum(row * itemsize, 1)
        planes = full / (row * np.maximum(rows, 1))
        commands = commands_for(row, rows, row_stride * itemsize, link) * planes
        streaming, strided_rows = mean / link.bytes_per_cycle, np.where(rows > 1, mean / row, 0)
        if stream.inbound:
            cycles = np.maximum(streaming, strided_rows * link.row_in_cycles)
        else:
            cycles = np.maximum(streaming, strided_rows) + strided_rows * link.row_out_cycles
        cycles = cycles + commands * link.command_cycles
        stalled = cycles * np.maximum(1 - link.queue_depth / np.maximum(commands, 1), 0)
        issue = np.maximum(commands * link.issue_cycles, stalled)
        return StreamCost(full, mean, np.maximum(cycles, issue), issue)
