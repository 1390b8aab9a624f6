"""For a normal run: kernels use their tiles where they lie, and the transfers that would bring them are only counted.

    chip   load t+1; compute t, from L1 to L1; store t-1
    host   count;    compute t, from home to home; count

A copy stays where it gathers scattered elements, or keeps a stage from reading what it has already overwritten.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from tilec.host.rewriting import Counted, MoreWeights, steps_of, with_steps, with_tiles
from tilec.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64
from tilec.ir.graph import Nest, input_value
from tilec.ir.schedule import Call, Move, Schedule, Stage, Step, Tile
from tilec.ir.view import Buffer
from tilec.kernels.contraction import contraction
from tilec.kernels.host.blocking import factor_of
from tilec.kernels.site import Site

_MANY_ROWS = 16


def with_tiles_at_home(schedule: Schedule) -> Schedule:
    moves = [step for stage in schedule.stages for step in steps_of(stage) if isinstance(step, Move)]
    finder = _Finder(schedule, {move.near: move.far for move in moves})
    instead = {tile: found for stage in schedule.stages for tile, found in finder.replacements(stage)}
    used = {tile for stage in schedule.stages for call in stage.calls for tile in call.inputs + call.outputs}
    copied = {link for tile in used - instead.keys() for link in finder.path(tile)}

    def change(step: Step) -> Step:
        if isinstance(step, Move):
            return step if step.near in copied else Counted(**vars(step))
        step = with_tiles(step, lambda tile: instead.get(tile, tile))
        return _with_types_of_tiles(step) if isinstance(step, Call) else step

    return replace(schedule, body=with_steps(schedule.body, change), sizes=finder.weights.sizes)


class _Finder:
    def __init__(self, schedule: Schedule, sources: dict[Tile, Tile]) -> None:
        self._homes, self._sources, self.weights = schedule.homes, sources, MoreWeights(schedule)

    def path(self, tile: Tile) -> list[Tile]:
        """From the tile to its home."""
        return [tile, *self.path(self._sources[tile])] if tile in self._sources else [tile]

    def replacements(self, stage: Stage) -> Iterator[tuple[Tile, Tile]]:
        contested = self._contested(stage)
        for call in stage.calls:
            site = Site(call, INT64)
            for number, tile in enumerate(site.tiles):
                home = self.path(tile)[-1]
                if tile is home or tile in contested:
                    continue
                if site.can_pack(number):
                    yield tile, self.weights.stacked(_as_multiplied(call, number), tile.box)
                elif home.strides is not None and home.strides[-1:] in ((), (1,)):
                    yield tile, home

    def _contested(self, stage: Stage) -> set[Tile]:
        """The tiles whose homes the stage both reads and writes, other than each element just before it changes."""
        reads = [(call, number, tile) for call in stage.calls for number, tile in enumerate(call.inputs)]
        contested: set[Tile] = set()
        for writer in stage.calls:
            for written in writer.outputs:
                for call, number, read in reads:
                    first, second = self.path(read)[-1], self.path(written)[-1]
                    in_step = call is writer and first.offset == second.offset and _reads_where_it_writes(call, number)
                    if self._overlap(first, second) and not in_step:
                        contested |= {read, written}
        return contested

    def _overlap(self, *tiles: Tile) -> bool:
        if any(tile.strides is None for tile in tiles) or tiles[0].memory != tiles[1].memory:
            return False
        starts = [self._homes[tile.buffer].offset for tile in tiles]
        return max(starts) < min(start + tile.buffer.nbytes for start, tile in zip(starts, tiles))


def _as_multiplied(call: Call, number: int) -> Buffer:
    """16-bit float weights that many rows use are widened once, as their slots are filled."""
    buffer, product = call.inputs[number].buffer, contraction(call.layer)
    if product is None or number != product.weights or buffer.dtype not in (FLOAT16, BFLOAT16):
        return buffer
    assert isinstance(call.layer, Nest)
    rows = prod(call.layer.loops[loop].extent for loop in product.rows)
    widens = rows >= _MANY_ROWS and factor_of(call.layer, number) is input_value(0, buffer.dtype).cast(FLOAT32)
    return replace(buffer, dtype=FLOAT32) if widens else buffer


def _with_types_of_tiles(call: Call) -> Call:
    layer = call.layer
    for number, (operand, tile) in enumerate(zip(layer.inputs, call.inputs)):
        if isinstance(layer, Nest) and layer.term is not None and operand.dtype != tile.buffer.dtype:
            inputs = list(layer.inputs)
            inputs[number] = replace(operand, view=replace(operand.view, buffer=tile.buffer))
            wide = input_value(number, tile.buffer.dtype)
            term = layer.term.substitute({input_value(number, operand.dtype): wide})
            layer = replace(layer, inputs=tuple(inputs), term=term)
    return replace(call, layer=layer)


def _reads_where_it_writes(call: Call, number: int) -> bool:
    layer = call.layer
    if not isinstance(layer, Nest) or len(layer.outputs) > 1:
        return False
    read, written = layer.inputs[number], layer.outputs[0]
    in_term = layer.term is not None and any(part.value == number for part in layer.term.find("input"))
    alike = replace(read, view=replace(read.view, buffer=written.buffer)) == written
    return alike and read.dtype.itemsize == written.dtype.itemsize and not in_term
