"""What may live in L3, when a model cannot fit L2.

Say L2 has 256k, the activations peak at 300k and the weights take 800k. The largest live activations move out until 64k
are free for staging. Every layer with sizeable weights is then listed twice, with them in L2 and in L3, and the solver
fills L2 with those whose transfers would cost most: a recurrent cell's, which are read at every step, before the rest.
"""

from dataclasses import dataclass

from tilec.ir.graph import Nest
from tilec.ir.view import Buffer
from tilec.planner.groups import Group
from tilec.planner.timeline import Timeline

_SMALL_CONSTANT_BYTES = 2048  # Less than a transfer's fixed cost would buy.


@dataclass(frozen=True)
class Spill:
    tensors: frozenset[Buffer] = frozenset()  # In L3, unless they stay in L1 or are fused away.
    least_constant_bytes: int | None = None  # A constant of this size may live in L3. None keeps them all in L2.

    def may_hold(self, constant: Buffer) -> bool:
        return self.least_constant_bytes is not None and constant.nbytes >= self.least_constant_bytes

    def choices(self, group: Group) -> list[frozenset[Buffer]]:
        """What of the group's operands may be in L3 together. A table that is looked up may have to stay behind."""
        if self.least_constant_bytes is None:
            return [self.tensors]
        streams = [x for x in group.streams if x.buffer.is_constant and self.may_hold(x.buffer)]
        streams = [stream for stream in streams if stream.buffer not in group.in_weight_memory]
        regular = sorted((x.buffer for x in streams if not x.irregular), key=lambda buffer: buffer.nbytes)
        largest = regular[-1:] if len(group.members) == 1 else []
        choices = [[], largest, regular, [stream.buffer for stream in streams]]
        return list(dict.fromkeys(self.tensors.union(constants) for constants in choices))


def spill_for(timeline: Timeline, l2_bytes: int, staging_bytes: int) -> Spill:
    """Leaves `staging_bytes` of L2 free for tiles on their way. Small constants stay, as far as there is room."""
    budget = l2_bytes - staging_bytes
    tensors = _spilled_tensors(timeline, budget)
    left = budget - timeline.live_bytes([buffer for buffer in timeline.lifetimes if buffer not in tensors]).max()
    for size in sorted(buffer.nbytes for buffer in timeline.constants):
        left -= timeline.aligned(size)
        if left < 0:
            return Spill(tensors, min(size, _SMALL_CONSTANT_BYTES))
    return Spill(tensors, _SMALL_CONSTANT_BYTES)


def _spilled_tensors(timeline: Timeline, budget: int) -> frozenset[Buffer]:
    """Activations have the first claim on L2, as they would cross to L3 twice.

    Operands of gathers and routines go last, since the cores may have to reach them.
    """
    irregular = {
        operand.buffer
        for layer in timeline.layers
        for operand in layer.inputs + layer.outputs
        if not (operand.is_affine and isinstance(layer, Nest))
    }
    tables = sum(timeline.aligned(buffer.nbytes) for buffer in timeline.constants if buffer in irregular)
    if tables < budget:
        budget -= tables
    near = {buffer: life for buffer, life in timeline.lifetimes.items() if buffer not in timeline.conditions}
    live, far = timeline.live_bytes(list(timeline.lifetimes)), set()
    while live.max() > budget:
        peak = live.argmax()
        alive = [buffer for buffer, life in near.items() if life.first <= peak <= life.last and buffer not in far]
        if not alive:
            break
        largest = max(alive, key=lambda buffer: (buffer not in irregular, buffer.nbytes))
        far.add(largest)
        live = live - timeline.live_bytes([largest])
    return frozenset(far)
