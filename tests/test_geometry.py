"""Views, accesses, spans and placement, against enumeration."""

from itertools import combinations, product
from math import prod

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tilec.ir.dtypes import INT32
from tilec.ir.expr import const
from tilec.ir.graph import Access
from tilec.ir.schedule import Digit, Span
from tilec.ir.transfers import commands_for
from tilec.ir.view import Buffer, View
from tilec.planner.placement import Block, height, live_bound, place
from tilec.targets import load_target

small = st.integers(1, 5)


@given(st.integers(-3, 3), small, st.integers(-4, 4), st.integers(0, 9), small, small)
def test_an_access_reads_the_tightest_cover_of_every_tap(stride, dilation, offset, start, count, size):
    taps = [o * stride + k * dilation + offset for o in range(start, start + count) for k in range(size)]
    access = Access(((0, stride), (1, dilation)), offset, offset)
    assert access.reads([range(start, start + count), range(size)]) == range(min(taps), max(taps) + 1)


@given(small, st.integers(-6, 6), st.integers(-9, 9), st.integers(0, 9), st.integers(0, 20), st.sampled_from([1, 1, 4]))
def test_a_span_is_its_moving_range_within_its_limits(count, step, first, width, ceiling, divisor):
    span = Span(((Digit(2, count), step),), first, first + width, 0, ceiling, divisor)
    for t in range(4 * count):
        moved = t // 2 % count * step
        inside = sorted({(moved + x) // divisor for x in range(first, first + width + 1)} & set(range(ceiling)))
        assert span.extent(const(t)).value == len(inside) <= span.max_extent
        assert not inside or span.start(const(t)).value == inside[0]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.randoms())
def test_a_view_reshapes_as_numpy_does_or_declines(shape, random):
    flat, order = np.arange(prod(shape), dtype=INT32), random.sample(range(len(shape)), len(shape))
    view = View.dense(Buffer(INT32, flat.size), shape).permute(order)
    expected = flat.reshape(shape).transpose(order)
    for rows in (rows for rows in range(1, flat.size + 1) if flat.size % rows == 0):
        target = (rows, 1, flat.size // rows)
        reshaped = view.reshape(target)
        assert (reshaped is not None) == np.shares_memory(expected.reshape(target), flat)
        assert reshaped is None or (reshaped.array(flat) == expected.reshape(target)).all()


def test_commands_hold_whole_rows_or_pieces_of_one():
    limits = load_target("gap9").dma.model_copy(update={"max_bytes": 16, "max_row_bytes": 10, "max_stride_bytes": 50})
    for row_bytes, rows, stride in product(range(0, 40, 3), range(6), (50, 51)):
        commands, room = 0, 0
        for _ in range(rows if row_bytes else 0):
            if row_bytes > 10 or rows == 1 or stride > 50:
                commands += len(range(0, row_bytes, 16))
            else:
                commands, room = (commands, room - row_bytes) if row_bytes <= room else (commands + 1, 16 - row_bytes)
        assert commands_for(np.array(row_bytes), np.array(rows), np.array(stride), limits) == commands


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 8), st.integers(0, 3)), max_size=14))
def test_blocks_that_live_together_never_overlap(shapes):
    blocks = [Block(4 * size, first, first + length) for size, first, length in shapes]
    offsets = place(blocks, 0, 0.05)
    for a, b in combinations(blocks, 2):
        if a.first <= b.last and b.first <= a.last and a.size and b.size:
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
    assert height(offsets) == live_bound(blocks)
