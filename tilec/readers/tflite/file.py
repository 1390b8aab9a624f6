"""Decodes a .tflite flatbuffer into plain records, all at once, so that damage shows here and nowhere later."""

import inspect
import re
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers, number_types

from tilec.ir.dtypes import FLOAT32, Array, DType, is_integer, value_range
from tilec.ir.errors import ModelError
from tilec.ir.limits import MAX_NODES, MAX_RANK
from tilec.ir.view import Shape

DETECTION = "TFLite_Detection_PostProcess"  # The one custom operator that is read.
_TYPES = "float16 float32 float64 bool int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()  # noqa: SIM905
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4)  # At byte 4 lies a table with no field, so each reads as its default.


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_TYPE_NAMES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
_OPERATOR_NAMES, _OPTION_TABLES = _names(tflite.BuiltinOperator), _names(tflite.BuiltinOptions)
_ENUMERATIONS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "mode": _names(tflite.MirrorPadMode),
    **dict.fromkeys(("quantized_bias_type", "output_type", "out_type", "in_data_type", "out_data_type"), _TYPE_NAMES),
}


@dataclass(frozen=True, eq=False)
class Declared:
    """What the file says of a tensor."""

    name: str
    type_name: str
    shape: Shape
    open_axes: tuple[int, ...]
    data: Array | None
    is_variable: bool
    scales: Array
    zero_points: Array
    quantized_axis: int

    @property
    def dtype(self) -> DType:
        if self.type_name not in _TYPES:
            raise ModelError(f"the tensor {self.name!r} has the type {self.type_name}; use float32, int8 or int16")
        return np.dtype(self.type_name)

    def check_quantization(self, *, per_channel: bool = False) -> None:
        if not is_integer(self.dtype):
            raise ModelError(f"the tensor {self.name!r} is {self.dtype} among quantised ones; quantise it too")
        count, (low, high) = self.scales.size, value_range(self.dtype)
        if count == 0 or count != self.zero_points.size or (count > 1 and not per_channel):
            raise ModelError(f"the tensor {self.name!r} has {count} scales; give it one scale and one zero point")
        is_sound = np.isfinite(self.scales) & (self.scales > 0) & (self.zero_points >= low) & (self.zero_points <= high)
        if not is_sound.all():
            raise ModelError(f"the tensor {self.name!r} has an impossible scale or zero point; convert the model again")

    @property
    def scale(self) -> float:
        self.check_quantization()
        return float(self.scales[0])

    @property
    def scale32(self) -> np.float32:
        """For the steps that LiteRT takes in float32, on which its results depend."""
        return np.float32(self.scale)

    @property
    def zero_point(self) -> int:
        self.check_quantization()
        return int(self.zero_points[0])


@dataclass(frozen=True)
class Operation:
    name: str
    inputs: tuple[int, ...]  # Tensors, by number; -1 for one that is left out.
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]
    defaults: Mapping[str, Any]  # The schema's, for the options that have one.


@dataclass(frozen=True)
class Subgraph:
    tensors: tuple[Declared, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operations: tuple[Operation, ...]

    def needed_for(self, tensors: Sequence[int]) -> list[Operation]:
        needed, kept = set(tensors), []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        return kept[::-1]


def decode(data: bytes) -> tuple[Subgraph, ...]:
    """The first is the model's main graph."""
    try:
        model = tflite.Model.GetRootAs(data, 0)
        buffers = [_buffer(buffer, data) for buffer in _tables(model, "Buffers")]
        codes = list(map(_operator_name, _tables(model, "OperatorCodes")))
        subgraphs = tuple(_subgraph(graph, buffers, codes) for graph in _tables(model, "Subgraphs"))
        if model.Version() != 3 or not subgraphs or not subgraphs[0].outputs:
            raise ValueError
    # Flatbuffers check nothing, so a wrong offset shows as any of these.
    except (struct.error, ArithmeticError, AssertionError, LookupError, RecursionError, TypeError, ValueError):
        raise ModelError("is cut short or damaged; copy or convert it again") from None
    return subgraphs


def _tables(parent: Any, field: str) -> list[Any]:
    if (count := getattr(parent, f"{field}Length")()) > 4 * MAX_NODES:
        raise ValueError
    return [getattr(parent, field)(number) for number in range(count)]


def _vector(parent: Any, field: str) -> Array:
    return np.atleast_1d(getattr(parent, f"{field}AsNumpy")())[: getattr(parent, f"{field}Length")()]


def _buffer(buffer: Any, data: bytes) -> Array:
    if buffer.Offset() > 1:  # Newer converters put the weights after the flatbuffer.
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return _vector(buffer, "Data")


def _operator_name(code: Any) -> str:
    # Files fill either or both of two fields. The package's own accessor misreads those with only the newer one.
    number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(10, 0, number_types.Int32Flags))
    if number == tflite.BuiltinOperator.CUSTOM:
        return str((code.CustomCode() or b"").decode(errors="replace"))
    return _OPERATOR_NAMES.get(number, f"BUILTIN_{number}")


