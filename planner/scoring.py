"""The one cost function: memory, traffic and cycles of a group, for all of its candidate tile sizes at once.

Say four tiles each load for 100 cycles, compute for 300 and store for 50. With one buffer the stage takes
100 + 4 * 300 + 3 * 100 + 50, as a load and a store overlap only each other. With two it takes 100 + 4 * 300 + 50, and
what issuing the transfers costs the first core. If an accelerator does 200 of those 300 cycles, the cores' 100 then run
beside it for three of the tiles.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from math import prod

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.engine import Extents, Method
from tilec.ir.graph import Nest
from tilec.ir.memories import Memory
from tilec.ir.target import Target
from tilec.planner.footprints import Footprints, StreamCost
from tilec.planner.groups import Group, Member

L2Cut = tuple[int, int]
WHOLE: L2Cut = (-1, 1)
IMPOSSIBLE_BYTES = 1 << 40


@dataclass(frozen=True)
class Style:
    """What is chosen for a group besides its tile sizes. The sets hold stream numbers."""

    order: tuple[int, ...]
    double: bool
    resident: frozenset[int] = frozenset()  # Whole in L1.
    direct: frozenset[int] = frozenset()  # Reached in L2 without DMA.
    in_l3: frozenset[int] = frozenset()
    # An L2 tile holds `cut[1]` L1 tiles of the loop `order[cut[0]]`, and all of those inside it.
    cut: L2Cut = WHOLE
    steps: int = 1  # Of the loop around it. What only the first one pays for is spread over all.
    kept: frozenset[int] = frozenset()  # Constants that stay in L1 for that loop.


@dataclass(frozen=True)
class Costs:
    l1_bytes: Array  # Tiles and scratch; residents are counted by the solver.
    l2_bytes: Array  # Staging for L3.
    traffic_bytes: Array
    cycles: Array
    compute_cycles: Array
    dma_cycles: Array
    early_bytes: Array  # The constants' tiles, which the previous group could prefetch ...
    early_cycles: Array  # ... and the wait that this would save.
    idle_cycles: Array  # How long the DMA is free at the end: during the last tile, and a lone tile's start.
    kept_bytes: Array  # Of L1, beside `l1_bytes`.

    def pick(self, candidate: int) -> "Cost":
        return Cost(*(round(float(getattr(self, field.name)[candidate])) for field in fields(self)))


@dataclass(frozen=True)
class Cost:
    """One candidate of `Costs`."""

    l1_bytes: int
    l2_bytes: int
    traffic_bytes: int
    cycles: int
    compute_cycles: int
    dma_cycles: int
    early_bytes: int
    early_cycles: int
    idle_cycles: int
    kept_bytes: int

    def by(self, objective: str) -> int:
        return self.traffic_bytes if objective == "traffic" else self.cycles


@dataclass(frozen=True)
class _Staging:
    """Of a group's operands in L3."""

    l2_bytes: Array
    traffic_bytes: Array
    edge_cycles: Array  # Before and after the work.
    middle_cycles: Array  # Beside it.
    issue_cycles: Array  # What those take of the first core.
    tiles: Array  # In L2.

    def added_to(self, costs: Costs) -> Costs:
        middle = np.maximum(costs.cycles + self.issue_cycles, self.middle_cycles + costs.cycles / self.tiles)
        return replace(
            costs,
            l2_bytes=self.l2_bytes,
            traffic_bytes=costs.traffic_bytes + self.traffic_bytes,
            cycles=self.edge_cycles + middle,
            dma_cycles=np.maximum(costs.dma_cycles, self.edge_cycles + self.middle_cycles),
        )


def l2_tile_sizes(sizes: Array, counts: Array, style: Style) -> Array:
    place, factor = style.cut
    wider = sizes.copy()
    for depth, loop in enumerate(style.order):
        wider[loop] *= counts[loop] if depth > place else factor if depth == place else 1
    return wider


