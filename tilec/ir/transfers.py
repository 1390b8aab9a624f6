"""How a Move becomes DMA commands: nested loops around one 2-D copy whose near side is contiguous."""

from dataclasses import dataclass

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.expr import Expr, const
from tilec.ir.memories import Memory
from tilec.ir.schedule import TILE, Move, Stage
from tilec.ir.target import Link


@dataclass(frozen=True)
class Transfer:
    near: Expr  # Offsets in their memories.
    far: Expr
    row_bytes: Expr
    rows: Expr
    stride: Expr  # Between rows on the far side.
    planes: tuple[tuple[Expr, Expr], ...]  # The count and far stride of each loop around it, outermost first.


def transfer(move: Move, t: Expr) -> Transfer:
    tile = move.tile_number(t)
    near, far = move.near, move.far
    runs = [(const(near.itemsize), const(1))]  # (count, stride) of each run of axes that step as one, innermost first.
    follows = const(near.itemsize)  # The stride that would continue the last run.
    for span, stride in reversed(list(zip(near.box, far.stride_bytes(tile)))):
        extent = span.extent(tile)
        if extent.equals(1):
            continue
        if stride is follows:
            runs[-1] = (runs[-1][0] * extent, runs[-1][1])
        else:
            runs.append((extent, stride))
        follows = stride * extent
    rows, stride = runs[1] if len(runs) > 1 else (const(1), const(0))
    source = far.address(tile, [span.start(tile) for span in near.box])
    return Transfer(near.address(tile), source, runs[0][0], rows, stride, tuple(reversed(runs[2:])))


def commands_for(row_bytes: Array, rows: Array, stride: Array, limits: Link | Move) -> Array:
    """Legal commands for one 2-D copy: as many whole rows as fit in each, or else each row on its own."""
    max_bytes = limits.max_bytes
    by_row = (rows == 1) | (row_bytes > min(max_bytes, limits.max_row_bytes)) | (stride > limits.max_stride_bytes)
    rows_per_command = np.maximum(max_bytes // np.maximum(row_bytes, 1), 1)
    pieces, batches = rows * -(-row_bytes // max_bytes), -(-rows // rows_per_command) * (row_bytes > 0)
    return np.asarray(np.where(by_row, pieces, batches))


def over_tiles(expr: Expr, tiles: Array) -> Array:
    """`expr` for each tile number, with every loop counter at 0."""
    value = expr.value if expr.is_constant else expr.evaluate(lambda part, _: tiles if part is TILE else 0)
    return np.full(tiles.shape, value, np.int64)


@dataclass(frozen=True)
class Traffic:
    dma_bytes: int = 0
    dma_commands: int = 0
    l3_bytes: int = 0


def stage_traffic(stage: Stage, runs: int) -> tuple[Traffic, Traffic]:
    """What `stage` moves for itself in so many runs, and what it prefetches for the next."""
    totals = np.zeros((2, 3), np.int64)
    for steps, numbers in stage.parts:
        for move in (step for step in steps if isinstance(step, Move)):
            tiles = np.arange(numbers.start, numbers.stop)
            tiles = tiles[over_tiles(move.trigger.fires(TILE, stage.tiles), tiles) != 0]
            copy = transfer(move, TILE if len(numbers) > 1 else const(numbers[0]))  # As the back ends do.
            row_bytes, rows = over_tiles(copy.row_bytes, tiles), over_tiles(copy.rows, tiles)
            planes = np.prod([over_tiles(count, tiles) for count, _ in copy.planes], axis=0, dtype=np.int64)
            planes = planes * (runs // move.trigger.first_step.limit if move.trigger.first_step else runs)
            moved = (row_bytes * rows * planes).sum()
            commands = (commands_for(row_bytes, rows, over_tiles(copy.stride, tiles), move) * planes).sum()
            totals[int(move.for_next_stage)] += (0, 0, moved) if move.far.memory == Memory.L3 else (moved, commands, 0)
    own, ahead = (Traffic(*row) for row in totals.tolist())
    return own, ahead
