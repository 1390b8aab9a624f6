"""Counts a long stage's tiles in short, for the checks of timing.

Which steps act at a tile depends only on where it lies within each period: first, second, last, odd or even. A stage
of 100,000 tiles with the periods 1 and 1,000 is 100 rounds of 1,000 tiles, and 8 rounds of 8 meet every such case. A
trigger for "tile t + 1,001" then becomes one for "tile t + 9". A stage whose triggers are not of this kind stays whole.
"""

from dataclasses import dataclass
from itertools import pairwise

from tilec.ir.schedule import Call, Move, Stage, Trigger

MOST_WHOLE_TILES = 4096  # Up to here, every tile is counted.
_ROUND = 8  # Or one more, to keep its parity. That leaves turns that no shift from either end reaches.
_FARTHEST_SHIFT = 2


@dataclass(frozen=True)
class Clock:
    """`periods` holds the short length of each long one. Without any, nothing is shortened."""

    periods: dict[int, int]

    def period(self, tiles: int) -> int:
        return self.periods.get(tiles, tiles)

    def trigger(self, trigger: Trigger) -> Trigger:
        if not self.periods:
            return trigger
        return Trigger(self._offset(trigger.shift), self.period(trigger.period), self._offset(trigger.phase))

    def _offset(self, tiles: int) -> int:
        return sum(count * self.periods[period] for period, count in _in_periods(tiles, list(self.periods)).items())


def clock_of(stage: Stage) -> Clock:
    steps = stage.prologue + stage.body + stage.epilogue
    calls = [step for step in steps if isinstance(step, Call)]
    tiles = [step.near for step in steps if isinstance(step, Move) and not step.for_next_stage]
    tiles += [tile for call in calls for tile in (*call.inputs, *call.outputs, call.partial, call.scratch) if tile]
    periods = sorted({1, stage.tiles, *(step.trigger.period for step in steps), *(tile.period for tile in tiles)})
    offsets = {offset for step in steps for offset in (step.trigger.shift, step.trigger.phase)}
    read = {tile.buffer for call in calls for tile in call.inputs}
    if (
        stage.tiles <= MOST_WHOLE_TILES
        or any(tile.buffer in read for tile in calls[-1].outputs)  # `updates` follows such a stage element by element.
        or any(tile.slots > 2 for tile in tiles)
        or periods[-1] > stage.tiles
        or any(outer % inner for inner, outer in pairwise(periods))
        or any(abs(count) > _FARTHEST_SHIFT for offset in offsets for count in _in_periods(offset, periods).values())
    ):
        return Clock({})
    short = {1: 1}
    for inner, outer in pairwise(periods):
        rounds = outer // inner
        short[outer] = short[inner] * min(rounds, _ROUND + rounds % 2)
    return Clock(short)


def _in_periods(tiles: int, periods: list[int]) -> dict[int, int]:
    """999 is one period of 1,000, less one of 1."""
    counts = {}
    for period in reversed(periods):
        counts[period] = round(tiles / period)
        tiles -= counts[period] * period
    return counts
