"""How a product finds its rows. It lists their pieces in `table`, as tc_products.h describes.

Pieces that are whole words stay where they are, and padding is one more piece. Any other row is gathered first.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from math import prod
from operator import and_

import numpy as np

from tilec.ir.arithmetic import equal, maximum, minimum, not_equal
from tilec.ir.dtypes import BOOL, INT32
from tilec.ir.expr import Expr, const
from tilec.ir.graph import padded_axes
from tilec.kernels.cluster.product.form import Product
from tilec.kernels.cluster.writer import Index, Writer, c_call, index_names, is_below, moved
from tilec.kernels.site import POINTER


class RowBlock:
    """The rows that are multiplied together. Lanes past the last row repeat it."""

    def __init__(self, code: Writer, counts: dict[int, Expr], lanes: int) -> None:
        self._code, self._counts, self._width = code, counts, lanes
        self.rows = code.let(prod(counts.values(), start=const(1)), name="rows")
        # The row after the last block, and its place, which saves the next block a division.
        self._next = code.variable(0, name="next_row")
        self._next_places = self._places("next", [const(0)] * len(counts))

    def _places(self, whose: str, values: Sequence[Expr]) -> list[Expr]:
        """Variables for one row's place in each loop over rows."""
        names = index_names(self._counts)
        return [self._code.variable(value, name=f"{whose}_{name}") for name, value in zip(names, values)]

    def move_to(self, batch: dict[int, Expr], start: Expr) -> None:
        code, counts = self._code, list(self._counts.values())
        self._batch = batch
        self.used = code.let(minimum(self.rows - start, self._width), name="lanes_used")
        later = []
        if len(counts) < 2:
            self._first = [start] * len(counts)
            for lane in range(1, self._width):
                later.append([code.let(minimum(start + lane, self.rows - 1), name=f"lane{lane}_row")])
        else:
            with code.when(not_equal(start, self._next)):
                self._remember(code.digits(start, counts, index_names(self._counts)))
            self._first = self._places("lane0", self._next_places)
            for lane in range(1, self._width):
                with code.when(self.used > lane):
                    code.count_on(self._next_places, counts)
                later.append(self._places(f"lane{lane}", self._next_places))
            code.count_on(self._next_places, counts)
            code.set(self._next, start + self._width)
        self.lanes = [self._index(places) for places in (self._first, *later)]

    def _remember(self, places: Sequence[Expr]) -> None:
        for target, place in zip(self._next_places, places):
            self._code.set(target, place)

    def _index(self, places: Sequence[Expr]) -> Index:
        return self._code.index(self._batch, dict(zip(self._counts, places)))

    @contextmanager
    def each_lane(self) -> Iterator[tuple[Expr, Index]]:
        """A loop over the lanes in use."""
        places = self._places("lane", self._first)
        with self._code.loops([self.used], ["lane"]) as (lane,):
            yield lane, self._index(places)
            self._code.count_on(places, list(self._counts.values()))


