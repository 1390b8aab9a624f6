"""A plan as the decisions that were made, by name, and the way back from them to the same schedule.

    {"layers": ["relu1#1"], "methods": ["cluster/product"], "tile": {"m": 8, "n": 16, "k": 64},
     "loop_order": ["m", "n", "k"], "buffering": "double", "operands": ["l2", "l2", "l1"]}

is enough to score one option again. Offsets and transfers follow from the options, so they are not stored.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import networkx as nx
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from tilec.ir.engine import Chain, Extents, Method, full_name
from tilec.ir.errors import ScheduleError
from tilec.ir.graph import Graph, Layer, Node, Repeat, layers
from tilec.ir.limits import MAX_TILES
from tilec.ir.memories import Memory
from tilec.ir.view import Buffer
from tilec.planner.footprints import Footprints
from tilec.planner.groups import Group, fused_groups, single
from tilec.planner.options import Option, Tiling, keepable, overwritable
from tilec.planner.planning import Planned, placed
from tilec.planner.scoring import WHOLE, Scorer, Style
from tilec.planner.settings import Settings
from tilec.planner.solver import Choice
from tilec.planner.timeline import Timeline
from tilec.planner.variants import is_aligned, methods_of, why_not

Place = Literal["l1", "l2", "l3", "l2-direct", "l2-kept", "weight-memory"]


class Decision(BaseModel):
    """For one stage. `operands` says where each of its inputs and outputs lives, in the order of first use."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    layers: list[str]
    methods: list[str] | None = None  # By default, the cluster's first that takes the tile.
    tile: dict[str, PositiveInt]
    loop_order: list[str]  # From the outermost tile loop to the innermost.
    buffering: Literal["single", "double"]
    operands: list[Place]
    l2_tile: tuple[int, PositiveInt] = WHOLE
    scratch: Annotated[bool, Field(exclude=True)] = True  # Format 1 has no methods, and rules some out by this.
    prefetch: bool = False
    in_place: int | None = None  # The operand whose place the output takes.


def layer_keys(graph: Graph) -> dict[Layer, str]:
    """The ONNX tensor that each layer leads to, numbered where several layers lead to one."""
    seen: Counter[str] = Counter()
    keys = {}
    for layer in layers(graph.nodes):
        seen[layer.source.output_name] += 1
        keys[layer] = f"{layer.source.output_name}#{seen[layer.source.output_name]}"
    return keys


