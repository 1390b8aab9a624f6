"""The ways to run each group that are worth showing to the solver.

A convolution may have 1,500 tile sizes, three loop orders and one or two buffers: 9,000 tilings. The `Catalogue` scores
them all as a `Front`. Asked for the best in 40k and in 24k of L1, that gives two `Tiling`s, which become `Option`s.
"""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from tilec.ir.engine import Method, full_name
from tilec.ir.graph import Layer, Nest
from tilec.ir.memories import Memory
from tilec.ir.view import Buffer
from tilec.planner.groups import Group
from tilec.planner.scoring import IMPOSSIBLE_BYTES, WHOLE, Cost, Scorer, Style
from tilec.planner.settings import Settings
from tilec.planner.tile_sizes import loop_orders
from tilec.planner.timeline import Timeline
from tilec.planner.variants import Offers, offers_by_engine, sizes_by_variant, weight_memory_holds_all


@dataclass(frozen=True)
class Tiling:
    sizes: tuple[int, ...]
    style: Style
    cost: Cost


@dataclass(frozen=True, eq=False)
class Option:
    group: Group  # A variant: its members have methods.
    tiling: Tiling
    prefetched: bool = False  # The previous group loads its first constants.
    overwrites: Buffer | None = None  # A dying input whose place the output takes.

    @property
    def cost(self) -> Cost:
        return self.tiling.cost

    @cached_property
    def resident(self) -> set[Buffer]:
        return {self.group.streams[number].buffer for number in self.tiling.style.resident}

    @cached_property
    def in_l3(self) -> set[Buffer]:
        return {self.group.streams[number].buffer for number in self.tiling.style.in_l3}


class Front:
    """The tilings of one variant, for one choice of homes, from best to worst."""

    def __init__(self, scorer: Scorer, styles: list[Style], by_traffic: bool) -> None:
        self._scorer, self._styles = scorer, styles
        self._costs = scorer.costs(styles)
        self._l1 = np.concatenate([costs.l1_bytes + costs.kept_bytes for costs in self._costs])
        self._l2 = np.concatenate([costs.l2_bytes for costs in self._costs])
        self._score = np.concatenate([costs.cycles for costs in self._costs])
        if by_traffic:
            traffic = np.concatenate([costs.traffic_bytes for costs in self._costs])
            self._score = self._score + np.rint(traffic) * (self._score.max() + 1)

    @property
    def least_l1_bytes(self) -> int:
        return int(self._l1.min())

    def least_l2_bytes(self, l1_bytes: int) -> int:
        return int(self._l2[self._l1 <= l1_bytes].min(initial=IMPOSSIBLE_BYTES))

    def best(self, l1_bytes: int, l2_bytes: int) -> Tiling | None:
        fits = np.flatnonzero((self._l1 <= l1_bytes) & (self._l2 <= l2_bytes))
        return self._tiling(int(fits[self._score[fits].argmin()])) if fits.size else None

    def untiled(self, l1_bytes: int) -> Tiling | None:
        whole = np.flatnonzero(self._scorer.footprints.tiles == 1)
        return self._tiling(int(whole[0])) if whole.size and self._l1[whole[0]] <= l1_bytes else None

    def ranked(self, l1_bytes: int, l2_bytes: int) -> Iterator[Tiling]:
        fits = np.flatnonzero((self._l1 <= l1_bytes) & (self._l2 <= l2_bytes))
        return map(self._tiling, fits[np.argsort(self._score[fits], kind="stable")].tolist())

    def _tiling(self, number: int) -> Tiling:
        footprints = self._scorer.footprints
        style, candidate = divmod(number, len(footprints.tiles))
        sizes = tuple(footprints.sizes[:, candidate].tolist())
        return Tiling(sizes, self._styles[style], self._costs[style].pick(candidate))


