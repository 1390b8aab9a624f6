"""Any reduction: a few outputs at a time, and maxima of bytes in SIMD."""

from functools import lru_cache
from math import prod

import numpy as np

from tilec.ir.arithmetic import equal, minimum, remainder
from tilec.ir.dtypes import INT8, INT32, UINT8, Array, is_float
from tilec.ir.engine import Extents
from tilec.ir.expr import Expr
from tilec.ir.graph import Nest, input_value, is_plain, parallel_loops, reduction_loops
from tilec.ir.schedule import Call
from tilec.kernels.cluster.costs import busiest_share, inner_run, iterations, run_lengths, value_cycles
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.method import NestMethod
from tilec.kernels.cluster.strip import PartialTotals, Results, Strip, add_term, first_total, placed, wide_term
from tilec.kernels.cluster.work_split import LANES, LONG_RUN, MAX_UNROLLED_CYCLES, element_step
from tilec.kernels.cluster.writer import Index, Writer, by_index_name, c_call
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation

_FEWEST_RESULTS = 32


class Reduce(NestMethod):
    name = "reduce"

    def loop_cycles(self, extents: Extents) -> Array:
        nest, cores, fitted, cycles = self.nest, self.cluster.cores, self.fitted, self.fitted[self.name]
        assert nest.term is not None
        parallel, reductions = parallel_loops(nest), reduction_loops(nest)
        inner = inner_run(nest, extents)
        outer = iterations(extents, parallel) // inner
        lanes = reduction_lanes(nest) if byte_maximum(nest) is not None else reduction_lanes(nest, outer * inner)
        blocks, _ = busiest_share(outer, -(-inner // lanes), cores)
        terms, run = iterations(extents, reductions), run_lengths(nest, extents, reductions)[0]
        unrolling = reduction_unrolling(nest, lanes)
        fused = nest.term.op == "mul" and nest.reducer == "add"
        pointer = is_float(nest.term.dtype) * cycles["float_pointer"] / unrolling
        term = value_cycles(nest, nest.term, reductions[-1:], fitted) - fused + pointer
        step = (lanes if byte_maximum(nest) is None else 1) * term + cycles["step"] / unrolling
        step = step - (lanes - 1) * _shared_loads(nest)
        block = terms * step + terms / run * lanes * cycles["run"]
        block = block + lanes * value_cycles(nest, nest.result, parallel, fitted) + cycles["block"]
        return np.asarray(blocks * block + cycles["call"] + (outer > 1) * fitted["shared"]["division"])

    def start_cycles(self) -> float:
        assert self.nest.term is not None
        instructions = expression_cycles(self.nest.result) + expression_cycles(self.nest.term)
        return self.cold_cycles(int(reduction_lanes(self.nest)), instructions)

    def code(self, call: Call) -> Invocation[CFunction]:
        code = self.writer(call)
        _write(code)
        return code.invocation(self.name)


def reduction_lanes(nest: Nest, results: Array | int = _FEWEST_RESULTS) -> Array:
    """For tiles of so many `results`. A few are taken one by one, so that no core is left idle."""
    assert nest.term is not None
    extents = [nest.loops[loop].extent for loop in parallel_loops(nest)]
    light = max(expression_cycles(nest.term), expression_cycles(nest.result)) <= MAX_UNROLLED_CYCLES
    is_wide = light and prod(extents) >= _FEWEST_RESULTS and max(extents) >= LANES
    return np.where(is_wide & (np.asarray(results) > _FEWEST_RESULTS // 2), LANES, 1)


@lru_cache(maxsize=1024)
def _shared_loads(nest: Nest) -> int:
    """How many of a term's loads serve all lanes, if those lie along the loop that they do in a whole layer."""
    assert nest.term is not None
    lengths = {loop: min(nest.loops[loop].extent, LONG_RUN) for loop in parallel_loops(nest)}
    along = max(reversed(lengths), key=lengths.__getitem__, default=None)
    operands = [nest.inputs[leaf.value] for leaf in nest.term.find("input")]
    moving = [x for x in operands if is_plain(nest, x) and not x.loops.isdisjoint(reduction_loops(nest)[-1:])]
    return sum(along not in x.loops for x in moving)


def reduction_unrolling(nest: Nest, lanes: Array | int) -> Array:
    assert nest.term is not None
    longest = max((nest.loops[loop].extent for loop in reduction_loops(nest)[-2:]), default=1)
    cycles = (expression_cycles(nest.term) + 1) * np.asarray(lanes)
    plain = all(is_plain(nest, nest.inputs[leaf.value]) for leaf in nest.term.find("input"))
    is_rolled = (longest < 2 * LONG_RUN or not plain) | (cycles > MAX_UNROLLED_CYCLES)
    return np.where(is_rolled, 1, np.where(cycles <= 8, 4, 2))


def byte_maximum(nest: Nest) -> Expr | None:
    """The input, if the layer is a maximum of bytes that lie side by side along its last parallel loop."""
    parallel, inputs = parallel_loops(nest), [] if nest.term is None else nest.term.find("input")
    if nest.reducer != "max" or len(inputs) != 1 or not parallel or nest.term not in (inputs[0], inputs[0].cast(INT32)):
        return None
    x = nest.inputs[inputs[0].value]
    fits = x.dtype in (INT8, UINT8) and is_plain(nest, x) and element_step(x, parallel[-1]) == 1
    whole = reduction_lanes(nest) == LANES and nest.loops[parallel[-1]].extent % LANES == 0
    return input_value(inputs[0].value, x.dtype) if fits and whole else None


def _write(code: Writer) -> None:
    nest, site = code.nest, code.site
    counts = code.merged_counts(parallel_loops(nest))
    last = max(counts, default=None)
    as_words = (
        byte_maximum(nest) is not None
        and last == parallel_loops(nest)[-1]
        and code.always(equal(remainder(counts[last], LANES), 0))
        and site.call.partial is None
    )
    inner = last if as_words else code.inner_loop(counts)
    results = iterations(site.largest_extents, parallel_loops(nest))
    width = 1 if inner is None else LANES if as_words else reduction_lanes(nest, results).item()
    partial = PartialTotals(code, code.count_parameters(counts)) if site.call.partial else None
    outer, count = code.around(counts, inner)
    blocks = (count + (width - 1)) >> (width.bit_length() - 1)
    with (
        code.core_runs(by_index_name(outer), blocks, "block") as (places, first, length),
        code.loop(first + length, start=first, name="block") as block,
    ):
        spots = [block * width + lane for lane in range(width)]
        spots[1:] = [code.variable(minimum(spot, count - 1), name="lane_index") for spot in spots[1:]]
        around = dict(zip(outer, places))
        lanes = [code.index(around, {} if inner is None else {inner: spot}) for spot in spots]
        totals = _byte_maxima(code, lanes[0]) if as_words else _totals(code, lanes, partial)
        if partial:
            partial.finish(Results(code, lanes, None), totals, lanes)
        else:
            Results(code, lanes, None).write(totals)


def _reductions(code: Writer) -> tuple[int | None, dict[int, Expr], Expr]:
    counts = code.merged_counts(reduction_loops(code.nest))
    inner = max(counts, default=None)
    return inner, *code.around(counts, inner)


def _totals(code: Writer, lanes: list[Index], partial: PartialTotals | None) -> list[Expr]:
    totals = [code.variable(first_total(code), name="total") for _ in lanes]
    if partial:
        with code.when(partial.resumes):
            for running, lane in zip(totals, lanes):
                code.set(running, partial.at(lane))
    inner, outer, count = _reductions(code)
    with code.each(outer) as places:
        strip = Strip(code, wide_term(code), [placed(lane, places) for lane in lanes], inner)
        times = 1 if inner is None else reduction_unrolling(code.nest, len(lanes)).item()
        rounds = [(1, count)]
        if times > 1:
            rounds = [(times, count >> (times.bit_length() - 1)), (1, count & (times - 1))]
        for steps, repeats in rounds:
            with code.loops([repeats], ["term" if steps == 1 else "unrolled"]):
                for terms in [strip.values() for _ in range(steps)]:
                    for running, term in zip(totals, terms):
                        code.set(running, add_term(code, running, term))
    return totals


def _byte_maxima(code: Writer, lane: Index) -> list[Expr]:
    """Four lanes in one word."""
    x = byte_maximum(code.nest)
    assert x is not None
    signed = x.dtype.kind == "i"
    word = code.variable(-0x7F7F7F80 if signed else 0, name="maxima")
    inner, outer, count = _reductions(code)
    with code.each(outer) as places:
        at = code.pointer(code.address(x.value, placed(lane, places)), f"{code.roles[x.value]}_at")
        with code.loops([count], ["term"]):
            step = 0 if inner is None else code.site.loop_step(x.value, inner)
            code.set(word, c_call(f"tc_max4_{'us'[signed]}({{}}, tc_take_bytes(&{{}}, {{}}))", word, at, step))
    maxima = [(word >> 8 * place).cast(x.dtype) for place in range(LANES)]
    return [code.variable(byte.cast(INT32), name="total") for byte in maxima]
