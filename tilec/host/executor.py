"""Runs a schedule tile by tile, in byte arenas of exactly the planned sizes."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from time import perf_counter
from typing import Any

import numpy as np

from tilec.host.cache import cached_entry, kernel_address
from tilec.host.opcodes import Field, Register, Status
from tilec.host.program import Program
from tilec.ir.dtypes import Array
from tilec.ir.errors import ScheduleError
from tilec.ir.evaluate import index_error
from tilec.ir.limits import MAX_RANK
from tilec.ir.ports import input_arrays, output_values
from tilec.ir.schedule import Memory, Schedule
from tilec.ir.view import Buffer
from tilec.kernels.host import host_kernel
from tilec.kernels.images import write_constants

_FAULTS = {
    Status.OUTSIDE_ARENA: "a transfer reaches outside its arena",
    Status.COMMAND_TOO_LONG: "a DMA command is longer than the target allows",
    Status.NEVER_AWAITED: "a transfer is never awaited",
}
_MAX_PENDING = 1024
_CACHE_LINE = 64


@dataclass(frozen=True)
class Run:
    outputs: dict[str, Any]
    dma_bytes: int
    dma_commands: int
    l3_bytes: int
    seconds: float


@cache
def _machine() -> Any:
    texts = [resources.files("tilec.host").joinpath(name).read_text() for name in ("machine.py", "opcodes.py")]
    return cached_entry(*texts, {})


def _arena(size: int) -> Array:
    room = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size]


class _Workspace:
    """One thread's memory."""

    def __init__(self, schedule: Schedule, program: Program, constants: dict[Memory, Array]) -> None:
        self.arenas = constants | {memory: _arena(schedule.sizes[memory]) for memory in (Memory.L1, Memory.L2)}
        if any(home.memory == Memory.L3 and not buffer.is_constant for buffer, home in schedule.homes.items()):
            self.arenas[Memory.L3] = constants[Memory.L3].copy()
        self.registers = program.registers(self.arenas)
        graph = schedule.graph
        self.ports: dict[Buffer, Array] = {}
        for buffer in [port.buffer for port in graph.input_ports] + graph.output_buffers:
            home = schedule.homes[buffer]
            self.ports[buffer] = self.arenas[home.memory][home.offset : home.offset + buffer.nbytes].view(buffer.dtype)


class Executor:
    def __init__(self, schedule: Schedule, progress: Callable[[str], None] = lambda _: None) -> None:
        self._schedule = schedule
        invocations = {id(call): (call, host_kernel(call)) for stage in schedule.stages for call in stage.calls}
        addresses = dict.fromkeys((invocation.kernel for _, invocation in invocations.values()), 0)
        for number, kernel in enumerate(addresses):
            progress(f"preparing kernel {number + 1} of {len(addresses)}")
            addresses[kernel] = kernel_address(kernel)
        self._program = Program(
            schedule, lambda call: (addresses[(bound := invocations[id(call)][1]).kernel], bound.arguments)
        )
        self._constants = {memory: _arena(schedule.sizes[memory]) for memory in (Memory.WEIGHTS, Memory.L3)}
        write_constants(schedule, invocations.values(), self._constants)
        self._machine, self._local = _machine(), threading.local()
        self._nothing_pending = np.zeros((0, 0), np.int64)

    def run(self, inputs: Mapping[str, Any], *, threads: int = 1, check: bool = False) -> Run:
        """With `check`, transfers take effect only when awaited, as on the chip."""
        if not hasattr(self._local, "workspace"):
            self._local.workspace = _Workspace(self._schedule, self._program, self._constants)
        space: _Workspace = self._local.workspace
        for port, array in input_arrays(self._schedule.graph, inputs):
            space.ports[port.buffer][:] = array.reshape(-1)
        pending = np.zeros((_MAX_PENDING, Field.PLANES + 2 * MAX_RANK), np.int64) if check else self._nothing_pending
        start = perf_counter()
        status = self._machine(self._program.code, space.registers, pending)
        seconds = perf_counter() - start
        if status == Status.INDEX_OUT_OF_RANGE:
            raise index_error(self._program.calls[space.registers[Register.FAILED_CALL]].layer)
        if status:
            raise ScheduleError(f"the schedule is invalid: {_FAULTS[Status(status)]}")
        dma_bytes, dma_commands, l3_bytes = space.registers[Register.DMA_BYTES : Register.DMA_LIMIT].tolist()
        outputs = output_values(self._schedule.graph, space.ports.__getitem__)
        return Run(outputs, dma_bytes, dma_commands, l3_bytes, seconds)
