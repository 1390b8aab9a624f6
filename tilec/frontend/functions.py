"""What a node means: a registered operator, a function of the model, or the function body in ONNX's schema."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx.defs import OpSchema

from tilec.frontend.builder import current
from tilec.frontend.counts import exact
from tilec.frontend.protos import domain_name
from tilec.frontend.registry import NodeInfo, Operator, find_operator
from tilec.frontend.tensor import Tensor
from tilec.ir.errors import ModelError

Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]


@dataclass(frozen=True)
class SchemaFunction:
    """An operator that ONNX defines through other operators."""

    schema: OpSchema
    version: int

    @staticmethod
    def find(op_type: str, domain: str, opset: int) -> "SchemaFunction | None":
        if not onnx.defs.has(op_type, opset, domain):
            return None
        schema: Any = onnx.defs.get_schema(op_type, opset, domain)
        versions = sorted([*schema.function_opset_versions, *schema.context_dependent_function_opset_versions])
        if not versions:
            return None
        return SchemaFunction(schema, max((version for version in versions if version <= opset), default=versions[0]))

    @property
    def defaults(self) -> list[onnx.AttributeProto]:
        return [item.default_value for item in self.schema.attributes.values() if item.default_value.name]

    def check(self, node: NodeInfo) -> None:
        _check_attributes(node, self.schema.attributes)
        for name, attribute in self.schema.attributes.items():
            if attribute.required and name not in node.attributes:
                raise ModelError(f"the attribute {name!r} is required; add it")
        if not self.schema.min_input <= node.input_count <= self.schema.max_input:
            raise ModelError(
                f"it has {node.input_count} inputs; give it {self.schema.min_input} or more, as ONNX lists"
            )

    def declared(self, inputs: Sequence[Any]) -> list[Any]:
        """`inputs`, with floats for the integers of an integer graph where the operator takes no integers."""

        def restored(place: int, value: Any) -> Any:
            allowed = self.schema.inputs[min(place, len(self.schema.inputs) - 1)].types
            needs_floats = "tensor(float)" in allowed and "tensor(int32)" not in allowed
            if needs_floats and isinstance(value, Tensor):
                return value.cast(current().types.real_type(value.dtype))
            return value

        return [restored(place, value) for place, value in enumerate(inputs)]

    def body(self, node: onnx.NodeProto, inputs: Sequence[Any]) -> onnx.FunctionProto:
        schema: Any = self.schema
        if self.version in schema.function_opset_versions:
            data = schema.get_function_with_opset_version(self.version)
        else:
            types = [_type_of(value).SerializeToString() for value in inputs]
            data = schema.get_context_dependent_function_with_opset_version(
                self.version, node.SerializeToString(), types
            )
        if not data:
            raise ModelError("ONNX does not define it for these inputs and attributes; check them against its schema")
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
        return function


def local_functions(model: onnx.ModelProto) -> Functions:
    return {(domain_name(item.domain), item.name, item.overload): item for item in model.functions}


def resolve(node: NodeInfo, overload: str, functions: Functions) -> Operator | onnx.FunctionProto | SchemaFunction:
    """The meaning of `node`, once its attributes are known to be honoured."""
    operator = find_operator(node)
    local = functions.get((node.domain, node.op_type, overload))
    if local is not None and (operator is None or operator.domain != node.domain):
        _check_attributes(node, [*local.attribute, *(item.name for item in local.attribute_proto)])
        return local
    if operator is not None:
        operator.keywords(node)
        return operator
    if function := SchemaFunction.find(node.op_type, node.domain, node.opset):
        function.check(node)
        return function
    where = f"opset {node.opset} of {node.domain or 'ONNX'}"
    raise ModelError(f"not supported at {where}; see `tilec ops`, or register it with `tilec.op`")


def _check_attributes(node: NodeInfo, known: Iterable[str]) -> None:
    if unknown := node.attributes.keys() - set(known):
        raise ModelError(
            f"unknown attribute {min(unknown)!r}; this operator takes {', '.join(sorted(known)) or 'none'}"
        )


def _type_of(value: Any) -> onnx.TypeProto:
    tensor = exact(value)
    if not isinstance(tensor, Tensor):
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
