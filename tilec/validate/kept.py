"""Is what a loop loads only in its first step still right in the later ones?

The other checks follow the first step. Later ones lack only those loads, so each must be of a constant, into a tile
that never changes. `overlap` keeps that tile's bytes for the whole loop.
"""

from collections.abc import Sequence

from tilec.ir.schedule import Begin, Move, Rerun, Stage, Wait
from tilec.ir.view import Counter
from tilec.validate.faults import require


def check_kept(items: Sequence[Stage | Rerun], counter: Counter | None = None) -> None:
    handed_on: list[Move] = []
    for item in items:
        if isinstance(item, Rerun):
            check_kept(item.body, item.counter)
            continue
        steps = item.prologue + item.body + item.epilogue
        moves = [step for step in steps if isinstance(step, Move)]
        repeated = {move.channel for move in (*handed_on, *moves) if move.trigger.first_step is None}
        for step in (step for step in steps if step.trigger.first_step):
            require(step.trigger.first_step is counter, "a step waits for the start of another loop than its own")
            is_alone = isinstance(step, Begin | Move | Wait) and step.channel not in repeated
            require(is_alone, "a loop's later steps lack something that they need")
            if isinstance(step, Move):
                is_fixed = step.far.buffer.is_constant and step.far.strides is not None and not step.far.steps
                stays = step.inbound and step.near.period >= item.tiles and not step.for_next_stage
                require(is_fixed and stays, f"{step.near.buffer.name!r} is loaded once, but changes")
        handed_on = [move for move in moves if move.for_next_stage]
