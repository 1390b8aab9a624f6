"""Streaming models: an output becomes the next run's input."""

from collections.abc import Mapping
from dataclasses import replace

from tilec.frontend.drafts import Draft, read
from tilec.frontend.lower import lower
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph, Port, Ports, Source
from tilec.ir.ports import in_buffers
from tilec.ir.view import Buffer, View


def with_carries(graph: Graph, carries: Mapping[str, str]) -> Graph:
    """Ends the graph by copying each output in `carries` over its input, which then outlives the run.

    All are assigned at once. In a delay line or a swap an output lies in the buffer of an input that is about to be
    overwritten, so it first moves to one of its own.
    """
    states = {name: _port(graph.inputs, "input", state) for name, state in carries.items()}
    sources = {name: _port(graph.outputs, "output", name) for name in carries}
    for name, state in states.items():
        _check(sources[name], state, carries)
    changing = {name: state for name, state in states.items() if state.buffer is not sources[name].buffer}
    exposed = [state for state in changing.values() if state.buffer in graph.output_buffers]
    moved = {state.buffer: replace(state.buffer, name=f"{state.name} (old)") for state in exposed}
    outputs = {name: in_buffers(ports, moved) for name, ports in graph.outputs.items()}
    copies = [_copy("Copy", new.name, old, new) for old, new in moved.items()]
    copies += [
        _copy("Carry", state.name, _port(outputs, "output", name).buffer, state.buffer)
        for name, state in changing.items()
    ]
    nodes = graph.nodes + lower([copy for copy in copies if copy.output.size])
    buffers = (*graph.states, *(state.buffer for state in states.values()))
    return replace(graph, nodes=nodes, outputs=outputs, states=buffers)


def _port(ports: Mapping[str, Ports], kind: str, name: str) -> Port:
    port = ports.get(name)
    if not isinstance(port, Port):
        raise TilecError(f"--carry: the model has no {kind} tensor {name!r}; use one of {', '.join(map(repr, ports))}")
    return port


def _check(output: Port, state: Port, carries: Mapping[str, str]) -> None:
    if (output.shape, output.buffer.dtype) != (state.shape, state.buffer.dtype) or output.counts:
        raise TilecError(
            f"--carry: output {output.name!r} is {output.buffer.dtype} {output.shape}, but input {state.name!r} "
            f"is {state.buffer.dtype} {state.shape}; a carried state must keep its shape and type"
        )
    if list(carries.values()).count(state.name) > 1:
        raise TilecError(f"--carry: input {state.name!r} is carried into twice; carry one output into it")


def _copy(kind: str, name: str, source: Buffer, target: Buffer) -> Draft:
    return Draft(Source((kind,), "", name), View.dense(target, [target.size]), read(View.dense(source, [source.size])))
