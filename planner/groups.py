"""Runs of layers that share one tile loop, found by pushing the last layer's tile backwards through the accesses.

If a 3x3 convolution with padding 1 follows another, rows 8 to 15 of its output need rows 7 to 16 of the first one's,
which need rows 6 to 17 of the input. The ten rows in between never leave L1. Fusing a depthwise with a pointwise
layer and running several large layers patch by patch are both this. So is a layer that an accelerator and the cores run
in parts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from tilec.ir.engine import Chain, Method
from tilec.ir.graph import Access, Layer, Loop, Nest, Operand, parallel_loops
from tilec.ir.view import Buffer, View
from tilec.planner.timeline import Timeline

MAX_GROUP_LAYERS = 10


@dataclass(frozen=True)
class Reach:
    """What one iteration of the last layer needs of an axis or a loop, within `floor` and `ceiling`."""

    access: Access
    floor: int
    ceiling: int


Box = tuple[Reach, ...]


@dataclass(frozen=True)
class Stream:
    """An operand's tiles as they pass through L1."""

    view: View
    box: Box
    inbound: bool
    irregular: bool  # Looked up or used whole, so that no tiling may make it small.
    leads: bool  # For one of the group's `leading` parts.

    @property
    def buffer(self) -> Buffer:
        return self.view.buffer


@dataclass(frozen=True)
class Member:
    position: int
    layer: Layer  # With its fused operands rewritten onto their producers' axes.
    box: Box  # One reach per loop.
    method: Method | None = None  # Of a part.


@dataclass(frozen=True, eq=False)
class Group:
    members: tuple[Member, ...]
    methods: tuple[Method, ...] = ()  # One for each member, once they are chosen.

    def run_by(self, methods: Sequence[Method]) -> Group:
        variant = Group(self.members, tuple(methods))
        if not any(isinstance(method, Chain) for method in methods):
            vars(variant).update(internal=self.internal, _routes=self._routes)  # They would be worked out the same.
        return variant

    @cached_property
    def parts(self) -> list[Member]:
        """What is called for each tile."""
        parts = [part for member, method in zip(self.members, self.methods) for part in _parts(member, method)]
        return parts or list(self.members)

    @cached_property
    def leading(self) -> int:
        """How many parts can work one tile ahead: those up to an accelerator's last, if every tile is new to it."""
        awaited = [place for place, part in enumerate(self.parts) if part.method and part.method.is_awaited]
        if not awaited:
            return 0
        moved_by = {loop for reach in self.parts[awaited[-1]].box for loop, _ in reach.access.terms}
        return awaited[-1] + 1 if moved_by >= set(parallel_loops(self.members[-1].layer)) else 0

    @cached_property
    def handed_over(self) -> set[Buffer]:
        """The internal results that are still in use when the leading parts make their next ones."""
        made = {part.layer.outputs[0].buffer for part in self.parts[: self.leading]}
        return made & {x.buffer for part in self.parts[max(self.leading - 1, 0) :] for x in part.layer.inputs}

    @cached_property
    def in_weight_memory(self) -> frozenset[Buffer]:
        return frozenset[Buffer]().union(*(method.in_weight_memory for method in self.methods))

    @property
    def root(self) -> Layer:
        return self.parts[-1].layer

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.members[-1].layer.loops

    @property
    def first(self) -> int:
        return self.members[0].position

    @property
    def last(self) -> int:
        return self.members[-1].position

    @cached_property
    def internal(self) -> dict[Buffer, Box]:
        """The results that never leave the group, with the part of each that one iteration needs."""
        outputs = [(part.layer.outputs[0], part) for part in self.parts[:-1]]
        return {operand.buffer: part.box[: len(operand.accesses)] for operand, part in outputs}

    @cached_property
    def _routes(self) -> tuple[list[Stream], dict[tuple[int, int], int]]:
        streams: list[Stream] = []
        numbers: dict[object, int] = {}
        routes = {}
        for order, part in enumerate(self.parts):
            for number, operand in enumerate(part.layer.inputs + part.layer.outputs):
                if operand.buffer in self.internal:
                    continue
                inbound, box = number < len(part.layer.inputs), _operand_box(operand, part.box)
                stream = Stream(operand.view, box, inbound, not operand.is_affine, order < self.leading)
                motion = tuple((reach.access.terms, reach.access.divisor) for reach in stream.box)
                place = routes[order, number] = numbers.setdefault((replace(stream, box=()), motion), len(streams))
                if place == len(streams):
                    streams.append(stream)
                else:  # A residual input, say, is fetched once for both of its uses.
                    streams[place] = replace(stream, box=tuple(map(_hull, streams[place].box, stream.box)))
        return streams, routes

    @property
    def streams(self) -> list[Stream]:
        return self._routes[0]

    def stream_of(self, part: int, operand: int) -> int:
        """The stream that carries an operand; inputs count first."""
        return self._routes[1][part, operand]


def _parts(member: Member, method: Method) -> list[Member]:
    if not isinstance(method, Chain):
        return [replace(member, method=method)]
    parts: list[Member] = []
    box = member.box[: method.shared_loops]
    for part in reversed(method.parts):
        parts.insert(0, Member(member.position, part.plain, box + _whole(part.plain.loops[len(box) :]), part))
        box = _operand_box(method.link(part), parts[0].box)
    return parts


