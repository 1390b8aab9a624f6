"""From a model to a Graph: declare its inputs, run its nodes, then fuse and lower what the outputs need."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tilec.frontend.builder import Builder, current
from tilec.frontend.counts import Counted
from tilec.frontend.drafts import needed_drafts
from tilec.frontend.fuse import fuse
from tilec.frontend.lower import lower
from tilec.frontend.model_inputs import InputSettings, declare_inputs
from tilec.frontend.names import named_tensors
from tilec.frontend.scope import Scope
from tilec.frontend.survey import refuse_unsupported
from tilec.frontend.tensor import Tensor
from tilec.frontend.type_rules import TypeRules
from tilec.ir.dtypes import is_text
from tilec.ir.errors import ModelError
from tilec.ir.graph import Graph, Port, Ports, Source, Variable, flat_ports
from tilec.ir.view import Buffer


def import_model(model: onnx.ModelProto, settings: InputSettings, types: TypeRules) -> Graph:
    refuse_unsupported(model)
    with Builder(types).active() as builder:
        values, inputs = declare_inputs(model.graph, settings)
        seen: dict[str, Any] = {}
        results = Scope.of(model).run(model.graph, values, seen)
        outputs = {}
        for info, value in zip(model.graph.output, results):
            try:
                outputs[info.name] = output_ports(info.name, value)
            except ModelError as error:
                raise ModelError(f"output {info.name!r}: {error}") from None
        named = named_tensors(seen)
    return replace(finished_graph(builder, inputs, outputs, settings), named=named)


def finished_graph(
    builder: Builder,
    inputs: dict[str, Ports],
    outputs: dict[str, Ports],
    settings: InputSettings,
    variables: tuple[Variable, ...] = (),
) -> Graph:
    ports = flat_ports([*outputs.values(), *(variable.port for variable in variables)])
    counts = [buffer for port in ports for _, buffer in port.counts]
    buffers = [*(port.buffer for port in ports), *counts, *builder.guards]
    buffers += _assumptions_to_check(builder, buffers)
    needed = set(buffers)
    drafts = fuse(needed_drafts(builder.regions[0], needed), buffers)
    static = {name: settings.samples[name] for name in inputs if name in builder.static_inputs}
    # An input that only fixed a parameter has no buffer on the target.
    inputs = {
        name: value
        for name, value in inputs.items()
        if name not in static or any(port.buffer in needed for port in flat_ports(value))
    }
    return Graph(
        lower(drafts),
        inputs,
        outputs,
        static,
        host_only=tuple(dict.fromkeys(builder.host_only)),
        notices=tuple(builder.notices),
        states=tuple(variable.port.buffer for variable in variables),
        random_operators=tuple(dict.fromkeys(builder.random_operators)),
        variables=variables,
    )


def _assumptions_to_check(builder: Builder, results: list[Buffer]) -> list[Buffer]:
    """Firmware cannot plan again. So where an input is both data and the source of a static value, it checks that."""
    needed = set(results)
    needed_drafts(builder.regions[0], needed)
    data = {name for buffer, name in builder.input_names.items() if buffer in needed}
    checks = {check: data.intersection(names) for check, names in builder.assumptions.items()}
    for name in sorted(set().union(*checks.values())):
        builder.notice(
            f"the sample of input {name!r} decides a size or a branch; "
            "where other data decides otherwise, the host plans again and firmware returns an index error"
        )
    return [check for check, names in checks.items() if names]


def output_ports(name: str, value: Any) -> Ports:
    builder = current()
    builder.source = Source(("Copy",), "", name)
    if isinstance(value, list):
        return [output_ports(name, item) for item in value]
    if isinstance(value, Counted):
        return Port(name, _own_buffer(value.padded), value.padded.shape, ((value.axis, _own_buffer(value.count)),))
    if not isinstance(value, Tensor):
        return value  # type: ignore[no-any-return]
    if is_text(value.dtype):
        builder.host_only.append(f"output {name!r} holds text")
        return np.array(value.value)
    return Port(name, _own_buffer(value), value.shape)


def _own_buffer(value: Tensor) -> Buffer:
    """A writable buffer that holds exactly `value`, in row-major order."""
    view = value.view
    if view.buffer.is_constant or not (view.covers_buffer and view.is_row_major):
        view = current().allocate(value.dtype, value.shape)
        value.write(view)
    return view.buffer
