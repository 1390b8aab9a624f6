"""The blocks of memory that a choice needs, and where they go.

A double-buffered convolution from L2 to L2 needs a block in L2 for its input and one for its result, which last as long
as those tensors do. For its own stage it needs areas in L1: two slots each for the input and the result, and its
scratch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from tilec.ir.graph import Nest
from tilec.ir.memories import Memory
from tilec.ir.schedule import Home, Span
from tilec.ir.view import Buffer
from tilec.planner.placement import Block, height, place
from tilec.planner.solver import Choice
from tilec.planner.spans import TileLoops
from tilec.planner.timeline import Timeline


@dataclass(frozen=True)
class Area:
    """Where the changing tiles of one operand go."""

    memory: Memory
    box: tuple[Span, ...]
    period: int
    slots: int
    slot_bytes: int


# An area's key is (stage, role, which): the role "l1" or "l2" of a stream, "fused" of a buffer, "partial" or "scratch".
AreaKey = tuple[int, str, int | Buffer | None]


@dataclass(frozen=True)
class Placed:
    """A block at its offset. `role` is "tensor" for a whole buffer, or else an area's role."""

    memory: Memory
    offset: int
    block: Block
    role: str
    buffer: Buffer | None


class Layout:
    def __init__(self, timeline: Timeline, choice: Choice, spilled: frozenset[Buffer]) -> None:
        self._timeline = timeline
        in_l3 = spilled.union(*(option.in_l3 for option in choice.options))
        self.areas: dict[AreaKey, Area] = {}
        self.offsets: dict[AreaKey, int] = {}
        self.homes: dict[Buffer, Home] = {}
        self.sizes = dict.fromkeys(Memory, 0)
        self.tops: dict[Memory, list[int]] = {}  # The end of the highest block, in each stage.
        self._stages = len(choice.options)
        self._stage_at = [stage for stage, option in enumerate(choice.options) for _ in option.group.members] or [0]
        self._area_blocks: dict[AreaKey, Block] = {}
        for stage in range(len(choice.options)):
            self._add_areas(stage, choice)
        self._levels, self._buffer_blocks = self._whole_buffers(choice, in_l3)
        stationed = frozenset[Buffer]().union(*(option.group.in_weight_memory for option in choice.options))
        for buffer in choice.constants:
            memory = Memory.WEIGHT_MEMORY if buffer in stationed else Memory.L3 if buffer in in_l3 else Memory.WEIGHTS
            self.homes[buffer] = Home(memory, self.sizes[memory])
            self.sizes[memory] += timeline.aligned(buffer.nbytes)
        self._l3_constant_bytes = self.sizes[Memory.L3]

    def place(self, memory: Memory, enough: int, seconds: float) -> int:
        """Place the blocks of one memory, and give its size."""
        buffers = {b: block for b, block in self._buffer_blocks.items() if self._levels[b] == memory}
        areas = {key: block for key, block in self._area_blocks.items() if self.areas[key].memory == memory}
        offsets = place(list(dict.fromkeys([*buffers.values(), *areas.values()])), enough, seconds)
        base = self._l3_constant_bytes if memory == Memory.L3 else 0
        self.homes |= {buffer: Home(memory, base + offsets[block]) for buffer, block in buffers.items()}
        self.offsets |= {key: offsets[block] for key, block in areas.items()}
        self.sizes[memory] = base + height(offsets)
        self.tops[memory] = [0] * self._stages
        for block, offset in offsets.items():
            for stage in range(block.first, min(block.last + 1, self._stages)):
                self.tops[memory][stage] = max(self.tops[memory][stage], base + offset + block.size)
        return self.sizes[memory]

    def placed(self, choice: Choice) -> Iterator[Placed]:
        for block, buffer in {block: buffer for buffer, block in self._buffer_blocks.items()}.items():
            yield Placed(self.homes[buffer].memory, self.homes[buffer].offset, block, "tensor", buffer)
        for key, block in self._area_blocks.items():
            stage, role, which = key
            owner = choice.options[stage].group.streams[which].buffer if isinstance(which, int) else which
            yield Placed(self.areas[key].memory, self.offsets[key], block, role, owner)

    def _add_areas(self, stage: int, choice: Choice) -> None:
        option = choice.options[stage]
        group, style = option.group, option.tiling.style
        loops = TileLoops.of(option)

        def add(role: str, which: int | Buffer | None, area: Area, first: int = stage, last: int = stage) -> None:
            self.areas[stage, role, which] = area
            self._area_blocks[stage, role, which] = Block(area.slots * area.slot_bytes, first, last)

        def area(memory: Memory, box: tuple[Span, ...], itemsize: int, double: bool = False) -> Area:
            period, size = loops.period(box), prod(span.max_extent for span in box) * itemsize
            return Area(memory, box, period, 2 if double and period < loops.tiles else 1, self._timeline.aligned(size))

        for number, stream in enumerate(group.streams):
            itemsize, staged = stream.buffer.dtype.itemsize, number in style.in_l3
            if staged:
                add("l2", number, area(Memory.L2, loops.widened(style).box(stream.box), itemsize, double=True))
            if number not in style.resident | style.direct and stream.buffer not in group.in_weight_memory:
                early = option.prefetched and stream.buffer.is_constant and not staged
                loop = self._timeline.loop_around(group.last)
                whole_loop = self._stage_at[loop[0]], self._stage_at[loop[-1]]
                life = whole_loop if number in style.kept else (stage - early, stage)
                add("l1", number, area(Memory.L1, loops.box(stream.box), itemsize, style.double), *life)
        for buffer, box in group.internal.items():
            double = style.double and buffer in group.handed_over
            add("fused", buffer, area(Memory.L1, loops.box(box), buffer.dtype.itemsize, double))
        root = group.root
        if isinstance(root, Nest) and root.term is not None and loops.splits_reduction:
            totals = loops.box(group.members[-1].box[: len(root.outputs[0].accesses)])
            add("partial", None, area(Memory.L1, totals, root.term.dtype.itemsize))
        if scratch := max(map(loops.scratch_bytes, group.parts)):
            add("scratch", None, area(Memory.L1, (Span.whole(scratch),), 1))

    def _whole_buffers(
        self, choice: Choice, in_l3: frozenset[Buffer]
    ) -> tuple[dict[Buffer, Memory], dict[Buffer, Block]]:
        timeline, resident = self._timeline, choice.resident
        stage_at = self._stage_at
        fused = {buffer for option in choice.options for buffer in option.group.internal}
        owner = {buffer: buffer for buffer in timeline.lifetimes if buffer not in fused}
        for option in choice.options:
            if option.overwrites:
                owner[option.group.root.outputs[0].buffer] = owner[option.overwrites]
        last: dict[Buffer, int] = {}
        for buffer, first_user in owner.items():
            last[first_user] = max(last.get(first_user, 0), stage_at[timeline.lifetimes[buffer].last])
        blocks = {b: Block(timeline.aligned(b.nbytes), stage_at[timeline.lifetimes[b].first], last[b]) for b in last}
        levels = {b: Memory.L1 if b in resident else Memory.L3 if b in in_l3 else Memory.L2 for b in owner}
        return levels, {buffer: blocks[first_user] for buffer, first_user in owner.items()}
