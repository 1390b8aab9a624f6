"""Samples in a row, each of which gets the state that the one before left."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilec.host.batch import BatchProgress, stacked
from tilec.host.opcodes import Register
from tilec.host.workspace import Workspace
from tilec.ir.dtypes import Array
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph
from tilec.ir.ports import batch_arrays


def run_stream(
    graph: Graph, space: Workspace, inputs: Mapping[str, Any], progress: BatchProgress | None
) -> tuple[dict[str, Any], list[int], dict[str, Array]]:
    """The outputs, the machine's counters, and the last state."""
    state = {port.name: inputs.get(port.name, first) for port, first in graph.first_states.items()}
    given, samples, merged = batch_arrays(graph, inputs, unbatched=state)
    results = {buffer: np.empty((samples, buffer.size), buffer.dtype) for buffer in graph.result_buffers}
    counters = np.zeros(Register.DMA_LIMIT - Register.DMA_BYTES, np.int64)
    for sample in range(samples):
        space.write(state | {port.name: array[sample].reshape(port.shape) for port, array in given})
        try:
            space.walk()
        except TilecError as error:
            raise type(error)(f"sample {sample}: {error}") from None
        for buffer, array in results.items():
            array[sample] = space.ports[buffer]
        state = {port.name: space.ports[port.buffer].reshape(port.shape).copy() for port in graph.first_states}
        counters += space.registers[Register.DMA_BYTES : Register.DMA_LIMIT]
        if progress:
            progress(sample + 1, samples)
    return stacked(graph, results, samples, merged), counters.tolist(), state