def _subgraph(graph: Any, buffers: Sequence[Array], codes: Sequence[str]) -> Subgraph:
    tensors = [_tensor(tensor, buffers) for tensor in _tables(graph, "Tensors")]
    operations = tuple(_operation(item, codes, len(tensors)) for item in _tables(graph, "Operators"))
    inputs, outputs = (_numbers(graph, field, 0, len(tensors)) for field in ("Inputs", "Outputs"))
    return Subgraph(_named(tensors, inputs, outputs), inputs, outputs, operations)


def _numbers(parent: Any, field: str, least: int, count: int) -> tuple[int, ...]:
    numbers = _vector(parent, field)
    if ((numbers < least) | (numbers >= count)).any():
        raise ValueError
    return tuple(numbers.tolist())


def _named(tensors: Sequence[Declared], inputs: Sequence[int], outputs: Sequence[int]) -> tuple[Declared, ...]:
    """A tensor with no name, or a shared one, is called `input0`, `output0` or `tensor7`."""
    stand_ins = [f"tensor{number}" for number in range(len(tensors))]
    for kind, numbers in (("output", outputs), ("input", inputs)):
        for place, number in enumerate(numbers):
            stand_ins[number] = f"{kind}{place}"
    uses = Counter(name for tensor, other in zip(tensors, stand_ins) for name in {tensor.name, other})
    return tuple(x if x.name and uses[x.name] == 1 else replace(x, name=name) for x, name in zip(tensors, stand_ins))


def _tensor(tensor: Any, buffers: Sequence[Array]) -> Declared:
    shape, signature = tuple(_vector(tensor, "Shape").tolist()), _vector(tensor, "ShapeSignature")
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise ValueError
    kind = _TYPE_NAMES.get(tensor.Type(), f"number {tensor.Type()}")
    kind = f"sparse {kind}" if tensor.Sparsity() else kind
    stored, data = buffers[tensor.Buffer()], None
    if kind in _TYPES and (stored.size or not prod(shape)):
        data = (stored != 0 if kind == "bool" else np.frombuffer(stored.tobytes(), kind)).reshape(shape)
    quantization = tensor.Quantization() or _blank(tflite.QuantizationParameters)
    return Declared(
        (tensor.Name() or b"").decode(errors="replace"),
        f"blockwise {kind}" if quantization.DetailsType() else kind,
        shape,
        tuple(np.flatnonzero(signature[: len(shape)] < 0).tolist()),
        data,
        bool(tensor.IsVariable()),
        _vector(quantization, "Scale").astype(FLOAT32),
        _vector(quantization, "ZeroPoint"),
        quantization.QuantizedDimension(),
    )


def _operation(operator: Any, codes: Sequence[str], tensors: int) -> Operation:
    name, options, defaults = codes[operator.OpcodeIndex()], {}, {}
    if operator.BuiltinOptionsType() in _OPTION_TABLES.keys() - {0} and (table := operator.BuiltinOptions()):
        kind = getattr(tflite, _OPTION_TABLES[operator.BuiltinOptionsType()])
        given = kind()
        given.Init(table.Bytes, table.Pos)
        options, defaults = _options(given), _options(_blank(kind))
    elif name == DETECTION:
        options = dict(flexbuffers.Loads(_vector(operator, "CustomOptions").tobytes()))
    inputs, outputs = _numbers(operator, "Inputs", -1, tensors), _numbers(operator, "Outputs", 0, tensors)
    return Operation(name, inputs, outputs, _numbers(operator, "Intermediates", 0, tensors), options, defaults)


def _blank(kind: type) -> Any:
    table = kind()
    table.Init(_EMPTY_TABLE, 4)
    return table


def _fields(kind: type) -> list[str]:
    methods = [name for name, member in vars(kind).items() if inspect.isfunction(member) and name != "Init"]
    return [name for name in methods if re.sub("(AsNumpy|Length|IsNone)$", "", name) not in set(methods) - {name}]


def _options(table: Any) -> dict[str, Any]:
    """By the schema's names, with enumerations as words."""
    options = {}
    for field in _fields(type(table)):
        name = re.sub("(?<=.)(?=[A-Z])", "_", field).lower()
        value = _vector(table, field).tolist() if hasattr(table, f"{field}AsNumpy") else getattr(table, field)()
        if name in _ENUMERATIONS:
            value = _ENUMERATIONS[name].get(value, str(value))
        if value is not None:
            options[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return options
