"""Gives each layer of a group a method, for each candidate tile size.

Say the target has an accelerator, and the group is one convolution. Its variants are

    accelerator/conv    the tile sizes that the accelerator takes
    cluster/product     those that the cores' tuned kernel takes
    cluster/reduce      the rest, and again those where it may be faster or the product's scratch fills much of L1

Each variant is scored as a group of its own, and the solver chooses among all of them.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import cast

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.engine import Chain, Declined, Engine, Extents, Method, full_name
from tilec.ir.errors import TilecError
from tilec.ir.graph import Layer
from tilec.planner.footprints import Footprints
from tilec.planner.groups import Group, Member
from tilec.planner.settings import Settings
from tilec.planner.tile_sizes import candidate_sizes, is_modest, plausible
from tilec.planner.timeline import Timeline

Offers = list[list[Method]]  # For each member of a group, the usually fastest first.
_HEAVY_SCRATCH = 0.25  # Of L1.
_NONE = -1


def allowed_engines(settings: Settings, name: str) -> list[Engine]:
    wanted = settings.engine_pins.get(name, settings.engine)
    return [engine for engine in settings.engines if wanted in ("auto", engine.name)]


def methods_of(engine: Engine, layer: Layer) -> list[Method]:
    return [offer for offer in engine.offers(layer) if isinstance(offer, Method)]


def weight_memory_holds_all(timeline: Timeline, settings: Settings) -> bool:
    """Whichever methods are picked."""
    needed = 0
    for layer, name in timeline.names.items() if settings.weight_memory_bytes else ():
        methods = [method for engine in allowed_engines(settings, name) for method in methods_of(engine, layer)]
        needed += max((sum(timeline.aligned(b.nbytes) for b in x.in_weight_memory) for x in methods), default=0)
    return 0 < needed <= settings.weight_memory_bytes


def offers_by_engine(
    group: Group, names: Sequence[str], settings: Settings, weight_memory_holds_all: bool
) -> list[Offers]:
    """For each engine: its methods where it has some, and the last engine's for the other members.

    Where weight memory may run out, the same follows without the methods that need it.
    """
    found = _offers_by_engine(group, names, settings, settings.weight_memory_bytes)
    if settings.weight_memory_bytes and not weight_memory_holds_all:
        found |= _offers_by_engine(group, names, settings, 0)
    return list(found.values())


def _offers_by_engine(group: Group, names: Sequence[str], settings: Settings, room: int) -> dict[Hashable, Offers]:
    members: list[dict[str, list[Method]]] = []
    for member, name in zip(group.members, names):
        offered = {
            engine.name: [x for x in _weighed(engine, member.layer, name in settings.pins) if _suits(x, member, room)]
            for engine in allowed_engines(settings, name)
        }
        members.append({engine: methods for engine, methods in offered.items() if methods})
    if not all(members):
        return {}
    choices = ([offered.get(x.name) or list(offered.values())[-1] for offered in members] for x in settings.engines)
    return {tuple(tuple(map(full_name, methods)) for methods in offers): offers for offers in choices}


def _weighed(engine: Engine, layer: Layer, is_pinned: bool) -> list[Method]:
    methods = methods_of(engine, layer)
    return [method for method in methods if method.is_compact and not is_pinned] or methods


def _suits(method: Method, member: Member, weight_memory_bytes: int) -> bool:
    fits = sum(buffer.nbytes for buffer in method.in_weight_memory) <= weight_memory_bytes
    return fits and is_aligned(method, member)


def is_aligned(method: Method, member: Member) -> bool:
    """A fused layer's tiles are what its consumers read, which may overlap or start anywhere."""
    for loop in method.aligned_loops:
        reach = member.box[loop]
        is_even = reach.access.plain_loop is not None or not reach.access.terms
        if not is_even or (reach.floor, reach.ceiling) != (0, member.layer.loops[loop].extent):
            return False
    return True


