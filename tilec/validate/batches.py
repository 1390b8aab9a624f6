"""Does each DMA command join the channel that is later awaited for it?

The DMA adds a command to whichever channel was begun last. So in

    begin tiles; load a; begin prefetch; load b; wait for tiles

`b` is not covered, though its step may say "tiles". A channel must also be awaited before it is begun again, which
would lose track of its commands.
"""

from itertools import chain

import numpy as np

from tilec.ir.memories import PATHS
from tilec.ir.schedule import Move
from tilec.validate.events import NEVER, Trace
from tilec.validate.faults import require


def check_batches(trace: Trace) -> None:
    for channel, begins in trace.begins.items():
        awaited = trace.following(channel, begins)
        require(awaited < np.append(begins[1:], NEVER), f"a batch of {channel.name.lower()} is never awaited")
    everything = np.sort(np.concatenate([[-1], *trace.begins.values()]), kind="stable")
    for accesses in chain.from_iterable(trace.accesses.values()):
        move = accesses.step
        if isinstance(move, Move) and accesses.writes and PATHS[move.far.memory].batched:
            fault = f"a transfer of {move.near.buffer.name!r} is outside a batch of its channel"
            require(move.channel in trace.begins, fault)
            own = trace.begins[move.channel]
            latest = everything[np.searchsorted(everything, accesses.starts) - 1]
            require(latest == own[np.searchsorted(own, accesses.starts) - 1], fault)
            require(trace.following(move.channel, latest) > accesses.starts, fault)
