"""Where a stage reads a buffer and also writes it, is each element read before it is replaced?

A loop's state `h = conv(conv(h))` is right as two stages. Fused, tile 0 stores rows 0 to 15 of the new `h`, and tile 1
still needs rows 14 and 15 of the old one. Few stages both read and write a buffer, so this goes element by element.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tilec.ir.schedule import Move, Schedule, Stage, Tile
from tilec.ir.view import Buffer, View
from tilec.validate.boxes import Box, Boxes, touched
from tilec.validate.events import Accesses, Trace
from tilec.validate.faults import require

_Use = tuple[Tile, Accesses]


def check_updates(schedule: Schedule, trace: Trace) -> None:
    reads: dict[tuple[Stage, Buffer], list[_Use]] = defaultdict(list)
    writes: dict[tuple[Stage, Buffer], list[_Use]] = defaultdict(list)
    for tile, listed in trace.accesses.items():
        if tile.strides is not None:
            for accesses in listed:
                (writes if accesses.writes else reads)[accesses.stage, tile.buffer].append((tile, accesses))
    for key in writes:
        if key in reads:
            _check_update(schedule, *key, reads[key], writes[key])


def _check_update(schedule: Schedule, stage: Stage, buffer: Buffer, reads: list[_Use], writes: list[_Use]) -> None:
    fault = f"{buffer.name!r} is overwritten while its stage still needs the old values"
    require(len({tile.steps for tile, _ in reads + writes}) == 1, fault)
    boxes = Boxes(stage.tiles)
    by_cores = any(accesses.actor is None for _, accesses in writes)
    needed_until = np.zeros(buffer.size, np.int64)  # A moment for each element.
    for tile, accesses in reads:
        elements = _view(schedule, tile).array(needed_until)
        over = accesses.over_for_cores if by_cores else accesses.over_for_dma
        for turn, part in _parts(tile, accesses, boxes):
            elements[part] = np.maximum(elements[part], over[turn])
    for tile, accesses in writes:
        elements = _view(schedule, tile).array(needed_until)
        for turn, part in _parts(tile, accesses, boxes):
            require(elements[part] <= accesses.starts[turn], fault)


def _view(schedule: Schedule, tile: Tile) -> View:
    offset = (tile.offset - schedule.homes[tile.buffer].offset) // tile.itemsize
    return View(tile.buffer, tuple(span.ceiling for span in tile.box), tile.strides or (), offset)


def _parts(tile: Tile, accesses: Accesses, boxes: Boxes) -> Iterator[tuple[int, tuple[slice, ...]]]:
    """Each time that the step touches `tile`: which time it is, and where."""
    step, acts = accesses.step, np.ones(boxes.tiles, bool)
    found: list[Box] = []
    if isinstance(step, Move):
        found.append(boxes.of(step.near.box))
    elif accesses.writes:
        ranges = boxes.of(step.ranges)
        found.append(touched(step.layer.outputs[step.outputs.index(tile)], ranges))
        for loop, bounds in zip(step.layer.loops, ranges):
            if loop.reduces:  # Only a sum's last piece writes the result.
                acts &= bounds.stop == loop.extent
    else:
        for operand, held in zip(step.layer.inputs, step.inputs):
            if held is tile and operand not in step.layer.outputs:  # A kernel reads an element before it writes it.
                found.append(touched(operand, boxes.of(step.ranges)))
    for box in found:
        ends = [(np.broadcast_to(start, boxes.tiles), np.broadcast_to(stop, boxes.tiles)) for start, stop in box]
        for turn, number in enumerate(accesses.numbers.tolist()):
            if acts[number]:
                yield turn, tuple(slice(start[number], stop[number]) for start, stop in ends)
