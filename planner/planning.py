"""The planner's stages, in order: from a graph to a schedule.

    order the layers -> list options -> solve -> place the blocks -> write the stages

It first tries with everything in L2, and with L3 if L2 is short. If the blocks of a choice leave gaps that overflow a
memory, it solves again with less room.
"""

from dataclasses import dataclass, replace
from math import prod

from tilec.ir.errors import FitError
from tilec.ir.graph import Graph
from tilec.ir.limits import MAX_TILES
from tilec.ir.memories import Memory
from tilec.ir.schedule import Schedule
from tilec.ir.sizes import MAX_MEMORY_BYTES, format_size, round_size
from tilec.ir.view import Buffer
from tilec.planner.candidates import Lister, Room
from tilec.planner.layout import Layout
from tilec.planner.order import ordered
from tilec.planner.pins import check_pins
from tilec.planner.settings import Settings
from tilec.planner.solver import Choice, Goal, Solver
from tilec.planner.spill import Spill, spill_for
from tilec.planner.stages import write_schedule
from tilec.planner.timeline import Timeline

MEMORY_ALLOWANCE = 0.25  # How much slower than the fastest plan `--objective memory` may be.
_LEAST_L3_GAIN = 0.02  # For less, a model that fits L2 is not made to need an external memory.
_PLACEMENT_SECONDS = 0.02  # Of deterministic time, for each repair.
_PLACEMENT_ATTEMPTS = 12


@dataclass(frozen=True)
class Planned:
    schedule: Schedule
    timeline: Timeline
    choice: Choice
    layout: Layout
    l1_bytes: int  # The budget, also where `min` was asked for.

    @property
    def cycles(self) -> int:
        return _cycles(self.timeline, self.choice)


def _cycles(timeline: Timeline, choice: Choice) -> int:
    return sum(cycles * timeline.runs[x.group.last] for x, cycles in zip(choice.options, choice.cycles))


def plan_graph(graph: Graph, settings: Settings) -> Planned:
    return _Planner(Timeline(graph, ordered(graph.dag, set(graph.output_buffers))), settings).plan()


def placed(timeline: Timeline, choice: Choice, in_l3: frozenset[Buffer], settings: Settings, l1_bytes: int) -> Planned:
    """Give everything in `choice` its offset. The result may still be too large."""
    layout = Layout(timeline, choice, in_l3)
    for memory, enough in ((Memory.L1, l1_bytes), (Memory.L2, 0), (Memory.L3, MAX_MEMORY_BYTES)):
        layout.place(memory, enough, _PLACEMENT_SECONDS * settings.effort)
    return Planned(write_schedule(timeline, choice, layout, settings.target), timeline, choice, layout, l1_bytes)


