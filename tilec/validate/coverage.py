"""Is everything computed, exactly once, and is nothing else passed off as a result?

A layer of 40 rows and 8 columns, in tiles of 16 by 4, cuts its rows into three pieces and its columns into two. The
pieces of each loop must follow each other without a gap, and the calls must take each of the six pairs once. Six calls
of the right sizes are not enough: they could all start at row 0.

A fused producer may compute a row twice or never. It must fill its tile, which `geometry` knows to hold all that the
consumers read.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.schedule import Call, Stage, Trigger
from tilec.validate.boxes import Boxes, touched, volume
from tilec.validate.faults import require
from tilec.validate.routes import Route


def check_coverage(stage: Stage, result_routes: Sequence[Route], boxes: Boxes) -> None:
    for call in stage.calls:
        require(call.trigger.shift in (0, 1), f"{call.name} is called for another tile than this one or the next")
    # The calls that are one tile ahead have their first tile before the loop.
    first_calls = [replace(call, trigger=replace(call.trigger, shift=0)) for call in stage.calls if call.trigger.shift]
    outside = [step for step in stage.prologue if isinstance(step, Call)]
    require(len(outside) <= len(first_calls), "a layer is called outside its stage's tile loop")
    require(outside == first_calls, "a layer is called for another tile, and never for its first")
    *producers, last = stage.calls
    for call in producers:
        _check_producer(call, boxes)
    _check_iterations(last, boxes)
    for operand, route in zip(last.layer.outputs, result_routes):
        # Each element is in one of the copies. If they held more, a store would put stale bytes over a result.
        for tile in route[:-1]:
            held = boxes.when(Trigger(period=tile.period), volume(boxes.of(tile.box))).sum()
            require(held == operand.view.size, f"the tiles of {tile.buffer.name!r} store more than was computed")


def _check_producer(call: Call, boxes: Boxes) -> None:
    ranges = boxes.of(call.ranges)
    for loop, (start, stop) in zip(call.layer.loops, ranges):
        if loop.reduces:
            require(stop - start == loop.extent, f"{call.name} is fused, but does not finish its sums")
    for operand, tile in zip(call.layer.outputs, call.outputs):
        computed, held = volume(touched(operand, ranges)), volume(boxes.of(tile.box))
        require(computed == held, f"{call.name} computes only part of its fused tile")


def _check_iterations(call: Call, boxes: Boxes) -> None:
    fault = f"the tiles do not cover {call.name} exactly once"
    # Each call's place among the pieces of the parallel loops and of the reductions, and how many places there are.
    places = {reduces: boxes.when(call.trigger, np.zeros(1, np.int64)) for reduces in (False, True)}
    counts = {False: 1, True: 1}
    calls = places[False].size
    require(calls > 0, fault)
    for loop, (start, stop) in zip(call.layer.loops, boxes.of(call.ranges)):
        if start.size == 1:
            require(stop - start == loop.extent, fault)
            continue
        piece, pieces = _pieces(boxes.when(call.trigger, start), boxes.when(call.trigger, stop), loop.extent, fault)
        places[loop.reduces] = places[loop.reduces] * pieces + piece
        counts[loop.reduces] *= pieces
    require(calls == counts[False] * counts[True], fault)
    require(np.bincount(places[False] * counts[True] + places[True]) == 1, fault)

    # There is one place for running totals. A kernel clears it at a sum's first piece, and uses it up at the last.
    results, terms = places[False].reshape(-1, counts[True]), places[True].reshape(-1, counts[True])
    require(results == results[:, :1], f"{call.name} starts a sum before it has finished another")
    in_order = (terms[:, 0] == 0) & (terms[:, -1] == counts[True] - 1)
    require(in_order, f"{call.name} does not take its sums from their first piece to their last")


def _pieces(start: Array, stop: Array, extent: int, fault: str) -> tuple[Array, int]:
    """Which piece of a loop each call takes, and how many pieces there are."""
    require(start.min() == 0, fault)
    is_cut = np.bincount(start) > 0
    cuts, piece = np.flatnonzero(is_cut), (is_cut.cumsum() - 1)[start]
    require(stop == np.append(cuts[1:], extent)[piece], fault)
    return piece, cuts.size
