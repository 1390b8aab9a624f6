"""The kernel for any Nest, with one of its loops in vector lanes: a parallel one, or the innermost reduction."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf, prod

from tilec.ir.arithmetic import where
from tilec.ir.dtypes import INT64
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Nest, identity, total
from tilec.ir.scalar_ops import LIBM
from tilec.ir.statements import Block, Code
from tilec.kernels.host.forms import Form
from tilec.kernels.host.lanes import (
    Lanes,
    has_vector_form,
    is_dense,
    loop_to_share,
    nested_loops,
    own_ranges,
    parts_of,
    saved_totals,
    starts_and_ends,
    widest_lanes,
    with_numbers_as_parameters,
)
from tilec.kernels.host.vectors import across_lanes, vector_at
from tilec.kernels.site import Site

# Rough costs in instructions, to choose the loop by.
_FUNCTION_COST, _GATHER_COST_PER_LANE, _LOOP_COST, _ACROSS_COST = 20, 4, 8, 12
_MAX_UNROLLED, _MAX_UNROLLED_PARTS, _NARROW = 9, 2, 4


def nest_body(site: Site, nest: Nest, form: Form) -> Block:
    return _NestKernel(site, nest, form).body()


class _NestKernel:
    def __init__(self, site: Site, nest: Nest, form: Form) -> None:
        self._site, self._nest, self._code = site, nest, Code()
        self._rank = sum(not loop.reduces for loop in nest.loops)
        self._hot = parts_of(site, nest.result if nest.term is None else nest.term)
        self._parts = self._hot + parts_of(site, nest.result)
        lanes, last = min(widest_lanes(self._parts, form), 32), len(nest.loops) - 1
        # The layer's extents decide, not the tile's, so that every tiling has the same kernel.
        options = [(self._rank - 1, 1)]
        options += [(loop, 1) for loop in range(self._rank - 1) if nest.term is None]
        options += [(loop, lanes) for loop in dict.fromkeys((self._rank - 1, last)) if loop >= 0]
        self._loop, self._lanes = min(options, key=lambda option: self._cost(*option)) if nest.loops else (-1, 1)
        waits = any(part.op in LIBM for part in self._hot)  # On one long chain of results; two can overlap.
        if waits and self._lanes > 1 and nest.loops[self._loop].extent >= 4 * self._lanes:
            self._lanes *= 2
        is_window = nest.term is not None and 0 <= self._loop < self._rank
        self._is_narrow = is_window and site.call.ranges[self._loop].max_extent <= _NARROW
        if self._is_narrow:  # Wide loads would straddle cache lines.
            self._lanes = min(self._lanes, _NARROW)

    def _cost(self, loop: int, lanes: int) -> float:
        """Per iteration of the whole nest."""
        site, nest, reduces = self._site, self._nest, loop >= self._rank
        extent = nest.loops[loop].extent
        cost: float = 1 + sum(_FUNCTION_COST if part.op in LIBM else not part.is_constant for part in self._hot)
        if lanes == 1:
            return cost + _LOOP_COST / min(extent if nest.term is None else nest.loops[-1].extent, 8)
        vectorised = [nest.term] if reduces else [nest.term, nest.result]
        if not all(has_vector_form(site, expr) for expr in vectorised if expr is not None):
            return inf
        if not (reduces or all(is_dense(site, x, loop) for x in range(site.output, len(site.operands)))):
            return inf
        cost += sum(
            _GATHER_COST_PER_LANE * lanes for x in self._hot if x.op == "input" and self._gathers(x.value, loop)
        )
        others = prod(other.extent for other in nest.loops[self._rank : -1])
        return (cost * -(-extent // lanes) + _LOOP_COST + reduces * _ACROSS_COST / others) / extent

    def _gathers(self, number: int, loop: int) -> bool:
        site, operand = self._site, self._site.operands[number]
        if any(operand.accesses[axis].coefficient(loop) for axis in site.padded_axes(number)):
            return True
        for access in operand.accesses:
            for part in () if access.position is None else parts_of(site, access.position):
                if (
                    part.value == loop
                    if part.op == "index"
                    else part.op == "input" and loop in site.operands[part.value].loops
                ):
                    return True
        return loop in operand.loops and not is_dense(site, number, loop)

    def _counts(self) -> tuple[list[Expr], list[int]]:
        """Each loop's count and its greatest value. The last parallel loop takes over those that continue it."""
        site, last = self._site, self._rank - 1
        counts = [site.count(loop) for loop in range(len(self._nest.loops))]
        extents = [span.max_extent for span in site.call.ranges]
        numbers = range(len(site.operands))
        plain = all(site.operands[n].is_affine and not site.padded_axes(n) for n in numbers)
        if plain and self._loop == last and not any(part.op == "index" for part in self._parts):
            for loop in reversed(range(last)):
                if not all(site.step(n, loop) is site.step(n, last) * counts[last] for n in numbers):
                    break
                counts[last], counts[loop] = counts[last] * counts[loop], const(1)
                extents[last], extents[loop] = extents[last] * extents[loop], 1
        return [site.parameter(f"count{loop}", count) for loop, count in enumerate(counts)], extents

    def body(self) -> Block:
        code, site, nest, rank = self._code, self._site, self._nest, self._rank
        counts, extents = self._counts()
        ranges = []
        if rank:
            unit = self._lanes if self._loop < rank else 1
            ranges = own_ranges(code, site, counts[:rank], const(unit, INT64), loop_to_share(extents[:rank], unit))
        result = with_numbers_as_parameters(site, nest.result)
        # The loop in lanes is innermost, unless it has just one step.
        order = sorted(range(rank), key=lambda loop: (loop == self._loop) != self._is_narrow)
        points = nested_loops(code, {loop: ranges[loop] for loop in order}, self._loop, self._lanes)
        with code.when(site.core < (site.cores if rank else 1)), points as index:
            if 0 <= self._loop < rank:
                point = Lanes(code, site, index, self._loop, self._lanes, ranges[self._loop][1] - index[self._loop])
            else:
                point = Lanes(code, site, index, -1, 1, const(1, INT64))
            if nest.term is None:
                point.write(result)
            else:
                self._reduce(point, counts, site.with_parameters(nest.term), result)
        return code.block

    def _steps(self, counts: Sequence[Expr]) -> Iterator[list[Expr]]:
        """The reduction's index: once inside its loops, or for each place of a small window."""
        site, loops = self._site, range(self._rank, len(counts))
        extents = [self._nest.loops[loop].extent for loop in loops]
        is_whole = all(site.count(loop).equals(extent) for loop, extent in zip(loops, extents))
        is_plain = not any(map(site.padded_axes, range(site.output))) and len(self._hot) <= _MAX_UNROLLED_PARTS
        if is_whole and is_plain and self._loop < self._rank and prod(extents) <= _MAX_UNROLLED:
            yield from ([const(n, INT64) for n in place] for place in product(*map(range, extents)))
            return
        with nested_loops(
            self._code, {n: (const(0, INT64), counts[n]) for n in loops}, self._loop, self._lanes
        ) as inner:
            yield inner

    def _reduce(self, point: Lanes, counts: Sequence[Expr], term: Expr, result: Expr) -> None:
        code, site, reducer, dtype = self._code, self._site, self._nest.reducer, term.dtype
        place = saved_totals(site, point.index, counts, dtype.itemsize)
        saved, neutral = vector_at(*place, dtype, point.count, point.active), identity(reducer, dtype)
        running, (starts, ends) = code.variable(neutral, lanes=point.count), starts_and_ends(site)
        with code.when(~starts):
            code.set(running, saved)
        across = self._loop >= self._rank
        totals = code.variable(neutral, lanes=self._lanes) if across else running
        for inner in self._steps(counts):
            active = counts[-1] - inner[-1] if across else point.active
            lanes = Lanes(code, site, [*point.index, *inner], self._loop, self._lanes, active)
            value = where(lanes.in_use, lanes.bind(term), neutral) if across else lanes.bind(term)
            code.set(totals, Expr.apply(reducer, totals, value))
        if across:
            code.set(running, Expr.apply(reducer, running, across_lanes(reducer, totals)))
        with code.when(ends):
            point.write(result.substitute({total(dtype): running}))
        with code.otherwise():
            code.set(saved, running)