class _Planner:
    def __init__(self, timeline: Timeline, settings: Settings) -> None:
        self._timeline, self._settings = timeline, settings
        check_pins(timeline, settings)
        smallest = Lister(timeline, settings, 0)  # With no L1 to speak of, it lists only the smallest tiles.
        self._l1_bytes = self._least_l1(smallest)[0] if settings.l1_bytes is None else settings.l1_bytes
        self._lister = Lister(timeline, settings, self._l1_bytes)
        if any(self._lister.least_l1_bytes(group) > self._l1_bytes for group in self._lister.singles):
            self._lister = smallest
            self._require_l1(*self._least_l1(smallest))

    def _require_l1(self, needed: int, culprit: str) -> None:
        if needed > self._l1_bytes:
            limit = f" (a layer takes at most {MAX_TILES:,} tiles)" if self._iterations() > MAX_TILES else ""
            advice = f"use --l1 {format_size(needed)} or more{', or pin smaller tiles' if self._settings.pins else ''}"
            cause = f"{culprit} needs {needed:,} bytes of L1 for its smallest tiles, but has {self._l1_bytes:,}"
            raise FitError(f"{cause}{limit}; {advice}", "l1", needed)

    def _iterations(self) -> int:
        return max(prod(loop.extent for loop in layer.loops) for layer in self._timeline.layers)

    def _least_l1(self, lister: Lister) -> tuple[int, str]:
        needs = [(lister.least_l1_bytes(group), self._describe(group.last)) for group in lister.singles]
        needed, culprit = max(needs, key=lambda need: need[0], default=(0, ""))
        _check_limit(f"with its {'pinned' if self._settings.pins else 'smallest'} tiles, {culprit}", "l1", needed)
        return needed, culprit

    def _describe(self, position: int) -> str:
        layer = self._timeline.layers[position]
        return f"layer {self._timeline.name_at(position)} ({layer.source.node_name or layer.source.output_name!r:.80})"

    def plan(self) -> Planned:
        settings = self._settings
        if settings.l2_bytes is None:
            return self._least_l2()
        if planned := self._attempt(settings.l2_bytes, Spill()):
            return self._faster_with_l3(planned, settings.l2_bytes) or planned
        for staging in self._staging_sizes(settings.l2_bytes):
            if planned := self._with_l3(settings.l2_bytes, staging):
                return planned
        least = self._least_l2()
        needed = least.schedule.sizes[Memory.L2] + least.schedule.sizes[Memory.WEIGHTS]
        if needed <= settings.l2_bytes:
            return least
        raise FitError(
            f"{self._largest()}; with its weights the model needs {needed:,} bytes of L2, but has "
            f"{settings.l2_bytes:,}; use --l2 {round_size(needed)} or more",
            "l2",
            needed,
        )

    def _staging_sizes(self, l2_bytes: int) -> list[int]:
        """How much of L2 to keep free for tiles on their way from L3, in successive tries."""
        return [min(l2_bytes // 4, 2 * self._l1_bytes), l2_bytes // 2, l2_bytes] if self._settings.l3_bytes != 0 else []

    def _faster_with_l3(self, planned: Planned, l2_bytes: int) -> Planned | None:
        """A model that only just fits L2 may pay more for that, in recomputed halos, than L3 would cost it."""
        timeline, settings = self._timeline, self._settings
        arena = l2_bytes - planned.schedule.sizes[Memory.WEIGHTS]
        is_short = timeline.live_bytes(list(timeline.lifetimes)).max() > arena
        if not (is_short and settings.objective == "cycles" and settings.l3_bytes):
            return None
        to_beat = (1 - _LEAST_L3_GAIN) * planned.cycles
        unlimited = self._choose(Room(self._l1_bytes, MAX_MEMORY_BYTES, arena, settings.weight_memory_bytes), None)
        if unlimited is None or _cycles(timeline, unlimited) >= to_beat:
            return None
        staging = self._staging_sizes(l2_bytes)[0]
        other = self._attempt(l2_bytes, spill_for(timeline, l2_bytes, staging))
        fits = other is not None and other.schedule.sizes[Memory.L3] <= settings.l3_bytes
        return other if other and fits and other.cycles < to_beat else None

    def _with_l3(self, l2_bytes: int, staging_bytes: int) -> Planned | None:
        """The best plan, if L3 holds that; else the one that needs least of L3."""
        spill, l3_bytes = spill_for(self._timeline, l2_bytes, staging_bytes), self._settings.l3_bytes
        planned = self._attempt(l2_bytes, spill)
        if planned is None or (l3_bytes is not None and planned.schedule.sizes[Memory.L3] <= l3_bytes):
            return planned
        leanest = self._attempt(l2_bytes, spill, first_goal="l3") or planned
        planned = min(planned, leanest, key=lambda plan: plan.schedule.sizes[Memory.L3])
        needed, cause = (
            planned.schedule.sizes[Memory.L3],
            f"{self._largest()}; beside {l2_bytes:,} bytes of L2 the model",
        )
        _check_limit(cause, "l3", needed)
        if l3_bytes is None or needed <= l3_bytes:
            return planned
        advice = f"use --l3 {round_size(needed)}, or a larger --l2"
        raise FitError(f"{cause} needs {needed:,} of L3, but has {l3_bytes:,}; {advice}", "l3", needed)

    def _largest(self) -> str:
        live = self._timeline.live_bytes(list(self._timeline.lifetimes))
        where = self._describe(int(live.argmax())) if self._timeline.layers else "the interface"
        return f"{where} has {live.max():,} bytes of tensors alive"

    def _least_l2(self) -> Planned:
        planned = self._attempt(MAX_MEMORY_BYTES, Spill(), first_goal="l2")
        if planned is None:
            raise FitError(f"{self._largest()}, and the model needs more than 2G of L2; use smaller dimensions", "l2")
        return planned

    def _attempt(self, l2_bytes: int, spill: Spill, first_goal: Goal | None = None) -> Planned | None:
        timeline, settings = self._timeline, self._settings
        near = [buffer for buffer in timeline.lifetimes if buffer not in spill.tensors]
        staying = [buffer for buffer in self._lister.leanest_constants() if not spill.may_hold(buffer)]
        arena = l2_bytes - sum(timeline.aligned(buffer.nbytes) for buffer in staying)
        if timeline.live_bytes([buffer for buffer in near if buffer in timeline.pinned]).max() > 2 * arena:
            return None
        least_l2 = first_goal == "l2" or settings.objective == "memory"
        room = Room(self._l1_bytes, l2_bytes, arena, settings.weight_memory_bytes, spill, least_l2)
        bound = None
        # The solver counts live bytes. Where they cannot be packed without gaps, it is asked again for fewer.
        for attempt in range(_PLACEMENT_ATTEMPTS):
            choice = self._choose(room, first_goal)
            if choice is None:
                return None
            cycles = max(_cycles(timeline, choice), 1)
            bound = bound or cycles * (1 - choice.gap)
            if not choice.proven:  # The first bound is the only one that holds for all of the room.
                choice = replace(choice, gap=max(choice.gap, 1 - bound / cycles))
            planned = placed(timeline, choice, spill.tensors, settings, self._l1_bytes)
            sizes = planned.schedule.sizes
            l1_excess, l2_excess = (
                sizes[Memory.L1] - self._l1_bytes,
                sizes[Memory.L2] + sizes[Memory.WEIGHTS] - l2_bytes,
            )
            if l1_excess <= 0 and l2_excess <= 0:
                return planned
            if l1_excess > 0:
                room = replace(room, l1_withheld=self._withheld(planned, room, self._l1_bytes // 100 << attempt))
            else:
                less = max(l2_excess, arena // 100 << attempt)
                room = replace(room, l2_bytes=room.l2_bytes - less, arena_bytes=room.arena_bytes - less)
        return None

    def _withheld(self, planned: Planned, room: Room, step: int) -> dict[int, int]:
        """Less L1 for the layers where packing overflowed, and their neighbours; never less than they need."""
        withheld, options = dict(room.l1_withheld), planned.choice.options
        for option, top in zip(options, planned.layout.tops[Memory.L1]):
            around = range(max(option.group.first - 1, 0), option.group.last + 1)
            for position in around if top > self._l1_bytes else ():
                spare = self._l1_bytes - self._lister.least_l1_bytes(self._lister.singles[position], room.spill.tensors)
                more = max(step, (top - self._l1_bytes) // 4, self._timeline.alignment)
                withheld[position] = min(room.l1_withheld.get(position, 0) + more, spare)
        return withheld

    def _choose(self, room: Room, first_goal: Goal | None) -> Choice | None:
        settings = self._settings
        if room.arena_bytes < 0:
            return None
        goals: list[tuple[Goal, float]] = [(first_goal, 0.0)] if first_goal else []
        if settings.objective == "traffic":
            goals += [("traffic", 0.0)]
        if settings.objective == "memory" and first_goal != "l2":
            goals += [("cycles", MEMORY_ALLOWANCE), ("arena", 0.0)]
        solver = Solver(self._timeline, self._lister.candidates(room), room, settings.effort)
        for goal, allowance in [*goals, ("cycles", 0.0)]:
            settings.progress(f"solving for {goal}")
            if solver.minimise(goal, allowance) is None:
                return None
        settings.progress("placing buffers")
        return solver.choice


def _check_limit(cause: str, memory: str, needed: int) -> None:
    """No flag can give more than the limit, so none is suggested."""
    if needed > MAX_MEMORY_BYTES:
        raise FitError(
            f"{cause} needs {needed:,} bytes of {memory.upper()}, past the limit of {MAX_MEMORY_BYTES:,} for a memory; "
            "use smaller dimensions",
            memory,
            needed,
        )
