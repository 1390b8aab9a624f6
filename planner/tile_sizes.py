"""The candidate tile sizes and loop orders of a group."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.limits import MAX_TILES
from tilec.planner.footprints import Footprints
from tilec.planner.groups import Group, Stream

_EXHAUSTIVE = 1500  # Up to this many combinations, every size is tried.
_SINGLE_BUDGET = 1500
_FUSED_BUDGET = 400
_SMALLEST_KEPT = 24  # They decide `--l1 min`.


def candidate_sizes(group: Group, pins: Mapping[str, int], l1_bytes: int) -> Array:
    """One row per loop, one column per candidate."""
    loops = group.loops
    fixed = [[min(pins[loop.name], loop.extent)] if loop.name in pins else None for loop in loops]
    if len(group.members) == 1 and prod(x.extent for x, pin in zip(loops, fixed) if not pin) <= _EXHAUSTIVE:
        return _grid([pin or list(range(1, loop.extent + 1)) for loop, pin in zip(loops, fixed)])
    budget = _SINGLE_BUDGET if len(group.members) == 1 else _FUSED_BUDGET
    choices = [pin or _useful_sizes(loop.extent) for loop, pin in zip(loops, fixed)]
    unsplit = [sizes[-1:] if loop.reduces else sizes for loop, sizes in zip(loops, choices)]
    grids = [_grid(_thinned(unsplit, budget))]
    if unsplit != choices and _crowds_l1(group, l1_bytes):
        grids.append(_grid(_thinned(choices, budget * (2 if len(group.members) == 1 else 1))))
    return np.concatenate(grids, axis=1)


def loop_orders(group: Group) -> list[tuple[int, ...]]:
    """For each operand, the order that keeps it in place longest. Reductions are always innermost."""
    parallel = [number for number, loop in enumerate(group.loops) if not loop.reduces]
    reductions = range(len(parallel), len(group.loops))
    orders = [(*parallel, *reductions)]
    for box in [stream.box for stream in group.streams] + [member.box for member in group.members]:
        own = {loop for reach in box for loop, _ in reach.access.terms}
        orders.append((*sorted(parallel, key=lambda loop: loop not in own), *reductions))
    return list(dict.fromkeys(orders))


def _crowds_l1(group: Group, l1_bytes: int) -> bool:
    """Whether a modest tile with whole reductions is large enough for splitting them to pay."""
    modest = np.array([[loop.extent if loop.reduces else min(loop.extent, 8)] for loop in group.loops])
    footprints = Footprints([loop.extent for loop in group.loops], modest)
    return bool(_tile_bytes(group, footprints, group.streams)[0] > l1_bytes / 4)


def plausible(group: Group, footprints: Footprints, l1_bytes: int) -> Array:
    """Which candidates are worth scoring: not too large for L1, and not far smaller than it calls for."""
    tiles, total = footprints.tiles, _tile_bytes(group, footprints, group.streams)
    # An output may share an input's bytes, and an irregular operand may stay in L2.
    least = _tile_bytes(group, footprints, [x for x in group.streams if x.inbound and not x.irregular])
    allowed = tiles <= max(MAX_TILES, tiles.min())
    modest = tiles[total <= l1_bytes / 8].min(initial=MAX_TILES)
    worthwhile = (least <= l1_bytes) & (tiles <= max(4 * modest, 64))
    worthwhile[np.argsort(np.where(allowed, total, total.max() + 1), kind="stable")[:_SMALLEST_KEPT]] = True
    return np.asarray(allowed & worthwhile)


def _tile_bytes(group: Group, footprints: Footprints, streams: Sequence[Stream]) -> Array:
    boxes = [(stream.buffer, stream.box) for stream in streams] + list(group.internal.items())
    return sum((footprints.elements(box) * buffer.dtype.itemsize for buffer, box in boxes), footprints.ones * 0)


def _useful_sizes(extent: int) -> list[int]:
    """The least size for each tile count, and its round-ups to what SIMD and the cores divide evenly."""
    counts = {*range(1, min(extent, 16) + 1), *np.geomspace(1, extent, 40).astype(int).tolist(), extent}
    even = {-(-extent // count) for count in counts}
    return sorted({min(-(-size // step) * step, extent) for size in even for step in (1, 4, 8, 32) if size * 2 > step})


def _thinned(choices: Sequence[list[int]], budget: int) -> list[list[int]]:
    """Drop sizes until the grid fits `budget`: from the most crowded loop, the one closest to its neighbours."""
    kept = [list(sizes) for sizes in choices]
    while prod(map(len, kept)) > budget and max(map(len, kept)) > 2:
        sizes = max(
            (sizes for sizes in kept if len(sizes) > 2), key=lambda sizes: len(sizes) ** 2 / sizes[-1].bit_length()
        )

        def worth(place: int, sizes: list[int] = sizes) -> float:
            size = sizes[place]
            roundness = (size % 4 == 0) + (size % 8 == 0) + (sizes[-1] % size == 0)
            return (sizes[place + 1] / sizes[place - 1] - 1) * (1 + roundness)

        del sizes[min(range(1, len(sizes) - 1), key=worth)]
    return kept


def _grid(choices: Sequence[Sequence[int]]) -> Array:
    if not choices:
        return np.zeros((0, 1), np.int64)
    # Largest first, so that ties go to fewer tiles.
    return np.array(np.meshgrid(*(sizes[::-1] for sizes in choices), indexing="ij"), np.int64).reshape(len(choices), -1)
