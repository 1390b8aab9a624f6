"""Does anything share bytes with something else that is in use at the same time?

In `a = f(x); b = g(a); y = h(b)`, `a` is in use from the first step that writes it to the wait or barrier after the
last that reads it. So `y` may have its bytes, and `b` may not, unless `g` reads `a` only at the element that it writes.
A tensor that is used both inside and outside a loop is in use for the whole loop.
"""

from dataclasses import dataclass, replace

from tilec.ir.memories import Memory
from tilec.ir.schedule import Schedule
from tilec.ir.view import Buffer
from tilec.validate.events import NEVER, Trace
from tilec.validate.faults import require


@dataclass(frozen=True)
class _Use:
    buffer: Buffer
    memory: Memory
    start: int  # Bytes.
    stop: int
    first: int  # Moments.
    last: int
    whole: bool


def check_overlap(schedule: Schedule, trace: Trace) -> None:
    uses = _buffer_uses(schedule, trace)
    allowed = _in_place_pairs(schedule, trace, {use.buffer: use for use in uses})
    for tile, listed in trace.accesses.items():
        if tile.strides is None:
            first, last = min(int(a.starts[0]) for a in listed), max(int(a.over_for_dma[-1]) for a in listed)
            for rerun, span in trace.reruns:
                if any(a.step.trigger.first_step is rerun.counter for a in listed):
                    first, last = span.start, span.stop - 1
            stop = tile.offset + tile.slots * tile.slot_bytes
            uses.append(_Use(tile.buffer, tile.memory, tile.offset, stop, first, last, whole=False))
    constants = sorted((use for use in uses if use.whole and use.buffer.is_constant), key=lambda u: (u.memory, u.start))
    for one, other in zip(constants, constants[1:]):  # noqa: RUF007
        require(one.memory != other.memory or one.stop <= other.start, _clash(one, other))
    constant_ends = {use.memory: use.stop for use in constants}
    alive: list[_Use] = []
    for use in sorted(uses, key=lambda use: use.first):
        require(
            use.start >= 0 and use.stop <= schedule.sizes[use.memory], f"{use.buffer.name!r} lies outside its arena"
        )
        if (use.whole and use.buffer.is_constant) or use.start == use.stop:
            continue
        require(use.start >= constant_ends.get(use.memory, 0), f"{use.buffer.name!r} overlaps the constants")
        alive = [other for other in alive if other.last >= use.first]
        for other in alive:
            if other.memory == use.memory and other.start < use.stop and use.start < other.stop:
                require(use.whole and other.whole and {use.buffer, other.buffer} in allowed, _clash(use, other))
        alive.append(use)


def _clash(one: _Use, other: _Use) -> str:
    return f"{one.buffer.name!r} and {other.buffer.name!r} overlap in {one.memory.name}"


def _buffer_uses(schedule: Schedule, trace: Trace) -> list[_Use]:
    graph = schedule.graph
    moments: dict[Buffer, list[int]] = {buffer: [] for buffer in schedule.homes}
    written = dict.fromkeys((port.buffer for port in graph.input_ports), -1)
    for tile, listed in trace.accesses.items():
        for accesses in listed if tile.strides is not None else ():
            moments[tile.buffer] += [int(accesses.starts[0]), int(accesses.over_for_dma[-1])]
            if accesses.writes:
                written[tile.buffer] = min(written.get(tile.buffer, NEVER), int(accesses.starts[0]))
    for buffer in [*written, *graph.output_buffers]:
        require(buffer in moments, f"{buffer.name!r} has no home")
    for port in graph.input_ports:
        moments[port.buffer].append(-1)
    for buffer in graph.output_buffers:
        moments[buffer].append(trace.now)
    for buffer, times in moments.items():
        unset = times and buffer.size and not buffer.is_constant and min(times) < written.get(buffer, NEVER)
        require(not unset, f"{buffer.name!r} is read before it is written")
    for rerun, span in trace.reruns:
        for buffer, times in moments.items():
            tested = rerun.condition is not None and rerun.condition.buffer is buffer
            if tested or (any(time in span for time in times) and not all(time in span for time in times)):
                times += [span.start, span.stop - 1]
    return [
        _Use(buffer, home.memory, home.offset, home.offset + buffer.nbytes, min(times), max(times), whole=True)
        for buffer, home in schedule.homes.items()
        if (times := moments[buffer])
    ]


def _in_place_pairs(schedule: Schedule, trace: Trace, uses: dict[Buffer, _Use]) -> list[set[Buffer]]:
    """An output may replace an input that ends in its stage and is read nowhere but at the element being written."""
    pairs = []
    for stage, span in trace.stages.items():
        output = stage.calls[-1].layer.outputs[0]
        reads = [operand for call in stage.calls for operand in call.layer.inputs]
        for operand in stage.calls[-1].layer.inputs:
            if (
                schedule.homes.get(operand.buffer) == schedule.homes[output.buffer]
                and operand.dtype.itemsize == output.dtype.itemsize
                and replace(operand, view=replace(operand.view, buffer=output.buffer)) == output
                and sum(other.buffer is operand.buffer for other in reads) == 1
                and uses[operand.buffer].last in span
                and uses[output.buffer].first in span
            ):
                pairs.append({operand.buffer, output.buffer})
    return pairs
