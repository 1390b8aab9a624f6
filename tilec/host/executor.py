"""Runs a schedule tile by tile, in byte arenas of exactly the planned sizes."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from tilec.host.batch import BatchProgress, run_batch
from tilec.host.cache import helper_address, kernel_address
from tilec.host.opcodes import Register, Status
from tilec.host.program import translate
from tilec.host.stream import run_stream
from tilec.host.whole_layers import with_whole_layers
from tilec.host.workspace import Workspace, arena, machine
from tilec.ir.dtypes import INT64, Array
from tilec.ir.expr import Expr, const
from tilec.ir.memories import Memory
from tilec.ir.schedule import Schedule
from tilec.ir.view import Buffer
from tilec.kernels.host import host_kernel
from tilec.kernels.host.forms import host_form
from tilec.kernels.images import image_size, write_constants

_PROFILE_SECONDS, _PROFILE_RUNS = 0.2, 100


@dataclass(frozen=True)
class Run:
    outputs: dict[str, Any]
    dma_bytes: int
    dma_commands: int
    l3_bytes: int
    seconds: float
    state: dict[str, Array] = field(default_factory=dict)  # What a stream leaves, by name.


class _Workspaces(threading.local):
    def __init__(self) -> None:
        self.by_mode: dict[bool, Workspace] = {}


class Executor:
    """Each Python thread that uses it gets arenas of its own. They share the constants."""

    def __init__(self, schedule: Schedule, progress: Callable[[str], None] = lambda _: None) -> None:
        schedule = with_whole_layers(schedule)
        self._schedule, form = schedule, host_form()
        calls = [call for stage in schedule.stages for call in stage.calls]
        bound: dict[int, tuple[int, list[Expr]]] = {}
        sizes = {memory: schedule.sizes[memory] for memory in (Memory.WEIGHTS, Memory.WEIGHT_MEMORY, Memory.L3)}
        if any(home.memory == Memory.L3 and not buffer.is_constant for buffer, home in schedule.homes.items()):
            sizes[Memory.L3] = image_size(schedule, Memory.L3)
        self._constants = {memory: arena(size) for memory, size in sizes.items()}
        invocations = []
        for number, call in enumerate(calls, 1):
            progress(f"preparing kernel {number} of {len(calls)}")
            invocation = host_kernel(call, form)
            arguments = [
                const(helper_address(x.value, form), INT64) if x.op == "helper" else x for x in invocation.arguments
            ]
            bound[id(call)] = kernel_address(invocation.kernel, form), arguments
            invocations += [(call, invocation)] if invocation.packers else []
        self._program = cache(lambda check: translate(schedule, lambda call: bound[id(call)], check))
        write_constants(schedule, invocations, self._constants)
        progress("preparing the schedule machine")
        machine()
        self._local = _Workspaces()

    def _workspace(self, check: bool = False) -> Workspace:
        spaces = self._local.by_mode
        if check not in spaces:
            spaces[check] = Workspace(self._schedule, self._program(check), self._constants)
        return spaces[check]

    def outputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """One inference on one thread, with the least overhead."""
        return (self._local.by_mode.get(False) or self._workspace()).run(inputs)

    def run(self, inputs: Mapping[str, Any], *, threads: int = 1, check: bool = False) -> Run:
        """With `check`, transfers take effect only when awaited, as on the chip."""
        space = self._workspace(check)
        space.write(inputs)
        with space.sharing(threads):
            start = perf_counter()
            space.walk()
            seconds = perf_counter() - start
        dma_bytes, dma_commands, l3_bytes = space.registers[Register.DMA_BYTES : Register.DMA_LIMIT].tolist()
        return Run(space.read(), dma_bytes, dma_commands, l3_bytes, seconds)

    def run_by_stage(
        self, inputs: Mapping[str, Any], after_stage: Callable[[Callable[[Buffer], Array]], None]
    ) -> dict[str, Any]:
        """A checked run. `after_stage` gets a function that gives a buffer's elements as they then are."""
        space = self._workspace(check=True)

        def elements(buffer: Buffer) -> Array:
            home = self._schedule.homes[buffer]
            return space.arenas[home.memory][home.offset : home.offset + buffer.nbytes].view(buffer.dtype)

        space.write(inputs)
        with space.setting(Register.STOPS_AT_STAGES, 1):
            space.walk(lambda status: after_stage(elements) if status == Status.STAGE_DONE else None)
        return space.read()

    def run_batch(self, inputs: Mapping[str, Any], *, threads: int = 1, progress: BatchProgress | None = None) -> Run:
        """The counters are sums over all samples."""
        start = perf_counter()
        outputs, (dma_bytes, dma_commands, l3_bytes) = run_batch(
            self._schedule.graph, self._workspace, inputs, threads, progress
        )
        return Run(outputs, dma_bytes, dma_commands, l3_bytes, perf_counter() - start)

    def run_stream(self, inputs: Mapping[str, Any], *, threads: int = 1, progress: BatchProgress | None = None) -> Run:
        space, start = self._workspace(), perf_counter()
        with space.sharing(threads):
            outputs, (dma_bytes, dma_commands, l3_bytes), state = run_stream(
                self._schedule.graph, space, inputs, progress
            )
        return Run(outputs, dma_bytes, dma_commands, l3_bytes, perf_counter() - start, state)

    def profile(self, inputs: Mapping[str, Any]) -> list[float]:
        """The least seconds that each stage took, with its copies, over a few runs."""
        space, deadline = self._workspace(), perf_counter() + _PROFILE_SECONDS
        whole, best = np.inf, np.full(len(self._schedule.stages), np.inf)
        for _ in range(_PROFILE_RUNS):
            seconds, visits = self._stage_seconds(space, inputs)
            whole, best = min(whole, self.run(inputs).seconds), np.minimum(best, seconds)
            if perf_counter() > deadline:
                break
        # Stopping after each stage costs more than a small stage does, so that is taken off again.
        stop = max(best.sum() - whole, 0) / max(visits.sum(), 1)
        return [max(float(taken - stop * count), 0.0) for taken, count in zip(best.tolist(), visits.tolist())]

    def _stage_seconds(self, space: Workspace, inputs: Mapping[str, Any]) -> tuple[Array, Array]:
        """And how often each stage ran."""
        seconds, visits = [0.0] * len(self._schedule.stages), [0] * len(self._schedule.stages)
        start = 0.0

        def paused(status: int) -> None:
            nonlocal start
            now = perf_counter()
            if status == Status.STAGE_DONE:
                stage = space.registers[Register.SUBJECT]
                seconds[stage], visits[stage] = seconds[stage] + now - start, visits[stage] + 1
                start = perf_counter()

        space.write(inputs)
        with space.setting(Register.STOPS_AT_STAGES, 1):
            start = perf_counter()
            space.walk(paused)
        return np.array(seconds), np.array(visits)
