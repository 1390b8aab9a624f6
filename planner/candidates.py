"""Lists the solver's options: groups, their methods, their operands' homes, and the best tilings for the room left.

For `b = conv2(a)` with `a` and `b` of 16k each, in 64k of L1:

    a in L2, b in L2    the best tiling in 64k
    a in L1, b in L2    the best in 48k; and likewise with b in L1
    a in L1, b in L1    the best in 32k

Each is listed again for less room, in case a skip connection passes by or the next layer prefetches its weights. Where
L2 is short, each is listed again with the weights in L3, and in a loop with the weights kept in L1.
Then come `conv1+conv2` and any longer groups that pay.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from tilec.ir.view import Buffer
from tilec.planner.groups import Group, fused_groups, single, skips_work
from tilec.planner.options import Catalogue, Front, Option, Tiling, keepable, overwritable
from tilec.planner.settings import Settings
from tilec.planner.spill import Spill
from tilec.planner.timeline import Timeline
from tilec.planner.variants import refusal

_MAX_BUNDLES = 4  # A group with more tensors than this keeps them in L1 in bundles.
_FUSION_ALLOWANCE = 2.0  # A group that costs this much more than its layers apart is not grown further ...
_FUSION_PATIENCE = 1  # ... nor is one that failed to pay more often than this.
_PREFETCH_SHARES = (0, 1 / 3, 3 / 5)  # Of its L1, what a group may leave to the next one's first constants.
_STAGING_SIZES = 5
_KEPT_FRONTS = 64  # Fronts are large, and equal shapes tend to be close together.


@dataclass(frozen=True)
class Room:
    l1_bytes: int
    l2_bytes: int  # For the arena and the constants.
    arena_bytes: int  # The most that the constants can leave of it. It decides which options are listed.
    weight_memory_bytes: int = 0
    spill: Spill = field(default_factory=Spill)
    least_l2: bool = False  # Whether using less of it is a goal.
    l1_withheld: Mapping[int, int] = field(default_factory=dict)  # By position, for gaps between blocks.

    def l1_at(self, position: int) -> int:
        return self.l1_bytes - self.l1_withheld.get(position, 0)


@dataclass(frozen=True)
class Candidates:
    options: list[Option]
    may_stay: list[Buffer]  # In L1.
    must_stay: set[Buffer]


class Lister:
    def __init__(self, timeline: Timeline, settings: Settings, l1_bytes: int) -> None:
        self._timeline, self._settings = timeline, settings
        self._catalogue = Catalogue(timeline, settings, l1_bytes)
        self.singles = [single(timeline, position) for position in range(len(timeline))]
        self._chosen: dict[Hashable, list[Tiling]] = {}
        self._least: dict[Hashable, int] = {}
        self._worths: dict[Hashable, float] = {}
        self._fused: dict[int, list[Group]] = {}
        self._recent: dict[Hashable, Front] = {}

    def least_l1_bytes(self, group: Group, in_l3: Set[Buffer] = frozenset()) -> int:
        needs = []
        for variant in self._catalogue.variants(group):
            key = self._key(variant, set(), in_l3)
            if key not in self._least:
                self._least[key] = self._front(variant, set(), in_l3).least_l1_bytes
            needs.append(self._least[key])
        if not needs:
            raise refusal(group.root, self._timeline.name_at(group.last), self._settings)
        return min(needs)

    def leanest_constants(self) -> set[Buffer]:
        """With each layer on the method that stores least."""
        constants: set[Buffer] = set()
        for group in self.singles:
            stored = [
                [x.buffer for x in way.streams if x.buffer.is_constant and x.buffer not in way.in_weight_memory]
                for way in self._catalogue.variants(group)
            ]
            constants.update(min(stored, key=lambda buffers: sum(buffer.nbytes for buffer in buffers)))
        return constants

    def _front(self, variant: Group, resident: Set[Buffer], in_l3: Set[Buffer], keeps: bool = False) -> Front:
        key = self._key(variant, resident, in_l3), keeps
        if key not in self._recent:
            if len(self._recent) > _KEPT_FRONTS:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = self._catalogue.front(variant, resident, in_l3, keeps)
        return self._recent[key]

    def _key(self, variant: Group, resident: Set[Buffer], in_l3: Set[Buffer]) -> Hashable:
        homes = tuple((stream.buffer in resident, stream.buffer in in_l3) for stream in variant.streams)
        return self._catalogue.shape_of(variant), homes

    def candidates(self, room: Room) -> Candidates:
        timeline = self._timeline
        movable = [buffer for buffer in timeline.lifetimes if buffer not in timeline.pinned]
        may_stay = [b for b in movable if self._settings.fuse and timeline.aligned(b.nbytes) <= room.l1_bytes]
        crowding = timeline.live_bytes(movable)
        cramped = timeline.live_bytes(list(timeline.lifetimes)) > (0 if room.least_l2 else room.arena_bytes)
        groups = list(self._groups(room, (crowding > room.l1_bytes // 2).tolist(), cramped.tolist()))
        # Where all tensors together are small beside L1, there is nothing to decide.
        floor = max((self.least_l1_bytes(group, room.spill.tensors) for group in self.singles), default=0)
        space = np.array([room.l1_at(position) for position in range(len(crowding))])
        roomy = crowding <= np.minimum(space // 4, space - floor)
        must_stay = {b for b in may_stay if roomy[timeline.lifetimes[b].first : timeline.lifetimes[b].last + 1].all()}
        must_stay -= {buffer for group in groups for buffer in group.internal}
        alive: list[list[Buffer]] = [[] for _ in timeline.layers]
        for buffer in may_stay:
            for position in range(timeline.lifetimes[buffer].first, timeline.lifetimes[buffer].last + 1):
                alive[position].append(buffer)
        in_l2 = timeline.live_bytes([buffer for buffer in timeline.lifetimes if buffer not in room.spill.tensors])
        options: list[Option] = []
        for number, group in enumerate(groups):
            if number % 16 == 0:
                self._settings.progress(f"scoring layer {group.last + 1} of {len(timeline)}")
            near = [b for b in dict.fromkeys(alive[group.first] + alive[group.last]) if b not in group.internal]
            stagings = _stagings(room.arena_bytes, int(in_l2[group.last]))
            for variant in self._catalogue.variants(group):
                options += self._options(variant, room, near, must_stay, stagings)
        return Candidates(options, may_stay, must_stay)

    def _groups(self, room: Room, crowded: Sequence[bool], cramped: Sequence[bool]) -> Iterator[Group]:
        """Fusion is tried where L1 is `crowded`, or where it skips work. It has to pay, unless L2 is `cramped` too."""
        timeline, alone = self._timeline, []
        for group in self.singles:
            yield group
            alone.append(self._worth(group, room))
            start = timeline.normalisations.get(group.last, group.last)
            is_tried = crowded[group.last] or timeline.reads_part(group.last) or start < group.last
            if not (self._settings.fuse and is_tried):
                continue
            misses = 0
            if group.last not in self._fused:
                self._fused[group.last] = list(fused_groups(timeline, group.last))
            for fused in self._fused[group.last]:
                if timeline.name_at(fused.first) in self._settings.pins or misses > _FUSION_PATIENCE:
                    break
                if _reads_what_it_replaces(fused):
                    break
                if fused.first == start and self._worth(fused, room) < math.inf:
                    yield fused
                if fused.first >= start or not ((crowded[fused.first] and crowded[fused.last]) or skips_work(fused)):
                    continue
                cost, apart = self._worth(fused, room), sum(alone[fused.first :])
                if cost > _FUSION_ALLOWANCE * apart:
                    break
                if cost < apart or any(cramped[fused.first : fused.last + 1]):
                    yield fused
                else:
                    misses += 1

    def _worth(self, group: Group, room: Room) -> float:
        """What the group costs with all of L1, and its tensors outside."""
        worths = [math.inf]
        for variant in self._catalogue.variants(group):
            key = (self._key(variant, set(), room.spill.tensors), room.arena_bytes)
            if key not in self._worths:
                best = self._front(variant, set(), room.spill.tensors).best(room.l1_bytes, room.arena_bytes)
                self._worths[key] = best.cost.by(self._settings.objective) if best else math.inf
            worths.append(self._worths[key])
        return min(worths)

    def _options(
        self, variant: Group, room: Room, alive: list[Buffer], must_stay: set[Buffer], stagings: tuple[int, ...]
    ) -> Iterator[Option]:
        timeline = self._timeline
        touched = {stream.buffer for stream in variant.streams}
        free = [buffer for buffer in alive if buffer in touched and buffer not in must_stay]
        bundles = [free[start::_MAX_BUNDLES] for start in range(min(len(free), _MAX_BUNDLES))]
        passing = [timeline.aligned(b.nbytes) for b in alive if b not in touched and b not in must_stay]
        certain = sum(timeline.aligned(b.nbytes) for b in alive if b not in touched and b in must_stay)
        reusable, homes_in_l3 = overwritable(timeline, variant), room.spill.choices(variant)
        may_prefetch = self._settings.fuse and timeline.follows_directly(variant.first)
        loop = timeline.loop_around(variant.last) if timeline.steps_at(variant.last) > 1 else ()
        others_keep = sum(self._constant_bytes(x) for x in loop if not variant.first <= x <= variant.last)
        for chosen in product((False, True), repeat=len(bundles)):
            resident = (touched & must_stay).union(*(bundle for bundle, stays in zip(bundles, chosen) if stays))
            overwrites = _in_the_outputs_home(reusable, variant, resident, room.spill.tensors)
            held = sum(timeline.aligned(buffer.nbytes) for buffer in resident if buffer is not overwrites)
            left = room.l1_at(variant.last) - certain - held
            if left < 0:
                continue
            # Others may want part of what is left: tensors that pass by, and the next group's first constants.
            claims = {0, sum(passing), *sorted(passing)[-2:], others_keep, others_keep + sum(passing)}
            ahead = {min(self._constant_bytes(variant.last + 1), int(left * share)) for share in _PREFETCH_SHARES}
            capacities = sorted({left - claim - early for claim in claims for early in ahead}, reverse=True)
            for in_l3 in homes_in_l3:
                for tiling in self._tilings(variant, resident, in_l3, tuple(capacities), stagings):
                    yield Option(variant, tiling, False, overwrites)
                    if may_prefetch and tiling.cost.early_bytes:
                        yield Option(variant, tiling, True, overwrites)
                if loop and any(variant.streams[number].buffer not in in_l3 for number in keepable(variant)):
                    front = self._front(variant, resident, in_l3, keeps=True)
                    found = dict.fromkeys(front.best(capacity, stagings[0]) for capacity in capacities)
                    yield from (Option(variant, tiling, False, overwrites) for tiling in found if tiling)

    def _constant_bytes(self, position: int) -> int:
        operands = self._timeline.layers[position].inputs if position < len(self._timeline) else ()
        return sum(self._timeline.aligned(x.buffer.nbytes) for x in operands if x.buffer.is_constant)

    def _tilings(
        self,
        variant: Group,
        resident: Set[Buffer],
        in_l3: Set[Buffer],
        capacities: tuple[int, ...],
        stagings: tuple[int, ...],
    ) -> list[Tiling]:
        staged = any(stream.buffer in in_l3 and stream.buffer not in resident for stream in variant.streams)
        key = (self._key(variant, resident, in_l3), capacities, stagings if staged else ())
        if key not in self._chosen:
            front = self._front(variant, resident, in_l3)
            spaces = stagings if staged else (0,)
            found = [front.best(l1_bytes, l2_bytes) for l1_bytes in capacities for l2_bytes in spaces]
            if staged:
                found.append(front.best(capacities[0], min(front.least_l2_bytes(capacities[0]), stagings[0])))
            elif self._settings.fuse:  # One tile, with all of its constants prefetched, may beat what is best alone.
                found.append(front.untiled(capacities[0]))
            self._chosen[key] = list(dict.fromkeys(tiling for tiling in found if tiling))
        return self._chosen[key]


def _stagings(arena_bytes: int, live_bytes: int) -> tuple[int, ...]:
    """The L2 that tiles from L3 may get: all, if the live tensors stay in L1, or what those and the constants leave."""
    left = max(arena_bytes - live_bytes, 0)
    return arena_bytes, *(left >> halvings for halvings in range(_STAGING_SIZES))


def _reads_what_it_replaces(group: Group) -> bool:
    """Whether one tile may overwrite a part of a loop's state that a later tile needs. Its own part is safe."""
    results = {stream.buffer: (stream.view, stream.box) for stream in group.streams if not stream.inbound}
    return any((x.view, x.box) != results[x.buffer] for x in group.streams if x.buffer in results)


def _in_the_outputs_home(
    inputs: Sequence[Buffer], group: Group, resident: Set[Buffer], in_l3: Set[Buffer]
) -> Buffer | None:
    """The first of `inputs` that is in L1 like the group's output, or in L2 like it."""
    output = group.root.outputs[0].buffer
    for buffer in inputs:
        if {buffer, output} <= resident or {buffer, output}.isdisjoint(resident | in_l3):
            return buffer
    return None
