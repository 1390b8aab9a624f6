"""Settles the shape and type of each model input, from the file, the flags and the sample inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from tilec.frontend.builder import current
from tilec.frontend.protos import element_type, initializers
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import DType, is_text
from tilec.ir.errors import ModelError, TilecError
from tilec.ir.graph import Port, Ports
from tilec.ir.ports import check_names, convert
from tilec.ir.view import Shape


@dataclass(frozen=True)
class InputSettings:
    samples: Mapping[str, Any] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    types: Mapping[str, DType] = field(default_factory=dict)


def input_names(graph: onnx.GraphProto) -> list[str]:
    """Older files also list their constants as inputs."""
    constants = initializers(graph)
    return [info.name for info in graph.input if info.name not in constants]


def declare_inputs(graph: onnx.GraphProto, settings: InputSettings) -> tuple[dict[str, Any], dict[str, Ports]]:
    """The value that operators see for each input, and its ports."""
    names = input_names(graph)
    declared = {info.name: info.type for info in graph.input if info.name in names}
    for given in (settings.samples, settings.shapes, settings.types):
        check_names(given, list(declared), required={})
    open_names = {dim.dim_param for kind in declared.values() for dim in kind.tensor_type.shape.dim} - {""}
    if unknown := settings.dims.keys() - open_names:
        known = ", ".join(map(repr, sorted(open_names))) or "none"
        raise TilecError(f"--dim: the model has no open dimension {min(unknown)!r}; its open dimensions are {known}")
    dims = dict(settings.dims)
    for name, kind in declared.items():
        if not kind.HasField("tensor_type"):
            continue
        shape = settings.shapes.get(name) or np.shape(settings.samples.get(name, 0))
        for dim, extent in zip(kind.tensor_type.shape.dim, shape):
            dims.setdefault(dim.dim_param, extent)
    dims.pop("", None)
    values, ports = {}, {}
    for name, kind in declared.items():
        try:
            values[name], ports[name] = _declare(name, kind, settings.samples.get(name), settings, dims)
        except ModelError as error:
            raise ModelError(str(error) if repr(name) in str(error) else f"input {name!r}: {error}") from None
    return values, ports


def _declare(
    name: str, kind: onnx.TypeProto, sample: Any, settings: InputSettings, dims: dict[str, int]
) -> tuple[Any, Ports]:
    builder, which = current(), kind.WhichOneof("value")
    if which == "optional_type":
        return (None, None) if sample is None else _declare(name, kind.optional_type.elem_type, sample, settings, dims)
    dtype = element_type(kind.tensor_type.elem_type) if which == "tensor_type" else None
    if which not in ("tensor_type", "sequence_type", "map_type") or (dtype is not None and dtype.kind == "c"):
        raise ModelError(f"input {name!r} has no type, or a sparse or complex one; declare it as a dense, real tensor")
    if sample is None and (dtype is None or is_text(dtype)):
        raise ModelError(f"input {name!r} is not a tensor of numbers, so its value must be known; give it in `inputs`")
    if which == "sequence_type":
        pairs = [_declare(name, kind.sequence_type.elem_type, item, settings, {}) for item in sample]
        return [value for value, _ in pairs], [ports for _, ports in pairs]
    if dtype is None or is_text(dtype):
        builder.static_inputs.add(name)
        builder.host_only.append(f"input {name!r} holds text or a map")
        return sample if dtype is None else constant(np.asarray(sample, object)), None
    declared, dtype = dtype, _element_type_of(name, dtype, sample, settings)
    view = builder.allocate(dtype, _shape(name, kind.tensor_type, sample, settings, dims))
    view.buffer.name = builder.input_names[view.buffer] = name
    if dtype != declared:
        builder.retyped_inputs.add(view.buffer)
    if sample is not None:
        builder.samples[view.buffer] = convert(name, sample, dtype)
    return Tensor.of(view), Port(name, view.buffer, view.shape)


def _element_type_of(name: str, declared: DType, sample: Any, settings: InputSettings) -> DType:
    if name in settings.types:
        return settings.types[name]
    dtype = current().types.input_type(name, declared, sample)
    if dtype != declared:
        why = "" if sample is None else ", from its sample"
        current().notice(f"input {name!r} is taken as {dtype}{why}; set --input-type {name}=TYPE if it is not")
    return dtype


def _shape(name: str, kind: onnx.TypeProto.Tensor, sample: Any, settings: InputSettings, dims: dict[str, int]) -> Shape:
    given = settings.shapes.get(name, None if sample is None else np.shape(sample))
    if not kind.HasField("shape"):
        if given is None:
            raise ModelError(f"input {name!r} has no shape in the file; give it with --shape {name}=1x3x96x96")
        return tuple(given)
    shape = []
    for axis, dim in enumerate(kind.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param in settings.dims or (dim.dim_param in dims and given is None):
            shape.append(dims[dim.dim_param])
        elif given is not None:
            shape.append(given[axis] if axis < len(given) else 1)
        else:
            label = dim.dim_param or str(axis)
            flag = f"--dim {dim.dim_param}=N" if dim.dim_param else f"--shape {name}=1x3x96x96"
            if axis:
                raise ModelError(f"dimension {label!r} of input {name!r} is open; fix it with {flag} or --inputs")
            current().notice(f"dimension {label!r} of input {name!r} is open and taken as 1; change it with {flag}")
            shape.append(1)
            if dim.dim_param:
                dims[dim.dim_param] = 1
    for found in (given, None if sample is None else np.shape(sample)):
        if found is not None and tuple(found) != tuple(shape):
            raise TilecError(
                f"input {name!r} is given the shape {tuple(found)}, but must have {tuple(shape)}; reshape it"
            )
    return tuple(shape)
