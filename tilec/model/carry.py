"""Streaming models: an output becomes the next run's input."""

from collections.abc import Mapping
from dataclasses import replace

from tilec.frontend.drafts import Draft, read
from tilec.frontend.lower import lower
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph, Port, Ports, Source
from tilec.ir.view import View


def with_carries(graph: Graph, carries: Mapping[str, str]) -> Graph:
    """Ends the graph by copying each output in `carries` over its input, which then outlives the run."""
    pairs = [(_port(graph.outputs, "output", a), _port(graph.inputs, "input", b)) for a, b in carries.items()]
    copies = []
    for output, state in pairs:
        if (output.shape, output.buffer.dtype) != (state.shape, state.buffer.dtype) or output.counts:
            raise TilecError(
                f"--carry: output {output.name!r} is {output.buffer.dtype} {output.shape}, but input {state.name!r} "
                f"is {state.buffer.dtype} {state.shape}; a carried state must keep its shape and type"
            )
        if state.buffer in graph.output_buffers or list(carries.values()).count(state.name) > 1:
            raise TilecError(
                f"--carry: input {state.name!r} is also an output, or is carried into twice; carry it once"
            )
        source, target = (View.dense(port.buffer, [port.buffer.size]) for port in (output, state))
        copies += [Draft(Source(("Carry",), "", state.name), target, read(source))] if target.size else []
    return replace(graph, nodes=graph.nodes + lower(copies), states=tuple(state.buffer for _, state in pairs))


def _port(ports: Mapping[str, Ports], kind: str, name: str) -> Port:
    port = ports.get(name)
    if not isinstance(port, Port):
        raise TilecError(f"--carry: the model has no {kind} tensor {name!r}; use one of {', '.join(map(repr, ports))}")
    return port
