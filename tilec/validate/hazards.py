"""Is every tile complete before it is used, and used up before it is overwritten?

A packed tile's contents change every `period` tiles; call each filling a block. With two slots, slot 0 sees

    write block 0, read block 0, write block 2, read block 2, ...

Each access must start after the writes before it are over, and each write after the reads too. A block begins with a
write and ends with a read: if the load of block 2 were missing, its kernel would read block 0 again.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.memories import PREFETCHES
from tilec.ir.schedule import Call, Tile
from tilec.validate.events import NEVER, Accesses, Trace
from tilec.validate.faults import require


@dataclass(frozen=True)
class _History:
    """Every access to one slot, in the order that they start."""

    starts: Array
    blocks: Array
    writes: Array
    by_cores: Array
    over_for_dma: Array
    over_for_cores: Array

    def comes_after(self, earlier: Array) -> Array:
        """For each access but the first: are those before it that `earlier` marks all over when it starts?"""
        free_for_dma = np.maximum.accumulate(self.over_for_dma * earlier)
        free_for_cores = np.maximum.accumulate(self.over_for_cores * earlier)
        free = np.where(self.by_cores[1:], free_for_cores[:-1], free_for_dma[:-1])
        return np.asarray(free <= self.starts[1:])


def check_hazards(trace: Trace) -> None:
    for tile, listed in trace.accesses.items():
        name = f"a tile of {tile.buffer.name!r}"
        for accesses in listed:
            deadline = NEVER if accesses.actor in PREFETCHES else trace.stages[accesses.stage].stop
            missing = "barrier" if accesses.actor is None else "wait"
            require(int(accesses.over_for_dma[-1]) < deadline, f"the {missing} after {name} is missing")
        if tile.strides is not None:
            continue
        stages = {a.stage for a in listed if isinstance(a.step, Call) or not a.step.for_next_stage}
        require(len(stages) == 1, f"{name} does not belong to one stage")
        for history in _histories(tile, listed):
            _check_timing(history, name)
            if tile in trace.kernel_only:
                by_kernels = all(accesses.writes and isinstance(accesses.step, Call) for accesses in listed)
                require(by_kernels, f"{name} is also a kernel's working space")
            else:
                _check_blocks(history, name)


def _histories(tile: Tile, listed: list[Accesses]) -> Iterator[_History]:
    counts = [accesses.starts.size for accesses in listed]
    starts = np.concatenate([accesses.starts for accesses in listed])
    blocks = np.concatenate([accesses.blocks for accesses in listed])
    writes = np.repeat([accesses.writes for accesses in listed], counts)
    by_cores = np.repeat([accesses.actor is None for accesses in listed], counts)
    over_for_dma = np.concatenate([accesses.over_for_dma for accesses in listed])
    over_for_cores = np.concatenate([accesses.over_for_cores for accesses in listed])
    order = np.argsort(starts, kind="stable")
    for slot in range(tile.slots):
        own = order[blocks[order] % tile.slots == slot] if tile.slots > 1 else order
        if own.size:
            yield _History(starts[own], blocks[own], writes[own], by_cores[own], over_for_dma[own], over_for_cores[own])


def _check_timing(history: _History, name: str) -> None:
    require(history.comes_after(history.writes), f"{name} is used before the wait or barrier that completes it")
    reads = ~history.writes
    require(history.comes_after(reads) | reads[1:], f"{name} is overwritten while still in use")


def _check_blocks(history: _History, name: str) -> None:
    changes = history.blocks[1:] != history.blocks[:-1]
    begins_block = np.append(True, changes)
    ends_block = np.append(changes, True)
    require(history.writes[begins_block], f"{name} is read before it is written")
    require(~history.writes[ends_block], f"{name} is written but never read")
