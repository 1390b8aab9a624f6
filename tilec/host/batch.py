"""Many samples in one call. Each thread claims the next sample in compiled code, and runs it in its own arenas."""

from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any

import numpy as np

from tilec.host.opcodes import Batch, Register
from tilec.host.workspace import Workspace, helpers_for, other_threads
from tilec.ir.dtypes import Array
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph, Port
from tilec.ir.ports import batch_arrays, output_values
from tilec.ir.view import Buffer

BatchProgress = Callable[[int, int], object]  # Is told the samples done, and their total.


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
    given, samples, merged = batch_arrays(graph, inputs)
    given += [(x.port, np.repeat(x.first[np.newaxis], samples, 0)) for x in graph.variables]
    results = {buffer: np.empty((samples, buffer.size), buffer.dtype) for buffer in graph.result_buffers}
    job = _Job(samples, [(port.buffer, array) for port, array in given], list(results.items()))
    helpers = [
        other_threads().submit(lambda: job.work(workspace(), None)) for _ in range(helpers_for(min(threads, samples)))
    ]
    try:
        counters = [job.work(workspace(), progress)]
        started = [helper for helper in helpers if not helper.cancel()]
        counters += [helper.result() for helper in started]
    finally:
        job.stopped = True
        wait([helper for helper in helpers if not helper.cancel()])
    if progress:
        progress(samples, samples)
    return stacked(graph, results, samples, merged), np.sum(counters, axis=0).tolist()


class _Job:
    def __init__(self, samples: int, inputs: list[tuple[Buffer, Array]], outputs: list[tuple[Buffer, Array]]) -> None:
        self._samples, self._ports, self._counts = samples, inputs + outputs, [len(inputs), len(outputs)]
        self._claimed = np.zeros(1, np.int64)
        self.stopped = False

    def work(self, space: Workspace, progress: BatchProgress | None) -> Array:
        def paused(_: int) -> None:
            if self.stopped:
                raise _StoppedError
            if progress:
                progress(int(space.registers[Register.SAMPLE]), self._samples)

        words = [self._samples, self._claimed.ctypes.data, *self._counts]
        assert len(words) == Batch.PORTS
        for buffer, array in self._ports:
            words += [space.ports[buffer].ctypes.data, array.ctypes.data, buffer.nbytes]
        table = np.array(words, np.int64)
        try:
            with space.setting(Register.BATCH, table.ctypes.data):
                space.walk(paused)
        except TilecError as error:
            self.stopped = True
            raise type(error)(f"sample {space.registers[Register.SAMPLE]}: {error}") from None
        except _StoppedError:
            pass
        return space.registers[Register.DMA_BYTES : Register.DMA_LIMIT].copy()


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
