"""The cores' copies around a job, which move whole words: a window's bytes side by side, or a tile's as they are."""

from math import prod
from pathlib import Path

import numpy as np

from tilec.ir.arithmetic import equal, minimum
from tilec.ir.dtypes import INT32, Array
from tilec.ir.engine import Extents
from tilec.ir.expr import const
from tilec.ir.graph import Nest, parallel_loops
from tilec.ir.schedule import Call
from tilec.ir.target import Target
from tilec.kernels.accelerators.convolution import Convolution
from tilec.kernels.accelerators.driver_call import driver_call
from tilec.kernels.accelerators.hardware import ceiling
from tilec.kernels.cluster.costs import busiest_share, run_lengths
from tilec.kernels.cluster.method import ClusterMethod
from tilec.kernels.cluster.writer import Writer, by_index_name
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation, Site

_CALL_CYCLES, _DIVISION_CYCLES, _COLD_CYCLES = 40, 40, 250
_RUN_CYCLES, _PIXEL_CYCLES, _LOOP_CYCLES = 30, 14, 9


class _WordMover(ClusterMethod):
    """Its layer copies bytes. From int8 to uint8 that adds 128, which flips their top bits."""

    headers = (*ClusterMethod.headers, Path(__file__).with_name("tc_gather.h"))

    @property
    def flips(self) -> bool:
        return self.plain.inputs[0].dtype != self.plain.outputs[0].dtype

    def moving_cycles(self, size: Array | int) -> Array:
        return np.asarray(ceiling(size, 4) * (2.8 + self.flips))

    def start_cycles(self) -> float:
        return _COLD_CYCLES

    def peak_rate(self) -> float:
        return 2 * self.cluster.cores


class Copy(_WordMover):
    """Both sides must be dense along the last loop."""

    name = "copy"

    def kernel_cycles(self, extents: Extents) -> Array:
        assert isinstance(self.plain, Nest)
        length = run_lengths(self.plain, extents, parallel_loops(self.plain))[0]
        outer = prod(extents) // length
        words, runs = busiest_share(outer, ceiling(length, 4), self.cluster.cores)
        opening = _CALL_CYCLES + (outer > 1) * _DIVISION_CYCLES
        return np.asarray(opening + self.moving_cycles(4 * words) + runs * _RUN_CYCLES)

    def code(self, call: Call) -> Invocation[CFunction]:
        code = Writer(Site(call, INT32))
        last = len(code.nest.loops) - 1
        counts = code.merged_counts(range(last + 1))
        outer, size = code.around({last: const(1)} | counts, last)
        with code.core_runs(by_index_name(outer), (size + 3) >> 2, "word") as (places, first, words):
            index = code.index(dict(zip(outer, places)), {last: first * 4})
            length = minimum(words * 4, size - first * 4)
            code.do("tc_move_bytes({}, {}, {}, {})", code.address(1, index), code.address(0, index), length, self.flips)
        return code.invocation(self.name)


class Gather(_WordMover):
    """For each pixel of a convolution: its window, with the padding. Its loops are those without the output channel."""

    name = "gather"

    def __init__(self, plain: Nest, target: Target, conv: Convolution) -> None:
        super().__init__(plain, target)
        self._conv = conv

    @property
    def _is_narrow(self) -> bool:
        conv = self._conv
        return conv.inputs < 4 <= conv.columns.size * conv.inputs and conv.rows.dilation == conv.columns.dilation == 1

    def kernel_cycles(self, extents: Extents) -> Array:
        each = ceiling(prod(extents[: self._conv.channel]), self.cluster.cores) * (_PIXEL_CYCLES + self._window_cycles)
        return np.asarray(each + _CALL_CYCLES + _DIVISION_CYCLES)

    @property
    def _window_cycles(self) -> float:
        """The mean of those inside the data and those at its sides."""
        conv, rows, columns = self._conv, self._conv.rows.size, self._conv.columns
        run, taps_follow = columns.size * conv.inputs, columns.dilation == 1 and conv.has_dense_pixels
        by_tap = rows * (_LOOP_CYCLES + columns.size * (_LOOP_CYCLES + self.moving_cycles(conv.inputs)))
        inside = rows * (_LOOP_CYCLES + self.moving_cycles(run)) if taps_follow else by_tap
        if self._is_narrow and taps_follow:
            inside = by_tap = _RUN_CYCLES / 2 + ceiling(run, 4) * (_RUN_CYCLES + rows * _LOOP_CYCLES)
        if rows == 3 and run <= 16 and taps_follow:
            inside = rows * self.moving_cycles(run)
        at_sides = ceiling(columns.pad_before, columns.stride) + ceiling(columns.pad_after, columns.stride)
        return float(inside + (by_tap - inside) * min(at_sides / columns.count, 1))

    def code(self, call: Call) -> Invocation[CFunction]:
        site, conv = Site(call, INT32), self._conv
        fields = {"to": site.origin(1), "from": site.origin(0), "fill": const(int(conv.data.fill or 0))}
        fixed = {"channels": conv.inputs, "flips": self.flips}
        for name, axis in (("rows", conv.rows), ("columns", conv.columns)):
            fields[name] = const(1) if axis.loop is None else site.count(axis.loop)
            fields[f"{name}_step"] = const(0) if axis.place is None else site.stride(0, axis.place)
            if axis.place is not None and axis.is_padded:
                fields[f"{name}_first"] = site.first_position(0, axis.place)
                fields[f"{name}_extent"] = const(axis.extent)
            fixed |= {f"{name}_stride": axis.stride, f"{name}_taps": axis.size, f"{name}_dilation": axis.dilation}
            fixed[f"{name}_padded"] = axis.is_padded
        fixed["taps_follow"] = Writer(site).always(equal(fields["columns_step"] * conv.columns.dilation, conv.inputs))
        fixed["is_narrow"] = self._is_narrow and fixed["taps_follow"]
        kernel = driver_call(self.name, "tc_gather(core, &(tc_gather_t){...});", fields, **fixed)
        return Invocation(kernel, tuple(fields.values()))
