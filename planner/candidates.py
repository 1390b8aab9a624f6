"""Lists the solver's candidates: groups, which of their tensors stay in L1, and the best tilings for the room left."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from tilec.ir.view import Buffer
from tilec.planner.groups import Group, fused_groups, single
from tilec.planner.options import Catalogue, Front, Option, Tiling, overwritable
from tilec.planner.settings import Settings
from tilec.planner.timeline import Timeline

_MAX_LEVEL_CHOICES = 4  # A group with more tensors than this keeps them in L1 in bundles.
_FUSION_ALLOWANCE = 2.0  # A group that costs this much more than its layers apart is not grown further ...
_FUSION_PATIENCE = 1  # ... nor is one that failed to pay more often than this.


@dataclass(frozen=True)
class Room:
    l1_bytes: int
    l2_bytes: int  # For the arena: the weights are already taken off.
    in_l3: frozenset[Buffer] = frozenset()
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

    def least_l1_bytes(self, group: Group, in_l3: frozenset[Buffer] = frozenset()) -> int:
        key = self._key(group, set(), in_l3)
        if key not in self._least:
            self._least[key] = self.front(group, set(), in_l3).least_l1_bytes
        return self._least[key]

    def front(self, group: Group, resident: set[Buffer], in_l3: frozenset[Buffer]) -> Front:
        key = self._key(group, resident, in_l3)
        if key not in self._recent:
            if len(self._recent) > 64:  # Fronts are large, and equal shapes tend to be close together.
                del self._recent[next(iter(self._recent))]
            self._recent[key] = self._catalogue.front(group, resident, in_l3)
        return self._recent[key]

    def _key(self, group: Group, resident: set[Buffer], in_l3: frozenset[Buffer]) -> Hashable:
        levels = tuple((stream.buffer in resident, stream.buffer in in_l3) for stream in group.streams)
        return self._catalogue.shape_of(group), levels

    def candidates(self, room: Room) -> Candidates:
        timeline, fuse = self._timeline, self._settings.fuse
        floor = max((self.least_l1_bytes(group, room.in_l3) for group in self.singles), default=0)
        may_stay = [
            buffer
            for buffer in timeline.lifetimes
            if fuse and buffer not in timeline.pinned and timeline.aligned(buffer.nbytes) <= room.l1_bytes
        ]
        # Where all tensors together are small beside L1, there is nothing to decide.
        crowding = timeline.live_bytes([buffer for buffer in timeline.lifetimes if buffer not in timeline.pinned])
        space = np.array([room.l1_at(position) for position in range(len(crowding))])
        roomy = crowding <= np.minimum(space // 4, space - floor)
        must_stay = {b for b in may_stay if roomy[timeline.lifetimes[b].first : timeline.lifetimes[b].last + 1].all()}
        alive: list[list[Buffer]] = [[] for _ in timeline.layers]
        for buffer in may_stay:
            for position in range(timeline.lifetimes[buffer].first, timeline.lifetimes[buffer].last + 1):
                alive[position].append(buffer)
        options: list[Option] = []
        live = timeline.live_bytes(list(timeline.lifetimes))
        cramped = live > (0 if room.least_l2 else room.l2_bytes)
        for number, group in enumerate(self._groups(room, (crowding > room.l1_bytes // 2).tolist(), cramped.tolist())):
            if number % 16 == 0:
                self._settings.progress(f"scoring layer {group.last + 1} of {len(timeline)}")
            if must_stay.isdisjoint(group.internal):
                near = dict.fromkeys(alive[group.first] + alive[group.last])
                options += self._options(group, room, [b for b in near if b not in group.internal], must_stay)
        return Candidates(options, may_stay, must_stay)

    def _groups(self, room: Room, crowded: Sequence[bool], cramped: Sequence[bool]) -> Iterator[Group]:
        """Fusion is tried where L1 is `crowded`. It has to pay, except where L2 is `cramped` too."""
        timeline, alone = self._timeline, []
        for group in self.singles:
            yield group
            alone.append(self._worth(group, room))
            if not (self._settings.fuse and crowded[group.last]):
                continue
            misses = 0
            if group.last not in self._fused:
                self._fused[group.last] = list(fused_groups(timeline, group.last))
            for fused in self._fused[group.last]:
                if timeline.names[timeline.layers[fused.first]] in self._settings.pins or misses > _FUSION_PATIENCE:
                    break
                if _reads_what_it_replaces(fused):
                    break
                if not crowded[fused.first]:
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
        key = (self._key(group, set(), room.in_l3), room.l2_bytes)
        if key not in self._worths:
            best = self.front(group, set(), room.in_l3).best(room.l1_bytes, room.l2_bytes)
            by_traffic = self._settings.objective == "traffic"
            self._worths[key] = math.inf if not best else best.cost.traffic_bytes if by_traffic else best.cost.cycles
        return self._worths[key]

    def _options(self, group: Group, room: Room, alive: list[Buffer], must_stay: set[Buffer]) -> Iterator[Option]:
        timeline = self._timeline
        touched = {stream.buffer for stream in group.streams}
        free = [buffer for buffer in alive if buffer in touched and buffer not in must_stay]
        bundles = [free[start::_MAX_LEVEL_CHOICES] for start in range(min(len(free), _MAX_LEVEL_CHOICES))]
        passing = [timeline.aligned(b.nbytes) for b in alive if b not in touched and b not in must_stay]
        certain = sum(timeline.aligned(b.nbytes) for b in alive if b not in touched and b in must_stay)
        reusable, output = overwritable(timeline, group), group.root.outputs[0].buffer
        for chosen in product((False, True), repeat=len(bundles)):
            resident = (touched & must_stay).union(*(bundle for bundle, stays in zip(bundles, chosen) if stays))
            overwrites = next(
                (
                    buffer
                    for buffer in reusable
                    if (buffer in resident) == (output in resident)
                    and (buffer in resident or room.in_l3.isdisjoint((buffer, output)))
                ),
                None,
            )
            held = sum(timeline.aligned(buffer.nbytes) for buffer in resident if buffer is not overwrites)
            left = room.l1_at(group.last) - certain - held
            if left < 0:
                continue
            # Others may want part of what is left: tensors that pass by, and the next group's first constants.
            claims = {0, sum(passing), *sorted(passing)[-2:]}
            ahead = min(self._constant_bytes(group.last + 1), left // 3)
            capacities = sorted({left - claim - early for claim in claims for early in (0, ahead)}, reverse=True)
            for tiling in self._tilings(group, resident, room, tuple(capacities)):
                yield Option(group, tiling, False, overwrites)
                follows = group.first > 0 and timeline.blocks[group.first - 1] == timeline.blocks[group.first]
                if follows and tiling.cost.early_bytes and self._settings.fuse:
                    yield Option(group, tiling, True, overwrites)

    def _constant_bytes(self, position: int) -> int:
        operands = self._timeline.layers[position].inputs if position < len(self._timeline) else ()
        return sum(self._timeline.aligned(x.buffer.nbytes) for x in operands if x.buffer.is_constant)

    def _tilings(self, group: Group, resident: set[Buffer], room: Room, capacities: tuple[int, ...]) -> list[Tiling]:
        key = (self._key(group, resident, room.in_l3), capacities, room.l2_bytes if room.in_l3 else 0)
        if key not in self._chosen:
            front = self.front(group, resident, room.in_l3)
            staged = any(stream.buffer in room.in_l3 and stream.buffer not in resident for stream in group.streams)
            spaces = [room.l2_bytes >> halvings for halvings in range(4)] if staged else [0]
            found = [front.best(l1_bytes, l2_bytes) for l1_bytes in capacities for l2_bytes in spaces]
            if staged:
                found.append(front.best(capacities[0], min(front.least_l2_bytes(capacities[0]), room.l2_bytes)))
            elif self._settings.fuse:  # One tile, with all of its constants prefetched, may beat what is best alone.
                found.append(front.untiled(capacities[0]))
            self._chosen[key] = list(dict.fromkeys(tiling for tiling in found if tiling))
        return self._chosen[key]


def _reads_what_it_replaces(group: Group) -> bool:
    """Whether one tile may overwrite a part of a loop's state that a later tile needs. Its own part is safe."""
    (result,) = (stream for stream in group.streams if not stream.inbound)
    reads = [stream for stream in group.streams if stream.inbound and stream.buffer is result.buffer]
    return any((stream.view, stream.box) != (result.view, result.box) for stream in reads)
