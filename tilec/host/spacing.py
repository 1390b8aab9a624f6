"""Moves each block of memory that a run touches to the start of a cache line, and drops the others.

The chip's blocks are aligned to words, so most of the host's vectors would straddle two lines. Blocks that were apart
stay apart, and those that started together still do. With several lanes, a block that changes has a copy for each.
"""

import heapq
from collections import defaultdict
from dataclasses import replace

from tilec.host.rewriting import Body, conditions_in, in_lines, steps_of, tiles_of, with_steps, with_tiles
from tilec.ir.memories import Memory
from tilec.ir.schedule import Home, Rerun, Schedule, Tile
from tilec.ir.view import Buffer, Counter

LANE = Counter(0)  # Which of the samples that run together. The program sets its limit.
_SHARED = (Memory.WEIGHTS, Memory.WEIGHT_MEMORY)
_Block = tuple[int, int, int]  # Its start and its end, and the bytes that it takes from now on.


def spaced(schedule: Schedule, lanes: int = 1) -> Schedule:
    return _Spacer(schedule, lanes).schedule()


def lane_bytes(buffer: Buffer) -> int:
    """From one lane's copy of a whole buffer to the next."""
    return in_lines(buffer.nbytes)


class _Spacer:
    def __init__(self, schedule: Schedule, lanes: int) -> None:
        self._old, self._lanes, graph = schedule, lanes, schedule.graph
        tiles = [tile for stage in schedule.stages for step in steps_of(stage) for tile in tiles_of(step)]
        tiles += conditions_in(schedule.body)
        whole = [port.buffer for port in graph.input_ports] + graph.output_buffers
        self._homes = {x: schedule.homes[x] for x in whole + [x.buffer for x in tiles if x.strides is not None]}
        blocks: dict[Memory, set[_Block]] = defaultdict(set)
        for buffer, home in self._homes.items():
            copies = lanes if self._has_lanes(buffer, home.memory) else 1
            blocks[home.memory].add((home.offset, home.offset + buffer.nbytes, copies * lane_bytes(buffer)))
        for tile in (tile for tile in tiles if tile.strides is None):
            size = (1 if tile.memory in _SHARED else lanes) * tile.slots * in_lines(tile.slot_bytes)
            blocks[tile.memory].add((tile.offset, tile.offset + tile.slots * tile.slot_bytes, size))
        self._starts = {memory: _new_starts(blocks[memory]) for memory in Memory}
        self._sizes = {
            memory: max((self._starts[memory][start] + size for start, _, size in blocks[memory]), default=0)
            for memory in Memory
        }

    def _has_lanes(self, buffer: Buffer, memory: Memory) -> bool:
        return memory not in _SHARED and not buffer.is_constant

    def schedule(self) -> Schedule:
        body = self._with_conditions(with_steps(self._old.body, lambda step: with_tiles(step, self._moved)))
        homes = {x: Home(home.memory, self._starts[home.memory][home.offset]) for x, home in self._homes.items()}
        return replace(self._old, body=body, homes=homes, sizes=self._sizes)

    def _with_conditions(self, body: Body) -> Body:
        return tuple(
            replace(x, condition=x.condition and self._moved(x.condition), body=self._with_conditions(x.body))
            if isinstance(x, Rerun)
            else x
            for x in body
        )

    def _moved(self, tile: Tile) -> Tile:
        starts = self._starts[tile.memory]
        if tile.strides is None:
            tile = replace(tile, offset=starts[tile.offset], slot_bytes=in_lines(tile.slot_bytes))
            apart = 0 if tile.memory in _SHARED else tile.slots * tile.slot_bytes
        else:
            start = self._homes[tile.buffer].offset
            tile = replace(tile, offset=tile.offset - start + starts[start])
            apart = lane_bytes(tile.buffer) if self._has_lanes(tile.buffer, tile.memory) else 0
        return replace(tile, steps=(*tile.steps, (LANE, apart // tile.itemsize))) if self._lanes > 1 and apart else tile


def _new_starts(blocks: set[_Block]) -> dict[int, int]:
    """For each old start: just behind every block that ended before it."""
    starts: dict[int, int] = {}
    open_blocks: list[tuple[int, int]] = []  # The old end and the new.
    floor = 0
    for start, end, size in sorted(blocks):
        while open_blocks and open_blocks[0][0] <= start:
            floor = max(floor, heapq.heappop(open_blocks)[1])
        heapq.heappush(open_blocks, (end, starts.setdefault(start, floor) + size))
    return starts
