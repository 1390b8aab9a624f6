"""At every tile: is each box inside its memory, and does it hold what its users read?

If a call computes rows 16 to 31 of a 3x3 convolution, its input tile must hold rows 15 to 32. Those 18 rows must fit
the tile's slot, and lie within the tile that they are copied from.
"""

from collections.abc import Sequence

import numpy as np

from tilec.ir.graph import Nest
from tilec.ir.memories import PATHS, Memory
from tilec.ir.schedule import Call, Move, Schedule, Stage, Tile
from tilec.validate.boxes import Bounds, Box, Boxes, touched, volume
from tilec.validate.faults import require


def check_geometry(schedule: Schedule, stage: Stage, moves: Sequence[Move], boxes: Boxes) -> None:
    for step in stage.prologue + stage.body + stage.epilogue:
        require(0 <= step.trigger.phase < step.trigger.period, "a step's phase is outside its period")
    checker = _Checker(schedule, boxes)
    for move in moves:
        checker.move(move)
    for call in stage.calls:
        checker.call(call)


class _Checker:
    def __init__(self, schedule: Schedule, boxes: Boxes) -> None:
        self._schedule, self._boxes = schedule, boxes
        self._tiles: set[Tile] = set()  # Those already checked.
        self._pairs: set[tuple[Tile, Tile]] = set()

    def _tile(self, tile: Tile) -> None:
        """A tile at home needs no more than to be its operand's view, which `routes` checks."""
        if tile in self._tiles:
            return
        self._tiles.add(tile)
        name = f"a tile of {tile.buffer.name!r}"
        require(tile.offset % tile.itemsize == 0 and tile.slot_bytes % tile.itemsize == 0, f"{name} is misaligned")
        if tile.strides is not None:
            return
        require(volume(self._boxes.of(tile.box)) * tile.itemsize <= tile.slot_bytes, f"{name} overflows its slot")
        require(tile.slots >= 1 and not tile.steps, f"{name} is not in its slots")
        for span in tile.box:
            for digit, _ in span.terms:
                require(digit.period % tile.period == 0, f"{name} moves while it is held")
        end = tile.offset + tile.slots * tile.slot_bytes
        require(tile.offset >= 0 and end <= self._schedule.sizes[tile.memory], f"{name} lies outside its memory")

    def move(self, move: Move) -> None:
        near, far, target = move.near, move.far, self._schedule.target
        name = f"a transfer of {near.buffer.name!r}"
        require(far.memory in PATHS and PATHS[far.memory].near == near.memory, f"{name} skips a level")
        require(move.channel in PATHS[far.memory].channels, f"{name} is on another link's channel")
        link = target.link_from(far.memory)
        require(move.max_bytes <= link.max_bytes, f"{name} has commands longer than {link.max_bytes} bytes")
        require(move.max_row_bytes <= link.max_row_bytes, f"{name} has rows longer than {link.max_row_bytes} bytes")
        require(move.max_stride_bytes <= link.max_stride_bytes, f"{name} has strides over {link.max_stride_bytes}")
        require(near.strides is None, f"{name} is not packed on its near side")
        if (near, far) not in self._pairs:
            self._pairs.add((near, far))
            self._tile(near)
            self._tile(far)
            box = self._boxes.of(near.box)
            self._inside(box, far, f"{name} leaves its source or destination")

    def call(self, call: Call) -> None:
        layer, ranges = call.layer, self._boxes.of(call.ranges)
        for loop, (start, stop) in zip(layer.loops, ranges):
            require((start == stop) | ((start >= 0) & (stop <= loop.extent)), f"{call.name} runs past its loops")
            if loop.reduces and call.partial is None:
                require(stop - start == loop.extent, f"{call.name} has nowhere to keep partial sums")
        for operand, tile in zip(layer.inputs + layer.outputs, call.inputs + call.outputs):
            self._tile(tile)
            require(tile.memory in call.method.memories_of(operand), f"{call.name} cannot reach an operand")
            needed = touched(operand, ranges)
            fault = f"a tile of {operand.buffer.name!r} lacks part of what {call.name} uses"
            self._inside(needed, tile, fault, ranges)
        for area in (call.partial, call.scratch):
            if area:
                require(area.memory == Memory.L1 and area.strides is None, f"{call.name} has working space outside L1")
                self._tile(area)
        self._method(call, ranges)
        if call.partial and isinstance(layer, Nest) and layer.term is not None:
            fault = f"the partial sums of {call.name} do not fit"
            require(call.partial.itemsize >= layer.term.dtype.itemsize, fault)
            parallel = [bounds for loop, bounds in zip(layer.loops, ranges) if not loop.reduces]
            self._inside(parallel, call.partial, fault, ranges)

    def _method(self, call: Call, ranges: Box) -> None:
        """A kernel lays its scratch out for the largest tile."""
        largest = [(stop - start).max(keepdims=True) for start, stop in ranges]
        for rule in call.method.tile_rules(largest):
            require(rule.holds, f"{call.method.name} declines {call.name}: {rule.otherwise}")
        for loop in call.method.aligned_loops:
            start, stop = ranges[loop]
            is_aligned = (start % largest[loop] == 0) & (
                stop == np.minimum(start + largest[loop], call.layer.loops[loop].extent)
            )
            require(is_aligned, f"the tiles of {call.name} are not aligned")
        scratch_bytes = call.scratch.slot_bytes if call.scratch else 0
        require(call.method.scratch_bytes(largest) <= scratch_bytes, f"{call.name} has too little scratch")

    def _inside(self, needed: Box, tile: Tile, fault: str, ranges: Sequence[Bounds] = ()) -> None:
        """Where the box is empty, or the call's `ranges` are, nothing is needed."""
        require(len(needed) == len(tile.box), fault)
        for part, held in zip(needed, self._boxes.of(tile.box)):
            inside = (held.start <= part.start) & (part.stop <= held.stop)
            if not inside.all():
                require(inside | (volume(needed) == 0) | (volume(list(ranges)) == 0), fault)
