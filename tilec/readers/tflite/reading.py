"""Runs each operation's operator on Tensors. State becomes inputs that the run ends by overwriting."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from onnx import helper

import tilec.readers.tflite.ops  # noqa: F401
from tilec.frontend.blame import crash_error
from tilec.frontend.builder import Builder, current
from tilec.frontend.importer import finished_graph, output_ports
from tilec.frontend.model_inputs import InputSettings, declare_inputs
from tilec.frontend.names import named_tensors
from tilec.frontend.regions import assign, copy_of
from tilec.frontend.registry import ABSENT
from tilec.frontend.tensor import Tensor, constant
from tilec.frontend.type_rules import TypeRules
from tilec.ir.dtypes import INT8, is_float, is_integer
from tilec.ir.errors import IndexRangeError, ModelError, OperatorCrashError, TilecError
from tilec.ir.graph import Graph, Port, Ports, Quantization, Source, Variable
from tilec.ir.limits import MAX_NESTING, MAX_NODES
from tilec.readers.tflite.file import Declared, Operation, Subgraph
from tilec.readers.tflite.registry import Node, resolve


def read_graph(subgraphs: Sequence[Subgraph], settings: InputSettings) -> Graph:
    _refuse_unsupported(subgraphs)
    main, runner = subgraphs[0], _Runner(subgraphs)
    with Builder(TypeRules(), image_axes="nhwc").active() as builder:
        values, inputs = _declare_inputs([main.tensors[number] for number in main.inputs], settings)
        results = runner.run(main, values)
        states = {variable.port.buffer for variable in runner.declared.values()}
        outputs: dict[str, Ports] = {}
        for declared, value in zip((main.tensors[number] for number in main.outputs), results):
            if not isinstance(value, Tensor):
                raise ModelError(f"output {declared.name!r} is no tensor; read the variable first")
            value = copy_of(value) if value.view.buffer in states else value
            outputs[declared.name] = _described(output_ports(declared.name, value), declared)
        runner.store_variables()
        named = named_tensors({main.tensors[number].name: x for number, x in runner.main_values.items()})
    return replace(finished_graph(builder, inputs, outputs, settings, tuple(runner.declared.values())), named=named)


def problems(subgraphs: Sequence[Subgraph]) -> Iterator[tuple[Operation, str, str]]:
    """Each operation, how messages name it, and why it is refused, if it is."""
    for graph in subgraphs:
        for operation in graph.operations:
            try:
                resolve(operation, graph)
                problem = ""
            except ModelError as error:
                problem = str(error)
            yield operation, _describe(operation, graph), problem


def _refuse_unsupported(subgraphs: Sequence[Subgraph]) -> None:
    """All at once, with a line for each kind."""
    lines: dict[tuple[str, str], str] = {}
    for operation, name, problem in problems(subgraphs):
        if problem:
            lines.setdefault((operation.name, problem), f"{name}: {problem}")
    if lines:
        raise ModelError("\n".join(lines.values()))


def _describe(operation: Operation, graph: Subgraph) -> str:
    kind = operation.name if operation.name.isidentifier() else repr(operation.name)
    return f"{kind} node" + "".join(f" {graph.tensors[number].name!r:.100}" for number in operation.outputs[:1])


def _declare_inputs(tensors: Sequence[Declared], settings: InputSettings) -> tuple[list[Tensor], dict[str, Ports]]:
    """An open dimension keeps the extent that the file stores, unless a flag or a sample gives another."""
    infos = []
    for x in tensors:
        if settings.types.get(x.name, x.dtype) != x.dtype and not is_float(x.dtype):
            raise TilecError(f"--input-type: input {x.name!r} is {x.dtype} already; drop the flag")
        is_given = x.name in settings.shapes or x.name in settings.samples
        shape = [None if is_given and axis in x.open_axes else extent for axis, extent in enumerate(x.shape)]
        infos.append(helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape))
    values, ports = declare_inputs(helper.make_graph([], "inputs", infos, []), settings)
    return [values[x.name].cast(x.dtype) for x in tensors], {x.name: _described(ports[x.name], x) for x in tensors}


def _described(port: Ports, declared: Declared) -> Ports:
    if not (isinstance(port, Port) and is_integer(declared.dtype) and declared.scales.size == 1 and declared.scales[0]):
        return port
    return replace(port, quantization=Quantization(declared.scale, declared.zero_point))


class _Runner:
    def __init__(self, subgraphs: Sequence[Subgraph]) -> None:
        self._subgraphs, self._operations_run, self._depth = subgraphs, count(), 0
        self.variables: dict[str, Tensor] = {}
        self.declared: dict[str, Variable] = {}
        self.main_values: dict[int, Any] = {}

    def subgraph(self, number: int) -> Subgraph:
        if not 0 < number < len(self._subgraphs):
            raise ModelError(f"it calls subgraph {number}, which does not exist; convert the model again")
        return self._subgraphs[number]

    def declare(self, name: str, first: Tensor) -> Tensor:
        """A variable that outlives the run."""
        if not first.is_constant or not first.size:
            raise ModelError(f"the variable {name!r} has no constant first value; give it one")
        view = current().allocate(first.dtype, first.shape)
        view.buffer.name = name
        current().varying.add(view.buffer)
        self.declared[name] = Variable(Port(name, view.buffer, view.shape), np.array(first.value))
        self.variables[name] = Tensor.of(view)
        return self.variables[name]

    def store_variables(self) -> None:
        current().source = Source(("State",), "", "state")
        ports = [variable.port for variable in self.declared.values()]
        assign([self.variables[port.name] for port in ports], [port.view for port in ports], "a variable")

    def run(self, graph: Subgraph, inputs: Sequence[Any], wanted: Sequence[int] | None = None) -> list[Any]:
        """With `wanted`, only those outputs, and only the operations that they need."""
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"its subgraph takes {len(graph.inputs)} inputs but gets {len(inputs)}; make them agree")
        if self._depth > MAX_NESTING:
            raise ModelError(f"control flow nests deeper than the limit of {MAX_NESTING}; flatten it")
        outputs = graph.outputs if wanted is None else [graph.outputs[place] for place in wanted]
        operations = graph.operations if wanted is None else graph.needed_for(outputs)
        uses = Counter([*outputs, *(number for x in operations if x.name != "SHAPE" for number in x.inputs)])
        values = dict(zip(graph.inputs, inputs))
        if not self._depth:
            self.main_values = values
        self._depth += 1
        try:
            with current().attributed_to(current().source):
                for operation in operations:
                    for number, value in zip(operation.outputs, self._guarded(operation, graph, values)):
                        values[number] = value.shared() if isinstance(value, Tensor) and uses[number] > 1 else value
        finally:
            self._depth -= 1
        return [self._lookup(graph, values, number) for number in outputs]

    def _guarded(self, operation: Operation, graph: Subgraph, values: dict[int, Any]) -> Sequence[Any]:
        try:
            with np.errstate(all="ignore"):
                return self._results(operation, graph, values)
        except (ModelError, OperatorCrashError) as error:
            raise type(error)(f"{_describe(operation, graph)}: {error}") from error.__cause__
        except IndexRangeError:
            raise ModelError(f"{_describe(operation, graph)}: an index is out of range; check the indices") from None
        except TilecError:
            raise
        except Exception as error:
            raise crash_error(_describe(operation, graph), error) from error

    def _results(self, operation: Operation, graph: Subgraph, values: dict[int, Any]) -> Sequence[Any]:
        if next(self._operations_run) > MAX_NODES:
            raise ModelError(f"the model unrolls to more than {MAX_NODES:,} nodes, which is the limit; shorten it")
        meaning, options = resolve(operation, graph)
        given = tuple(graph.tensors[number] if number >= 0 else None for number in operation.inputs)
        declared, between = (tuple(graph.tensors[n] for n in x) for x in (operation.outputs, operation.intermediates))
        names = tuple(x.name for x in declared)
        node = Node(operation.name, "", 1, len(given), options, names, (), given, declared, between, self)
        current().source = Source((meaning.layer,), "", names[0] if names else "")
        inputs = [self._lookup(graph, values, number) if number >= 0 else ABSENT for number in operation.inputs]
        while inputs and inputs[-1] is ABSENT:
            inputs.pop()
        result = meaning(node, inputs)
        results = result if isinstance(result, tuple) else (result,)
        found = [x.dtype.name if isinstance(x, Tensor) else "resource" for x in results]
        if found != (wanted := [x.type_name for x in declared]):
            raise ModelError(
                f"it gives {', '.join(found)}, but the file declares {', '.join(wanted)}; convert it again"
            )
        return results

    def _lookup(self, graph: Subgraph, values: dict[int, Any], number: int) -> Any:
        declared = graph.tensors[number]
        if declared.is_variable:
            if graph is not self._subgraphs[0]:
                raise ModelError(f"its state {declared.name!r} lies in a loop or a branch; move the layer out of it")
            if declared.name not in self.declared:
                zero = declared.zero_point if declared.dtype == INT8 else 0
                self.declare(declared.name, constant(zero, declared.dtype).expand(declared.shape))
            return self.variables[declared.name]
        if number not in values:
            dtype = declared.dtype
            if declared.data is None:
                raise ModelError(f"the tensor {declared.name!r} is not defined; convert the model again")
            with current().attributed_to(Source((), "", declared.name)):
                values[number] = constant(declared.data, dtype)
        return values[number]
