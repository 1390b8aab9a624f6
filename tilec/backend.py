"""ONNX's backend API, on the same planner and executor as everything else.

outputs = tilec.backend.prepare(model, l1="64k").run([x])
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tilec import api
from tilec.frontend.model_inputs import input_names
from tilec.frontend.protos import tensor_array
from tilec.frontend.survey import refuse_unsupported, survey
from tilec.ir.errors import ModelError, TilecError

_MAX_PLANS = 16


class PreparedModel(base.BackendRep):
    """Plans on the first run, with its inputs as the samples, and again for each new set of shapes."""

    def __init__(self, model: onnx.ModelProto, flags: Mapping[str, Any]) -> None:
        self._model, self._flags = model, flags
        self._plans: dict[Hashable, api.Plan] = {}
        self._outputs = base.namedtupledict("Outputs", [info.name for info in model.graph.output])

    def named(self, inputs: Any) -> dict[str, Any]:
        """The inputs by name, from a dictionary, a list in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            names, values = input_names(self._model.graph), inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(names):
                raise TilecError(f"{len(values)} inputs were given, but the model takes {len(names)}: {names}")
            inputs = dict(zip(names, values))
        return {name: plain_value(value) for name, value in inputs.items()}

    def plan(self, inputs: Any) -> api.Plan:
        named = self.named(inputs)
        key = frozenset((name, _shapes(value)) for name, value in named.items())
        if key not in self._plans:
            if len(self._plans) == _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = api.plan(self._model, inputs=named, **self._flags)
        return self._plans[key]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        named = self.named(inputs)
        outputs = self.plan(named).run(named, **kwargs)
        return self._outputs(*(outputs[info.name] for info in self._model.graph.output))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            return cls.supports_device(device) and not any(finding.problem for finding in survey(model))
        except ModelError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """The keywords are those of `tilec.plan`."""
        if not cls.supports_device(device):
            raise TilecError(f"the device {device!r} is not supported; use 'CPU'")
        refuse_unsupported(model)
        # ONNX's test runner passes each case's tolerances along with the backend's keywords.
        return PreparedModel(model, {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        helper, names = onnx.helper, [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        arrays = {name: np.asarray(plain_value(value)) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = onnx.defs.onnx_opset_version() if node.domain in ("", "ai.onnx") else 1
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


def plain_value(value: Any) -> Any:
    """An array, or a list of them for a sequence. ONNX's test cases also hold NumPy scalars and TensorProtos."""
    if isinstance(value, onnx.TensorProto):
        return tensor_array(value)
    if isinstance(value, list):
        return [plain_value(item) for item in value]
    return np.asarray(value) if isinstance(value, np.generic) else value


def _shapes(value: Any) -> Hashable:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "sequence", *map(_shapes, value)
    return None if value is None else np.shape(value)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
