"""Many samples in one call. Each thread claims the next samples in compiled code, and runs them in its own arenas."""

from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any

import numpy as np

from tilec.host import opcodes
from tilec.host.cache import helper_address
from tilec.host.opcodes import Batch, Register
from tilec.host.spacing import lane_bytes
from tilec.host.transfers import copy_bytes
from tilec.host.workspace import Workspace, helpers_for, other_threads
from tilec.ir.arithmetic import clamp
from tilec.ir.dtypes import Array
from tilec.ir.errors import TilecError
from tilec.ir.expr import Expr
from tilec.ir.graph import Graph, Port
from tilec.ir.ports import batch_arrays, batch_layout, output_values
from tilec.ir.statements import Code
from tilec.ir.view import Buffer
from tilec.kernels.host.vectors import CORE, atomic, plain_helper, word

BatchProgress = Callable[[int, int], object]  # Is told the samples done, and their total.
_SLICE_BYTES = 32 << 20  # Of inputs. Those of another type or order are converted this much at a time.


class _StoppedError(Exception):
    """Another thread failed, or was interrupted."""


def run_batch(
    graph: Graph,
    workspace: Callable[[], Workspace],
    inputs: Mapping[str, Any],
    threads: int,
    progress: BatchProgress | None,
) -> tuple[dict[str, Any], list[int]]:
    """The outputs and the machine's counters. `workspace` gives the calling thread's."""
    ports, samples, merged = batch_layout(graph, inputs)
    results = {buffer: np.empty((samples, buffer.size), buffer.dtype) for buffer in graph.result_buffers}
    step = max(_SLICE_BYTES // max(sum(port.buffer.nbytes for port in graph.input_ports), 1), threads)
    counters = np.zeros(Register.DMA_LIMIT - Register.DMA_BYTES, np.int64)
    for first in range(0, max(samples, 1), step):
        given, count, _ = batch_arrays(graph, {name: inputs[name][first : first + step] for name in ports})
        given += [(x.port, np.repeat(x.first[np.newaxis], count, 0)) for x in graph.variables]
        outputs = [(buffer, array[first:]) for buffer, array in results.items()]
        job = _Job(range(first, first + count), [(port.buffer, array) for port, array in given], outputs)
        counters += job.run(workspace, threads, progress and (lambda done: progress(done, samples)))
    return stacked(graph, results, samples, merged), counters.tolist()


class _Job:
    def __init__(self, samples: range, inputs: list[tuple[Buffer, Array]], outputs: list[tuple[Buffer, Array]]) -> None:
        self._samples, self._ports, self._counts = samples, inputs + outputs, [len(inputs), len(outputs)]
        self._claimed = np.zeros(1, np.int64)
        self._stopped = False

    def run(self, workspace: Callable[[], Workspace], threads: int, told: Callable[[int], object] | None) -> Array:
        helpers = [
            other_threads().submit(lambda: self._work(workspace(), None))
            for _ in range(helpers_for(min(threads, len(self._samples))))
        ]
        try:
            counters = [self._work(workspace(), told)]
            started = [helper for helper in helpers if not helper.cancel()]
            counters += [helper.result() for helper in started]
        finally:
            self._stopped = True
            wait([helper for helper in helpers if not helper.cancel()])
        if told:
            told(self._samples.stop)
        return np.asarray(np.sum(counters, axis=0))

    def _work(self, space: Workspace, told: Callable[[int], object] | None) -> Array:
        def paused(_: int) -> None:
            if self._stopped:
                raise _StoppedError
            if told:
                told(min(self._samples.start + int(space.registers[Register.SAMPLE]), self._samples.stop))

        words = [len(self._samples), self._claimed.ctypes.data, *self._counts, space.build.lanes]
        assert len(words) == Batch.PORTS
        for buffer, array in self._ports:
            words += [space.ports[buffer].ctypes.data, lane_bytes(buffer), array.ctypes.data, buffer.nbytes]
        table = np.array(words, np.int64)
        space.registers[Register.EXCHANGE] = helper_address(_exchange, space.build.form)
        try:
            with space.setting(Register.BATCH, table.ctypes.data):
                space.walk(paused)
        except TilecError as error:
            self._stopped = True
            sample = self._samples.start + space.registers[Register.SAMPLE] + space.registers[Register.LANE]
            raise type(error)(f"sample {sample}: {error}") from None
        except _StoppedError:
            pass
        return space.registers[Register.DMA_BYTES : Register.DMA_LIMIT].copy()


@plain_helper
def _exchange(code: Code) -> None:
    """Copies the finished samples' outputs out of the arenas, claims the next samples, and copies their inputs in."""
    batch, first, lanes = (word(CORE, name) for name in (Register.BATCH, Register.SAMPLE, Register.LANES))
    inputs, outputs, most = (word(batch, name) for name in (Batch.INPUTS, Batch.OUTPUTS, Batch.LANES))

    def copy_ports(start: Expr | int, stop: Expr, inbound: bool) -> None:
        with code.loop(stop, start=start) as port, code.loop(lanes) as lane:
            home, apart, outside, size = (word(batch, Batch.PORTS + len(opcodes.Port) * port + x) for x in opcodes.Port)
            ends = [code.variable(home + lane * apart), code.variable(outside + (first + lane) * size)]
            target, source = ends if inbound else ends[::-1]
            copy_bytes(code, target, source, code.variable(size))

    copy_ports(inputs, inputs + outputs, inbound=False)
    code.set(first, atomic(code, "add", word(word(batch, Batch.CLAIMED), 0), most))
    code.set(lanes, clamp(word(batch, Batch.SAMPLES) - first, 0, most))
    copy_ports(0, inputs, inbound=True)


def stacked(graph: Graph, results: Mapping[Buffer, Array], samples: int, merged: bool) -> dict[str, Any]:
    """An output whose shape can vary, or that is no tensor, is a list with an item per sample."""
    fixed = {name: port for name, port in graph.outputs.items() if isinstance(port, Port) and not port.counts}
    each = [
        output_values(graph, {buffer: array[sample] for buffer, array in results.items()}.__getitem__)
        for sample in range(samples if len(fixed) < len(graph.outputs) else 0)
    ]
    outputs: dict[str, Any] = {name: [values[name] for values in each] for name in graph.outputs}
    taken: set[Buffer] = set()
    for name, port in fixed.items():
        array = results[port.buffer].reshape(samples, *port.shape[merged and port.shape[:1] == (1,) :])
        outputs[name] = array.copy() if port.buffer in taken else array
        taken.add(port.buffer)
    return outputs