class Scorer:
    def __init__(self, group: Group, sizes: Array, target: Target, alignment: int) -> None:
        """`group` has its methods. `sizes` has one row per loop."""
        self.group, self._target, self._alignment = group, target, alignment
        self.footprints = footprints = Footprints([loop.extent for loop in group.loops], sizes)
        self._link, self._l3_link = target.link_from(Memory.L2), target.link_from(Memory.L3)
        self._transfers = [footprints.transfer(stream, self._link) for stream in group.streams]
        self._slots = [self._aligned(transfer.full_bytes) for transfer in self._transfers]
        self._methods = [part for method in group.methods for part in method.parts]
        self._call_cycles = [self._mean(part, x.call_cycles) for part, x in zip(group.parts, self._methods)]
        if group.leading:
            self._blocking_cycles = self._mean(group.parts[group.leading - 1], self._job.blocking_cycles)
        self._start_cycles = sum(method.start_cycles() for method in group.methods)
        self._restart_cycles = sum(method.restart_share * method.start_cycles() for method in self._methods)
        self._staging: dict[tuple[tuple[int, ...], L2Cut], tuple[Footprints, dict[int, StreamCost]]] = {}
        scratch = footprints.ones * 0  # The cores run one part after another, so those share it.
        for part, method in zip(group.parts, self._methods):
            scratch = np.maximum(scratch, method.scratch_bytes(footprints.extents(part.box)))
        self._internal_bytes = {
            buffer: self._aligned(footprints.elements(box) * buffer.dtype.itemsize)
            for buffer, box in group.internal.items()
        }
        self._fixed_bytes = sum(self._internal_bytes.values(), self._aligned(scratch))
        root = group.root
        if isinstance(root, Nest) and root.term is not None:
            rank = len(root.outputs[0].accesses)
            totals = footprints.elements(group.members[-1].box[:rank])
            split = footprints.counts[rank:].prod(axis=0) > 1
            self._fixed_bytes = self._fixed_bytes + split * self._aligned(totals * root.term.dtype.itemsize)

    def _aligned(self, size: Array) -> Array:
        return np.asarray(-(-size // self._alignment) * self._alignment)

    @property
    def _job(self) -> Method:
        """The accelerator's part that the cores work beside."""
        return self._methods[self.group.leading - 1]

    def _mean(self, member: Member, cycles_of: Callable[[Extents], Array]) -> Array:
        """A full tile's cycles, corrected for the short last tile of each loop in turn."""
        footprints = self.footprints
        largest = footprints.extents(member.box)
        cases, counts = [largest], []
        for loop, reach in enumerate(member.box):
            if reach.access.terms:
                count = prod((footprints.counts[term] for term, _ in reach.access.terms), start=footprints.ones)
                missing = (largest[loop] - footprints.axis(reach)[1]) * count
                if missing.any():
                    last = np.maximum(np.rint(largest[loop] - missing).astype(np.int64), 1)
                    cases.append([*largest[:loop], last, *largest[loop + 1 :]])
                    counts.append(count)
        extents = [np.concatenate(column) for column in zip(*cases)]
        cycles = np.broadcast_to(np.maximum(cycles_of(extents), 1), len(cases) * len(footprints.ones))
        full, *ragged = cycles.reshape(len(cases), -1)
        return np.asarray(full * prod((n - 1 + last / full) / n for n, last in zip(counts, ragged)))

    def costs(self, styles: Sequence[Style]) -> list[Costs]:
        """The L2 tiles change nothing within the cluster, and the buffers in L1 nothing about L3."""
        within_cluster, of_l3 = cache(self._cluster_costs), cache(self._l3_costs)
        found = []
        for style in styles:
            costs = within_cluster(replace(style, cut=WHOLE))
            if style.in_l3:
                costs = of_l3(Style(style.order, double=True, in_l3=style.in_l3, cut=style.cut)).added_to(costs)
            found.append(costs)
        return found

    def _cluster_costs(self, style: Style) -> Costs:
        footprints, cluster, streams = self.footprints, self._target.cluster, self.group.streams
        tiles, zeros = footprints.tiles, footprints.ones * 0
        parts = zip(self.group.parts, self._call_cycles)
        work = [footprints.blocks(part.box, style.order) * cycles for part, cycles in parts]
        compute = sum(work, tiles * cluster.tile_cycles)
        traffic: Array = zeros
        for number in style.direct:
            accesses = self._direct_accesses(number)
            compute = compute + accesses * cluster.l2_access_cycles / cluster.cores
            traffic = traffic + accesses * streams[number].buffer.dtype.itemsize
        overlaps = style.double and self.group.leading
        per_tile = (compute - self._overlapped(work, zeros) if overlaps else compute) / tiles
        l1_bytes, early_bytes, early_cycles, issue, exposed = self._fixed_bytes, zeros, zeros, zeros, zeros
        edge, rest = {True: zeros, False: zeros}, {True: zeros, False: zeros}  # By direction.
        kept = [self._transfers[number] for number in style.kept]
        once = sum((x.cycles for x in kept), zeros + bool(kept) * self._link.latency_cycles)
        once = once + self._start_cycles - self._restart_cycles
        start = cluster.stage_cycles + self._restart_cycles + once / style.steps
        traffic = traffic + sum(x.full_bytes for x in kept) / style.steps
        kept_bytes = sum((self._slots[number] for number in style.kept), zeros)
        for number in style.kept:
            l1_bytes = l1_bytes + (footprints.blocks(streams[number].box, style.order) > 1) * IMPOSSIBLE_BYTES
        for number, (stream, transfer) in enumerate(zip(streams, self._transfers)):
            if number in style.resident | style.direct | style.kept or stream.buffer in self.group.in_weight_memory:
                continue
            blocks = footprints.blocks(stream.box, style.order)
            held = self._slots[number] * np.minimum(blocks, 2) if style.double else self._slots[number]
            l1_bytes, traffic = l1_bytes + held, traffic + blocks * transfer.mean_bytes
            edge[stream.inbound] = edge[stream.inbound] + transfer.cycles
            rest[stream.inbound] = rest[stream.inbound] + (blocks - 1) * transfer.cycles
            issue = issue + (blocks - 1) * transfer.issue_cycles
            if style.double:  # A transfer overlaps only one tile's work, however long its operand then stays.
                exposed = np.maximum(exposed, (blocks - 1) * (transfer.cycles - per_tile))
            if stream.buffer.is_constant and number not in style.in_l3:
                early_bytes, early_cycles = early_bytes + held, early_cycles + transfer.cycles
        latency = self._link.latency_cycles
        steady = np.maximum(rest[True], rest[False])
        steady = steady + (steady > 0) * (tiles - 1) * latency
        if overlaps:
            compute = compute - self._overlapped(work, issue)
            for buffer in self.group.handed_over:
                changes = footprints.blocks(self.group.internal[buffer], style.order) > 1
                l1_bytes = l1_bytes + changes * self._internal_bytes[buffer]
        if style.double:
            middle = np.maximum(compute + np.maximum(issue, exposed), steady + per_tile)
        else:
            middle = compute + np.maximum(steady, issue)
        ends = edge[True] + edge[False] + latency * ((edge[True] > 0) * 1 + (edge[False] > 0))
        cycles = start + ends + middle
        idle = per_tile + (tiles == 1) * (start + latency * (edge[True] > 0))
        return Costs(
            l1_bytes, zeros, traffic, cycles, compute, ends + steady, early_bytes, early_cycles, idle, kept_bytes
        )

    def _overlapped(self, work: Sequence[Array], issue: Array) -> Array:
        """What is saved as the cores prepare the next tile, and finish the last, while the accelerator runs."""
        tiles, leading = self.footprints.tiles, self.group.leading
        first_job = next(place for place, method in enumerate(self._methods) if method.is_awaited)
        kernels = sum([*work[:first_job], *work[leading:]], tiles * 0)
        cores = kernels + issue + tiles * self._target.cluster.tile_cycles
        job = np.maximum(work[leading - 1] - tiles * self._blocking_cycles, 0)
        saved = np.minimum(job, cores) - self._job.interference * np.minimum(job, kernels)
        return np.asarray(saved * (tiles - 1) / tiles)

    def _direct_accesses(self, number: int) -> int:
        root = self.group.root
        if isinstance(root, Nest):
            return prod(loop.extent for loop in root.loops)
        return 2 * self.group.streams[number].view.size

    def _l3_costs(self, style: Style) -> _Staging:
        inner = self.footprints
        if (style.order, style.cut) not in self._staging:
            extents = [loop.extent for loop in self.group.loops]
            self._staging[style.order, style.cut] = (
                Footprints(extents, l2_tile_sizes(inner.sizes, inner.counts, style)),
                {},
            )
        outer, transfers = self._staging[style.order, style.cut]
        zeros: Array = inner.ones * 0
        l2_bytes = traffic = ends = rest = issue = zeros
        for number in style.in_l3:
            stream = self.group.streams[number]
            if number not in transfers:
                transfers[number] = outer.transfer(stream, self._l3_link)
            transfer, blocks = transfers[number], outer.blocks(stream.box, style.order)
            l2_bytes = l2_bytes + self._aligned(transfer.full_bytes) * np.minimum(blocks, 2)
            traffic = traffic + blocks * transfer.mean_bytes
            ends, rest = ends + transfer.cycles, rest + (blocks - 1) * transfer.cycles
            issue = issue + (blocks - 1) * transfer.issue_cycles
        directions = len({self.group.streams[number].inbound for number in style.in_l3})
        latency = self._l3_link.latency_cycles
        ends, rest = ends + directions * latency, rest + (rest > 0) * (outer.tiles - 1) * latency
        place, factor = style.cut
        if factor > 1:  # L2 tiles hold whole numbers of L1 tiles.
            l2_bytes = np.where(inner.counts[style.order[place]] % factor, IMPOSSIBLE_BYTES, l2_bytes)
        return _Staging(l2_bytes, traffic, ends, rest, issue, outer.tiles)
