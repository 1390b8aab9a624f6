"""A schedule made ready to run: its kernels compiled, and its constants in the order that they read them."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from tilec.host.cache import helper_address, kernel_address
from tilec.host.program import Mode, Program, translate
from tilec.host.rewriting import CACHE_LINE, Stacked
from tilec.ir.dtypes import INT64, Array
from tilec.ir.expr import Expr, const
from tilec.ir.memories import Memory
from tilec.ir.schedule import Call, Schedule
from tilec.kernels.host import host_kernel
from tilec.kernels.host.forms import Form
from tilec.kernels.host.vectors import SLACK_BYTES
from tilec.kernels.images import image_size, pieces, write_constants
from tilec.kernels.site import Invocation, Kernel


def arena(size: int) -> Array:
    room = np.zeros(CACHE_LINE + size + SLACK_BYTES, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return room[start : start + size]


class Build:
    """All threads share it. `lanes` samples of a batch run together."""

    def __init__(self, schedule: Schedule, form: Form, progress: Callable[[str], None], lanes: int = 1) -> None:
        self.schedule, self.form, self.lanes = schedule, form, lanes
        self.writes_l3 = any(x.memory == Memory.L3 and not buffer.is_constant for buffer, x in schedule.homes.items())
        sizes = {memory: schedule.sizes[memory] for memory in (Memory.WEIGHTS, Memory.WEIGHT_MEMORY, Memory.L3)}
        if self.writes_l3:
            sizes[Memory.L3] = image_size(schedule, Memory.L3)
        self.constants = {memory: arena(size) for memory, size in sizes.items()}
        self._tables: list[Array] = []
        self._bound: dict[int, tuple[int, list[Expr]]] = {}
        calls, packed_at_home = [call for stage in schedule.stages for call in stage.calls], []
        for number, call in enumerate(calls, 1):
            progress(f"preparing kernel {number} of {len(calls)}")
            invocation = host_kernel(call, form)
            self._bound[id(call)] = kernel_address(invocation.kernel, form), [*map(self._known, invocation.arguments)]
            self._fill_stacks(call, invocation)
            if any(not isinstance(call.inputs[packed], Stacked) for packed in invocation.packers):
                packed_at_home.append((call, invocation))
        write_constants(schedule, packed_at_home, self.constants)
        self.program: Callable[[Mode], Program] = cache(self._translated)

    def _translated(self, mode: Mode) -> Program:
        return translate(self.schedule, lambda call: self._bound[id(call)], self.form, mode)

    def _known(self, argument: Expr) -> Expr:
        if argument.op == "helper":
            return const(helper_address(argument.value, self.form), INT64)
        if argument.op == "table":
            self._tables.append(table := arena(len(argument.value)))
            table[:] = np.frombuffer(argument.value, np.uint8)
            return const(table.ctypes.data, INT64)
        return argument

    def _fill_stacks(self, call: Call, invocation: Invocation[Kernel]) -> None:
        for number, (operand, tile) in enumerate(zip(call.layer.inputs, call.inputs)):
            if isinstance(tile, Stacked) and operand.buffer.data is not None:
                whole, pack = operand.view.array(operand.buffer.data), invocation.packers.get(number, np.asarray)
                for slot, box in enumerate(product(*map(pieces, tile.box))):
                    content = np.ascontiguousarray(pack(whole[box]), tile.buffer.dtype).reshape(-1).view(np.uint8)
                    self.constants[tile.memory][tile.offset + slot * tile.slot_bytes :][: content.size] = content