class Rows:
    def __init__(self, code: Writer, form: Product) -> None:
        site = code.site
        self._code, self._form = code, form
        self._data = site.operands[form.data]
        self._padded = {axis: self._tap(axis) for axis in padded_axes(code.nest, self._data)}
        last = form.reductions[-1]
        self._dense = code.always(equal(site.step(form.data, last), form.itemsize))
        in_whole_words = code.always(equal(site.count(last) * form.itemsize & 3, 0))
        self._gathers = not (form.in_place and self._dense and in_whole_words)
        extents = site.largest_extents
        self._row_bytes = int(form.row_bytes(prod(extents[loop] for loop in form.reductions))[0])
        self._segments = 1 if self._gathers else prod(code.nest.loops[loop].extent for loop in form.reductions[:-1])
        on_stack = self._gathers and form.gathers_on_stack
        self.stack_bytes = form.lanes * (4 * self._segments + on_stack * self._row_bytes)
        planned = site.call.scratch is not None and bool(form.gathers(extents[last])[0]) == self._gathers
        self.has_room = planned or on_stack or not (self._gathers or self._padded)

    def _tap(self, axis: int) -> tuple[int, int] | None:
        """The reduction that moves along an axis, and how far."""
        return next((term for term in self._data.accesses[axis].terms if term[0] in self._form.reductions), None)

    def _count(self, loop: int) -> Expr:
        return self._code.site.parameter(f"taps{loop}", self._code.site.count(loop))

    def _counts(self, loops: Sequence[int]) -> dict[int, Expr]:
        return {loop: self._count(loop) for loop in loops}

    def _run(self) -> tuple[list[int], list[int]]:
        """The reductions that number the pieces, and those within a piece, of which only the first may be padded."""
        taps = list(self._form.reductions)
        padded = {tap[0] for tap in self._padded.values() if tap}
        run = [taps.pop()]
        while taps and run[0] not in padded:
            if not self._code.follows(self._form.data, taps[-1], run[-1], self._items(run)):
                break
            run.insert(0, taps.pop())
        return taps, run

    def _items(self, loops: Sequence[int]) -> Expr:
        return prod((self._code.site.count(loop) for loop in loops), start=const(1))

    def _scratch(self) -> Expr:
        return self._code.site.parameter("scratch", self._code.site.area(self._code.site.call.scratch))

    def _fill_word(self) -> Expr:
        word = np.full(4 // self._form.itemsize, self._data.fill, self._data.dtype).view(INT32)
        return self._code.site.parameter("padding_word", int(word[0]))

    def _words(self, name: str, loops: Sequence[int]) -> Expr:
        return self._code.site.parameter(name, (self._items(loops) * self._form.itemsize + 3) >> 2)

    def _length(self, prefix: str, loops: Sequence[int]) -> Expr:
        """Of a piece, as its C function takes it."""
        if self._form.in_parts:
            return self._code.site.parameter(f"{prefix}piece_items", self._items(loops))
        return self._words(f"{prefix}words", loops)

    def start(self) -> None:
        code, form = self._code, self._form
        code.array("table", "uint8_t *", form.lanes * self._segments + 2)  # tc_products.h reads two entries ahead.
        if self._gathers and form.gathers_on_stack:
            self._buffer = code.array("gathered", "int32_t", form.lanes * self._row_bytes // 4)
        elif self._gathers:
            self._buffer = moved(self._scratch(), code.site.core * form.lanes * self._row_room())
        elif self._padded:  # Every core writes the same words, so none has to wait for another.
            words = self._words("padding_words", form.reductions[-1:])
            code.do("tc_fill_words({}, {}, {})", self._scratch(), self._fill_word(), words)

    def _row_room(self) -> Expr:
        if self._form.gathers_on_stack:
            return const(self._row_bytes)
        return self._code.site.parameter("row_bytes", self._row_bytes)

    def list_pieces(self, block: RowBlock) -> tuple[Expr, Expr]:
        """Gives the number of pieces in a row, and the length of each."""
        code = self._code
        if self._gathers:
            with block.each_lane() as (lane, index):
                self._gather(index, code.pointer(moved(self._buffer, lane * self._row_room()), "gathered_row"))
            for number in range(self._form.lanes):
                row = moved(self._buffer, minimum(block.used - 1, number) * self._row_room())
                code.do("table[{}] = {}", number, row)
            return const(1), self._length("", self._form.reductions)
        starts = [code.pointer(code.address(self._form.data, lane), "row_start") for lane in block.lanes]
        if not self._padded:
            return self._list(starts, None)
        positions = [self._positions(lane) for lane in block.lanes]
        with code.when(reduce(and_, map(self._is_whole, positions))):
            pieces, words = self._list(starts, None)
            pieces, words = code.variable(pieces, name="row_pieces"), code.variable(words, name="piece_length")
        with code.otherwise():
            for target, value in zip((pieces, words), self._list(starts, positions)):
                code.set(target, value)
        return pieces, words

    def _positions(self, lane: Index) -> dict[int, Expr]:
        """Where a row's first tap lies on each padded axis."""
        site, positions = self._code.site, {}
        for axis in self._padded:
            first = site.parameter(f"first{axis}", site.first_position(self._form.data, axis))
            terms = self._data.accesses[axis].terms
            position = sum((lane[loop] * factor for loop, factor in terms), first)
            positions[axis] = self._code.variable(position, name=f"axis{axis}_position")
        return positions

    def _extent(self, axis: int) -> Expr:
        return self._code.site.parameter(f"extent{axis}", self._data.view.shape[axis])

    def _is_whole(self, positions: dict[int, Expr]) -> Expr:
        site, whole = self._code.site, const(True, BOOL)
        for axis, tap in self._padded.items():
            reach = (site.count(tap[0]) - 1) * tap[1] if tap else const(0)
            room = site.parameter(f"room{axis}", maximum(self._data.view.shape[axis] - reach, 0))
            whole = whole & is_below(positions[axis], room)
        return whole

    def _list(self, starts: Sequence[Expr], positions: Sequence[dict[int, Expr]] | None) -> tuple[Expr, Expr]:
        """With `positions`, each piece is checked."""
        code, site = self._code, self._code.site
        name = "" if positions is None else "edge_"
        taps, run = self._run() if positions is None else self._edge_run()
        entry = code.variable(0, name="entry")
        with code.each(self._counts(taps)) as places:
            index = code.index(places)
            offset = code.let(site.offset(self._form.data, index), name="piece_offset")
            for lane, start in enumerate(starts):
                piece = moved(start, offset)
                if positions is not None:
                    inside = const(True, BOOL)
                    for axis, tap in self._padded.items():
                        place = positions[lane][axis] + (index[tap[0]] * tap[1] if tap else 0)
                        inside = inside & is_below(place, self._extent(axis))
                    piece = c_call("({} ? {} : {})", inside, piece, self._scratch(), dtype=POINTER)
                code.do("table[{}] = {}", entry + lane, piece)
            code.set(entry, entry + len(starts))
        pieces = site.parameter(f"{name}pieces", self._items(taps)) if taps else const(1)
        return pieces, self._length(name, run)

    def _edge_run(self) -> tuple[list[int], list[int]]:
        return list(self._form.reductions[:-1]), list(self._form.reductions[-1:])

    def _gather(self, lane: Index, row: Expr) -> None:
        code, form = self._code, self._form
        start = code.pointer(code.address(form.data, lane), "row_start")
        if not self._padded:
            self._copy_whole(start, row)
        else:
            positions = self._positions(lane)
            with code.when(self._is_whole(positions)):
                self._copy_whole(start, row)
            with code.otherwise():
                code.do("tc_fill_words({}, {}, {})", row, self._fill_word(), self._words("words", form.reductions))
                self._copy_inside(start, row, positions)
        if form.itemsize < 4:
            depth = code.site.parameter("used_row_bytes", self._items(form.reductions) * form.itemsize)
            code.do("tc_clear_bytes4({})", moved(row, depth))

    def _copy(self, to: Expr, source: Expr, items: Expr) -> None:
        site, form = self._code.site, self._form
        step = site.parameter("item_step", site.step(form.data, form.reductions[-1]))
        self._code.do("tc_copy_items({}, {}, {}, {}, {})", to, source, step, items, form.itemsize)

    def _copy_whole(self, start: Expr, row: Expr) -> None:
        code, form = self._code, self._form
        taps, run = self._run()
        items, to = self._items(run), code.pointer(row, "gathered_at")
        if not (items.is_constant and items.value * form.itemsize <= 12):  # The runtime unrolls so short a copy.
            items = code.site.parameter("run_items", items)
        with code.each(self._counts(taps)) as places:
            source = moved(start, code.site.offset(form.data, code.index(places)))
            if self._dense:
                code.do("tc_copy_run({}, {}, {})", to, source, items * form.itemsize)
            else:
                self._copy(to, source, items)
            code.set(to, moved(to, items * form.itemsize))

    def _copy_inside(self, start: Expr, row: Expr, positions: dict[int, Expr]) -> None:
        code, form = self._code, self._form
        taps, run = self._run()
        ranges = {loop: (const(0), self._count(loop)) for loop in (*taps, run[0])}
        some = const(True, BOOL)
        for axis, tap in self._padded.items():
            if tap is None:
                some = some & is_below(positions[axis], self._extent(axis))
                continue
            loop, dilation = tap
            low = code.variable(
                maximum((dilation - 1 - positions[axis]) / dilation, 0), name=f"loop{loop}_first_inside"
            )
            high = (self._extent(axis) + (dilation - 1) - positions[axis]) / dilation
            high = code.variable(minimum(high, self._count(loop)), name=f"loop{loop}_end_inside")
            ranges[loop] = low, high
            some = some & (low < high)
        inner = code.site.parameter("inner_items", self._items(run[1:])) if run[1:] else const(1)
        low, high = ranges[run[0]]
        lengths = {loop: ranges[loop][1] - ranges[loop][0] for loop in taps}
        with code.when(some), code.each(lengths) as steps:
            places = {loop: step + ranges[loop][0] for loop, step in steps.items()} | {run[0]: low}
            flat = const(0)
            for loop, place in places.items():
                flat = flat * self._count(loop) + place
            source = moved(start, code.site.offset(form.data, code.index(places)))
            self._copy(moved(row, flat * inner * form.itemsize), source, (high - low) * inner)
