"""A stage's spans as plain numbers: where each starts and stops at every tile.

Rows in tiles of 16, of 40 in all, start at [0, 16, 32] and stop at [16, 32, 40]. A 3x3 window with padding 1 over them
touches the rows that start at [0, 15, 31] and stop at [17, 33, 40].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.graph import Operand
from tilec.ir.schedule import Digit, Span, Trigger
from tilec.validate.faults import require


class Bounds(NamedTuple):
    """One entry for each tile, or a single one if it never moves."""

    start: Array
    stop: Array


Box = list[Bounds]


class Boxes:
    def __init__(self, tiles: int) -> None:
        self.tiles = tiles
        self._digits: dict[Digit, Array] = {}
        self._bounds: dict[Span, Bounds] = {}

    def of(self, spans: Sequence[Span]) -> Box:
        for span in spans:
            if span not in self._bounds:
                self._bounds[span] = self._evaluate(span)
        return [self._bounds[span] for span in spans]

    def _evaluate(self, span: Span) -> Bounds:
        moved = np.zeros(1, np.int64)
        for digit, coefficient in span.terms:
            moved = moved + self._digit(digit) * coefficient
        start = np.maximum(_divided(moved + span.first, span.divisor), span.floor)
        stop = np.minimum(_divided(moved + span.last, span.divisor) + 1, span.ceiling)
        return Bounds(start, np.maximum(stop, start))

    def _digit(self, digit: Digit) -> Array:
        if digit not in self._digits:
            require(digit.wraps or self.tiles <= digit.period * digit.count, "a stage has more tiles than its loops")
            one_round = np.arange(digit.count).repeat(digit.period)
            self._digits[digit] = np.tile(one_round, -(-self.tiles // one_round.size))[: self.tiles]
        return self._digits[digit]

    def when(self, trigger: Trigger, values: Array) -> Array:
        """Of one value for each tile, those of the tiles that `trigger` acts on."""
        return np.broadcast_to(values, self.tiles)[trigger.phase :: trigger.period]


def _times(values: Array, factor: int) -> Array:
    return values if factor == 1 else values * factor


def _divided(values: Array, divisor: int) -> Array:
    return values if divisor == 1 else values // divisor


def volume(box: Box) -> Array:
    elements = np.ones(1, np.int64)
    for start, stop in sorted(box, key=lambda bounds: bounds.start.size):
        elements = elements * (stop - start)
    return elements


def touched(operand: Operand, ranges: Box) -> Box:
    """What iterations over `ranges` use of the operand, without its padding."""
    box = []
    for access, extent in zip(operand.accesses, operand.view.shape):
        low, high = np.array([access.first]), np.array([access.last])
        for loop, factor in access.terms:
            first, last = ranges[loop].start, ranges[loop].stop - 1
            low = low + _times(first if factor > 0 else last, factor)
            high = high + _times(last if factor > 0 else first, factor)
        start = np.maximum(_divided(low, access.divisor), 0)
        stop = np.minimum(_divided(high, access.divisor) + 1, extent)
        box.append(Bounds(start, np.maximum(stop, start)))
    return box
