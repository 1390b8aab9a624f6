"""Opens the DMA's batches, and leaves out the waits that have nothing to wait for.

    load; wait; barrier; call; barrier; store; wait    becomes
    begin; load; wait; barrier; call; barrier; begin; store; wait

and a stage whose operands all stay in L1 loses its waits.
"""

from collections.abc import Sequence

from tilec.ir.memories import PATHS, Channel
from tilec.ir.schedule import Begin, Move, Stage, Step, Trigger, Wait


def with_batches(stage: Stage) -> Stage:
    parts, busy = [], False  # Whether tiles may be on their way.
    for steps, numbers in stage.parts:
        is_loop = len(numbers) > 1
        if is_loop:  # A wait at its top also follows the transfers at its end.
            busy |= any(isinstance(step, Move) and step.channel == Channel.TILES for step in steps)
        kept: list[Step] = []
        for step in _with_begins(steps):
            if step == Wait(Channel.TILES):
                if not busy:
                    continue
                busy = is_loop
            busy |= step == Begin(Channel.TILES)
            kept.append(step)
        parts.append(tuple(kept))
    return Stage(stage.tiles, *parts)


def _with_begins(steps: Sequence[Step]) -> list[Step]:
    """A channel has one batch up to each wait. That of the tiles is begun even where no tile moves."""
    result: list[Step] = []
    begun = set()
    for step in steps:
        if isinstance(step, Move) and PATHS[step.far.memory].batched and step.channel not in begun:
            begun.add(step.channel)
            result.append(Begin(step.channel, Trigger() if step.channel == Channel.TILES else step.trigger))
        elif isinstance(step, Wait):
            begun.discard(step.channel)
        result.append(step)
    return result
