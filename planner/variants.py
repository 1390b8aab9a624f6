"""Gives each layer of a group a method, for each candidate tile size.

Say the target has an accelerator, and the group is one convolution. Its variants are

    accelerator/conv    the tile sizes that the accelerator takes
    cluster/product     those that the cores' tuned kernel takes
    cluster/reduce      the rest, and again those where the product's scratch would fill much of L1

Each variant is scored as a group of its own, and the solver chooses among all of them.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.engine import Declined, Engine, Extents, Method, full_name
from tilec.ir.errors import TilecError
from tilec.ir.graph import Layer
from tilec.planner.footprints import Footprints
from tilec.planner.groups import Group
from tilec.planner.settings import Settings
from tilec.planner.tile_sizes import candidate_sizes, plausible

Offers = list[list[Method]]  # For each member of a group, from the fastest to the slowest.
_HEAVY_SCRATCH = 0.25  # Of L1.
_NONE = -1


def allowed_engines(settings: Settings, name: str) -> list[Engine]:
    wanted = settings.engine_pins.get(name, settings.engine)
    return [engine for engine in settings.engines if wanted in ("auto", engine.name)]


def methods_of(engine: Engine, layer: Layer) -> list[Method]:
    return [offer for offer in engine.offers(layer) if isinstance(offer, Method)]


def offers_by_engine(group: Group, names: Sequence[str], settings: Settings) -> list[Offers]:
    """For each engine: its methods where it has some, and the last engine's for the other members."""
    members: list[dict[str, list[Method]]] = []
    for member, name in zip(group.members, names):
        offered = {engine.name: methods_of(engine, member.layer) for engine in allowed_engines(settings, name)}
        members.append({engine: methods for engine, methods in offered.items() if methods})
    if not all(members):
        return []
    choices = dict.fromkeys(
        tuple(engine.name if engine.name in offered else list(offered)[-1] for offered in members)
        for engine in settings.engines
    )
    return [[offered[engine] for offered, engine in zip(members, choice)] for choice in choices]


def sizes_by_variant(
    group: Group, offers: Offers, pins: Mapping[str, int], l1_bytes: int
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each variant, as a place in each member's offers, with its tile sizes: one row per loop."""
    sizes = candidate_sizes(group, offers[-1][0], pins, l1_bytes)
    footprints = Footprints([loop.extent for loop in group.loops], sizes)
    extents = [footprints.extents(member.box) for member in group.members]
    fastest, leanest, scratch = zip(*(_picks(*pair, footprints.ones) for pair in zip(offers, extents)))
    possible = (np.array(fastest) != _NONE).all(axis=0)
    if not possible.any():
        return
    wanted = plausible(group, footprints, l1_bytes, possible)
    heavy = wanted & (np.max(scratch, axis=0) > l1_bytes * _HEAVY_SCRATCH) & (np.array(leanest) != _NONE).all(axis=0)
    picks = np.concatenate([np.array(fastest)[:, wanted], np.array(leanest)[:, heavy]], axis=1)
    columns = np.concatenate([sizes[:, wanted], sizes[:, heavy]], axis=1)
    while picks.size:
        same = (picks == picks[:, :1]).all(axis=0)
        yield tuple(picks[:, 0].tolist()), columns[:, same]
        picks, columns = picks[:, ~same], columns[:, ~same]


def _picks(methods: Sequence[Method], extents: Extents, ones: Array) -> tuple[Array, Array, Array]:
    """For each candidate: the first method that takes it, the first without scratch, and the former's scratch."""
    fastest, leanest, scratch = ones * _NONE, ones * _NONE, ones * 0
    for place, method in reversed(list(enumerate(methods))):
        takes, needed = method.takes(extents), method.scratch_bytes(extents)
        fastest = np.where(takes, place, fastest)
        leanest = np.where(takes & (needed == 0), place, leanest)
        scratch = np.where(takes, needed, scratch)
    return fastest, leanest, scratch


def why_not(offer: Method | Declined, extents: Extents) -> str | None:
    """Why a method cannot take a layer in tiles of these extents."""
    if isinstance(offer, Declined):
        return offer.reason
    return next((rule.otherwise for rule in offer.tile_rules(extents) if not rule.holds.all()), None)


def declined(chosen: Method, extents: Extents, engines: Sequence[Engine]) -> dict[str, str]:
    """Why each method that is offered before the chosen one did not get the layer, unless it was just slower."""
    reasons = {}
    for offer in (offer for engine in engines for offer in engine.offers(chosen.plain)):
        if full_name(offer) == full_name(chosen):
            break
        reason = why_not(offer, extents)
        if not reason and isinstance(offer, Method) and offer.engine == chosen.engine:
            reason = f"L1 is better spent than on its {int(offer.scratch_bytes(extents).max()):,} bytes of scratch"
        if reason:
            reasons[full_name(offer)] = reason
    return reasons


def refusal(layer: Layer, name: str, settings: Settings) -> TilecError:
    """For a layer that none of its allowed engines takes."""
    engines = allowed_engines(settings, name)
    reasons = [x.reason for engine in engines for x in engine.offers(layer) if isinstance(x, Declined)]
    if any(methods_of(engine, layer) for engine in engines):
        reasons = ["it takes none of its tile sizes"]
    cause = reasons[0] if reasons else "it has no method for such a layer"
    return TilecError(f"--engine: {engines[0].name} cannot run {name}: {cause}; leave that layer to another engine")
