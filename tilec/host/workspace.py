"""One thread's arenas and registers, and the call into the schedule machine."""

import ctypes
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from tilec.host import sharing
from tilec.host.build import Build, arena
from tilec.host.cache import helper_address
from tilec.host.machine import machine
from tilec.host.opcodes import MAX_PENDING, MIN_SHARED_WORK, RECORD_WORDS, Board, Register, Status, Task
from tilec.host.program import Mode
from tilec.ir.dtypes import Array, DType
from tilec.ir.errors import ScheduleError
from tilec.ir.evaluate import index_error
from tilec.ir.graph import Port, Ports
from tilec.ir.memories import Memory
from tilec.ir.ports import input_arrays, output_values
from tilec.ir.view import Buffer, Shape

_FAULTS = {
    Status.OUTSIDE_ARENA: "a transfer reaches outside its arena",
    Status.COMMAND_TOO_LONG: "a DMA command is longer than the target allows",
    Status.NEVER_AWAITED: "a transfer is never awaited",
}
_Compiled = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)  # Other threads run meanwhile.
_START, _RESUME, _UNUSED = map(ctypes.c_int64, (Task.START, Task.RESUME, 0))


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "tilec")


def other_threads() -> ThreadPoolExecutor:
    return _pool(os.getpid())  # A forked process has none of its parent's threads.


def helpers_for(threads: int) -> int:
    """More threads than cores would only wait for each other."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(threads, cores) - 1


class Workspace:
    def __init__(self, build: Build, mode: Mode) -> None:
        schedule, program = build.schedule, build.program(mode)
        self.build, self._graph, self._program = build, schedule.graph, program
        self._machine = _Compiled(helper_address(machine, build.form))
        self.arenas = build.constants | {memory: arena(schedule.sizes[memory]) for memory in (Memory.L1, Memory.L2)}
        if build.writes_l3:
            self.arenas[Memory.L3] = arena(schedule.sizes[Memory.L3])
            self.arenas[Memory.L3][: build.constants[Memory.L3].size] = build.constants[Memory.L3]
        self.registers = program.registers(self.arenas)
        self._pending = np.empty((MAX_PENDING if mode == Mode.STRICT else 0, RECORD_WORDS), np.int64)
        self.registers[Register.PENDING] = self._pending.ctypes.data
        self._state = ctypes.c_int64(self.registers.ctypes.data)
        self.ports: dict[Buffer, Array] = {}
        for buffer in [port.buffer for port in self._graph.input_ports] + self._graph.output_buffers:
            home = schedule.homes[buffer]
            self.ports[buffer] = self.arenas[home.memory][home.offset : home.offset + buffer.nbytes].view(buffer.dtype)
        self._inputs = None if self._graph.variables else self._plain(self._graph.inputs)
        self._outputs = self._plain(self._graph.outputs)
        self._board = np.zeros(len(Board), np.int64)

    def _plain(self, named: Mapping[str, Ports]) -> list[tuple[str, Array, Shape, DType]] | None:
        """Each value's place in the arenas, if all are tensors of a fixed shape."""
        ports = [(name, port) for name, port in named.items() if isinstance(port, Port) and not port.counts]
        places = [(name, self.ports[x.buffer].reshape(x.shape), x.shape, x.buffer.dtype) for name, x in ports]
        return places if len(places) == len(named) else None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """`write`, `walk` and `read`. Arrays that are just right skip their calls and conversions, which would take
        a fifth of a small model's time."""
        if self._inputs is not None and self._outputs is not None and len(inputs) == len(self._inputs):
            for name, place, shape, dtype in self._inputs:
                array = inputs.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    break
                place[...] = array
            else:
                if status := self._machine(self._state, _START, _UNUSED):
                    self._resume(status, None)
                outputs = {}
                for name, place, _, _ in self._outputs:
                    outputs[name] = place.copy()
                return outputs
        self.write(inputs)
        self.walk()
        return self.read()

    def write(self, inputs: Mapping[str, Any]) -> None:
        for port, checked in input_arrays(self._graph, inputs):
            self.ports[port.buffer][:] = checked.reshape(-1)

    def read(self) -> dict[str, Any]:
        return output_values(self._graph, self.ports.__getitem__)

    @property
    def stage_done(self) -> int:
        return int(self._program.code[self.registers[Register.PLACE] - 1, 1])

    def walk(self, paused: Callable[[int], object] | None = None) -> None:
        """Run the program. `paused` is told the status each time that the machine returns early."""
        self._resume(self._machine(self._state, _START, _UNUSED), paused)

    def _resume(self, status: int, paused: Callable[[int], object] | None) -> None:
        while status:
            if status == Status.INDEX_OUT_OF_RANGE:
                raise index_error(self._program.calls[self.registers[Register.PLACE] - 1].layer)
            if status < Status.PAUSED:
                raise ScheduleError(f"the schedule is invalid: {_FAULTS[Status(status)]}")
            if paused:
                paused(status)
            status = self._machine(self._state, _RESUME, _UNUSED)

    @contextmanager
    def setting(self, register: Register, value: int) -> Iterator[None]:
        try:
            self.registers[register] = value
            yield
        finally:
            self.registers[register] = 0

    @contextmanager
    def sharing(self, threads: int) -> Iterator[None]:
        """Large calls are cut into `threads` shares, which other threads take as they come."""
        if threads == 1 or self._program.most_work < MIN_SHARED_WORK:
            yield
            return
        self._board[Board.SHARE] = helper_address(sharing.share, self.build.form)
        serve = _Compiled(helper_address(sharing.serve, self.build.form))
        try:
            self._board[Board.OPEN], self._board[Board.SHARES] = 1, min(threads, 4 * helpers_for(threads) + 4)
            for _ in range(helpers_for(threads)):
                other_threads().submit(self._serve, serve)
            with self.setting(Register.BOARD, self._board.ctypes.data):
                yield
        finally:
            self._board[Board.OPEN] = 0

    def _serve(self, serve: Callable[[int, int, int], int]) -> None:
        """A method, so that the board outlives the thread's last look at it."""
        serve(self._board.ctypes.data, 0, 0)
