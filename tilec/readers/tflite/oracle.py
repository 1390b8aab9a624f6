"""LiteRT's reference kernels. Its optimised ones round otherwise, and are never asked."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tilec.ir.dtypes import FLOAT32, Array
from tilec.ir.graph import Graph
from tilec.ir.ports import convert
from tilec.readers.model import Model, NoOracleError, Oracle
from tilec.readers.tflite import IDENTIFIER
from tilec.readers.tflite.file import DETECTION, Declared, Operation, Subgraph
from tilec.readers.tflite.registry import LEVELS

_WITH_WEIGHTS = (
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
    "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
)


class LiteRt(Oracle):
    name = "LiteRT"

    def __init__(self, model: Model, subgraphs: Sequence[Subgraph]) -> None:
        self.model, self._subgraphs, self._main = model, subgraphs, subgraphs[0]

    @property
    def flow(self) -> Sequence[tuple[Sequence[str], Sequence[str]]]:
        def names(numbers: Sequence[int]) -> list[str]:
            tensors = [self._main.tensors[number] for number in numbers if number >= 0]
            return [tensor.name for tensor in tensors if tensor.type_name != "resource"]

        return [(names(operation.inputs), names(operation.outputs)) for operation in self._main.operations]

    @property
    def quantized(self) -> Mapping[str, int]:
        """Integers give the same integers. Only a float, summed in another order, may tip a tie."""
        tensors = self._main.tensors
        return {
            tensors[number].name: int(any(tensors[x].type_name == "float32" for x in operation.inputs[:1]))
            for operation in self._main.operations
            for number in operation.outputs
            if tensors[number].type_name in LEVELS and tensors[number].scales.size
        }

    @property
    def has_hidden_quantizers(self) -> bool:
        return any(operation.name == "QUANTIZE" for graph in self._subgraphs[1:] for operation in graph.operations)

    def ask(self, graph: Graph, inputs: Mapping[str, Any], cuts: Mapping[str, Array] | None = None) -> dict[str, Any]:
        if any(variable.port.name in inputs for variable in graph.variables):
            raise NoOracleError("LiteRT cannot start from a given state")
        try:
            from ai_edge_litert import interpreter, schema_py_generated
        except ImportError:
            raise NoOracleError("LiteRT is not installed; it comes with tilec[check]") from None
        main, feed = self._main, graph.static_inputs | dict(inputs)
        numbers = {tensor.name: number for number, tensor in enumerate(main.tensors)}
        arrays = {numbers[name]: convert(name, x, main.tensors[numbers[name]].dtype) for name, x in feed.items()}
        given = {numbers[name]: array for name, array in (cuts or {}).items()}
        try:
            content, outputs = self._edited(schema_py_generated, given)
            with warnings.catch_warnings(action="ignore"):
                kernels = interpreter.OpResolverType.BUILTIN_REF
                session = interpreter.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
            for number, array in (arrays | given).items():
                session.resize_tensor_input(number, array.shape)
            session.allocate_tensors()
            for number, array in (arrays | given).items():
                session.set_tensor(number, array)
            session.invoke()
            results = {x: session.get_tensor(own) for x, own in zip(main.outputs, outputs)}
        except (RuntimeError, ValueError):
            raise NoOracleError("LiteRT cannot run this model") from None
        for operation in main.operations:  # It leaves the rows past the number of detections unwritten.
            if operation.name == DETECTION and operation.outputs[-1] in results:
                rows = int(results[operation.outputs[-1]].item())
                rows *= (
                    1 if operation.options.get("use_regular_nms") else operation.options["max_classes_per_detection"]
                )
                for number in results.keys() & operation.outputs[:-1]:
                    results[number][:, rows:] = 0
        return {main.tensors[number].name: array for number, array in results.items()}

    def _edited(self, schema: Any, cuts: Mapping[int, Array]) -> tuple[bytes, list[int]]:
        """The file with our outputs and float weights, where each cut's readers get an input; and those outputs."""
        model = schema.ModelT.InitFromPackedBuf(self.model.content(), 0)
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(self.model.content(), np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        for ours, theirs in zip(self._subgraphs, model.subgraphs):
            for number in {number for operation in ours.operations for number in _byte_weights(operation, ours)}:
                real = _real_weights(ours.tensors[number])
                model.buffers.append(schema.BufferT(data=real.ravel().view(np.uint8)))
                tensor = theirs.tensors[number]
                tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
                tensor.buffer = len(model.buffers) - 1
        main = model.subgraphs[0]
        own = {number: len(main.tensors) + place for place, number in enumerate(cuts)}
        main.tensors += [copy.copy(main.tensors[number]) for number in cuts]
        for operator in main.operators:
            operator.outputs = [own.get(number, number) for number in operator.outputs]
        main.inputs, main.outputs = [*self._main.inputs, *cuts], [own.get(x, x) for x in self._main.outputs]
        model.signatureDefs, builder = None, flatbuffers.Builder()
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output()), main.outputs


def _byte_weights(operation: Operation, graph: Subgraph) -> list[int]:
    """Those of a float layer. LiteRT would round that layer's input to bytes too, which tilec does not."""
    if operation.name not in _WITH_WEIGHTS or graph.tensors[operation.outputs[0]].type_name != "float32":
        return []
    return [
        x
        for x in operation.inputs
        if x >= 0 and graph.tensors[x].type_name in LEVELS and graph.tensors[x].data is not None
    ]


def _real_weights(tensor: Declared) -> Array:
    assert tensor.data is not None
    shape = [-1 if axis == tensor.quantized_axis else 1 for axis in range(tensor.data.ndim)]
    return np.asarray((tensor.data - tensor.zero_points.reshape(shape)) * tensor.scales.reshape(shape), FLOAT32)
