"""Where firmware keeps its constants until `init`: linked into L2, or in a file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilec.ir.memories import Memory
from tilec.ir.schedule import Call, Schedule
from tilec.kernels.engines import CFunction
from tilec.kernels.images import image_size, write_constants
from tilec.kernels.site import Invocation


@dataclass(frozen=True)
class Images:
    """Those of L2 are linked, and those of L3 are in the file. The weight memory's come after one or the other."""

    linked: bytes
    in_file: bytes
    links_weight_memory: bool


def firmware_images(
    schedule: Schedule, invocations: Sequence[tuple[Call, Invocation[CFunction]]], l2_bytes: int | None
) -> Images:
    """A model that leaves enough of its L2 needs no flash for the weight memory."""
    sizes = {memory: schedule.sizes[memory] for memory in (Memory.WEIGHTS, Memory.WEIGHT_MEMORY)}
    sizes[Memory.L3] = image_size(schedule, Memory.L3)
    arrays = {memory: np.zeros(size, np.uint8) for memory, size in sizes.items()}
    write_constants(schedule, invocations, arrays)
    weights, weight_memory, l3 = (array.tobytes() for array in arrays.values())
    room = min(l2_bytes or 0, schedule.target.l2.free_bytes) - schedule.sizes[Memory.L2]
    if len(weights) + len(weight_memory) <= room:
        return Images(weights + weight_memory, l3, links_weight_memory=True)
    return Images(weights, l3 + weight_memory, links_weight_memory=False)
