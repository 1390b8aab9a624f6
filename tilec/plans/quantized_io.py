"""`--quantized-io`: a float input that is quantised at once, and an output that is dequantised last, become integers.

    y = float32(requantize(total) - 3) * 0.1    becomes    y = requantize(total), of scale 0.1 and zero point 3

A conversion is recognised by its values, for every level, so it does not matter how a reader has spelled it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeGuard

import numpy as np

from tilec.ir.dtypes import FLOAT32, Array, is_float, is_integer, value_range
from tilec.ir.expr import Expr, variable
from tilec.ir.graph import (
    Graph,
    Nest,
    Node,
    Operand,
    Port,
    Quantization,
    Recoding,
    input_value,
    read_buffers,
    written_buffers,
)
from tilec.ir.view import Buffer
from tilec.kernels.endings import with_used_inputs


class _Conversion(NamedTuple):
    levels: Expr  # The part of a layer's result that holds the integers.
    quantization: Quantization


def with_quantized_io(graph: Graph) -> Graph:
    sides = (
        (graph.inputs, _with_input, "the input {!r} in floats, as it is not quantised at once"),
        (graph.outputs, _with_output, "the output {!r} in floats, as it is not dequantised last"),
    )
    for ports, change, left in sides:
        for port in (x for x in ports.values() if isinstance(x, Port) and is_float(x.buffer.dtype)):
            changed = change(graph, port) if _is_plain(graph, port) else None
            notice = f"--quantized-io leaves {left.format(port.name)}"
            graph = changed or replace(graph, notices=(*graph.notices, notice))
    return graph


def _is_plain(graph: Graph, port: Port) -> bool:
    uses = [other.buffer for other in (*graph.input_ports, *graph.output_ports)]
    return not port.counts and uses.count(port.buffer) == 1 and port.buffer not in graph.states


def _is_port(graph: Graph, buffer: Buffer) -> bool:
    return buffer in (*graph.output_buffers, *(port.buffer for port in graph.input_ports))


def _is_levels(part: Expr) -> bool:
    return is_integer(part.dtype) and part.dtype.itemsize <= 2


def _every_level(levels: Expr) -> Array:
    low, high = value_range(levels.dtype)
    return np.arange(low, high + 1)


def _real(quantization: Quantization, levels: Array) -> Array:
    steps = levels.astype(np.int32) - quantization.zero_point
    return np.asarray(steps.astype(FLOAT32) * np.float32(quantization.scale))


def _function(expr: Expr, operand: Expr) -> Callable[[Array], Array] | None:
    """`expr` as a function of one of its parts, if it depends on nothing else."""
    alone = expr.substitute({operand: (free := variable("free", operand.dtype))})
    if any(not (part.args or part.is_constant or part is free) for part in alone.walk()):
        return None
    return lambda values: alone.evaluate(lambda *_: values)


def _quantiser(nest: Nest, buffer: Buffer) -> _Conversion | None:
    reads = [input_value(number, x.dtype) for number, x in enumerate(nest.inputs) if x.buffer is buffer]
    if len(reads) != 1 or nest.term is not None or nest.inputs[reads[0].value].fill is not None:
        return None
    levels = next((x for x in nest.result.walk() if _is_levels(x) and reads[0] in x.find("input")), None)
    scales = [x.args[1].value for x in nest.result.find("div") if x.args[0] is reads[0] and x.args[1].is_constant]
    if levels is None or len(scales) != 1 or (quantise := _function(levels, reads[0])) is None:
        return None
    quantization, every = Quantization(scales[0], int(quantise(np.zeros(())))), _every_level(levels)
    is_only_use = reads[0] not in nest.result.substitute({levels: variable("", levels.dtype)}).find("input")
    is_inverse = (quantise(_real(quantization, every)) == every).all()
    return _Conversion(levels, quantization) if is_only_use and is_inverse else None


def _dequantiser(nest: Nest) -> _Conversion | None:
    levels = next((part for part in reversed(list(nest.result.walk())) if _is_levels(part)), None)
    if levels is None or (dequantise := _function(nest.result, levels)) is None:
        return None
    every = _every_level(levels)
    values = dequantise(every)
    zero = int(np.abs(values).argmin())
    quantization = Quantization(float(np.abs(values[zero - 1 if zero else 1])), int(every[zero]))
    is_linear = quantization.scale > 0 and (values == _real(quantization, every)).all()
    return _Conversion(levels, quantization) if is_linear else None


def _agreed(
    port: Port, nodes: Sequence[Node], find: Callable[[Nest], _Conversion | None]
) -> tuple[Port, dict[Nest, Expr]] | None:
    """The port as integers and each layer's part that holds them, if all convert alike."""
    found = {node: conversion for node in nodes if isinstance(node, Nest) and (conversion := find(node))}
    kinds = {(x.levels.dtype, x.quantization) for x in found.values()}
    if len(found) < len(nodes) or len(kinds) != 1:
        return None
    ((dtype, quantization),) = kinds
    integers = Port(port.name, Buffer(dtype, port.buffer.size, port.name), port.shape, quantization=quantization)
    return integers, {node: conversion.levels for node, conversion in found.items()}


