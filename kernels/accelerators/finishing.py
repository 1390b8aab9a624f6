"""The cores' end of a job whose channels each have numbers of their own. A core keeps those of a few channels in its
registers, and walks along the pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np

from tilec.ir.arithmetic import minimum
from tilec.ir.dtypes import FLOAT32, INT8, INT32, UINT8, Array, value_range
from tilec.ir.engine import Extents, Method, TileRule
from tilec.ir.expr import NAMED_FORM, Expr
from tilec.ir.graph import Nest, input_value
from tilec.ir.requantization import FloatMultiplier
from tilec.ir.schedule import Call
from tilec.ir.target import Target
from tilec.kernels.accelerators.gathering import Copy
from tilec.kernels.accelerators.hardware import ceiling
from tilec.kernels.cluster.costs import busiest_share, run_lengths, value_cycles
from tilec.kernels.cluster.instruction_counts import expression_cycles
from tilec.kernels.cluster.map import Map
from tilec.kernels.cluster.method import NestMethod
from tilec.kernels.cluster.strip import Results, loaded_item
from tilec.kernels.cluster.table import tabulated
from tilec.kernels.cluster.work_split import LANES, MAX_UNROLLED_CYCLES
from tilec.kernels.cluster.writer import Index, Writer, by_index_name, moved
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation

_LEAST_PIXELS = 8
_STEP_CYCLES, _RUN_CYCLES, _LANE_CYCLES, _CALL_CYCLES = 3, 20, 8, 100
_CONFLICTS = 1.12  # The cores wait for each other at the banks of L1, and at their FPUs.
_COLD_CYCLES_PER_INSTRUCTION = 3


def finisher(nest: Nest, target: Target) -> Method:
    """For what a job leaves of its layer."""
    *pixels, channel = range(len(nest.loops))
    has_runs = prod(nest.loops[loop].extent for loop in pixels) >= _LEAST_PIXELS
    if has_runs and _is_plain_scaling(nest):
        return Scale(nest, target)
    nest = tabulated(nest) or nest
    return (Finish if has_runs and any(x.loops == {channel} for x in nest.inputs) else Map)(nest, target)


class Finish(NestMethod):
    name = "finish"

    @property
    def lanes(self) -> int:
        return LANES if 2 * expression_cycles(self.nest.result) <= MAX_UNROLLED_CYCLES else LANES // 2

    def step_cycles(self) -> float:
        pixels = range(len(self.nest.loops) - 1)
        return self.lanes * value_cycles(self.nest, self.nest.result, pixels, self.fitted) + _STEP_CYCLES

    def loop_cycles(self, extents: Extents) -> Array:
        *pixels, channel = range(len(extents))
        run = run_lengths(self.nest, extents, pixels)[0]
        outer = prod(extents[:channel]) // run * ceiling(extents[channel], self.lanes)
        steps, runs = busiest_share(outer, run, self.cluster.cores)
        opening = _CALL_CYCLES + runs * (_RUN_CYCLES + self.lanes * _LANE_CYCLES)
        return np.asarray(opening + steps * self.step_cycles() * _CONFLICTS)

    def start_cycles(self) -> float:
        return _COLD_CYCLES_PER_INSTRUCTION * (self.lanes * (expression_cycles(self.nest.result) + _LANE_CYCLES) + 50)

    @contextmanager
    def runs(self, code: Writer) -> Iterator[tuple[list[Index], int | None, Expr]]:
        """For each of this core's: where each lane starts, the loop that it goes along, and how far."""
        *pixels, channel = range(len(code.nest.loops))
        counts = code.merged_counts(pixels)
        inner = code.inner_loop(counts)
        outer, count = code.around(counts, inner)
        channels = code.site.parameter(f"count{channel}", code.site.count(channel))
        blocks = (channels + (self.lanes - 1)) >> (self.lanes.bit_length() - 1)
        with code.core_runs({"block": blocks} | by_index_name(outer), count, "pixel") as (places, first, length):
            around = dict(zip(outer, places[1:])) | ({} if inner is None else {inner: first})
            spots = (minimum(places[0] * self.lanes + lane, channels - 1) for lane in range(self.lanes))
            yield [code.index(around, {channel: code.variable(x, name="channel")}) for x in spots], inner, length

    def code(self, call: Call) -> Invocation[CFunction]:
        code = self.writer(call)
        with self.runs(code) as (lanes, inner, length):
            results = Results(code, lanes, inner)
            if inner is None:
                results.write()
            else:
                output, step = results.outputs[0], code.site.loop_step(code.site.output, inner)
                with code.until(output, moved(output, length * step)):
                    results.write()
        return code.invocation(self.name)


def _scaling(nest: Nest) -> Expr | None:
    form = nest.result.args[0] if nest.result.op == "cast" else nest.result
    return form if form.op == NAMED_FORM and isinstance(form.value, FloatMultiplier) else None


def _is_plain_scaling(nest: Nest) -> bool:
    """Whether it only scales the sums to the whole range of a byte, and writes their channels side by side."""
    form, (output,), channel = _scaling(nest), nest.outputs, len(nest.loops) - 1
    if form is None or form.args[0] is not input_value(0, INT32) or output.dtype not in (INT8, UINT8):
        return False
    is_by_channel = form.args[1].op == "input" and nest.inputs[form.args[1].value].loops == {channel}
    is_whole_range = form.value.fits_int32 and (form.value.low, form.value.high) == value_range(output.dtype)
    is_in_words = output.view.strides[-1] == 1 and nest.loops[channel].extent % LANES == 0
    return (is_by_channel or form.args[1].is_constant) and is_whole_range and is_in_words


class Scale(Finish):
    """It stores four results as one word."""

    name, lanes = "scale", LANES
    headers = (*Copy.headers, Path(__file__).with_name("tc_scale.h"))

    def __init__(self, plain: Nest, target: Target) -> None:
        super().__init__(plain, target)
        form = _scaling(plain)
        assert form is not None
        self.aligned_loops = frozenset({len(plain.loops) - 1})
        self._rule: FloatMultiplier = form.value
        self._multiplier, self._starts_at_zero = form.args[1], form.value.zero_point == form.value.low

    def tile_rules(self, extents: Extents) -> Iterator[TileRule]:
        yield TileRule(extents[-1] % LANES == 0, f"its tiles have no multiple of {LANES} channels")

    def step_cycles(self) -> float:
        return 26.5 if self._starts_at_zero else 30

    def code(self, call: Call) -> Invocation[CFunction]:
        code, is_signed = self.writer(call), self._rule.low < 0
        site = code.site
        offset = 0 if self._starts_at_zero else site.parameter("offset", self._rule.zero_point - self._rule.low - 128)
        with self.runs(code) as (lanes, inner, length):
            if self._multiplier.is_constant:
                multipliers = [site.parameter("multiplier", self._multiplier, FLOAT32)] * LANES
            else:
                multipliers = [loaded_item(code, self._multiplier, lane) for lane in lanes]
            ends = (0, site.output)
            steps = [LANES * 4] * 2 if inner is None else [site.loop_step(operand, inner) for operand in ends]
            settings = *steps, offset, int(is_signed == self._starts_at_zero), int(self._starts_at_zero)
            text = "tc_scale({}, {}, {}, &(tc_scale_t){{{{{}, {}, {}, {}}}, {}, {}, {}, {}, {}}})"
            code.do(text, *(code.address(operand, lanes[0]) for operand in ends), length, *multipliers, *settings)
        return code.invocation(self.name)