class Catalogue:
    """Scores groups on demand. Groups of the same shape share the work."""

    def __init__(self, timeline: Timeline, settings: Settings, l1_bytes: int) -> None:
        self._timeline, self._settings, self._l1_bytes = timeline, settings, l1_bytes
        self._by_shape: dict[Hashable, list[tuple[tuple[int, ...], Scorer]]] = {}
        self._variants: dict[Group, list[Group]] = {}
        self._scorers: dict[Group, Scorer] = {}
        self._holds_all = weight_memory_holds_all(timeline, settings)

    def variants(self, group: Group) -> list[Group]:
        """`group` with each choice of methods that some tile size calls for."""
        if group not in self._variants:
            names = [self._timeline.name_at(member.position) for member in group.members]
            self._variants[group] = [
                variant
                for offers in offers_by_engine(group, names, self._settings, self._holds_all)
                for variant in self._variants_from(group, offers)
            ]
        return self._variants[group]

    def _variants_from(self, group: Group, offers: Offers) -> Iterator[Group]:
        def variant(places: tuple[int, ...]) -> Group:
            return group.run_by([methods[place] for methods, place in zip(offers, places)])

        pins = self._settings.pins.get(self._timeline.name_at(group.last), {})
        key = _shape(group), tuple(tuple(map(_method_shape, methods)) for methods in offers), tuple(pins.items())
        if key not in self._by_shape:
            self._by_shape[key] = [
                (places, Scorer(variant(places), sizes, self._settings.target, self._timeline.alignment))
                for places, sizes in sizes_by_variant(group, offers, pins, self._l1_bytes)
            ]
        for places, scorer in self._by_shape[key]:
            own = variant(places)
            self._scorers[own] = scorer
            yield own

    def front(
        self, variant: Group, resident: Collection[Buffer] = (), in_l3: Collection[Buffer] = (), keeps: bool = False
    ) -> Front:
        """If it `keeps` its constants, they stay in L1 for the loop around it."""
        streams, steps = dict(enumerate(variant.streams)), self._timeline.steps_at(variant.last)
        whole = frozenset(number for number, stream in streams.items() if stream.buffer in resident)
        staged = frozenset(number for number, stream in streams.items() if stream.buffer in in_l3) - whole
        kept = keepable(variant) - staged if keeps else frozenset()
        doubles = {"auto": [False, True], "single": [False], "double": [True]}[self._settings.buffering]
        if len(whole | kept) == len(streams) and not variant.leading:
            doubles = doubles[:1]
        directs = dict.fromkeys([frozenset[int](), _reachable_directly(variant) - whole - kept - staged])
        cuts = _l2_cuts(variant) if staged else [WHOLE]
        styles = [
            Style(order, double, whole, direct, staged, cut, steps, kept)
            for order, double, direct, cut in product(loop_orders(variant), doubles, directs, cuts)
        ]
        return Front(self._scorers[variant], styles, self._settings.objective == "traffic")

    def shape_of(self, variant: Group) -> Hashable:
        """Equal for variants whose fronts are equal."""
        return self._scorers[variant], self._timeline.steps_at(variant.last)


def keepable(variant: Group) -> frozenset[int]:
    """The streams that are the same in each step of a loop."""
    fixed = {number: x.buffer for number, x in enumerate(variant.streams) if x.buffer.is_constant and not x.view.steps}
    return frozenset(number for number, buffer in fixed.items() if buffer not in variant.in_weight_memory)


def _reachable_directly(variant: Group) -> frozenset[int]:
    """The streams that a lone layer may do better to use where they lie, in L2."""
    if len(variant.members) > 1 or Memory.L2 not in variant.methods[0].reaches:
        return frozenset()
    is_routine = not isinstance(variant.root, Nest)
    return frozenset(number for number, stream in enumerate(variant.streams) if is_routine or stream.irregular)


def _l2_cuts(group: Group) -> list[tuple[int, int]]:
    parallel = sum(not loop.reduces for loop in group.loops)
    cuts = [WHOLE, *product(range(parallel), (4, 2, 1))]
    if parallel < len(group.loops):
        cuts.append((len(group.loops) - 1, 1))
    return cuts


def overwritable(timeline: Timeline, group: Group) -> list[Buffer]:
    """The inputs that end here and are read only where the output is written."""
    root, output = group.root, group.root.outputs[0]
    if not isinstance(root, Nest) or not output.view.covers_buffer or output.buffer in timeline.carried:
        return []
    uses = [operand.buffer for part in group.parts for operand in part.layer.inputs]
    in_term = set() if root.term is None else {part.value for part in root.term.find("input")}
    return [
        operand.buffer
        for number, operand in enumerate(root.inputs)
        if replace(operand, view=replace(operand.view, buffer=output.buffer)) == output
        and (operand.buffer.nbytes, operand.buffer.size) == (output.buffer.nbytes, output.buffer.size)
        and not operand.buffer.is_constant
        and number not in in_term
        and uses.count(operand.buffer) == 1
        and operand.buffer not in group.internal
        and operand.buffer not in timeline.carried
        and operand.buffer not in timeline.graph.output_buffers
        and timeline.lifetimes[operand.buffer].last == timeline.lifetimes[output.buffer].first == group.last
        and output.buffer not in timeline.inputs
    ]


def _shape(group: Group) -> Hashable:
    streams = tuple((x.view.shape, x.view.strides, bool(x.view.steps), x.box, x.inbound) for x in group.streams)
    return tuple((_layer_shape(member.layer), member.box) for member in group.members), streams


def _method_shape(method: Method) -> Hashable:
    return full_name(method), tuple(_layer_shape(part.plain) for part in method.parts if part is not method)


def _layer_shape(layer: Layer) -> Hashable:
    """All but the values of its constants, and which buffers it uses."""
    if not isinstance(layer, Nest):
        return layer
    nest = layer.spelled_out
    parts = [part for expr in (nest.result, nest.term) if expr is not None for part in expr.walk()]
    work = tuple((part.op, part.dtype, part.value if part.op == "input" else None) for part in parts)
    operands = tuple(
        (x.view.shape, x.view.strides, x.dtype, x.accesses, x.buffer.is_constant, x.fill is None)
        for x in nest.inputs + nest.outputs
    )
    return nest.loops, nest.reducer, work, operands
