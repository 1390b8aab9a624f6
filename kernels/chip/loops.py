"""The kernels for any Nest: elementwise maps, and reductions that keep a few outputs at once."""

from tilec.ir.arithmetic import equal, fma, minimum, remainder
from tilec.ir.contraction import contraction
from tilec.ir.dtypes import FLOAT32, INT32
from tilec.ir.expr import Expr, const
from tilec.ir.work_split import (
    LANES,
    LONG_RUN,
    byte_maximum,
    fixed_divisors,
    map_unrolling,
    parallel_loops,
    reduction_lanes,
    reduction_loops,
    reduction_unrolling,
)
from tilec.kernels.chip.strip import PartialTotals, Results, Strip, accumulated, first_total, wide_term
from tilec.kernels.chip.writer import Index, Writer, c_call, moved
from tilec.kernels.site import load


def _inner_loop(code: Writer, counts: dict[int, Expr]) -> int | None:
    """The last loop, unless it is short and another is longer."""
    return max(reversed(counts), key=lambda loop: min(code.most(counts[loop]), LONG_RUN), default=None)


def _split(code: Writer, counts: dict[int, Expr], inner: int | None) -> tuple[dict[int, Expr], Expr]:
    outer = code.count_parameters(counts)
    return outer, const(1) if inner is None else outer.pop(inner)


def _with_reciprocals(code: Writer) -> Expr:
    """The result, without its divisions by numbers that stay the same."""
    operands = {}
    for number, divisor in enumerate(fixed_divisors(code.nest)):
        if divisor.is_constant:
            value = code.site.parameter(f"divisor{number}", divisor, FLOAT32)
        else:
            value = code.variable(load(code.site.base(divisor.value), const(0), FLOAT32))
        operands[divisor] = value, code.variable(c_call("tc_reciprocal({})", value, dtype=FLOAT32))

    def rule(part: Expr) -> Expr | None:
        if part.op != "div" or part.args[1] not in operands:
            return None
        return c_call("tc_divide({}, {}, {})", part.args[0], *operands[part.args[1]], dtype=FLOAT32)

    return code.nest.result.rewrite(rule)


def write_map(code: Writer) -> None:
    counts, site = code.merged_counts(parallel_loops(code.nest)), code.site
    inner, times = _inner_loop(code, counts), map_unrolling(code.nest)
    outer, count = _split(code, counts, inner)
    result = _with_reciprocals(code)
    with code.core_runs(list(outer.values()), count) as (places, first, length):
        lane = code.index(dict(zip(outer, places)), {} if inner is None else {inner: first})
        results = Results(code, [lane], inner, result=result)
        if inner is None:
            return results.write()
        output, step = results.outputs[0], site.loop_step(site.output, inner)
        end = code.pointer(moved(output, length * step))
        if times > 1:
            with code.until(output, moved(output, (length & -times) * step)):
                results.write(times=times)
        with code.until(output, end):
            results.write()
    return None


def add_term(code: Writer, running: Expr, term: Expr) -> Expr:
    """Only a sum of products may skip a rounding, as on the host."""
    if code.nest.reducer == "add" and term.op == "mul":
        if term.dtype == INT32:
            return c_call("tc_mac({}, {}, {})", running, *term.args)
        if term.dtype == FLOAT32 and contraction(code.nest):
            return fma(term.args[0], term.args[1], running)
    return accumulated(code, running, term)


def write_reduction(code: Writer) -> None:
    nest, site = code.nest, code.site
    counts = code.merged_counts(parallel_loops(nest))
    last = max(counts, default=None)
    as_words = (
        byte_maximum(nest) is not None
        and last == parallel_loops(nest)[-1]
        and code.always(equal(remainder(counts[last], LANES), 0))
        and site.call.partial is None
    )
    inner = last if as_words else _inner_loop(code, counts)
    width = 1 if inner is None else reduction_lanes(nest)
    partial = PartialTotals(code, code.count_parameters(counts)) if site.call.partial else None
    outer, count = _split(code, counts, inner)
    blocks = (count + (width - 1)) >> (width.bit_length() - 1)
    with (
        code.core_runs(list(outer.values()), blocks) as (places, first, length),
        code.loop(first + length, start=first) as block,
    ):
        spots = [block * width + lane for lane in range(width)]
        spots[1:] = [code.variable(minimum(spot, count - 1)) for spot in spots[1:]]
        lanes = [code.index(dict(zip(outer, places)), {} if inner is None else {inner: spot}) for spot in spots]
        totals = _byte_maxima(code, lanes[0]) if as_words else _totals(code, lanes, partial)
        if partial:
            partial.finish(Results(code, lanes, None), totals, lanes)
        else:
            Results(code, lanes, None).write(totals)


def _reductions(code: Writer) -> tuple[int | None, dict[int, Expr], Expr]:
    counts = code.merged_counts(reduction_loops(code.nest))
    inner = max(counts, default=None)
    return inner, *_split(code, counts, inner)


def _at(lane: Index, places: dict[int, Expr]) -> Index:
    return [places.get(loop, place) for loop, place in enumerate(lane)]


def _totals(code: Writer, lanes: list[Index], partial: PartialTotals | None) -> list[Expr]:
    totals = [code.variable(first_total(code)) for _ in lanes]
    if partial:
        with code.when(partial.resumes):
            for running, lane in zip(totals, lanes):
                code.set(running, partial.at(lane))
    inner, outer, count = _reductions(code)
    with code.loops(list(outer.values())) as places:
        strip = Strip(code, wide_term(code), [_at(lane, dict(zip(outer, places))) for lane in lanes], inner)
        times = 1 if inner is None else reduction_unrolling(code.nest)
        rounds = [(times, count >> (times.bit_length() - 1)), (1, count & (times - 1))] if times > 1 else [(1, count)]
        for steps, repeats in rounds:
            with code.loops([repeats]):
                for terms in [strip.values() for _ in range(steps)]:
                    for running, term in zip(totals, terms):
                        code.set(running, add_term(code, running, term))
    return totals


def _byte_maxima(code: Writer, lane: Index) -> list[Expr]:
    """Four lanes in one word."""
    x = byte_maximum(code.nest)
    assert x is not None
    signed = x.dtype.kind == "i"
    word = code.variable(-0x7F7F7F80 if signed else 0)
    inner, outer, count = _reductions(code)
    with code.loops(list(outer.values())) as places:
        at = code.pointer(code.address(x.value, _at(lane, dict(zip(outer, places)))))
        with code.loops([count]):
            step = 0 if inner is None else code.site.loop_step(x.value, inner)
            code.set(word, c_call(f"tc_max4_{'us'[signed]}({{}}, tc_take_bytes(&{{}}, {{}}))", word, at, step))
    return [code.variable((word >> 8 * place).cast(x.dtype).cast(INT32)) for place in range(LANES)]
