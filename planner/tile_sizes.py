"""The candidate tile sizes and loop orders of a group.

A loop of 100 can be cut into 1, 2, 3, 4, ... tiles of 100, 50, 34, 25, ... A method that likes multiples of 4 and 8
adds 52, 56, 36, 40, 28, 32, ... If all loops together make too large a grid, the sizes closest to their neighbours
go.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.engine import Method
from tilec.ir.limits import MAX_TILES
from tilec.planner.footprints import Footprints
from tilec.planner.groups import Group, Stream

_EXHAUSTIVE = 1500  # Up to this many combinations, every size is tried.
_SINGLE_BUDGET = 1500
_FUSED_BUDGET = 400
_SMALLEST_KEPT = 24  # They decide `--l1 min`.


def candidate_sizes(group: Group, method: Method, pins: Mapping[str, int], l1_bytes: int) -> Array:
    """One row per loop, one column per candidate. `method` is the last layer's."""
    loops = group.loops
    fixed = [[min(pins[loop.name], loop.extent)] if loop.name in pins else None for loop in loops]
    if len(group.members) == 1 and prod(x.extent for x, pin in zip(loops, fixed) if not pin) <= _EXHAUSTIVE:
        return _grid([pin or list(range(1, loop.extent + 1)) for loop, pin in zip(loops, fixed)])
    budget = _SINGLE_BUDGET if len(group.members) == 1 else _FUSED_BUDGET
    multiples = [method.tile_multiples(number) for number in range(len(loops))]
    choices = [pin or _useful_sizes(loop.extent, steps) for loop, pin, steps in zip(loops, fixed, multiples)]
    unsplit = [sizes[-1:] if loop.reduces else sizes for loop, sizes in zip(loops, choices)]
    grids = [_grid(_thinned(unsplit, multiples, budget))]
    if unsplit != choices and (_reads_once(group) or _crowds_l1(group, l1_bytes)):
        grids.append(_grid(_thinned(choices, multiples, budget * (3 if len(group.members) == 1 else 1))))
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


def _reads_once(group: Group) -> bool:
    """As a vector's product does its matrix. Transfers then set the pace, and short tiles overlap them in any L1."""
    iterations = prod(loop.extent for loop in group.loops)
    return len(group.members) == 1 and any(stream.view.size >= iterations for stream in group.streams)


def _crowds_l1(group: Group, l1_bytes: int) -> bool:
    """Whether a modest tile with whole reductions is large enough for splitting them to pay."""
    modest = np.array([[loop.extent if loop.reduces else min(loop.extent, 8)] for loop in group.loops])
    footprints = Footprints([loop.extent for loop in group.loops], modest)
    return bool(_tile_bytes(group, footprints, group.streams)[0] > l1_bytes / 4)


def plausible(group: Group, footprints: Footprints, l1_bytes: int, possible: Array) -> Array:
    """Which `possible` candidates are worth scoring: not too large for L1, and not far smaller than it calls for."""
    tiles, total = footprints.tiles, _tile_bytes(group, footprints, group.streams)
    # An output may share an input's bytes, and an irregular operand may stay in L2.
    least = _tile_bytes(group, footprints, [x for x in group.streams if x.inbound and not x.irregular])
    allowed = possible & (tiles <= max(MAX_TILES, tiles[possible].min()))
    modest = tiles[possible & is_modest(group, footprints, l1_bytes)].min(initial=MAX_TILES)
    worthwhile = (least <= l1_bytes) & (tiles <= max(4 * modest, 64))
    worthwhile[np.argsort(np.where(allowed, total, total.max() + 1), kind="stable")[:_SMALLEST_KEPT]] = True
    return np.asarray(allowed & worthwhile)


def is_modest(group: Group, footprints: Footprints, l1_bytes: int) -> Array:
    """Which candidates fit L1 whatever else is likely to be there."""
    return np.asarray(_tile_bytes(group, footprints, group.streams) <= l1_bytes / 8)


def _tile_bytes(group: Group, footprints: Footprints, streams: Sequence[Stream]) -> Array:
    boxes = [(stream.buffer, stream.box) for stream in streams] + list(group.internal.items())
    return sum((footprints.elements(box) * buffer.dtype.itemsize for buffer, box in boxes), footprints.ones * 0)


def _useful_sizes(extent: int, multiples: Sequence[int]) -> list[int]:
    """The least size for each tile count, and its round-ups."""
    counts = {*range(1, min(extent, 16) + 1), *np.geomspace(1, extent, 40).astype(int).tolist(), extent}
    even = {-(-extent // count) for count in counts}
    rounded = {-(-size // step) * step for size in even for step in (1, *multiples) if size * 2 > step}
    return sorted({min(size, extent) for size in rounded})


def _thinned(choices: Sequence[list[int]], multiples: Sequence[Sequence[int]], budget: int) -> list[list[int]]:
    """Drop sizes until the grid fits `budget`: from the most crowded loop, the one closest to its neighbours."""
    kept = [list(sizes) for sizes in choices]
    while prod(map(len, kept)) > budget and max(map(len, kept)) > 2:
        crowding = [len(sizes) ** 2 / sizes[-1].bit_length() if len(sizes) > 2 else 0 for sizes in kept]
        loop = crowding.index(max(crowding))
        del kept[loop][_least_missed(tuple(kept[loop]), tuple(multiples[loop][:2]))]
    return kept


@lru_cache(maxsize=4096)
def _least_missed(sizes: tuple[int, ...], multiples: tuple[int, ...]) -> int:
    def worth(place: int) -> float:
        roundness = sum(sizes[place] % step == 0 for step in multiples) + (sizes[-1] % sizes[place] == 0)
        return (sizes[place + 1] / sizes[place - 1] - 1) * (1 + roundness)

    return min(range(1, len(sizes) - 1), key=worth)


def _grid(choices: Sequence[Sequence[int]]) -> Array:
    if not choices:
        return np.zeros((0, 1), np.int64)
    # Largest first, so that ties go to fewer tiles.
    return np.array(np.meshgrid(*(sizes[::-1] for sizes in choices), indexing="ij"), np.int64).reshape(len(choices), -1)
