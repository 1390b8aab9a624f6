"""CP-SAT picks one option to cover each layer, and a home for each tensor and constant, within L1 and L2.

For `a = conv1(x); y = conv2(a)` it picks either one option for each layer or one of `conv1+conv2`. If conv1's keeps `a`
in L1, so must conv2's, and `a` then counts against L1 at both positions instead of against L2. An option's cycles count
as often as its loop runs it, which is what draws a recurrent cell's weights out of L3.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from ortools.sat.python import cp_model

from tilec.ir.view import Buffer
from tilec.planner.candidates import Candidates, Room
from tilec.planner.cp_sat import solve
from tilec.planner.options import Option
from tilec.planner.timeline import Timeline

Goal = Literal["cycles", "traffic", "arena", "l2", "l3"]  # "l2" is the arena and the constants there.
Terms = list[tuple[cp_model.IntVar, int]]

_SECONDS_PER_LAYER = 0.01  # Of deterministic time, for each goal.
_ROUNDS, _POOR_GAP = (1, 2, 4), 0.1  # While a plan may be that far from the best, the search goes on for longer.
_CUT_PENALTY = 0.1
_PACKING_GAP = 0.003  # Filling L2 with constants is a knapsack, whose last bytes take long to prove and gain little.


@dataclass(frozen=True)
class Choice:
    options: tuple[Option, ...]  # In the order they run.
    proven: bool = True
    gap: float = 0.0

    @property
    def resident(self) -> set[Buffer]:
        return set[Buffer]().union(*(option.resident for option in self.options))

    @property
    def constants(self) -> list[Buffer]:
        """As the chosen methods store them, in the order of first use."""
        buffers = (stream.buffer for option in self.options for stream in option.group.streams)
        return list(dict.fromkeys(buffer for buffer in buffers if buffer.is_constant))

    @property
    def cycles(self) -> list[int]:
        """Of one run of each group, less the wait that prefetching hides."""
        idle = [0, *(option.cost.idle_cycles for option in self.options)]
        return [o.cost.cycles - o.prefetched * min(o.cost.early_cycles, free) for o, free in zip(self.options, idle)]


def _sum(terms: Terms) -> cp_model.LinearExpr:
    return cp_model.LinearExpr.weighted_sum([variable for variable, _ in terms], [weight for _, weight in terms])


class Solver:
    def __init__(self, timeline: Timeline, candidates: Candidates, room: Room, effort: float) -> None:
        self._timeline, self._options, self._room = timeline, candidates.options, room
        self._seconds = effort * max(0.3, _SECONDS_PER_LAYER * len(timeline))
        self._model = model = cp_model.CpModel()
        self._picks = [model.new_bool_var("") for _ in self._options]
        self._stays = {buffer: model.new_bool_var("") for buffer in candidates.may_stay}
        self._solution: list[int] = []
        self._proven, self._gap = True, 0.0
        self._add_coverage()
        fused_away = self._add_tensors(candidates.must_stay)
        fixed_bytes, in_l2, in_l3 = self._add_constants()
        self._fills_l2 = self._room.spill.least_constant_bytes is not None
        peak = model.new_int_var(0, max(room.l2_bytes - fixed_bytes, 0), "")
        model.add(_sum([(peak, 1), *in_l2]) <= room.l2_bytes - fixed_bytes)
        self._add_capacities(fused_away, peak)
        self._add_weight_memory()
        runs = [timeline.runs[option.group.last] for option in self._options]
        chosen = list(zip(self._picks, self._options, runs))
        self._goals: dict[Goal, cp_model.LinearExpr] = {
            "cycles": _sum([(pick, self._weighed(option) * n) for pick, option, n in chosen] + self._hidden_waits()),
            "traffic": _sum([(pick, option.cost.traffic_bytes * n) for pick, option, n in chosen]),
            "arena": _sum([(peak, 1)]),
            "l2": _sum([(peak, 1), *in_l2]),
            "l3": _sum(in_l3),
        }

    def minimise(self, goal: Goal, allowance: float = 0.0) -> int | None:
        """The least value found, or None if nothing fits. Later goals stay within `allowance` of it."""
        model = self._model
        model.minimize(self._goals[goal])
        enough = _PACKING_GAP if self._fills_l2 and goal == "cycles" else 0
        for longer in _ROUNDS if goal == "cycles" else _ROUNDS[:1]:
            if (solver := solve(model, longer * self._seconds, gap=enough)) is None:
                return None
            value, bound = round(solver.objective_value), solver.best_objective_bound
            self._keep(list(solver.response_proto.solution))
            if (gap := (value - bound) / max(value, 1)) <= _POOR_GAP:
                break
        self._proven &= bound >= value - 0.5
        self._gap = max(self._gap, gap)
        model.add(self._goals[goal] <= int(value * (1 + allowance)))
        return value

    def _keep(self, solution: list[int]) -> None:
        """The next search starts from it."""
        self._solution = solution
        self._model.clear_hints()  # type: ignore[no-untyped-call]
        self._model.proto.solution_hint.vars.extend(range(len(solution)))
        self._model.proto.solution_hint.values.extend(solution)

    @property
    def choice(self) -> Choice:
        picked = [option for option, pick in zip(self._options, self._picks) if self._solution[pick.index]]
        return Choice(tuple(sorted(picked, key=lambda option: option.group.last)), self._proven, max(self._gap, 0))

    def _weighed(self, option: Option) -> int:
        """A Softmax or the like is one stage, unless that is clearly slower."""
        group, whole = option.group, self._timeline.normalisations.items()
        cuts = any(first < edge <= last for last, first in whole for edge in (group.first, group.last + 1))
        return round(option.cost.cycles * (1 + cuts * _CUT_PENALTY))

    def _add_coverage(self) -> None:
        covering: list[list[cp_model.IntVar]] = [[] for _ in self._timeline.layers]
        for pick, option in zip(self._picks, self._options):
            for position in range(option.group.first, option.group.last + 1):
                covering[position].append(pick)
        for picks in covering:
            self._model.add_exactly_one(picks)

    def _add_tensors(self, must_stay: set[Buffer]) -> dict[Buffer, cp_model.IntVar]:
        """All layers that touch a tensor agree on where it is. Gives a variable for each that fusion can remove."""
        timeline, model = self._timeline, self._model
        keeping: dict[tuple[Buffer, int], Terms] = defaultdict(list)
        removing: dict[Buffer, Terms] = defaultdict(list)
        for pick, option in zip(self._picks, self._options):
            for member in option.group.members:
                for buffer in dict.fromkeys(x.buffer for x in member.layer.inputs + member.layer.outputs):
                    if buffer in option.resident:
                        keeping[buffer, member.position].append((pick, 1))
            for member in option.group.members[:-1]:
                removing[member.layer.outputs[0].buffer].append((pick, 1))
        for buffer, stays in self._stays.items():
            for position in dict.fromkeys(timeline.writers[buffer] + timeline.readers[buffer]):
                model.add(_sum(keeping[buffer, position]) == stays)
            if buffer in must_stay:
                model.add(stays == 1)
        fused_away = {buffer: model.new_bool_var("") for buffer in removing}
        for buffer, picks in removing.items():
            model.add(_sum(picks) == fused_away[buffer])
        return fused_away

    def _add_constants(self) -> tuple[int, Terms, Terms]:
        """Gives the bytes that are in L2 whatever is picked, and those that may be in L2 and in L3."""
        options_at: Counter[int] = Counter()
        uses: dict[Buffer, dict[tuple[int, bool], list[cp_model.IntVar]]] = defaultdict(lambda: defaultdict(list))
        for pick, option in zip(self._picks, self._options):
            for member in option.group.members:
                options_at[member.position] += 1
            read = ((part.position, x.buffer) for part in option.group.parts for x in part.layer.inputs)
            for position, buffer in dict.fromkeys(read):
                if buffer.is_constant and buffer not in option.group.in_weight_memory:
                    uses[buffer][position, buffer in option.in_l3].append(pick)
        fixed_bytes, terms = 0, {False: Terms(), True: Terms()}
        for buffer, picks_by_use in uses.items():
            size = self._timeline.aligned(buffer.nbytes)
            if all(not far and len(picks) == options_at[position] for (position, far), picks in picks_by_use.items()):
                fixed_bytes += size
                continue
            is_stored = {far: self._model.new_bool_var("") for far in terms}
            self._model.add_at_most_one(is_stored.values())
            for (_, far), picks in picks_by_use.items():
                self._model.add(sum(picks) <= is_stored[far])
            for far, stored in is_stored.items():
                terms[far].append((stored, size))
        return fixed_bytes, terms[False], terms[True]

    def _add_weight_memory(self) -> None:
        needs = [sum(self._timeline.aligned(b.nbytes) for b in x.group.in_weight_memory) for x in self._options]
        if terms := [(pick, need) for pick, need in zip(self._picks, needs) if need]:
            self._model.add(_sum(terms) <= self._room.weight_memory_bytes)

    def _add_capacities(self, fused_away: dict[Buffer, cp_model.IntVar], peak: cp_model.IntVar) -> None:
        timeline, in_l3 = self._timeline, self._room.spill.tensors
        positions = range(max(len(timeline), 1))
        l1: list[Terms] = [[] for _ in positions]
        l2: list[Terms] = [[] for _ in positions]
        for buffer, life in timeline.lifetimes.items():
            size = timeline.aligned(buffer.nbytes)
            elsewhere = [table[buffer] for table in (self._stays, fused_away) if buffer in table]
            for position in range(life.first, life.last + 1) if elsewhere else ():
                l1[position] += [(self._stays[buffer], size)] if buffer in self._stays else []
                l2[position] += [] if buffer in in_l3 else [(variable, -size) for variable in elsewhere]
        for pick, option in zip(self._picks, self._options):
            group = option.group
            # A group is counted at its last layer, so inputs that end earlier in it are added back.
            extra = {
                buffer: timeline.aligned(buffer.nbytes)
                for buffer in (stream.buffer for stream in group.streams)
                if not buffer.is_constant and timeline.lifetimes[buffer].last < group.last
            }
            if option.overwrites:
                extra[option.overwrites] = -timeline.aligned(option.overwrites.nbytes)
            near = sum(size for buffer, size in extra.items() if buffer in option.resident)
            far = sum(size for buffer, size in extra.items() if buffer not in option.resident and buffer not in in_l3)
            l1[group.last].append((pick, option.cost.l1_bytes + near))
            l2[group.last].append((pick, option.cost.l2_bytes + far))
            for position in timeline.loop_around(group.last) if option.cost.kept_bytes else ():
                l1[position].append((pick, option.cost.kept_bytes))
            if option.prefetched:
                l1[group.first - 1].append((pick, option.cost.early_bytes))
        everything = timeline.live_bytes([buffer for buffer in timeline.lifetimes if buffer not in in_l3])
        for position in positions:
            self._model.add(_sum(l1[position]) <= self._room.l1_at(position))
            self._model.add(_sum(l2[position]) + int(everything[position]) <= peak)

    def _hidden_waits(self) -> Terms:
        """A prefetch saves its transfer time, but no more than the previous group's last tile takes."""
        wanted: dict[int, Terms] = defaultdict(list)
        offered: dict[int, Terms] = defaultdict(list)
        for pick, option in zip(self._picks, self._options):
            offered[option.group.last + 1].append((pick, option.cost.idle_cycles))
            if option.prefetched:
                wanted[option.group.first].append((pick, option.cost.early_cycles))
        savings = []
        for position, waits in wanted.items():
            longest = max(cycles for _, cycles in waits)
            hidden = self._model.new_int_var(0, longest, "")
            self._model.add(hidden <= _sum(waits))
            self._model.add(hidden <= _sum([(pick, min(cycles, longest)) for pick, cycles in offered[position]]))
            savings.append((hidden, -self._timeline.runs[position]))
        return savings