def _moved(operand: Operand, buffer: Buffer) -> Operand:
    return replace(operand, view=replace(operand.view, buffer=buffer))


def _with_input(graph: Graph, declared: Port) -> Graph | None:
    readers = [node for node in graph.nodes if declared.buffer in read_buffers(node)]
    if (agreed := _agreed(declared, readers, partial(_quantiser, buffer=declared.buffer))) is None:
        return None
    port, parts = agreed

    def rewritten(nest: Nest) -> Nest:
        (number,) = (number for number, x in enumerate(nest.inputs) if x.buffer is declared.buffer)
        inputs = tuple(_moved(x, port.buffer) if x.buffer is declared.buffer else x for x in nest.inputs)
        return replace(
            nest, inputs=inputs, result=nest.result.substitute({parts[nest]: input_value(number, port.buffer.dtype)})
        )

    changed, port = _finished(graph, declared, port, {x: rewritten(x) for x in parts})
    return replace(changed, inputs=graph.inputs | {port.name: port})


def _is_copy(node: Node) -> TypeGuard[Nest]:
    if not isinstance(node, Nest) or node.term is not None:
        return False
    return node.result.op == "input" and len(node.inputs) == 1 and node.inputs[0].fill is None


def _with_output(graph: Graph, declared: Port) -> Graph | None:
    """Copies may lie between the dequantisers and the port, as where they put the channels first."""
    reals, copies = [declared.buffer], list[Nest]()
    for node in reversed(graph.nodes):
        if _is_copy(node) and node.outputs[0].buffer in reals:
            reals, copies = [*reals, node.inputs[0].buffer], [*copies, node]
    others = [node for node in graph.nodes if node not in copies]
    is_read = any(x in reals for node in others for x in read_buffers(node))
    if is_read or any(x.is_constant or _is_port(graph, x) for x in reals[1:]):
        return None
    writers = [node for node in others if set(reals) & set(written_buffers(node))]
    if (agreed := _agreed(declared, writers, _dequantiser)) is None:
        return None
    port, parts = agreed
    homes = {old: Buffer(port.buffer.dtype, old.size, old.name) for old in reals} | {declared.buffer: port.buffer}

    def rewritten(nest: Nest, result: Expr) -> Nest:
        *inputs, output = (_moved(x, homes.get(x.buffer, x.buffer)) for x in (*nest.inputs, *nest.outputs))
        return with_used_inputs(replace(nest, inputs=tuple(inputs), outputs=(output,), result=result))

    results = parts | dict.fromkeys(copies, input_value(0, port.buffer.dtype))
    changed, port = _finished(graph, declared, port, {x: rewritten(x, y) for x, y in results.items()})
    return replace(changed, outputs=graph.outputs | {port.name: port})


def _finished(graph: Graph, declared: Port, port: Port, rewritten: Mapping[Nest, Nest]) -> tuple[Graph, Port]:
    """A layer that is left as a plain copy goes, and the port is the tensor on its other side."""
    assert port.quantization is not None
    recoding = Recoding(declared, partial(_real, port.quantization))
    nodes = [rewritten.get(node, node) if isinstance(node, Nest) else node for node in graph.nodes]
    copy, *others = rewritten.values()
    other = next(x for x in (*copy.inputs, *copy.outputs) if x.buffer is not port.buffer)
    is_idle = (
        not others and _is_copy(copy) and _moved(copy.inputs[0], port.buffer) == _moved(copy.outputs[0], port.buffer)
    )
    is_whole = other.view.covers_buffer and other.buffer.size == port.buffer.size
    writers = sum(other.buffer in written_buffers(node) for node in nodes)
    if is_idle and is_whole and writers == 1 and not _is_port(graph, other.buffer):
        nodes.remove(copy)
        port = replace(port, buffer=other.buffer)
    return replace(graph, nodes=tuple(nodes), recoded=graph.recoded | {port: recoding}), port
