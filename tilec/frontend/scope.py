"""Runs each ONNX node's operator on Tensors, which infers shapes, folds constants and collects drafts."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import onnx

from tilec.frontend.blame import crash_error, schema_violation
from tilec.frontend.builder import current
from tilec.frontend.counts import exact
from tilec.frontend.functions import Functions, SchemaFunction, local_functions, resolve
from tilec.frontend.protos import (
    DeclaredShapes,
    declared_shapes,
    describe,
    domain_name,
    initializers,
    names_read,
    opset_versions,
    sorted_nodes,
    tensor_array,
)
from tilec.frontend.registry import ABSENT, NodeInfo, Operator, find_operator
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.errors import IndexRangeError, ModelError, OperatorCrashError, TilecError
from tilec.ir.graph import Source
from tilec.ir.limits import MAX_NODES


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it runs its nodes on the given inputs, within the scope that holds its node."""

    proto: onnx.GraphProto
    scope: Scope

    def __call__(self, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self.proto.input):
            raise ModelError(f"its body takes {len(self.proto.input)} inputs but gets {len(inputs)}; make them agree")
        with current().attributed_to(current().source):  # Its nodes each set their own.
            results = self.scope.run(self.proto, {info.name: value for info, value in zip(self.proto.input, inputs)})
        return [exact(value) for value in results]


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    functions: Functions
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # Of the function being expanded.
    caller: Source | None = None  # Within a schema's function body, whose nodes the user never wrote.
    nodes_run: Iterator[int] = field(default_factory=count)

    @staticmethod
    def of(model: onnx.ModelProto) -> Scope:
        return Scope(opset_versions(model.opset_import), local_functions(model))

    def run(self, graph: onnx.GraphProto, inputs: Mapping[str, Any], seen: dict[str, Any] | None = None) -> list[Any]:
        """`seen` gets each of the graph's values."""
        scope = replace(self, values=self.values.new_child(seen))
        for name, tensor in initializers(graph).items():
            current().source = Source((), "", name)
            scope.values[name] = constant(tensor_array(tensor))
        scope.values.update(inputs)
        return scope._run_nodes(graph.node, [info.name for info in graph.output], declared_shapes(graph))

    def node_info(self, node: onnx.NodeProto, shapes: DeclaredShapes) -> NodeInfo:
        domain = domain_name(node.domain)
        attributes = {attribute.name: self._attribute(attribute) for attribute in self.bound(node).attribute}
        declared = tuple(shapes.get(name) for name in node.output)
        opset = self.opsets.get(domain, 1)
        return NodeInfo(node.op_type, domain, opset, len(node.input), attributes, tuple(node.output), declared)

    def bound(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """`node`, with the caller's attributes in place of its references to them."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        result = onnx.NodeProto()
        result.CopyFrom(node)
        del result.attribute[:]
        for attribute in node.attribute:
            given = self.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                result.attribute.append(given)
                result.attribute[-1].name = attribute.name
        return result

    def entered(self, function: onnx.FunctionProto, node: onnx.NodeProto, defaults: Sequence[Any] = ()) -> Scope:
        """The scope inside `function`, when `node` calls it."""
        arguments = {item.name: item for item in (*defaults, *function.attribute_proto, *self.bound(node).attribute)}
        opsets = {**self.opsets, **opset_versions(function.opset_import)}
        return replace(self, opsets=opsets, values=ChainMap(), arguments=arguments)

    def _run_nodes(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], shapes: DeclaredShapes) -> list[Any]:
        uses = Counter(name for node in nodes if node.op_type not in ("Shape", "Size") for name in names_read(node))
        uses.update(outputs)
        for node in sorted_nodes(nodes):
            try:
                self._run_node(node, shapes, uses)
            except (ModelError, OperatorCrashError) as error:
                raise type(error)(f"{describe(node)}: {error}") from error.__cause__
            except IndexRangeError:
                raise ModelError(f"{describe(node)}: an index is out of range; check the indices") from None
            except TilecError:
                raise
            except Exception as error:  # Operators check what would give a wrong answer, not all that ONNX forbids.
                if violation := self._violation(node, shapes):
                    raise ModelError(f"{describe(node)}: {violation}") from None
                raise crash_error(describe(node), error) from error
        return [self._lookup(name) for name in outputs]

    def _violation(self, node: onnx.NodeProto, shapes: DeclaredShapes) -> str | None:
        info = self.node_info(node, shapes)
        operator = find_operator(info)
        if operator and operator.when:  # A dialect's reading is there for nodes that ONNX would refuse.
            return None
        return schema_violation(self.bound(node), info, [self.values.get(name) for name in node.input])

    def _run_node(self, node: onnx.NodeProto, shapes: DeclaredShapes, uses: Counter[str]) -> None:
        if next(self.nodes_run) > MAX_NODES:
            raise ModelError(f"the model unrolls to more than {MAX_NODES:,} nodes, which is the limit; shorten it")
        info = self.node_info(node, shapes)
        meaning = resolve(info, node.overload, self.functions)
        source = self.caller or Source((node.op_type,), node.name, next((name for name in node.output if name), ""))
        current().source = source
        inputs = [self._lookup(name) if name else ABSENT for name in node.input]
        if isinstance(meaning, SchemaFunction):
            inputs = meaning.declared(inputs)
            body = meaning.body(self.bound(node), inputs)
            result = replace(self.entered(body, node, meaning.defaults), caller=source)._call(body, inputs)
        elif isinstance(meaning, Operator):
            if meaning.host_only:
                current().host_only.append(f"{describe(node)} runs only on the host")
            while inputs and inputs[-1] is ABSENT:
                inputs.pop()
            result = meaning(info, inputs)
        else:
            result = self.entered(meaning, node)._call(meaning, inputs)
        results = result if isinstance(result, tuple) else (result,)  # A list is one output: a sequence.
        if any(node.output[len(results) :]):
            raise ModelError(f"it has {len(node.output)} outputs; give it at most {len(results)}")
        for name, value in zip(node.output, results):
            self.values[name] = value.shared() if isinstance(value, Tensor) and uses[name] > 1 else value

    def _call(self, function: onnx.FunctionProto, inputs: Sequence[Any]) -> tuple[Any, ...]:
        if len(inputs) > len(function.input):
            raise ModelError(f"it has {len(inputs)} inputs; give it at most {len(function.input)}")
        self.values.update(dict.fromkeys(function.input, ABSENT) | dict(zip(function.input, inputs)))
        made = {name for node in function.node for name in node.output}
        for name in set(function.output) - made:  # A schema's body leaves out the outputs that are not wanted.
            self.values.setdefault(name, None)
        return tuple(self._run_nodes(function.node, function.output, {}))

    def _lookup(self, name: str) -> Any:
        if name not in self.values:
            raise ModelError(f"the tensor {name!r} is not defined; make it an input, a constant or a node's output")
        return self.values[name]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return [plain(item) for item in value]
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return tensor_array(value)
            if isinstance(value, onnx.GraphProto):
                return Subgraph(value, self)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        if attribute.type == attribute.UNDEFINED:
            raise ModelError(f"attribute {attribute.name!r} has no type, so the file is damaged; export it again")
        return plain(onnx.helper.get_attribute_value(attribute))
