"""The ways to run each group that are worth showing to the solver."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.graph import Layer, Nest
from tilec.ir.view import Buffer
from tilec.planner.footprints import Footprints
from tilec.planner.groups import Group
from tilec.planner.scoring import Cost, Costs, Scorer, Style, wanted_scratch
from tilec.planner.settings import Settings
from tilec.planner.tile_sizes import candidate_sizes, loop_orders, plausible
from tilec.planner.timeline import Timeline


@dataclass(frozen=True)
class Tiling:
    sizes: tuple[int, ...]
    style: Style
    has_scratch: bool
    cost: Cost


@dataclass(frozen=True, eq=False)
class Option:
    group: Group
    tiling: Tiling
    prefetched: bool = False  # The previous group loads its first constants.
    overwrites: Buffer | None = None  # A dying input whose place the output takes.

    @property
    def cost(self) -> Cost:
        return self.tiling.cost

    @cached_property
    def resident(self) -> set[Buffer]:
        return {self.group.streams[number].buffer for number in self.tiling.style.resident}


class Front:
    """The tilings of one group, for one choice of memory levels, from best to worst."""

    def __init__(self, scorer: Scorer, styles: list[Style], by_traffic: bool) -> None:
        self._scorer, self._styles = scorer, styles
        self._costs: list[Costs] = [scorer.costs(style) for style in styles]
        l1, l2, traffic, cycles = (
            np.concatenate([getattr(costs, name) for costs in self._costs])
            for name in ("l1_bytes", "l2_bytes", "traffic_bytes", "cycles")
        )
        self._l1, self._l2 = l1, l2
        self._score = cycles + np.rint(traffic) * (cycles.max() + 1) if by_traffic else cycles

    @property
    def least_l1_bytes(self) -> int:
        return int(self._l1.min())

    def least_l2_bytes(self, l1_bytes: int) -> int:
        return int(self._l2[self._l1 <= l1_bytes].min(initial=1 << 40))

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
        style, candidate = divmod(number, len(self._scorer.has_scratch))
        sizes = tuple(self._scorer.footprints.sizes[:, candidate].tolist())
        has_scratch = bool(self._scorer.has_scratch[candidate])
        return Tiling(sizes, self._styles[style], has_scratch, self._costs[style].pick(candidate))


class Catalogue:
    """Scores groups on demand. Groups of the same shape share the work."""

    def __init__(self, timeline: Timeline, settings: Settings, l1_bytes: int) -> None:
        self._timeline, self._settings, self._l1_bytes = timeline, settings, l1_bytes
        self._scorers: dict[Hashable, Scorer] = {}
        self._by_group: dict[Group, Scorer] = {}

    def front(self, group: Group, resident: Iterable[Buffer] = (), in_l3: Iterable[Buffer] = ()) -> Front:
        held, far = set(resident), set(in_l3)
        streams = list(enumerate(group.streams))
        kept = frozenset(number for number, stream in streams if stream.buffer in held)
        staged = frozenset(number for number, stream in streams if stream.buffer in far) - kept
        irregular = frozenset(number for number, stream in streams if stream.irregular) - kept - staged
        if not isinstance(group.root, Nest):
            irregular = frozenset(range(len(streams))) - kept - staged
        directs = [frozenset[int](), irregular] if irregular and len(group.members) == 1 else [frozenset[int]()]
        doubles = {"auto": [False, True], "single": [False], "double": [True]}[self._settings.buffering]
        if len(kept) == len(streams):
            doubles = doubles[:1]
        cuts = [(-1, 1)]
        if staged:
            parallel = sum(not loop.reduces for loop in group.loops)
            cuts += [*product(range(parallel), (4, 2, 1)), *[(len(group.loops) - 1, 1)] * (parallel < len(group.loops))]
        styles = [
            Style(order, double, kept, direct, staged, cut)
            for order, double, direct, cut in product(loop_orders(group), doubles, directs, cuts)
        ]
        return Front(self._scorer(group), styles, self._settings.objective == "traffic")

    def shape_of(self, group: Group) -> Hashable:
        """Equal for groups whose fronts are equal."""
        return self._scorer(group)

    def _scorer(self, group: Group) -> Scorer:
        if group not in self._by_group:
            pins = self._settings.pins.get(self._timeline.names[self._timeline.layers[group.last]], {})
            key = (_signature(group), tuple(pins.items()))
            if key not in self._scorers:
                sizes, has_scratch = self._with_scratch(group, candidate_sizes(group, pins, self._l1_bytes))
                self._scorers[key] = Scorer(group, sizes, has_scratch, self._settings.target, self._timeline.alignment)
            self._by_group[group] = self._scorers[key]
        return self._by_group[group]

    def _with_scratch(self, group: Group, sizes: Array) -> tuple[Array, Array]:
        """Where scratch would take much of L1, the candidate is also tried without it."""
        footprints = Footprints([loop.extent for loop in group.loops], sizes)
        allowed = plausible(group, footprints, self._l1_bytes)
        heavy = allowed & (wanted_scratch(group, footprints, self._settings.target) > self._l1_bytes / 4)
        both = np.concatenate([sizes[:, allowed], sizes[:, heavy]], axis=1)
        return both, np.arange(both.shape[1]) < allowed.sum()


def overwritable(timeline: Timeline, group: Group) -> list[Buffer]:
    """The inputs that end here and are read only where the output is written."""
    root, output = group.root, group.root.outputs[0]
    if not isinstance(root, Nest) or not output.view.covers_buffer or output.buffer in timeline.carried:
        return []
    uses = [operand.buffer for member in group.members for operand in member.layer.inputs]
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


def _signature(group: Group) -> Hashable:
    def of_layer(layer: Layer) -> Hashable:
        if not isinstance(layer, Nest):
            return layer
        exprs = [layer.result] + ([] if layer.term is None else [layer.term])
        work = tuple((p.op, p.dtype, p.value if p.op == "input" else None) for expr in exprs for p in expr.walk())
        operands = tuple(
            (x.view.shape, x.view.strides, x.dtype, x.accesses, x.buffer.is_constant, x.fill is None)
            for x in layer.inputs + layer.outputs
        )
        return layer.loops, layer.reducer, work, operands

    streams = tuple((s.view.shape, s.view.strides, s.box, s.inbound) for s in group.streams)
    return tuple((of_layer(member.layer), member.box) for member in group.members), streams
