"""Matches the caller's values to a graph's input ports, and its output buffers back to values."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.ir.dtypes import Array, DType, is_float, is_text, value_range
from tilec.ir.errors import TilecError
from tilec.ir.graph import Graph, Port, Ports
from tilec.ir.view import Buffer


def convert(name: str, value: Any, dtype: DType) -> Array:
    """`value` as `dtype`. Floats may round; an integer input must hold its values exactly."""
    array = np.asarray(value)
    if array.dtype == dtype:
        return array
    if is_text(array.dtype) or array.dtype.kind == "c" or array.dtype.names:
        raise TilecError(f"input {name!r} holds {array.dtype} data, but the model takes {dtype}; pass numbers")
    if not is_float(dtype) and array.size:
        low, high = value_range(dtype)
        wrong = array[~((array >= low) & (array <= high) & (array == np.floor(array)))]
        if wrong.size:
            raise TilecError(
                f"input {name!r} holds {wrong.flat[0]}, but its type {dtype} takes whole numbers from {low} to "
                f"{high}; quantise the data or, if the file declares floats, set --input-type {name}=TYPE"
            )
    return array.astype(dtype)


def input_arrays(graph: Graph, values: Mapping[str, Any]) -> Iterator[tuple[Port, Array]]:
    """Each input port with its checked array. A variable that is not given has its first value."""
    variables = {variable.port.name: variable for variable in graph.variables}
    check_names([x for x in values if x not in variables], [*graph.inputs, *graph.static_inputs], required=graph.inputs)
    for name, variable in variables.items():
        yield from _match(name, variable.port, values.get(name, variable.first))
    for name, ports in graph.inputs.items():
        yield from _match(name, ports, values.get(name))


def batch_arrays(
    graph: Graph, values: Mapping[str, Any], unbatched: Collection[str] = ()
) -> tuple[list[tuple[Port, Array]], int, bool]:
    """As `batch_layout`, with each port's samples, contiguous."""
    ports, count, merged = batch_layout(graph, values, unbatched)
    given = [
        (port, np.ascontiguousarray(convert(name, values[name], port.buffer.dtype))) for name, port in ports.items()
    ]
    return given, count, merged


def batch_layout(
    graph: Graph, values: Mapping[str, Any], unbatched: Collection[str] = ()
) -> tuple[dict[str, Port], int, bool]:
    """Each input port but the `unbatched`, and the number of samples.

    The samples' axis comes before an input's own axes, or takes the place of a leading 1. The last value says whether
    it does so in every input.
    """
    batched = {name: port for name, port in graph.inputs.items() if name not in unbatched}
    check_names(values, list(dict.fromkeys([*graph.inputs, *graph.static_inputs, *unbatched])), required=batched)
    ports, counts, merged = {}, {}, True
    for name, port in batched.items():
        if not isinstance(port, Port):
            raise TilecError(f"input {name!r} is no tensor, so it cannot hold a batch; run the samples one by one")
        shape = np.shape(values[name])
        if not (shape and port.shape in (shape[1:], (1, *shape[1:]))):
            wanted = ", ".join(["samples", *map(str, port.shape)])
            raise TilecError(f"input {name!r} has the shape {shape}, but a batch takes ({wanted}); reshape it")
        ports[name], counts[name] = port, shape[0]
        merged &= len(shape) == len(port.shape)
    if not counts:
        raise TilecError("the model has no input that can hold a batch; run it without one")
    if len(set(counts.values())) > 1:
        raise TilecError(f"the inputs hold different numbers of samples, {counts}; give each the same number")
    return ports, next(iter(counts.values())), merged


def check_names(values: Collection[str], known: list[str], required: Mapping[str, Ports]) -> None:
    expected = ", ".join(map(repr, known)) or "none"
    for name in values:
        if name not in known:
            raise TilecError(f"the model has no input {name!r}; key the arrays by its inputs: {expected}")
    for name, ports in required.items():
        if name not in values and ports is not None:
            raise TilecError(f"input {name!r} is missing; the model's inputs are {expected}")


def _match(name: str, ports: Ports, value: Any) -> Iterator[tuple[Port, Array]]:
    if isinstance(ports, Port):
        array = convert(name, value, ports.buffer.dtype)
        if array.shape != ports.shape:
            raise TilecError(
                f"input {name!r} has the shape {array.shape}, but the plan takes {ports.shape}; "
                "reshape it, or plan again with these inputs"
            )
        yield ports, array
    elif isinstance(ports, list) and isinstance(value, list | tuple) and len(value) == len(ports):
        for item, item_value in zip(ports, value):
            yield from _match(name, item, item_value)
    elif ports is not None or value is not None:
        wanted = f"a sequence of {len(ports)} tensors" if isinstance(ports, list) else "an empty optional"
        raise TilecError(f"input {name!r} was planned as {wanted}; pass that, or plan again with these inputs")


def output_values(graph: Graph, read: Callable[[Buffer], Array]) -> dict[str, Any]:
    """The outputs by name, as copies. `read` gives a buffer's elements."""

    def value(ports: Ports) -> Any:
        if isinstance(ports, list):
            return [value(item) for item in ports]
        if not isinstance(ports, Port):
            return ports
        array = read(ports.buffer).reshape(ports.shape)
        for axis, count in ports.counts:
            array = array[(slice(None),) * axis + (slice(int(read(count)[0])),)]
        return array.copy()

    return {name: value(ports) for name, ports in graph.outputs.items()}


def with_declared_ports(graph: Graph) -> Graph:
    """Only its ports are of use: those that the model has without `--pixels` and `--quantized-io`."""

    def declared(named: Mapping[str, Ports]) -> dict[str, Ports]:
        return {**named, **{x.name: y.declared for x, y in graph.recoded.items() if named.get(x.name) is x}}

    return replace(graph, inputs=declared(graph.inputs), outputs=declared(graph.outputs), recoded={})


def decoded(graph: Graph, ports: Mapping[str, Ports], values: Mapping[str, Any]) -> dict[str, Any]:
    """Values of `ports`, which are the graph's inputs or its outputs, as the model declares them."""
    recoded = {port.name: how for port, how in graph.recoded.items() if ports.get(port.name) is port}
    return {name: recoded[name].decode(np.asarray(x)) if name in recoded else x for name, x in values.items()}


def in_buffers(ports: Ports, homes: Mapping[Buffer, Buffer]) -> Ports:
    """With each of its buffers that has a new home replaced by that."""
    if isinstance(ports, list):
        return [in_buffers(item, homes) for item in ports]
    if not isinstance(ports, Port):
        return ports
    counts = tuple((axis, homes.get(count, count)) for axis, count in ports.counts)
    return replace(ports, buffer=homes.get(ports.buffer, ports.buffer), counts=counts)
