"""At every tile: is each box inside its memory, and does it hold what its users read?"""

from math import prod
from typing import Any

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.errors import ScheduleError
from tilec.ir.graph import Operand
from tilec.ir.schedule import Call, Memory, Move, Schedule, Span, Stage, Tile

Bounds = tuple[Array, Array]


def require(holds: Any, fault: str) -> None:
    if not (holds if isinstance(holds, bool) else holds.all()):
        raise ScheduleError(f"the schedule is invalid: {fault}")


def check_geometry(schedule: Schedule, stage: Stage) -> None:
    checker = _Checker(schedule, stage)
    for step in stage.prologue + stage.body + stage.epilogue:
        if isinstance(step, Move):
            checker.move(step)
        elif isinstance(step, Call):
            checker.call(step)
    last = stage.calls[-1]
    done = prod((stop - start for start, stop in map(checker.bounds, last.ranges)), start=np.ones(stage.tiles, int))
    require(int(done.sum()) == prod(loop.extent for loop in last.layer.loops), f"the tiles do not cover {last.name}")


class _Checker:
    def __init__(self, schedule: Schedule, stage: Stage) -> None:
        self._schedule, self._t = schedule, np.arange(stage.tiles)
        self._bounds: dict[Span, Bounds] = {}
        self._checked: set[Tile] = set()

    def bounds(self, span: Span) -> Bounds:
        """The start and stop for every tile; one of each if the span never moves."""
        if span not in self._bounds:
            moved = sum((self._t // digit.period % digit.count * n for digit, n in span.terms), np.zeros(1, np.int64))
            start = np.maximum((moved + span.first) // span.divisor, span.floor)
            stop = np.minimum((moved + span.last) // span.divisor + 1, span.ceiling)
            self._bounds[span] = start, np.maximum(stop, start)
        return self._bounds[span]

    def tile(self, tile: Tile) -> None:
        if tile in self._checked:
            return
        self._checked.add(tile)
        name, extents = f"a tile of {tile.buffer.name!r}", [stop - start for start, stop in map(self.bounds, tile.box)]
        require(tile.offset % tile.itemsize == 0 and tile.slot_bytes % tile.itemsize == 0, f"{name} is misaligned")
        if tile.strides is None:
            require(prod(extents, start=np.int64(tile.itemsize)) <= tile.slot_bytes, f"{name} overflows its slot")
            periods = [digit.period for span in tile.box for digit, _ in span.terms]
            require(all(period % tile.period == 0 for period in periods), f"{name} moves while it is held")
            low, high, floor, ceiling = 0, tile.slots * tile.slot_bytes, 0, self._schedule.sizes[tile.memory]
        else:
            home = self._schedule.homes[tile.buffer]
            require(home.memory == tile.memory, f"{name} is not in its buffer's memory")
            reaches = [(span.ceiling - 1) * stride for span, stride in zip(tile.box, tile.strides)]
            reaches += [(counter.limit - 1) * stride for counter, stride in tile.steps]
            low = sum(min(reach, 0) for reach in reaches) * tile.itemsize
            high = (sum(max(reach, 0) for reach in reaches) + 1) * tile.itemsize if tile.buffer.size else 0
            floor, ceiling = home.offset, home.offset + tile.buffer.nbytes
        require(floor <= tile.offset + low and tile.offset + high <= ceiling, f"{name} lies outside its memory")

    def move(self, move: Move) -> None:
        link = self._schedule.target.l3_dma if move.far.memory == Memory.L3 else self._schedule.target.dma
        name = f"a transfer of {move.near.buffer.name!r}"
        require(move.max_bytes <= link.max_bytes, f"{name} has commands longer than {link.max_bytes} bytes")
        require(move.max_row_bytes <= link.max_row_bytes, f"{name} has rows longer than {link.max_row_bytes} bytes")
        require((move.near.memory == Memory.L2) == (move.far.memory == Memory.L3), f"{name} skips a level")
        self.tile(move.near)
        self.tile(move.far)
        self._inside(list(map(self.bounds, move.near.box)), move.far, f"{name} leaves its source or destination")

    def call(self, call: Call) -> None:
        ranges = list(map(self.bounds, call.ranges))
        for loop, (start, stop) in zip(call.layer.loops, ranges):
            require((start == stop) | ((start >= 0) & (stop <= loop.extent)), f"{call.name} runs past its loops")
            whole = (stop - start == loop.extent).all()
            require(bool(whole or call.partial or not loop.reduces), f"{call.name} has nowhere to keep partial sums")
        for operand, tile in zip(call.layer.inputs + call.layer.outputs, call.inputs + call.outputs):
            self.tile(tile)
            require(tile.buffer is operand.buffer and tile.memory != Memory.L3, f"{call.name} cannot reach an operand")
            fault = f"a tile of {operand.buffer.name!r} lacks part of what {call.name} uses"
            self._inside(_touched(operand, ranges) + ranges, tile, fault)
        for area in (call.partial, call.scratch):
            if area:
                self.tile(area)
        if call.partial:
            self._inside(ranges, call.partial, f"the partial sums of {call.name} do not fit")

    def _inside(self, needed: list[Bounds], tile: Tile, fault: str) -> None:
        """`needed` may go on past the tile's axes; where any of it is empty, nothing is touched."""
        empty: Any = np.False_
        for start, stop in needed:
            empty = empty | (stop <= start)
        for (start, stop), (low, high) in zip(needed, map(self.bounds, tile.box)):
            require(empty | ((low <= start) & (stop <= high)), fault)


def _touched(operand: Operand, ranges: list[Bounds]) -> list[Bounds]:
    touched = []
    for access, extent in zip(operand.accesses, operand.view.shape):
        low, high = np.array([access.first]), np.array([access.last])
        for loop, factor in access.terms:
            ends = ranges[loop][0] * factor, (ranges[loop][1] - 1) * factor
            low, high = low + np.minimum(*ends), high + np.maximum(*ends)
        touched.append((np.maximum(low // access.divisor, 0), np.minimum(high // access.divisor + 1, extent)))
    return touched
