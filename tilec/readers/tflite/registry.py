"""The table of TFLite operators. As for ONNX, positional parameters are inputs and keyword-only ones are options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tilec.frontend.registry import Lowering, NodeInfo, Operator, convert_attribute
from tilec.frontend.tensor import Tensor
from tilec.ir.errors import ModelError
from tilec.readers.tflite.file import Declared, Operation, Subgraph

FLOAT = ("float32",)
BYTES = ("int8", "uint8")
LEVELS = (*BYTES, "int16")  # The types that are quantised.
WHOLE = ("int32", "int64")
ANY = (*FLOAT, *LEVELS, *WHOLE, "bool")


class Runner(Protocol):
    """What control flow needs of the model being read."""

    variables: dict[str, Tensor]  # The present value of each.

    def subgraph(self, number: int) -> Subgraph: ...

    def run(self, graph: Subgraph, inputs: Sequence[Any], wanted: Sequence[int] | None = None) -> list[Any]: ...

    def declare(self, name: str, first: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Node(NodeInfo):
    given: tuple[Declared | None, ...]
    results: tuple[Declared, ...]
    intermediates: tuple[Declared, ...]
    runner: Runner

    def input(self, position: int = 0) -> Declared:
        if (declared := self.given[position]) is None:
            raise ModelError(f"input {position} is missing; connect it")
        return declared

    @property
    def output(self) -> Declared:
        if not self.results:
            raise ModelError("it has no output; convert the model again")
        return self.results[0]


@dataclass(frozen=True)
class Builtin:
    operator: Operator
    types: Sequence[str]  # Of the input `data`. Empty where it takes no tensor.
    data: int
    ranks: Sequence[int | None]  # Of its first inputs.
    layer: str  # What plans call its layers.

    def options(self, operation: Operation) -> dict[str, Any]:
        """Each is honoured or, unless it has the schema's default, refused."""
        known = self.operator.attributes
        for name, value in operation.options.items():
            if name in known:
                convert_attribute(name, value, known[name].annotation)
            elif value != operation.defaults.get(name) and not name.startswith("_"):  # Or a converter's own note.
                raise ModelError(f"the option {name} is {value!r:.80}, which is not supported; convert without it")
        return {name: value for name, value in operation.options.items() if name in known}

    def check_type(self, given: Sequence[Declared | None]) -> None:
        data = given[self.data] if self.types and self.data < len(given) else None
        if data is not None and data.type_name not in self.types:
            raise ModelError(f"its input has the type {data.type_name}; use {', '.join(self.types)}")

    def __call__(self, node: Node, inputs: Sequence[Any]) -> Any:
        for position, (x, rank) in enumerate(zip(inputs, self.ranks)):
            if isinstance(x, Tensor) and rank is not None and (x.rank != rank or not x.size):
                raise ModelError(f"input {position} has the shape {x.shape}; give it {rank} axes, none empty")
        return self.operator(node, inputs)


BUILTINS: dict[str, Builtin] = {}


def builtin(
    name: str,
    types: Sequence[str] = ANY,
    *,
    data: int = 0,
    ranks: Sequence[int | None] = (),
    layer: str | None = None,
    limits: str = "",
) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        operator = Operator(name, "tflite", 1, function, limits=limits)
        BUILTINS[name] = Builtin(operator, types, data, ranks, layer or name.title().replace("_", ""))
        return function

    return register


def resolve(operation: Operation, graph: Subgraph) -> tuple[Builtin, Mapping[str, Any]]:
    """Its operator and options, or why it is refused."""
    if operation.name not in BUILTINS:
        is_flex = operation.name.startswith("Flex")
        way_out = "convert with TFLITE_BUILTINS only" if is_flex else "`tilec ops` lists those"
        raise ModelError(f"it is not among the supported operators; {way_out}")
    found = BUILTINS[operation.name]
    found.check_type([graph.tensors[number] if number >= 0 else None for number in operation.inputs])
    return found, found.options(operation)