def fingerprint(graph: Graph) -> str:
    """Changes if a model is lowered to other layers than those that decisions were made for."""
    facts = [
        (key, [(x.name, x.extent) for x in layer.loops], [(x.view.shape, x.dtype.name) for x in layer.inputs])
        for layer, key in layer_keys(graph).items()
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def decisions(planned: Planned) -> Iterator[Decision]:
    keys = layer_keys(planned.schedule.graph)
    for option in planned.choice.options:
        group, tiling, style = option.group, option.tiling, option.tiling.style
        places: dict[int, Place] = {
            **dict.fromkeys(style.direct, "l2-direct"),
            **dict.fromkeys(style.kept, "l2-kept"),
            **dict.fromkeys(style.in_l3, "l3"),
            **dict.fromkeys(style.resident, "l1"),
        }
        buffers = [stream.buffer for stream in group.streams]
        places |= dict.fromkeys(map(buffers.index, group.in_weight_memory), "weight-memory")
        yield Decision(
            layers=[keys[planned.timeline.layers[member.position]] for member in group.members],
            methods=list(map(full_name, group.methods)),
            tile={loop.name: size for loop, size in zip(group.loops, tiling.sizes)},
            loop_order=[group.loops[loop].name for loop in style.order],
            buffering="double" if style.double else "single",
            operands=[places.get(number, "l2") for number in range(len(buffers))],
            l2_tile=style.cut,
            prefetch=option.prefetched,
            in_place=buffers.index(option.overwrites) if option.overwrites else None,
        )


def replay(graph: Graph, stages: Sequence[Decision], settings: Settings, inputs_in_l3: set[Buffer]) -> Planned:
    """Raises ScheduleError, naming the stage, for decisions that cannot be carried out."""
    keys, listed = layer_keys(graph), [key for stage in stages for key in stage.layers]
    for key in (Counter(listed) - Counter(keys.values())) + (Counter(keys.values()) - Counter(listed)):
        raise ScheduleError(f"the layer {key!r} must be one of the model's, and be in exactly one stage")
    rank = {key: number for number, key in enumerate(listed)}
    timeline = Timeline(graph, _reordered(graph.dag, {layer: rank[key] for layer, key in keys.items()}))
    options, levels, last = [], dict.fromkeys(inputs_in_l3, "l3"), -1
    for number, stage in enumerate(stages):
        try:
            _require(bool(stage.layers), "it has no layers")
            last += len(stage.layers)
            found = [keys[layer] for layer in timeline.layers[last + 1 - len(stage.layers) : last + 1]]
            _require(found == stage.layers, "its layers cannot run at this point")
            options.append(_option(timeline, last, stage, settings))
            for stream, place in zip(options[-1].group.streams, stage.operands):
                name, level = stream.buffer.name, place[:2]
                _require(levels.setdefault(stream.buffer, level) == level, f"{name!r} is elsewhere in another stage")
                may_stay = not (stream.buffer.is_constant or stream.buffer in timeline.pinned)
                _require(level != "l1" or may_stay, f"{name!r} cannot stay in L1")
                _require(level == "l2" or stream.buffer not in timeline.conditions, f"{name!r} must be in L2")
        except ScheduleError as error:
            raise ScheduleError(f"stages.{number}: {error}") from None
    in_l3 = frozenset(buffer for buffer, level in levels.items() if level == "l3")
    return placed(timeline, Choice(tuple(options)), in_l3, settings, settings.l1_bytes or 0)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ScheduleError(fault)


def _reordered(dag: nx.DiGraph[Node], rank: dict[Layer, int]) -> tuple[Node, ...]:
    def place(node: Node) -> int:
        return min(rank[layer] for layer in layers([node]))

    _require(all(place(a) < place(b) for a, b in dag.edges), "a stage runs before one that it needs")
    ordered = sorted(dag, key=place)
    return tuple(replace(x, body=_reordered(x.dag, rank)) if isinstance(x, Repeat) else x for x in ordered)


def _option(timeline: Timeline, last: int, stage: Decision, settings: Settings) -> Option:
    groups = [single(timeline, last), *(fused_groups(timeline, last) if len(stage.layers) > 1 else [])]
    _require(len(stage.layers) <= len(groups), "its layers cannot be fused")
    group = groups[len(stage.layers) - 1]
    names = [loop.name for loop in group.loops]
    axes = sorted(stage.tile) == sorted(stage.loop_order) == sorted(names)
    _require(axes, f"its tile and loop_order need exactly the axes {', '.join(names)}")
    _require(all(stage.tile[loop.name] <= loop.extent for loop in group.loops), "its tile is larger than the layer")
    sizes, style = tuple(stage.tile[name] for name in names), _style(group, stage, timeline.steps_at(last))
    column = np.array(sizes, np.int64).reshape(-1, 1)
    footprints = Footprints([loop.extent for loop in group.loops], column)
    wanted: Sequence[str | None] = [None] * len(group.members) if stage.methods is None else stage.methods
    _require(len(wanted) == len(group.members), "it needs one method for each layer")
    methods = [
        _method(member.layer, footprints.extents(member.box), name, stage.scratch, settings)
        for member, name in zip(group.members, wanted)
    ]
    _require(all(map(is_aligned, methods, group.members)), "its methods cannot be fused like this")
    group = group.run_by(methods)
    _require(len(stage.operands) == len(group.streams), f"it has {len(group.streams)} operands")
    for stream, where in zip(group.streams, stage.operands):
        agrees = (where == "weight-memory") == (stream.buffer in group.in_weight_memory)
        _require(agrees, f"its methods do not read {stream.buffer.name!r} from {where}")
    _require(not style.direct or all(Memory.L2 in x.reaches for x in methods), "its methods cannot work on L2 directly")
    scorer = Scorer(group, column, settings.target, timeline.alignment)
    _require(scorer.footprints.tiles[0] <= MAX_TILES, f"it has more than {MAX_TILES:,} tiles")
    overwrites = None
    if stage.in_place is not None:
        _require(0 <= stage.in_place < len(group.streams), "in_place is no operand of it")
        overwrites, place = group.streams[stage.in_place].buffer, stage.operands[stage.in_place][:2]
        alike = place == stage.operands[-1][:2] != "l3"
        _require(alike and overwrites in overwritable(timeline, group), "it cannot run in place")
    _require(timeline.follows_directly(group.first) or not stage.prefetch, "no stage before it can prefetch")
    cost = scorer.costs([style])[0].pick(0)
    may_keep = style.steps > 1 and style.kept <= keepable(group) and cost.l1_bytes < 2**31 and not stage.prefetch
    _require(may_keep or not style.kept, "it cannot keep those operands in L1 for a loop")
    _require(cost.l2_bytes < 2**31, "l2_tile does not hold a whole number of tiles")
    return Option(group, Tiling(sizes, style, cost), stage.prefetch, overwrites)


def _method(layer: Layer, extents: Extents, name: str | None, has_scratch: bool, settings: Settings) -> Method:
    if name is None:
        methods = (
            x for x in methods_of(settings.engines[-1], layer) if not isinstance(x, Chain) and x.takes(extents).all()
        )
        return next(method for method in methods if has_scratch or not method.scratch_bytes(extents).any())
    offers = {full_name(offer): offer for engine in settings.engines for offer in engine.offers(layer)}
    _require(name in offers, f"{name!r} is no method for it; it has {', '.join(offers)}")
    offer, reason = offers[name], why_not(offers[name], extents)
    if reason or not isinstance(offer, Method):
        raise ScheduleError(f"{name} declines: {reason}")
    return offer


def _style(group: Group, stage: Decision, steps: int) -> Style:
    names = [loop.name for loop in group.loops]
    order = tuple(map(names.index, stage.loop_order))
    reduces = [group.loops[loop].reduces for loop in order]
    _require(reduces == sorted(reduces), "its reduction axes must come last")
    _require(-1 <= stage.l2_tile[0] < len(order) and stage.l2_tile[1] < 2**20, "l2_tile is outside its tile loops")
    _require(stage.l2_tile[0] >= 0 or stage.l2_tile[1] == 1, "l2_tile is outside its tile loops")
    resident, direct, in_l3, kept = (
        frozenset(number for number, place in enumerate(stage.operands) if place == wanted)
        for wanted in ("l1", "l2-direct", "l3", "l2-kept")
    )
    return Style(order, stage.buffering == "double", resident, direct, in_l3, stage.l2_tile, steps, kept)
