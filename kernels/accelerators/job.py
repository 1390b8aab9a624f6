"""The part of a layer that an accelerator runs: its legal tiles, its cycles, and the call of its driver."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilec.ir.arithmetic import equal, maximum, remainder
from tilec.ir.dtypes import INT8, INT32, UINT8, Array
from tilec.ir.engine import Extents, TileRule
from tilec.ir.expr import Expr, as_expr, const
from tilec.ir.graph import Nest
from tilec.ir.memories import Memory
from tilec.ir.schedule import TILE, Call
from tilec.kernels.accelerators.convolution import Axis, Convolution
from tilec.kernels.accelerators.driver_call import driver_call
from tilec.kernels.accelerators.ending import Ending
from tilec.kernels.accelerators.hardware import Hardware, Mode, Work, ceiling
from tilec.kernels.accelerators.mappings import WINDOW, Mapping, Sweep
from tilec.kernels.cluster.work_split import element_step
from tilec.kernels.cluster.writer import Writer
from tilec.kernels.engines import CFunction, ChipMethod
from tilec.kernels.site import Invocation, Site, pointer

DATA, WEIGHTS, PARAMETERS, OUTPUT = range(4)  # The operands of a job's layer.

# In the configuration register.
_NORMALISES, _STRIDE_2, _ALWAYS, _ADDS_BIASES = 1 << 4, 1 << 8, 1 << 15, 1 << 25
_FROM_WEIGHT_MEMORY, _PREFETCHES = 1 << 9, 1 << 10
_WIDE_OUTPUT, _SIGNED_OUTPUT, _HAS_SHIFTS, _SIGNED_INPUT = 2 << 21, 1 << 23, 1 << 24, 1 << 26
_SCALE_WIDTH, _SHIFT = 12, 16
_COLD_SHARE = 0.7


@dataclass(frozen=True)
class Timing:
    """The cycles of a layer's jobs. `start_cycles` is the first core's time for each."""

    hardware: Hardware
    work: Work
    mapping: Mapping
    start_cycles: float

    def of_image(self, rows: Array, columns: Array, outputs: Array) -> Array:
        return self.start_cycles + self.hardware.job_cycles(self.work, rows, columns, outputs)

    def of_strip(self, pixels: Array, outputs: Array) -> Array:
        """As `tc_start_strip` cuts them."""
        block = self.hardware.block
        width = np.minimum(pixels, block)
        is_ragged = pixels % width > 0
        head = np.where(is_ragged & (pixels > block**2), pixels // block**2 * block, pixels // width)
        tail = self.of_image(np.maximum(ceiling(pixels, block) - head, 1), width, outputs)
        return np.asarray(self.of_image(head, width, outputs) + is_ragged * (tail - self._hidden_start))

    def of_corners(self, rows: Array, columns: Array, outputs: Array) -> tuple[Array, Array]:
        """Of them all, and of one."""
        side = np.asarray(self.hardware.block)
        one = self.hardware.job_cycles(self.work, side, side, outputs)
        return self.start_cycles + ceiling(rows, 2) * ceiling(columns, 2) * np.maximum(one, self.start_cycles), one

    @property
    def _hidden_start(self) -> float:
        return self.start_cycles * self.hardware.queues_calls

    def of_tile(self, rows: Array, columns: Array, outputs: Array, is_strip: Array | bool) -> Array:
        """`is_strip` tells whether each row continues the one before, in the input and in the output."""
        columns, outputs = ceiling(columns, self.mapping.fold), outputs * self.mapping.fold
        if self.mapping.in_corners:
            return self.of_corners(rows, columns, outputs)[0]
        image = self.of_image(rows, columns, outputs)
        if self.mapping.mode != Mode.POINTWISE:
            return image
        return np.where(is_strip, np.minimum(image, self.of_strip(rows * columns, outputs)), image)


class Job(ChipMethod):
    name, is_awaited = "job", True
    headers = (Path(__file__).with_name("tc_jobs.h"),)
    opening_code, await_code, await_earlier_code = "tc_jobs_open();", "tc_jobs_wait();", "tc_jobs_wait_earlier();"

    def __init__(self, plain: Nest, conv: Convolution, ending: Ending, timing: Timing, weight_offset: int) -> None:
        super().__init__(plain)
        self._conv, self._ending, self._timing, self._weight_offset = conv, ending, timing, weight_offset
        self._hardware, self._work, self._mapping = timing.hardware, timing.work, timing.mapping
        self._rows, self._columns = self._mapping.rows.axis, self._mapping.columns.axis
        self.engine, self.interference = self._hardware.name, self._hardware.interference(self._work)
        self.in_weight_memory = frozenset([plain.inputs[WEIGHTS].buffer] * self._work.in_weight_memory)
        folded = [self._columns.loop] * (self._mapping.fold > 1)
        self.aligned_loops = frozenset(loop for loop in (conv.channel, *folded) if loop is not None)

    def tile_multiples(self, loop: int) -> tuple[int, ...]:
        block, mapping = self._hardware.block, self._mapping
        if loop == self._conv.channel:
            return (self._hardware.groups(mapping.mode)[0],)
        if mapping.in_corners or any(axis.loop == loop for axis in mapping.oversampled):
            return (2,) if mapping.in_corners else (block // 2,)
        side = block * mapping.fold if loop == self._columns.loop else block
        return (side * block, side) if self._rows.loop is None and mapping.mode == Mode.POINTWISE else (side,)

    def tile_rules(self, extents: Extents) -> Iterator[TileRule]:
        conv, mapping, channels = self._conv, self._mapping, extents[self._conv.channel]
        for loop in conv.outer:
            yield TileRule(extents[loop] == 1, f"a job takes one item of {conv.loops[loop].name} at a time")
        if mapping.whole_channels:
            yield TileRule(channels == conv.outputs, "its tiles split the channels")
            yield TileRule(_along(self._columns, extents) % mapping.fold == 0, "its tiles split the folded pixels")
        if mapping.mode == Mode.DEPTHWISE:
            group = self._hardware.groups(mapping.mode)[0]
            is_whole = (channels % group == 0) | (channels == conv.outputs)
            yield TileRule(is_whole, f"its tiles have no multiple of {group} channels")
        if mapping.in_corners and self._work.output_bytes == 1:  # The hardware takes half of each output step.
            steps = self.plain.outputs[0].view.strides[:-1]
            is_even = conv.outputs % 2 == 0 and not any(step % 2 for step in steps)
            yield TileRule((channels % 2 == 0) & is_even, "its output has an odd number of channels")

    def call_cycles(self, extents: Extents) -> Array:
        rows, columns = _along(self._rows, extents), _along(self._columns, extents)
        is_strip = (rows == 1) | ((columns == self._columns.count) & self._rows_follow)
        return self._timing.of_tile(rows, columns, extents[self._conv.channel], is_strip)

    @property
    def _rows_follow(self) -> bool:
        """Whether whole rows lie back to back in the input and in the output."""
        if self._rows.loop is None or self._columns.loop is None:
            return False
        operands = self.plain.inputs[DATA], self.plain.outputs[0]
        count, rows, columns = self._columns.count, self._rows.loop, self._columns.loop
        return all(element_step(x, rows) == count * element_step(x, columns) for x in operands)

    def blocking_cycles(self, extents: Extents) -> Array:
        timing = self._timing
        if not self._mapping.in_corners:
            return np.asarray(0 if self._hardware.queues_calls else timing.start_cycles)
        rows, columns = _along(self._rows, extents), _along(self._columns, extents)
        everything, one = timing.of_corners(rows, columns, extents[self._conv.channel])
        return np.asarray(np.maximum(everything - 2 * one, timing.start_cycles))

    def start_cycles(self) -> float:
        """The call is never in the instruction cache, though the driver mostly is."""
        return _COLD_SHARE * self._timing.start_cycles

    def peak_rate(self) -> float:
        _, inputs = self._hardware.groups(self._mapping.mode)
        return self._hardware.block**2 * inputs * (1 if self._mapping.mode == Mode.POINTWISE else WINDOW**2)

    def code(self, call: Call) -> Invocation[CFunction]:
        site, mapping = Site(call, INT32), self._mapping
        rows, columns = (const(1) if x.loop is None else site.count(x.loop) for x in (self._rows, self._columns))
        columns = columns / mapping.fold
        fields = self._image_fields(site) | self._channel_fields(site) | {"rows": rows, "columns": columns}
        function = "tc_start_corners" if mapping.in_corners else "tc_start_image"
        if mapping.mode == Mode.LINEAR:
            function = "tc_start_vector"
        elif mapping.mode == Mode.POINTWISE and self._goes_as_strip(site, fields):
            function = "tc_start_strip"
            fields = {name: x for name, x in fields.items() if "row" not in name} | {"columns": rows * columns}
        kernel = driver_call(self.name, f"{function}(&(tc_job_t){{...}});", fields)
        return Invocation(kernel, tuple(fields.values()), {PARAMETERS: self._ending.by_field})

    def _goes_as_strip(self, site: Site, fields: dict[str, Expr]) -> bool:
        follows = equal(fields["rows"], 1)
        steps = [(fields[f"{side}_row_step"], fields[f"{side}_pixel_step"]) for side in ("input", "output")]
        follows |= equal(steps[0][0], steps[0][1] * fields["columns"]) & equal(
            steps[1][0], steps[1][1] * fields["columns"]
        )
        extents = site.largest_extents
        tile = _along(self._rows, extents), _along(self._columns, extents), extents[self._conv.channel]
        return Writer(site).always(follows) and bool(
            self._timing.of_tile(*tile, True) < self._timing.of_tile(*tile, False)
        )

    def _image_fields(self, site: Site) -> dict[str, Expr]:
        """Where the pixels are."""
        data, mapping = site.tiles[DATA], self._mapping
        corner = [site.first_position(DATA, axis) for axis in range(len(data.box))]
        fields = {"l1": pointer(Memory.L1, const(0)), "output": site.origin(OUTPUT).args[0]}
        for name, sweep, fold in (("row", mapping.rows, 1), ("pixel", mapping.columns, mapping.fold)):
            place, loop = sweep.axis.place, sweep.axis.loop
            step = const(sweep.fixed_step) if place is None else site.stride(DATA, place) * sweep.unit
            fields[f"input_{name}_step"] = step
            fields[f"output_{name}_step"] = const(0) if loop is None else site.step(OUTPUT, loop) * fold
            if place is not None:
                corner[place] = _corner(site, sweep)
        fields["input"] = data.address(TILE, corner)
        if mapping.mode in (Mode.DENSE, Mode.DEPTHWISE):
            (top, bottom), (left, right) = (
                _padding(site, mapping.rows, 1),
                _padding(site, mapping.columns, mapping.fold),
            )
            fill = int(site.operands[DATA].fill or 0) % 256
            fields["padding"] = top * (1 << 28) + right * (1 << 24) + bottom * (1 << 20) + left * (1 << 16) + fill
        return fields

    def _channel_fields(self, site: Site) -> dict[str, Expr]:
        """The channels' groups, weights and parameters."""
        work, channel = self._work, self._conv.channel
        outputs = site.count(channel) * self._mapping.fold
        inputs = outputs if work.mode == Mode.DEPTHWISE else const(work.inputs)
        output_group, input_group = self._hardware.groups(work.mode)
        last_inputs = (remainder(inputs - 1, input_group) + 1) / (16 if work.mode == Mode.LINEAR else 1)
        weights = site.tiles[WEIGHTS]
        first_row = site.start(channel) / site.operands[WEIGHTS].accesses[0].divisor
        biases = site.origin(PARAMETERS).args[0]
        fields = {
            "weights": pointer(weights.memory, weights.address(TILE, [first_row, const(0)])),
            "biases": biases,
            "scales": biases + outputs * 4,
            "shifts": biases + outputs * (4 + work.scale_bytes),
            "groups": (outputs + output_group - 1) / output_group * 65536 + (inputs + input_group - 1) / input_group,
            "last_groups": (remainder(outputs - 1, output_group) + 1) * 65536 + last_inputs,
            "weight_offset": const(self._weight_offset),
            "configuration": const(self._configuration),
        }
        return fields | {f"weight_step{n}": as_expr(x) for n, x in enumerate(self._hardware.weight_steps(work))}

    @property
    def _configuration(self) -> int:
        work, ending = self._work, self._ending
        switches = {
            _NORMALISES | _ALWAYS | _ADDS_BIASES: True,
            _STRIDE_2: self._mapping.in_corners,
            _FROM_WEIGHT_MEMORY | _PREFETCHES: work.in_weight_memory,
            _WIDE_OUTPUT: ending.dtype == INT32,
            _SIGNED_OUTPUT: ending.dtype != UINT8,
            _HAS_SHIFTS: work.has_shifts,
            _SIGNED_INPUT: self.plain.inputs[DATA].dtype == INT8,
        }
        numbers = work.bits - 1 | work.mode.value | work.scale_bytes // 2 << _SCALE_WIDTH
        shift = 0 if work.has_shifts else int(ending.shifts[0]) << _SHIFT
        return numbers | shift | sum(bits for bits, is_on in switches.items() if is_on)


def _along(axis: Axis, extents: Extents) -> Array:
    return np.asarray(1) if axis.loop is None else extents[axis.loop]


def _corner(site: Site, sweep: Sweep) -> Expr:
    """The data's position of the call's first window."""
    axis = sweep.axis
    return (const(0) if axis.loop is None else site.start(axis.loop)) * axis.stride + sweep.corner


def _padding(site: Site, sweep: Sweep, fold: int) -> tuple[Expr, Expr]:
    """A job's pixels before the data and after it. Where only zeros meet them, they need no padding."""
    axis, first = sweep.axis, _corner(site, sweep)
    last = first + ((const(1) if axis.loop is None else site.count(axis.loop)) - fold) * axis.stride
    before = maximum(-first, 0) / sweep.unit if axis.pad_before else const(0)
    after = maximum(last + (WINDOW * sweep.unit - axis.extent), 0) / sweep.unit if axis.pad_after else const(0)
    return before, after
