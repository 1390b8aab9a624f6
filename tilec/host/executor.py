"""Runs a schedule tile by tile, in byte arenas of exactly the planned sizes."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from tilec.host.batch import BatchProgress, run_batch
from tilec.host.cache import helper_address, kernel_address
from tilec.host.opcodes import Register, Status
from tilec.host.program import Program
from tilec.host.workspace import Workspace, arena, machine
from tilec.ir.dtypes import INT64
from tilec.ir.expr import Expr, const
from tilec.ir.schedule import Memory, Schedule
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


class Executor:
    """Each Python thread that uses it gets arenas of its own. They share the constants."""

    def __init__(self, schedule: Schedule, progress: Callable[[str], None] = lambda _: None) -> None:
        self._schedule, form = schedule, host_form()
        calls = [call for stage in schedule.stages for call in stage.calls]
        bound: dict[int, tuple[int, list[Expr]]] = {}
        sizes = {Memory.WEIGHTS: schedule.sizes[Memory.WEIGHTS], Memory.L3: schedule.sizes[Memory.L3]}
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
        self._program = Program(schedule, lambda call: bound[id(call)])
        write_constants(schedule, invocations, self._constants)
        progress("preparing the schedule machine")
        machine()
        self._local = threading.local()

    def _workspace(self) -> Workspace:
        try:
            space: Workspace = self._local.workspace
        except AttributeError:
            space = self._local.workspace = Workspace(self._schedule, self._program, self._constants)
        return space

    def outputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """One inference on one thread, with the least overhead."""
        space = self._workspace()
        space.write(inputs)
        space.walk()
        return space.read()

    def run(self, inputs: Mapping[str, Any], *, threads: int = 1, check: bool = False) -> Run:
        """With `check`, transfers take effect only when awaited, as on the chip."""
        space = self._workspace()
        space.write(inputs)
        with space.checking(check), space.sharing(threads):
            start = perf_counter()
            space.walk()
            seconds = perf_counter() - start
        dma_bytes, dma_commands, l3_bytes = space.registers[Register.DMA_BYTES : Register.DMA_LIMIT].tolist()
        return Run(space.read(), dma_bytes, dma_commands, l3_bytes, seconds)

    def run_batch(self, inputs: Mapping[str, Any], *, threads: int = 1, progress: BatchProgress | None = None) -> Run:
        """The counters are sums over all samples."""
        start = perf_counter()
        outputs, (dma_bytes, dma_commands, l3_bytes) = run_batch(
            self._schedule.graph, self._workspace, inputs, threads, progress
        )
        return Run(outputs, dma_bytes, dma_commands, l3_bytes, perf_counter() - start)

    def profile(self, inputs: Mapping[str, Any]) -> list[float]:
        """The least seconds that each stage took, with its copies, over a few runs."""
        deadline, best = perf_counter() + _PROFILE_SECONDS, self._stage_seconds(inputs)
        for _ in range(_PROFILE_RUNS):
            if perf_counter() < deadline:
                best = list(map(min, best, self._stage_seconds(inputs)))
        return best

    def _stage_seconds(self, inputs: Mapping[str, Any]) -> list[float]:
        space, seconds = self._workspace(), [0.0] * len(self._schedule.stages)
        space.write(inputs)

        def paused(status: int) -> None:
            nonlocal start
            now = perf_counter()
            if status == Status.STAGE_DONE:
                seconds[space.registers[Register.SUBJECT]] += now - start
                start = perf_counter()

        with space.setting(Register.STOPS_AT_STAGES, 1):
            start = perf_counter()
            space.walk(paused)
        return seconds
