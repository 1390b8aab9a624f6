"""Is every tile complete before it is used, and used up before it is overwritten?"""

import numpy as np

from tilec.ir.schedule import Channel, Tile
from tilec.validate.events import NEVER, Accesses, Trace
from tilec.validate.geometry import require


def check_hazards(trace: Trace) -> None:
    for tile, listed in trace.accesses.items():
        name = f"a tile of {tile.buffer.name!r}"
        for accesses in listed:
            deadline = NEVER if accesses.channel == Channel.PREFETCH else trace.stages[accesses.stage].stop
            missing = "barrier" if accesses.channel is None else "wait"
            require(int(accesses.over_for_dma[-1]) < deadline, f"the {missing} after {name} is missing")
        if tile.strides is None:
            _check_slots(tile, listed, name, tile in trace.kernel_only)


def _check_slots(tile: Tile, listed: list[Accesses], name: str, kernel_only: bool) -> None:
    table = np.concatenate(
        [
            np.broadcast_arrays(
                a.starts, a.numbers // tile.period, a.writes, a.channel is None, a.over_for_dma, a.over_for_cores
            )
            for a in listed
        ],
        axis=1,
    )
    table = table[:, np.argsort(table[0], kind="stable")]
    for slot in range(tile.slots):
        starts, blocks, writes, by_cores, *over = table[:, table[1] % tile.slots == slot]
        if not starts.size:
            continue
        any_over, writes_over = (
            np.where(by_cores[1:], *(np.maximum.accumulate(ends * mask)[:-1] for ends in over[::-1]))
            for mask in (1, writes)
        )
        require(writes_over <= starts[1:], f"{name} is used before the wait or barrier that completes it")
        require((any_over <= starts[1:]) | (writes[1:] == 0), f"{name} is overwritten while still in use")
        if not kernel_only:
            changes = np.concatenate([[True], blocks[1:] != blocks[:-1], [True]])
            require(writes[changes[:-1]] == 1, f"{name} is read before it is written")
            require(writes[changes[1:]] == 0, f"{name} is written but never read")
