"""Runs a schedule tile by tile, in each `Mode`. What a mode needs is compiled when it is first asked for."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from tilec.host.at_home import with_tiles_at_home
from tilec.host.batch import BatchProgress, run_batch
from tilec.host.build import Build
from tilec.host.lockstep import in_lockstep, lanes_for
from tilec.host.opcodes import Register, Status
from tilec.host.program import Mode
from tilec.host.spacing import spaced
from tilec.host.stream import run_stream
from tilec.host.whole_layers import with_whole_layers
from tilec.host.workspace import Workspace
from tilec.ir.dtypes import Array
from tilec.ir.schedule import Schedule
from tilec.ir.view import Buffer
from tilec.kernels.host.forms import host_form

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
        self.by_mode: dict[Mode, Workspace] = {}
        self.for_outputs: Workspace | None = None


class Executor:
    """Each Python thread that uses it gets arenas of its own. They share the constants."""

    def __init__(self, schedule: Schedule, progress: Callable[[str], None] = lambda _: None) -> None:
        self._schedule, self._local = with_whole_layers(schedule), _Workspaces()
        self._built = partial(Build, form=host_form(), progress=progress)

    @cached_property
    def _at_home(self) -> Schedule:
        return with_tiles_at_home(self._schedule)

    @cached_property
    def _normal(self) -> Build:
        return self._built(spaced(self._at_home))

    @cached_property
    def _copying(self) -> Build:
        return self._built(self._schedule)

    @cached_property
    def _batched(self) -> Build:
        lanes = lanes_for(self._at_home)
        return self._built(in_lockstep(self._at_home, lanes), lanes=lanes) if lanes > 1 else self._normal

    def _workspace(self, mode: Mode = Mode.NORMAL) -> Workspace:
        spaces = self._local.by_mode
        if mode not in spaces:
            copies = mode in (Mode.COPYING, Mode.STRICT)
            build = self._copying if copies else self._batched if mode == Mode.BATCH else self._normal
            spaces[mode] = Workspace(build, mode)
        return spaces[mode]

    def outputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """One inference on one thread, with the least overhead."""
        if (space := self._local.for_outputs) is None:
            space = self._local.for_outputs = self._workspace(Mode.OUTPUTS)
        return space.run(inputs)

    def run(self, inputs: Mapping[str, Any], *, threads: int = 1, check: bool = False, copies: bool = False) -> Run:
        """With `copies`, every transfer is made. With `check`, each takes effect only when awaited, as on the chip."""
        space = self._workspace(Mode.STRICT if check else Mode.COPYING if copies else Mode.NORMAL)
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
        space = self._workspace(Mode.STRICT)

        def elements(buffer: Buffer) -> Array:
            home = self._schedule.homes[buffer]
            return space.arenas[home.memory][home.offset : home.offset + buffer.nbytes].view(buffer.dtype)

        space.write(inputs)
        with space.setting(Register.STOPS_AT_STAGES, 1):
            space.walk(lambda status: after_stage(elements) if status == Status.STAGE_DONE else None)
        return space.read()

    def run_batch(self, inputs: Mapping[str, Any], *, threads: int = 1, progress: BatchProgress | None = None) -> Run:
        """The counters are sums over all samples."""
        workspace = partial(self._workspace, Mode.BATCH)
        workspace()  # So that other threads find the kernels compiled, and the time leaves that out.
        start = perf_counter()
        outputs, (dma_bytes, dma_commands, l3_bytes) = run_batch(
            self._schedule.graph, workspace, inputs, threads, progress
        )
        return Run(outputs, dma_bytes, dma_commands, l3_bytes, perf_counter() - start)

    def run_stream(self, inputs: Mapping[str, Any], *, threads: int = 1, progress: BatchProgress | None = None) -> Run:
        space, start = self._workspace(), perf_counter()
        with space.sharing(threads):
            outputs, (dma_bytes, dma_commands, l3_bytes), state = run_stream(
                self._schedule.graph, space, inputs, progress
            )
        return Run(outputs, dma_bytes, dma_commands, l3_bytes, perf_counter() - start, state)

    def profile(self, inputs: Mapping[str, Any], *, copies: bool = True) -> list[float]:
        """The least seconds that each stage took, over a few runs."""
        space = self._workspace(Mode.COPYING if copies else Mode.NORMAL)
        deadline = perf_counter() + _PROFILE_SECONDS
        whole, best = np.inf, np.full(len(self._schedule.stages), np.inf)
        for _ in range(_PROFILE_RUNS):
            seconds, visits = self._stage_seconds(space, inputs)
            whole, best = min(whole, self.run(inputs, copies=copies).seconds), np.minimum(best, seconds)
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
                stage = space.stage_done
                seconds[stage], visits[stage] = seconds[stage] + now - start, visits[stage] + 1
                start = perf_counter()

        space.write(inputs)
        with space.setting(Register.STOPS_AT_STAGES, 1):
            start = perf_counter()
            space.walk(paused)
        return np.array(seconds), np.array(visits)
