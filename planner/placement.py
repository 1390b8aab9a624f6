"""Gives blocks with known lifetimes their offsets in one arena.

In a chain, a lives in stages 0 to 1, b in 1 to 2 and c in 2 to 3. With a at the bottom and b hanging from the top, c
takes a's place, and the arena is no larger than the two largest neighbours. Where such rules leave gaps, CP-SAT packs
the blocks around each overflow again.
"""

from bisect import insort
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd

import numpy as np
from ortools.sat.python import cp_model

from tilec.planner.cp_sat import solve

_WINDOWS = (1, 4, 12)  # How many stages on each side of an overflow are packed again, in successive tries.
_MAX_FAILED_REPAIRS = 4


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
    limit, failures = max(bound, enough), 0
    for block in sorted(blocks, key=lambda block: block.first):
        if best[block] + block.size > limit and failures < _MAX_FAILED_REPAIRS:
            tries = (_repacked(best, block.first - width, block.last + width, limit, seconds) for width in _WINDOWS)
            repaired = next(filter(None, tries), {})
            best, failures = best | repaired, failures + (not repaired)
    return best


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


def _repacked(offsets: dict[Block, int], first: int, last: int, limit: int, seconds: float) -> dict[Block, int]:
    """New offsets below `limit` for the blocks alive in these stages, around the others; none if it finds none."""
    free = [block for block in offsets if block.size and block.first <= last and first <= block.last]
    first, last = min(block.first for block in free), max(block.last for block in free)
    near = [block for block in offsets if block.size and block.first <= last and first <= block.last]
    unit, model = gcd(*(block.size for block in near), *(offsets[block] for block in near)), cp_model.CpModel()
    places = {block: model.new_int_var(0, (limit - block.size) // unit, "") for block in free}
    model.add_no_overlap_2d(
        [model.new_fixed_size_interval_var(block.first, block.last - block.first + 1, "") for block in near],
        [model.new_fixed_size_interval_var(places.get(b, offsets[b] // unit), b.size // unit, "") for b in near],
    )
    solver = solve(model, seconds, optimising=False)
    return {block: solver.value(place) * unit for block, place in places.items()} if solver else {}
