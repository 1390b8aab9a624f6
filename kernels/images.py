"""The bytes of the constants, as one back end's kernels want them."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.memories import Memory
from tilec.ir.schedule import Call, Schedule, Span
from tilec.kernels.site import Invocation


def image_size(schedule: Schedule, memory: Memory) -> int:
    ends = (home.offset + b.nbytes for b, home in schedule.homes.items() if b.is_constant and home.memory == memory)
    return max(ends, default=0)


def write_constants(
    schedule: Schedule, invocations: Iterable[tuple[Call, Invocation[Any]]], images: dict[Memory, Array]
) -> None:
    """Fill `images`, the bytes of each memory that holds constants.

    A packed tile goes back into the box that it came from, so the schedule's transfers bring it to L1 as packed.
    """
    places = {}
    for buffer, home in schedule.homes.items():
        if buffer.data is not None:
            places[buffer] = images[home.memory][home.offset : home.offset + buffer.nbytes].view(buffer.dtype)
            places[buffer][:] = buffer.data
    for call, invocation in invocations:
        for number, pack in invocation.packers.items():
            view = call.layer.inputs[number].view
            whole = view.array(places[view.buffer])
            for box in product(*map(pieces, call.inputs[number].box)):
                tile = whole[box]
                tile[...] = np.ascontiguousarray(pack(tile.copy())).reshape(-1).view(whole.dtype).reshape(tile.shape)


def pieces(span: Span) -> list[slice]:
    starts = [factor * index for digit, factor in span.terms for index in range(digit.count)] or [0]
    ends = (((at + span.first) // span.divisor, (at + span.last) // span.divisor) for at in starts)
    return [slice(max(first, span.floor), min(last + 1, span.ceiling)) for first, last in ends]
