"""Elementwise layers and copies: contiguous loops are merged, and unrolled."""

from math import prod

import numpy as np

from tilec.ir.dtypes import FLOAT32, Array
from tilec.ir.engine import Extents
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Nest, parallel_loops
from tilec.ir.schedule import Call
from tilec.kernels.cluster.costs import busiest_share, inner_run, iterations, value_cycles
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.method import NestMethod
from tilec.kernels.cluster.strip import Results
from tilec.kernels.cluster.work_split import MAX_UNROLLED_CYCLES, fixed_divisors
from tilec.kernels.cluster.writer import Writer, by_index_name, c_call, moved
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation, load


class Map(NestMethod):
    name = "map"

    def loop_cycles(self, extents: Extents) -> Array:
        nest, cores, fitted, cycles = self.nest, self.cluster.cores, self.fitted, self.fitted[self.name]
        loops, inner = parallel_loops(nest), inner_run(nest, extents)
        outer = iterations(extents, loops) // inner
        share, runs = busiest_share(outer, inner, cores)
        each = value_cycles(nest, nest.result, loops[-1:], fitted) + cycles["step"] / map_unrolling(nest)
        opening = cycles["call"] + (outer > 1) * fitted["shared"]["division"]
        return np.asarray(opening + share * each + runs * cycles["run"])

    def start_cycles(self) -> float:
        times = map_unrolling(self.nest)
        return self.cold_cycles(times + (times > 1), expression_cycles(self.nest.result))

    def code(self, call: Call) -> Invocation[CFunction]:
        code = self.writer(call)
        _write(code)
        return code.invocation(self.name)


def map_unrolling(nest: Nest) -> int:
    """Small layers run from a cold cache, where short code is faster."""
    cycles = expression_cycles(nest.result)
    if prod(loop.extent for loop in nest.loops) < 1024 or cycles > MAX_UNROLLED_CYCLES:
        return 1
    return 4 if 2 * cycles <= MAX_UNROLLED_CYCLES else 2


def _with_reciprocals(code: Writer) -> Expr:
    """The result, without its divisions by numbers that stay the same."""
    operands = {}
    for number, divisor in enumerate(fixed_divisors(code.nest)):
        if divisor.is_constant:
            value = code.site.parameter(f"divisor{number}", divisor, FLOAT32)
        else:
            value = code.variable(load(code.site.base(divisor.value), const(0), FLOAT32), name="divisor")
        reciprocal = code.variable(c_call("tc_reciprocal({})", value, dtype=FLOAT32), name="reciprocal")
        operands[divisor] = value, reciprocal

    def rule(part: Expr) -> Expr | None:
        if part.op != "div" or part.args[1] not in operands:
            return None
        return c_call("tc_divide({}, {}, {})", part.args[0], *operands[part.args[1]], dtype=FLOAT32)

    return code.nest.result.rewrite(rule)


def _write(code: Writer) -> None:
    counts, site = code.merged_counts(parallel_loops(code.nest)), code.site
    inner, times = code.inner_loop(counts), map_unrolling(code.nest)
    outer, count = code.around(counts, inner)
    result = _with_reciprocals(code)
    with code.core_runs(by_index_name(outer), count, "item") as (places, first, length):
        lane = code.index(dict(zip(outer, places)), {} if inner is None else {inner: first})
        results = Results(code, [lane], inner, result=result)
        if inner is None:
            return results.write()
        output, step = results.outputs[0], site.loop_step(site.output, inner)
        end = code.pointer(moved(output, length * step), "output_end")
        if times > 1:
            with code.until(output, moved(output, (length & -times) * step)):
                results.write(times=times)
        with code.until(output, end):
            results.write()
    return None
