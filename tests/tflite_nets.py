"""Builds .tflite files, and runs them through LiteRT's reference kernels."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
import pytest
from flatbuffers import flexbuffers

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
interpreter = pytest.importorskip("ai_edge_litert.interpreter")

_OLDEST = {"BROADCAST_TO": 2}  # The first version that LiteRT has.
_WORDS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    **dict.fromkeys(("output_type", "out_type", "quantized_bias_type"), schema.TensorType),
}


@dataclass(frozen=True)
class Kind:
    """A type, with its scale and zero point if it is quantised."""

    dtype: str
    scale: object = None
    zero: object = 0
    axis: int = 0


@dataclass(frozen=True)
class Value:
    number: int
    kind: Kind


class Net:
    """A subgraph. One that is made from another joins its file."""

    def __init__(self, parent=None, seed=0):
        self.model = parent.model if parent else schema.ModelT(3, [], [], "test", [schema.BufferT()])
        self.graph = schema.SubGraphT([], [], [], [])
        self.number, self.random, self.samples = len(self.model.subgraphs), np.random.default_rng(seed), {}
        self.model.subgraphs.append(self.graph)

    def tensor(self, kind, shape=(), *, data=None, name="t", variable=False):
        name = f"{name}_{len(self.graph.tensors)}"
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, kind.dtype.upper()), 0, name, None, variable)
        if kind.scale is not None:
            scales = np.ravel(kind.scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[int(kind.zero)] * len(scales), quantizedDimension=kind.axis
            )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return Value(len(self.graph.tensors) - 1, kind)

    def draw(self, kind, shape):
        if kind.dtype.startswith("float"):
            return self.random.uniform(-4, 4, shape).astype(kind.dtype)
        if kind.dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        limits = np.iinfo(kind.dtype if np.dtype(kind.dtype).itemsize < 4 else np.int8)
        return np.asarray(self.random.integers(limits.min, limits.max, shape, endpoint=True), kind.dtype)

    def input(self, kind, *shape, data=None):
        data = self.draw(kind, shape) if data is None else np.asarray(data, kind.dtype)
        value = self.tensor(kind, data.shape, name="x")
        self.graph.inputs.append(value.number)
        self.samples[self.name(value)] = data
        return value

    def constant(self, kind, *shape, data=None):
        data = self.draw(kind, shape) if data is None else np.asarray(data, kind.dtype)
        return self.tensor(kind, data.shape, data=data)

    def name(self, value):
        return self.graph.tensors[value.number].name

    def inner(self, name, inputs, results=None, table=None, *, intermediates=(), **options):
        """Plain numbers are int32 constants. `results` are kinds, by default the first input's."""
        inputs = [x if x is None or isinstance(x, Value) else self.constant(Kind("int32"), data=x) for x in inputs]
        kinds = results if isinstance(results, list) else [results or inputs[0].kind]
        outputs = [self.tensor(kind, name=name) for kind in kinds]
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        is_custom = code == schema.BuiltinOperator.CUSTOM
        self.model.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), name if is_custom else None, _OLDEST.get(name, 1), code)
        )
        numbers = [[x.number if x else -1 for x in values] for values in (inputs, outputs, intermediates)]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, *numbers[:2], intermediates=numbers[2])
        if is_custom:
            operator.customOptions = list(flexbuffers.Dumps(options))
        elif table or options:
            table = f"{table or name.title().replace('_', '')}Options"
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")(**dict(map(_field, options.items())))
        self.graph.operators.append(operator)
        return outputs if isinstance(results, list) else outputs[0]

    def op(self, *arguments, **options):
        """As `inner`, with its results as outputs."""
        results = self.inner(*arguments, **options)
        self.output(*(results if isinstance(results, list) else [results]))
        return results

    def output(self, *values):
        self.graph.outputs += [value.number for value in values]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (folder / "net.tflite").write_bytes(self.content())
        return folder / "net.tflite"

    def expected(self, steps=None):
        """Its outputs for its samples; or for each of `steps`, in a row and stacked."""
        kernels = interpreter.OpResolverType.BUILTIN_REF
        session = interpreter.Interpreter(model_content=self.content(), experimental_op_resolver_type=kernels)
        session.allocate_tensors()
        runs = []
        for step in range(len(next(iter(steps.values()))) if steps else 1):
            for number in self.graph.inputs:
                name = self.graph.tensors[number].name
                session.set_tensor(number, steps[name][step] if steps else self.samples[name])
            session.invoke()
            runs.append({self.graph.tensors[x].name: session.get_tensor(x) for x in self.graph.outputs})
        return {name: np.stack([run[name] for run in runs]) for name in runs[0]} if steps else runs[0]

    def steps(self, count):
        """Samples for that many runs."""
        return {name: self.draw(Kind(x.dtype.name), (count, *x.shape)) for name, x in self.samples.items()}


def _field(option):
    name, value = option
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest)), getattr(_WORDS[name], value) if name in _WORDS else value


def assert_same(got, expected):
    """Integers bit for bit."""
    assert got.keys() == expected.keys()
    wrong = []
    for name, theirs in expected.items():
        ours = got[name]
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            wrong.append(f"{name} is {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}")
            continue
        slack = 2e-5 * np.abs(theirs).max(initial=1) if theirs.dtype.kind == "f" else 0
        errors = np.abs(ours.astype(np.float64) - theirs)
        if not (errors <= slack).all():
            wrong.append(f"{name}: {(errors > slack).sum()} of {errors.size} are off, by up to {errors.max()}")
    assert not wrong, "\n".join(wrong)