def sizes_by_variant(
    group: Group, offers: Offers, pins: Mapping[str, int], l1_bytes: int
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each variant, as a place in each member's offers, with its tile sizes: one row per loop."""
    sizes = candidate_sizes(group, _shaping(group, offers), pins, l1_bytes)
    footprints = Footprints([loop.extent for loop in group.loops], sizes)
    extents = [footprints.extents(member.box) for member in group.members]
    fastest, leanest, scratch = zip(*(_picks(*pair, footprints.ones) for pair in zip(offers, extents)))
    possible = (np.array(fastest) != _NONE).all(axis=0)
    if not possible.any():
        return
    wanted = plausible(group, footprints, l1_bytes, possible)
    heavy = wanted & (np.max(scratch, axis=0) > l1_bytes * _HEAVY_SCRATCH) & (np.array(leanest) != _NONE).all(axis=0)
    found = [(np.array(fastest)[:, wanted], sizes[:, wanted]), (np.array(leanest)[:, heavy], sizes[:, heavy])]
    if len(offers) == 1 and len(offers[0]) > 1:
        found.append(_rivals(group, offers[0], fastest[0][wanted], sizes[:, wanted], l1_bytes))
    picks, columns = (np.concatenate(arrays, axis=1) for arrays in zip(*found))
    while picks.size:
        same = (picks == picks[:, :1]).all(axis=0)
        yield tuple(picks[:, 0].tolist()), columns[:, same]
        picks, columns = picks[:, ~same], columns[:, ~same]


def _shaping(group: Group, offers: Offers) -> Method:
    """The method whose liking for tile sizes counts: an accelerator's that has the group's own tiles, or the last."""
    rank = len(group.root.outputs[0].accesses)
    alike = (methods[0] for x, methods in zip(group.members, offers) if x.box[:rank] == group.members[-1].box[:rank])
    return next((method for method in alike if any(part.is_awaited for part in method.parts)), offers[-1][0])


def _picks(methods: Sequence[Method], extents: Extents, ones: Array) -> tuple[Array, Array, Array]:
    """For each candidate: the first method that takes it, the first without scratch, and the former's scratch."""
    fastest, leanest, scratch = ones * _NONE, ones * _NONE, ones * 0
    for place, method in reversed(list(enumerate(methods))):
        takes, needed = method.takes(extents), method.scratch_bytes(extents)
        fastest = np.where(takes, place, fastest)
        leanest = np.where(takes & (needed == 0), place, leanest)
        scratch = np.where(takes, needed, scratch)
    return fastest, leanest, scratch


def _rivals(group: Group, methods: Sequence[Method], usual: Array, sizes: Array, l1_bytes: int) -> tuple[Array, Array]:
    """For a lone layer: a later method's place and the sizes, wherever it may beat the `usual` one."""
    footprints = Footprints([loop.extent for loop in group.loops], sizes)
    extents = footprints.extents(group.members[0].box)
    starts = np.array([[method.start_cycles()] for method in methods])
    calls = np.array([np.where(method.takes(extents), method.call_cycles(extents), np.inf) for method in methods])
    own = (usual, np.arange(len(usual)))
    to_beat = (starts + calls * footprints.tiles)[own]
    # A rival wins mostly on tiny tiles, which are of no use where larger ones are faster and fit easily.
    to_beat = np.minimum(to_beat, to_beat[is_modest(group, footprints, l1_bytes)].min(initial=np.inf))
    at_best = starts + calls * prod(loop.extent for loop in group.loops) / sizes.prod(axis=0)
    at_best[own] = np.inf
    is_compact = np.array([[method.is_compact] for method in methods])
    at_best[is_compact < is_compact[usual, 0]] = np.inf
    may_win = at_best.min(axis=0) < to_beat
    return at_best.argmin(axis=0)[np.newaxis, may_win], sizes[:, may_win]


def why_not(offer: Method | Declined, extents: Extents) -> str | None:
    """Why a method cannot take a layer in tiles of these extents."""
    if isinstance(offer, Declined):
        return offer.reason
    return next((rule.otherwise for rule in offer.tile_rules(extents) if not rule.holds.all()), None)


def declined(chosen: Method, extents: Extents, engines: Sequence[Engine], l1_bytes: int) -> dict[str, str]:
    """Why each method that is offered before the chosen one lost the layer. Of another engine, only its first."""
    reasons: dict[str, str] = {}
    for engine in engines:
        offers = engine.offers(chosen.plain)
        for offer in offers if engine.name == chosen.engine else offers[:1]:
            if full_name(offer) == full_name(chosen):
                return reasons
            reason = why_not(offer, extents)
            reasons[full_name(offer)] = reason or _why_passed_over(cast(Method, offer), chosen, extents, l1_bytes)
    return reasons


def _why_passed_over(offer: Method, chosen: Method, extents: Extents, l1_bytes: int) -> str:
    scratch = int(offer.scratch_bytes(extents).max())
    is_faster = offer.call_cycles(extents).max() < chosen.call_cycles(extents).max()
    if scratch > (0 if is_faster else l1_bytes * _HEAVY_SCRATCH):
        return f"L1 is better spent than on its {scratch:,} bytes of scratch"
    if is_faster and isinstance(offer, Chain):
        return "its start and its weights cost more time or memory than it saves"
    return "it is slower on tiles of this shape"


def refusal(layer: Layer, name: str, settings: Settings) -> TilecError:
    """For a layer that none of its allowed engines takes."""
    engines = allowed_engines(settings, name)
    reasons = [x.reason for engine in engines for x in engine.offers(layer) if isinstance(x, Declined)]
    if any(methods_of(engine, layer) for engine in engines):
        reasons = ["it takes none of its tile sizes"]
    cause = reasons[0] if reasons else "it has no method for such a layer"
    return TilecError(f"--engine: {engines[0].name} cannot run {name}: {cause}; leave that layer to another engine")
