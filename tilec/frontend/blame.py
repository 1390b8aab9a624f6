"""Whose fault it is when an operator's function crashes: the model's only if ONNX's own schema refuses the node."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx.defs import OpSchema

from tilec.frontend.builder import current
from tilec.frontend.counts import Counted, padded
from tilec.frontend.protos import bodies
from tilec.frontend.registry import COMMENT, NodeInfo
from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import is_text
from tilec.ir.errors import OperatorCrashError

_MAX_PARAMETER_SIZE = 64  # ONNX looks into constants such as shapes and axes, never into weights.


def crash_error(node: str, error: Exception) -> OperatorCrashError:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return OperatorCrashError(
        f"{node}: its operator crashed with {type(error).__name__}: {error} "
        f"(in {place.name}, {Path(place.filename).name}:{place.lineno}). That is a fault in tilec, or in the function "
        "if you registered it with `tilec.op`; report it with the model, or fix that function"
    )


def schema_violation(node: onnx.NodeProto, info: NodeInfo, inputs: Sequence[Any]) -> str | None:
    """Why ONNX forbids this node on these inputs, if it does."""
    if not onnx.defs.has(info.op_type, info.opset, info.domain):
        return None
    schema = onnx.defs.get_schema(info.op_type, info.opset, info.domain)
    formals = [schema.inputs[min(place, len(schema.inputs) - 1)] for place in range(len(inputs)) if schema.inputs]
    if any(name.startswith("optional") for formal in formals for name in formal.types):
        return None  # An optional has dissolved into its content.
    types = [_declared_type(value, formal) for value, formal in zip(inputs, formals)]
    for place, (kind, formal) in enumerate(zip(types, formals)):
        if kind.HasField("tensor_type") and (name := _type_name(kind.tensor_type.elem_type)) not in formal.types:
            allowed = ", ".join(sorted(formal.types))
            return f"input {place} ({formal.name}) is a {name}, which ONNX does not allow; use one of {allowed}"
    if bodies(node):  # ONNX would need the types of all that they read from outside.
        return None
    complaint = _inference_error(schema, node, info, inputs, types)
    if complaint is None:
        return None
    given = ", ".join(map(_summary, inputs)) or "none"
    return f"ONNX refuses its attributes or inputs ({given}): {complaint}; check them against the operator's definition"


def _inference_error(
    schema: OpSchema, node: onnx.NodeProto, info: NodeInfo, inputs: Sequence[Any], types: Sequence[onnx.TypeProto]
) -> str | None:
    if any(name and not kind.WhichOneof("value") for name, kind in zip(node.input, types)):
        return None  # An empty sequence has lost its type.
    data = {
        name: onnx.numpy_helper.from_array(value.value)
        for name, value in zip(node.input, inputs)
        if isinstance(value, Tensor) and value.is_constant and value.size <= _MAX_PARAMETER_SIZE
        if not is_text(value.dtype) and not current().types.stands_for_float(value.dtype)
    }
    bare = onnx.helper.make_node(node.op_type, node.input, node.output, domain=info.domain)
    bare.attribute.extend(attribute for attribute in node.attribute if attribute.name != COMMENT)
    opsets = [onnx.helper.make_opsetid(info.domain, info.opset)]
    try:
        onnx.shape_inference.infer_node_outputs(schema, bare, dict(zip(node.input, types)), data, None, opsets)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).rpartition("Error] ")[2].split()).rstrip(".")
    return None


def _declared_type(value: Any, formal: OpSchema.FormalParameter) -> onnx.TypeProto:
    """The type that the file gives `value`, as far as it is known."""
    if isinstance(value, list) and value:
        item = _declared_type(value[0], formal).tensor_type.elem_type
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(item, None))
    tensor = padded(value)
    if not isinstance(tensor, Tensor):
        return onnx.TypeProto()
    element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    if current().types.stands_for_float(tensor.dtype):  # Or for an int64, which such a graph narrows too.
        wider = (onnx.TensorProto.FLOAT, onnx.TensorProto.INT64)
        element = next((other for other in wider if _type_name(other) in formal.types), element)
    open_axis = value.axis if isinstance(value, Counted) else None
    shape = [None if axis == open_axis else extent for axis, extent in enumerate(tensor.shape)]
    return onnx.helper.make_tensor_type_proto(element, shape)


def _type_name(element: int) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element).lower()})"


def _summary(value: Any) -> str:
    tensor = padded(value)
    if isinstance(tensor, Tensor):
        return f"{tensor.dtype} {tensor.shape}"
    return "a sequence" if isinstance(value, list) else "no tensor"
