"""Gives blocks with known lifetimes their offsets in one arena."""

from bisect import insort
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd

import numpy as np
from ortools.sat.python import cp_model

from tilec.planner.cp_sat import solve

_SOLVER_BLOCKS = 400  # Beyond this many, NoOverlap2D rarely improves on best fit in the time that it gets.


@dataclass(frozen=True, eq=False)
class Block:
    size: int
    first: int  # Stage numbers, inclusive.
    last: int


def live_bound(blocks: Sequence[Block]) -> int:
    changes = np.zeros(max((block.last for block in blocks), default=0) + 2, np.int64)
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return int(changes.cumsum().max())


def height(offsets: dict[Block, int]) -> int:
    return max((offset + block.size for block, offset in offsets.items()), default=0)


def place(blocks: Sequence[Block], enough: int, seconds: float) -> dict[Block, int]:
    """Offsets that are as low as can be found; the search ends early at `enough` bytes, or at the live-bytes bound."""
    bound = live_bound(blocks)
    orders: list[Callable[[Block], tuple[int, ...]]] = [
        lambda block: (-block.size, block.first),
        lambda block: (block.first - block.last, -block.size),
        lambda block: (block.first == block.last, block.first, -block.size),
    ]
    best: dict[Block, int] = {}
    for order, ceiling in [(order, ceiling) for ceiling in (None, bound) for order in orders]:
        offsets = _best_fit(sorted(blocks, key=order), ceiling)
        best = offsets if not best or height(offsets) < height(best) else best
        if height(best) <= bound:
            return best
    if height(best) <= enough or len(blocks) > _SOLVER_BLOCKS:
        return best
    return _solved(best, max(bound, enough), seconds) or best


def _best_fit(blocks: Sequence[Block], ceiling: int | None) -> dict[Block, int]:
    """With a `ceiling`, a block may also hang from the top, which keeps the middle of a chain's arena in one piece."""
    taken: dict[int, list[tuple[int, int]]] = {}
    offsets = {}
    for block in blocks:
        stages = range(block.first, block.last + 1)
        used = sorted({span for stage in stages for span in taken.get(stage, ())})
        gaps, top = [], 0
        for start, stop in used:
            if start - top >= block.size:
                gaps.append((start - top, top))
            top = max(top, stop)
        if ceiling is not None and ceiling - top >= block.size:
            gaps.append((ceiling - top, ceiling - block.size if top else 0))
        offset = offsets[block] = min(gaps)[1] if gaps else top
        for stage in stages if block.size else ():
            insort(taken.setdefault(stage, []), (offset, offset + block.size))
    return offsets


def _solved(start: dict[Block, int], enough: int, seconds: float) -> dict[Block, int] | None:
    unit = gcd(*(block.size for block in start))
    model, limit = cp_model.CpModel(), height(start) // unit
    top = model.new_int_var(enough // unit, limit, "")
    places = {block: model.new_int_var(0, limit - block.size // unit, "") for block in start if block.size}
    model.add_no_overlap_2d(
        [model.new_fixed_size_interval_var(block.first, block.last - block.first + 1, "") for block in places],
        [model.new_fixed_size_interval_var(place, block.size // unit, "") for block, place in places.items()],
    )
    for block, place in places.items():
        model.add(place + block.size // unit <= top)
        model.add_hint(place, start[block] // unit)
    model.minimize(top)
    solver = solve(model, seconds, insist=False)
    return solver and {block: solver.value(places[block]) * unit if block.size else 0 for block in start}
