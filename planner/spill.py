"""Decides what lives in L3, when a model cannot fit L2."""

from tilec.ir.graph import Nest
from tilec.ir.view import Buffer
from tilec.planner.timeline import Timeline


def spilled(timeline: Timeline, l2_bytes: int, staging_bytes: int) -> frozenset[Buffer]:
    """The buffers to keep in L3 so that the rest leaves `staging_bytes` of L2 free for their tiles.

    Activations have the first claim on L2, as they would cross to L3 twice. Small constants come next, as each
    transfer has a high fixed cost. Operands of gathers and routines go last, since the cores may have to reach them.
    """
    budget = l2_bytes - staging_bytes
    irregular = {
        operand.buffer
        for layer in timeline.layers
        for operand in layer.inputs + layer.outputs
        if not (operand.is_affine and isinstance(layer, Nest))
    }
    near = [buffer for buffer in timeline.lifetimes if buffer not in timeline.conditions]
    tables = sum(timeline.aligned(buffer.nbytes) for buffer in timeline.constants if buffer in irregular)
    live, far = timeline.live_bytes(list(timeline.lifetimes)), set()
    while live.max() > budget - (tables if tables < budget else 0):
        peak = live.argmax()
        alive = [b for b in near if timeline.lifetimes[b].first <= peak <= timeline.lifetimes[b].last and b not in far]
        if not alive:
            break
        largest = max(alive, key=lambda buffer: (buffer not in irregular, buffer.nbytes))
        far.add(largest)
        live = live - timeline.live_bytes([largest])
    room = budget - int(live.max())
    for buffer in sorted(timeline.constants, key=lambda buffer: (buffer not in irregular, buffer.nbytes)):
        if timeline.aligned(buffer.nbytes) <= room:
            room -= timeline.aligned(buffer.nbytes)
        else:
            far.add(buffer)
    return frozenset(far)
