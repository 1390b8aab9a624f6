"""The inner loops of conv, depthwise conv and matmul: some rows times one panel of columns, summed in registers.

A table holds the offset of each row's data, and another that of each tap. From there a run of the reduction is
contiguous. The weights of a panel lie in the order of use, as [tap][run / group][column][group], where a group is the
elements of the run that are broadcast together. Wide panels of floats have groups of 1, and integers, which are
multiplied in pairs or fours, groups of that many. Larger groups fill the vectors of a narrow panel; their sums are
added at the end. So the order in which floats are added depends on the group alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilec.ir.arithmetic import equal, minimum, where
from tilec.ir.dtypes import INT16, INT32, DType
from tilec.ir.expr import Expr, const
from tilec.ir.graph import total
from tilec.ir.statements import Code
from tilec.kernels.host.vectors import (
    add_pair_products,
    add_quad_products,
    lane_numbers,
    multiply_add,
    reinterpret,
    repeated,
    shuffle,
    vector_at,
    words,
)
from tilec.kernels.site import Kernel, load

OFFSET = INT32  # Of the tables' entries.
_DATA, _ROW_TABLE, _ROWS, _TAP_TABLE, _TAPS, _RUN = _READS = words("data", "at", "rows", "tap_at", "taps", "run")
_LINE, _ABOVE, _BELOW = _ZEROS = words("line", "above", "below")
_WEIGHTS, _STEP = _PANEL = words("weights", "step")
_OUT, _OUT_TABLE, _ADDS, _WIDTH = _WRITES = words("out", "out_at", "adds", "width")
_ADDERS = {1: multiply_add, 2: add_pair_products, 4: add_quad_products}


def converted(factor: Expr, value: Expr) -> Expr:
    """A factor of the product, which is casts of an input, for `value`."""
    return factor.rewrite(lambda part: value if part.op == "input" else None)


def stored_type(factor: Expr) -> DType:
    return factor.find("input")[0].dtype


@dataclass(frozen=True)
class Multiply:
    """`run` is in bytes, and `step` is the bytes of weights per group. The first `line` rows skip their first
    taps, which are `above` the image and read zeros, and the last as many rows skip those `below` it.

    Without a `result`, the totals go to `out` row after row, or are added to it if `adds`. With one, each row's goes
    to its offset in `out_table`. Its inputs and then its variables are further arguments. An input has one value per
    column, or is `laid_as_out`.
    """

    weight: Expr  # As a factor.
    per_lane: int  # Products. For 4 the data is uint8; for 2 it is int16, or int32 in a depthwise layer.
    depthwise: bool  # Then the data has a value per column, and every run is one element.
    lanes: int  # Of one row's sums.
    heights: tuple[int, ...]  # How many rows it takes at a time, the most first.
    group: int
    result: Expr | None = None
    laid_as_out: frozenset[int] = frozenset()
    is_ragged: bool = False  # Then a panel stores only `width` columns.

    @property
    def dtype(self) -> DType:
        return self.weight.dtype

    @property
    def _lanes_per_column(self) -> int:
        return max(self.group // self.per_lane, 1)

    @property
    def columns(self) -> int:
        return self.lanes // self._lanes_per_column

    @property
    def result_inputs(self) -> list[Expr]:
        return [] if self.result is None else self.result.find("input")

    @property
    def result_variables(self) -> list[Expr]:
        return [] if self.result is None else self.result.find("var")

    def kernel(self) -> Kernel:
        code = Code()
        row = code.variable(0, _ROWS.dtype)
        with code.repeat_while(row < _ROWS):
            left = _ROWS - row
            self._next_block(code, row, left, self.heights)
        pointers = words(*(f"in{part.value}" for part in self.result_inputs))
        return Kernel((*_READS, *_ZEROS, *_PANEL, *_WRITES, *pointers, *self.result_variables), code.block, frozenset())

    def _next_block(self, code: Code, row: Expr, left: Expr, heights: Sequence[int]) -> None:
        """The tallest that repeats at most one row, unless that would leave too few for the lowest."""
        height, *lower = heights
        if not lower:
            return self._block(code, row, [row + minimum(left - 1, n) if n else row for n in range(height)])
        evens_out = (left > height) & (left < height + lower[-1] - 1) & (left <= 2 * lower[0])
        with code.when((left >= height - 1) & ~evens_out):
            self._block(code, row, [*(row + n for n in range(height - 1)), row + minimum(left, height) - 1])
        with code.otherwise():
            return self._next_block(code, row, left, lower)

    def _block(self, code: Code, row: Expr, rows: list[Expr]) -> None:
        """Every height adds in the same order, so that a row's total depends neither on its place nor on the number
        of threads."""
        starts = [code.variable(_DATA + _entry(_ROW_TABLE, place)) for place in rows]
        sums = [code.variable(0, self.dtype, self.lanes) for _ in starts]
        group_bytes = self._lanes_per_column * self.dtype.itemsize
        first_tap, last_tap = const(0, _TAPS.dtype), _TAPS
        if self.per_lane == 1:
            first_tap = code.variable(where(row + len(rows) <= _LINE, _ABOVE, 0))
            last_tap = _TAPS - where(row >= _ROWS - _LINE, _BELOW, 0)
        weights = code.variable(_WEIGHTS + first_tap * (_RUN * _STEP >> group_bytes.bit_length() - 1))

        def advance(place: Expr, lone: bool = False) -> None:
            factor = code.variable(self._weights(weights, lone))
            code.set(weights, weights + (_STEP >> 1 if lone and not self.depthwise else _STEP))
            for start, running in zip(starts, sums):
                code.set(running, _ADDERS[self.per_lane](running, self._data(start, place, lone), factor))

        with code.loop(last_tap, start=first_tap) as tap:
            place = code.variable(_entry(_TAP_TABLE, tap))
            if self.depthwise:
                advance(place, lone=True)
            else:
                end = code.variable(place + _RUN)
                with code.repeat_while(place < end - (group_bytes - 1)):
                    advance(place)
                    code.set(place, place + group_bytes)
                if self.group == 2:
                    with code.when(place < end):
                        advance(place, lone=True)
        self._finish(code, rows, [code.variable(self._per_column(running)) for running in sums])
        code.set(row, row + len(rows))

    def _data(self, start: Expr, place: Expr, lone: bool) -> Expr:
        if self.depthwise:
            return vector_at(start, place, self.dtype, self.lanes)
        group = repeated(start, place, self.dtype, self._lanes_per_column, self.lanes)
        # After a lone float may come an infinity, which a weight of zero would not hide.
        return _even_lanes(group, self.lanes) if lone and self.per_lane == 1 else group

    def _weights(self, place: Expr, lone: bool) -> Expr:
        """A `lone` weight is paired with a zero."""
        stored = stored_type(self.weight)
        if self.per_lane == 4:
            return vector_at(place, 0, INT32, self.lanes)
        if self.per_lane == 2 and lone:
            return vector_at(place, 0, stored, self.lanes).cast(INT32) & 0xFFFF
        if self.per_lane == 2:
            return reinterpret(vector_at(place, 0, stored, 2 * self.lanes).cast(INT16), INT32)
        if lone and self.group == 2:
            alone = converted(self.weight, vector_at(place, 0, stored, self.columns))
            doubled = shuffle(alone, (lane // 2 for lane in range(self.lanes))) if self.columns > 1 else alone
            return _even_lanes(doubled, self.lanes)
        return converted(self.weight, vector_at(place, 0, stored, self.lanes))

    def _per_column(self, sums: Expr) -> Expr:
        while sums.lanes > self.columns:
            sums = shuffle(sums, range(0, sums.lanes, 2)) + shuffle(sums, range(1, sums.lanes, 2))
        return sums

    def _finish(self, code: Code, rows: list[Expr], totals: list[Expr]) -> None:
        if self.result is None:
            pitch = self.columns * self.dtype.itemsize
            places = [vector_at(_OUT, row * pitch, self.dtype, self.columns) for row in rows]
            with code.when(_ADDS > 0):
                for place, value in zip(places, totals):
                    code.set(value, place + value)
            for place, value in zip(places, totals):
                code.set(place, value)
            return
        lanes, pointers = totals[0].lanes, {part: words(f"in{part.value}")[0] for part in self.result_inputs}
        by_column = {
            part: code.variable(vector_at(pointer, 0, part.dtype, lanes))
            for part, pointer in pointers.items()
            if part.value not in self.laid_as_out
        }
        offsets, results = [code.variable(_entry(_OUT_TABLE, row)) for row in rows], []
        for offset, value in zip(offsets, totals):  # All before any is stored, as a repeated row may work in place.
            inputs = {part: vector_at(pointer, offset, part.dtype, lanes) for part, pointer in pointers.items()}
            results.append(code.variable(self.result.substitute(inputs | by_column | {total(self.dtype): value})))
        for offset, result in zip(offsets, results):
            code.set(vector_at(_OUT, offset, result.dtype, lanes, _WIDTH if self.is_ragged else None), result)


def _even_lanes(value: Expr, lanes: int) -> Expr:
    return where(equal(lane_numbers(lanes) & 1, 0), value, 0)


def _entry(table: Expr, number: Expr) -> Expr:
    return load(table, number * OFFSET.itemsize, OFFSET).cast(table.dtype)