def _whole(loops: Sequence[Loop]) -> Box:
    return tuple(Reach(Access.whole(loop.extent), 0, loop.extent) for loop in loops)


def single(timeline: Timeline, position: int) -> Group:
    layer = timeline.layers[position]
    box = tuple(Reach(Access.along(number), 0, loop.extent) for number, loop in enumerate(layer.loops))
    return Group((Member(position, layer, box),))


def fused_groups(timeline: Timeline, last: int) -> Iterator[Group]:
    """The groups of two or more layers that end at `last`, shortest first."""
    group: Group | None = single(timeline, last)
    while group and len(group.members) < MAX_GROUP_LAYERS:
        group = _extended(timeline, group)
        yield from [group] if group else []


def skips_work(group: Group) -> bool:
    """Whether its first layer has results that nothing needs: at the ends of an axis, or between a stride's steps."""
    first = group.members[0]
    for loop, reach in zip(first.layer.loops, first.box):
        needed = (reach.access.last - reach.access.first + 1) * prod(
            group.loops[n].extent for n, _ in reach.access.terms
        )
        if min(needed, reach.ceiling - reach.floor) < loop.extent:
            return True
    return False


def _extended(timeline: Timeline, group: Group) -> Group | None:
    if not timeline.follows_directly(group.first):
        return None
    position = group.first - 1
    producer = timeline.layers[position]
    result = producer.outputs[0].view
    readers = timeline.readers[result.buffer]
    if (
        not isinstance(producer, Nest)
        or not isinstance(group.root, Nest)
        or len(producer.outputs) > 1
        or not result.covers_buffer
        or result.buffer in timeline.pinned
        or timeline.writers[result.buffer] != [position]
        or not (readers and position < readers[0] and readers[-1] <= group.last)
    ):
        return None
    members, needed = [], []
    for member in group.members:
        inputs = [_on_axes_of(result, x) if x.buffer is result.buffer else x for x in member.layer.inputs]
        rewritten = tuple(operand for operand in inputs if operand)
        if len(rewritten) < len(inputs):
            return None
        needed += [_operand_box(operand, member.box) for operand in rewritten if operand.buffer is result.buffer]
        changed = rewritten != member.layer.inputs
        members.append(replace(member, layer=replace(member.layer, inputs=rewritten)) if changed else member)
    box = needed[0]
    for other in needed[1:]:
        box = tuple(map(_hull, box, other))
    if any(reach.access.divisor != 1 or reach.ceiling <= reach.floor for reach in box):
        return None
    return Group((Member(position, producer, box + _whole(producer.loops[len(box) :])), *members))


def _on_axes_of(result: View, operand: Operand) -> Operand | None:
    """The same reads, as accesses to the axes of the dense `result`. None if they straddle those axes."""
    view = operand.view
    if view == result:
        return operand
    if view.steps or not all(view.strides):
        return None
    accesses, unplaced, offset = [], list(zip(view.shape, view.strides, operand.accesses)), view.offset
    for extent, stride in zip(result.shape, result.strides):
        start, offset = divmod(offset, stride)
        parts = [part for part in unplaced if part[1] >= stride]
        unplaced = unplaced[len(parts) :]
        if start == 0 and [part[:2] for part in parts] == [(extent, stride)]:
            accesses.append(parts[0][2])
            continue
        reached = start + sum((size - 1) * (step // stride) for size, step, _ in parts)
        # Padding and lookups belong to one particular axis, and cannot be shifted or combined.
        if reached >= extent or any(step % stride or not access.is_affine for _, step, access in parts):
            return None
        if operand.fill is not None and parts:
            return None
        accesses.append(_sum([(step // stride, access) for _, step, access in parts], start, start))
    return Operand(result, tuple(accesses), operand.fill)


def _sum(parts: Sequence[tuple[int, Access]], first: int, last: int) -> Access:
    terms: dict[int, int] = {}
    for factor, access in parts:
        ends = factor * access.first, factor * access.last
        first, last = first + min(ends), last + max(ends)
        for loop, coefficient in access.terms:
            terms[loop] = terms.get(loop, 0) + factor * coefficient
    return Access(tuple(sorted(term for term in terms.items() if term[1])), first, last)


def _operand_box(operand: Operand, loops: Box) -> Box:
    ranges = [range(reach.floor, reach.ceiling) for reach in loops]
    box = []
    for access, extent in zip(operand.accesses, operand.view.shape):
        through = _sum([(factor, loops[loop].access) for loop, factor in access.terms], access.first, access.last)
        span = access.reads(ranges)
        floor = min(max(span.start, 0), extent)
        box.append(Reach(replace(through, divisor=access.divisor), floor, max(min(span.stop, extent), floor)))
    return tuple(box)


def _hull(one: Reach, other: Reach) -> Reach:
    floor, ceiling = min(one.floor, other.floor), max(one.ceiling, other.ceiling)
    a, b = one.access, other.access
    if (a.terms, a.divisor) != (b.terms, b.divisor):
        return Reach(Access((), floor, ceiling - 1), floor, ceiling)
    return Reach(replace(a, first=min(a.first, b.first), last=max(a.last, b.last)), floor, ceiling)
