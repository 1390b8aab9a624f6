"""Runs several samples of a batch together, step by step, so that one call uses its weights for all of them.

A dense layer, `y[c] = sum of x[k] * w[c, k]`, becomes `y[lane, c] = sum of x[lane, k] * w[c, k]`. Every other step is
repeated for each lane.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod

from tilec.host.rewriting import conditions_in, with_steps
from tilec.host.spacing import LANE, spaced
from tilec.ir.dtypes import INT64
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Access, Loop, Nest, Operand
from tilec.ir.memories import Memory
from tilec.ir.schedule import Call, Schedule, Span, Step, Tile, stages_in
from tilec.kernels.contraction import contraction
from tilec.kernels.host.blocking import Together, packs, suits
from tilec.kernels.site import Site

_LANE_COUNTS = (48, 24, 12, 6)  # Whole blocks of rows.
_ARENA_BYTES = 512 * 1024  # All lanes should stay in the CPU's cache.
_FEW_ROWS = 4
_SLOWER_ALONE = 8  # A product with few rows waits for its weights.


def lanes_for(schedule: Schedule) -> int:
    """1, unless products with few rows take most of the time, and every sample takes the same path."""
    work = {True: 0, False: 0}
    for stage, runs in stages_in(schedule.body):
        for call in stage.calls:
            work[_gains(call)] += runs * prod(loop.extent for loop in call.layer.loops)
    if conditions_in(schedule.body) or _SLOWER_ALONE * work[True] <= work[False]:
        return 1
    sizes = spaced(schedule).sizes
    return next((n for n in _LANE_COUNTS if n * (sizes[Memory.L1] + sizes[Memory.L2]) <= _ARENA_BYTES), 1)


def in_lockstep(schedule: Schedule, lanes: int) -> Schedule:
    def change(step: Step) -> Step:
        return _together(step, lanes) if isinstance(step, Call) and _gains(step) else step

    schedule = spaced(schedule, lanes)
    return replace(schedule, body=with_steps(schedule.body, change))


def _gains(call: Call) -> bool:
    site = Site(call, INT64)
    layer, product = site.layer, contraction(site.layer)
    if not isinstance(layer, Nest) or product is None or product.depthwise or product.batch:
        return False
    return (
        prod(layer.loops[loop].extent for loop in product.rows) < _FEW_ROWS
        and all(operand.is_affine for operand in layer.inputs)
        and not layer.result.find("index")
        and packs(site, product)
        and suits(site, layer, product)
    )


@dataclass(frozen=True, eq=False)
class _Lanes(Tile):
    """A tile of the first lane, with an axis in front that leads to the others."""

    alone: Tile = field(kw_only=True)
    apart: int = field(kw_only=True)

    def stride_bytes(self, t: Expr) -> list[Expr]:
        return [const(self.apart), *self.alone.stride_bytes(t)]

    def address(self, t: Expr, position: Sequence[Expr] | None = None) -> Expr:
        return self.alone.address(t, position and position[1:])


def _together(call: Call, lanes: int) -> Together:
    layer, span = call.layer, Span.whole(lanes)
    assert isinstance(layer, Nest)
    pairs = [_with_lanes(*pair, span) for pair in zip(layer.inputs + layer.outputs, call.inputs + call.outputs)]
    operands, tiles = zip(*pairs)
    layer = replace(layer, loops=(Loop("lane", lanes), *layer.loops), inputs=operands[:-1], outputs=operands[-1:])
    partial = call.partial and replace(call.partial, steps=())
    wide = replace(call, layer=layer, ranges=(span, *call.ranges), inputs=tiles[:-1], outputs=tiles[-1:])
    return Together(**vars(replace(wide, partial=partial)), alone=call)


def _with_lanes(operand: Operand, tile: Tile, span: Span) -> tuple[Operand, Tile]:
    accesses = tuple(replace(x, terms=tuple((loop + 1, factor) for loop, factor in x.terms)) for x in operand.accesses)
    if not (apart := dict(tile.steps).get(LANE)):
        return replace(operand, accesses=accesses), tile
    view = replace(operand.view, shape=(span.ceiling, *operand.view.shape), strides=(apart, *operand.view.strides))
    alone = replace(tile, steps=tile.steps[:-1])
    wide = _Lanes(tile.buffer, tile.memory, tile.offset, (span, *tile.box), alone=alone, apart=apart * tile.itemsize)
    return replace(operand, view=view, accesses=(Access.along(0), *accesses)), wide
