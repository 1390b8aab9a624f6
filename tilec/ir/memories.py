"""The memories that a schedule uses, and the links between them.

    L1 --dma-- L2 --l3_dma-- L3
       --dma-- WEIGHTS          WEIGHT_MEMORY

A tile goes from its home towards L1 one link at a time. Which memories a kernel reaches without a transfer is its
method's to say. An accelerator's weight memory has no link, as it is filled before the first run.
"""

from dataclasses import dataclass
from enum import IntEnum


class Memory(IntEnum):
    L1 = 0
    L2 = 1  # The arena.
    WEIGHTS = 2  # The constants that live in L2.
    L3 = 3  # Its constants, then its arena.
    WEIGHT_MEMORY = 4


class Channel(IntEnum):
    """Transfers that are awaited together."""

    TILES = 0
    PREFETCH = 1
    L3_IN = 2
    L3_OUT = 3
    ODD_PREFETCH = 4  # For every other stage, so that one prefetch can queue behind another.


PREFETCHES = (Channel.PREFETCH, Channel.ODD_PREFETCH)


@dataclass(frozen=True)
class Path:
    """The link from a memory to the next one towards L1."""

    near: Memory
    link: str  # Its table in the target file.
    loads: Channel
    stores: Channel
    channels: frozenset[Channel]
    batched: bool  # Whether a command joins the channel that was begun last, instead of naming its own.


_DMA = Path(Memory.L1, "dma", Channel.TILES, Channel.TILES, frozenset({Channel.TILES, *PREFETCHES}), batched=True)
_L3_DMA = Path(
    Memory.L2, "l3_dma", Channel.L3_IN, Channel.L3_OUT, frozenset({Channel.L3_IN, Channel.L3_OUT}), batched=False
)

PATHS = {Memory.L2: _DMA, Memory.WEIGHTS: _DMA, Memory.L3: _L3_DMA}
# The flag, and the table of the target file, that limits the sum of some memories' sizes.
BUDGETS = {
    "l1": (Memory.L1,),
    "l2": (Memory.L2, Memory.WEIGHTS),
    "l3": (Memory.L3,),
    "weight_memory": (Memory.WEIGHT_MEMORY,),
}
