"""The graph that the planner sees. Every operator lowers to three primitives: Nest, Routine and Repeat.

A 1-D convolution with stride 2, padding 1 and a fused Relu is the Nest

    loops    w (parallel), c (parallel), kw (reduction), k (reduction)
    inputs   x[2*w + kw - 1, k] (0 outside), weights[c, kw, k], bias[c]
    term     input(0) * input(1), summed
    result   max(total + input(2), 0), written to y[w, c]

Footprints, halos, DMA and both kernels follow from the accesses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import networkx as nx
import numpy as np

from tilec.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, Array, DType, Scalar, highest, lowest
from tilec.ir.expr import Expr, const
from tilec.ir.intervals import interval
from tilec.ir.statements import Block
from tilec.ir.view import Buffer, Counter, Shape, View

Reducer: TypeAlias = Literal["add", "mul", "min", "max"]


def loop_index(loop: int) -> Expr:
    return Expr("index", INT32, value=loop)


def input_value(operand: int, dtype: DType) -> Expr:
    return Expr("input", dtype, value=operand)


def total(dtype: DType) -> Expr:
    """The finished reduction, as a Nest's result sees it."""
    return Expr("total", dtype)


def several(results: Sequence[Expr]) -> Expr:
    """The result of a Nest with one output for each."""
    return results[0] if len(results) == 1 else Expr("several", BOOL, tuple(results))


def results_of(result: Expr) -> tuple[Expr, ...]:
    return result.args if result.op == "several" else (result,)


def identity(reducer: Reducer, dtype: DType) -> Expr:
    return const({"add": 0, "mul": 1, "min": highest(dtype), "max": lowest(dtype)}[reducer], dtype)


@dataclass(frozen=True)
class Loop:
    name: str
    extent: int
    reduces: bool = False


@dataclass(frozen=True)
class Access:
    """The positions on one axis that an iteration may touch: `(s + first) // divisor` to `(s + last) // divisor`,
    where `s` is the sum of `coefficient * index` over `terms`, which are (loop, coefficient) pairs.

    An affine access or a window has `first == last`, and that is its position. A table or a gather computes its
    `position` somewhere within the range, which may be the whole axis.
    """

    terms: tuple[tuple[int, int], ...]
    first: int
    last: int
    divisor: int = 1
    position: Expr | None = None

    @staticmethod
    def along(loop: int) -> Access:
        return Access(((loop, 1),), 0, 0)

    @staticmethod
    def whole(extent: int, position: Expr | None = None) -> Access:
        return Access((), 0, extent - 1, 1, position)

    @property
    def is_affine(self) -> bool:
        return self.position is None and self.first == self.last

    @property
    def plain_loop(self) -> int | None:
        """The loop whose index is the position, if it is that simple."""
        return self.terms[0][0] if self.terms and self == Access.along(self.terms[0][0]) else None

    def coefficient(self, loop: int) -> int:
        return dict(self.terms).get(loop, 0)

    def reads(self, ranges: Sequence[range]) -> range:
        """The span that non-empty loop ranges touch. Positions outside the tensor are padding."""
        ends = [(coefficient * ranges[loop][0], coefficient * ranges[loop][-1]) for loop, coefficient in self.terms]
        low, high = sum(map(min, ends)), sum(map(max, ends))
        return range((low + self.first) // self.divisor, (high + self.last) // self.divisor + 1)


@dataclass(frozen=True)
class Operand:
    """A view with its axes in storage order, and one access for each.

    A position outside the view reads `fill`; without one it is an index error.
    """

    view: View
    accesses: tuple[Access, ...]
    fill: Scalar | None = None

    @property
    def buffer(self) -> Buffer:
        return self.view.buffer

    @property
    def dtype(self) -> DType:
        return self.view.buffer.dtype

    @cached_property
    def loops(self) -> frozenset[int]:
        """The loops that move it through affine accesses and tables."""
        return frozenset(loop for access in self.accesses for loop, _ in access.terms)

    @property
    def is_affine(self) -> bool:
        return all(access.is_affine for access in self.accesses)


@dataclass(frozen=True)
class Source:
    """Where in the model a primitive came from."""

    op_types: tuple[str, ...]
    node_name: str
    output_name: str
    notes: tuple[str, ...] = ()
    layer_id: str = ""  # Set before layers are joined or dropped, so that the others keep theirs.

    def joined(self, later: Source) -> Source:
        return replace(
            self,
            op_types=tuple(dict.fromkeys(self.op_types + later.op_types)),
            output_name=later.output_name or self.output_name,
            notes=tuple(dict.fromkeys(self.notes + later.notes)),
        )


@dataclass(frozen=True, eq=False)
class Nest:
    """`outputs[0][parallel loops] = result`, where `total` is `term` reduced over the other loops.

    Parallel loops come first, in the output's storage order. No loop has extent 1. Without a `term` there may be
    `several` results, which are all computed before any is stored.
    """

    source: Source
    loops: tuple[Loop, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    result: Expr
    term: Expr | None = None
    reducer: Reducer = "add"

    @property
    def results(self) -> tuple[Expr, ...]:
        return results_of(self.result)

    @cached_property
    def spelled_out(self) -> Nest:
        """Without named forms, as code is generated from it."""

        def spelled(access: Access) -> Access:
            return access if access.position is None else replace(access, position=access.position.spelled_out())

        inputs = tuple(replace(x, accesses=tuple(map(spelled, x.accesses))) for x in self.inputs)
        term = None if self.term is None else self.term.spelled_out()
        return replace(self, inputs=inputs, result=self.result.spelled_out(), term=term)


@dataclass(frozen=True, eq=False)
class Routine:
    """Statements that run once for each item of the batch `loops`, on whole axes: a sort, say.

    The body reaches operands through `element`, numbering the inputs first. It writes all of every output.
    """

    source: Source
    loops: tuple[Loop, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    body: Block


def element(operand: int, dtype: DType, positions: Sequence[Expr]) -> Expr:
    """An element of a routine's operand, with one position per axis. Out of range is an index error."""
    return Expr("element", dtype, tuple(positions), operand)


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs `body` up to `counter.limit` times, while the Boolean `condition` holds. A branch has the limit 1.

    With a `position`, `condition` is instead the int32 that this second counter takes for each step. Views then reach
    a row that the data ask for. A value past the counter's limit is an index error.
    """

    counter: Counter
    condition: View | None
    body: tuple[Node, ...]
    position: Counter | None = None

    @cached_property
    def dag(self) -> nx.DiGraph[Node]:
        return dependencies(self.body)


Layer: TypeAlias = Nest | Routine
Node: TypeAlias = Nest | Routine | Repeat


def parallel_loops(layer: Layer) -> list[int]:
    return [number for number, loop in enumerate(layer.loops) if not loop.reduces]


def reduction_loops(layer: Layer) -> list[int]:
    return [number for number, loop in enumerate(layer.loops) if loop.reduces]


def padded_axes(layer: Layer, operand: Operand) -> list[int]:
    everything = [range(loop.extent) for loop in layer.loops]
    spans = [access.reads(everything) for access in operand.accesses]
    return [axis for axis, span in enumerate(spans) if span.start < 0 or span.stop > operand.view.shape[axis]]


def is_plain(layer: Layer, operand: Operand) -> bool:
    """Whether a pointer can walk it with no checks."""
    return operand.is_affine and not padded_axes(layer, operand)


def stays_inside(operand: Operand) -> bool:
    """Whether the types alone prove that each of its lookups is in range."""
    lookups = [
        (x.position, extent) for x, extent in zip(operand.accesses, operand.view.shape) if x.position is not None
    ]
    ranges = ((interval(position, lambda _: None), extent) for position, extent in lookups)
    return all(low >= 0 and high < extent for (low, high), extent in ranges)


def layers(nodes: Sequence[Node]) -> Iterator[Layer]:
    for node in nodes:
        if isinstance(node, Repeat):
            yield from layers(node.body)
        else:
            yield node


def read_buffers(node: Node) -> list[Buffer]:
    if not isinstance(node, Repeat):
        return [operand.buffer for operand in node.inputs]
    condition = [node.condition.buffer] if node.condition else []
    return condition + [buffer for inner in node.body for buffer in read_buffers(inner)]


def written_buffers(node: Node) -> list[Buffer]:
    return [operand.buffer for layer in layers([node]) for operand in layer.outputs]


def dependencies(nodes: Sequence[Node]) -> nx.DiGraph[Node]:
    """An edge for each pair that must keep its order: a read after a write, or a write after either.

    The nodes keep the order that they are given in.
    """
    dag: nx.DiGraph[Node] = nx.DiGraph()
    writer: dict[Buffer, Node] = {}
    readers: dict[Buffer, list[Node]] = {}
    for node in nodes:
        dag.add_node(node)
        reads, writes = read_buffers(node), written_buffers(node)
        earlier = [writer[buffer] for buffer in reads + writes if buffer in writer]
        earlier += [reader for buffer in writes for reader in readers.pop(buffer, [])]
        dag.add_edges_from((other, node) for other in earlier)
        for buffer in reads:
            readers.setdefault(buffer, []).append(node)
        writer.update(dict.fromkeys(writes, node))
    return dag


@dataclass(frozen=True)
class Quantization:
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Port:
    """One tensor that enters or leaves the model: all of `buffer`, in ONNX's order.

    On the axes in `counts`, `shape` is a capacity, and the named int32 buffer holds how much of it is in use.
    """

    name: str
    buffer: Buffer
    shape: Shape
    counts: tuple[tuple[int, Buffer], ...] = ()
    quantization: Quantization | None = None

    @property
    def view(self) -> View:
        return View.dense(self.buffer, self.shape)


@dataclass(frozen=True, eq=False)
class Variable:
    """A state of the model's own: an input that the caller need not give."""

    port: Port
    first: Array


@dataclass(frozen=True)
class Recoding:
    """How a port stands for the one that the model declares, in another type or order."""

    declared: Port
    decode: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Named:
    """A tensor of the file, in its shape there. With `scaling` it is `(view - zero point) * scale`."""

    name: str
    view: View
    scaling: tuple[Array, Array] | None = None  # The scale and the zero point.


# What an ONNX name stands for: a tensor, a sequence, an empty optional, or a host-only value such as text.
Ports: TypeAlias = "Port | list[Ports] | Array | dict[Any, Any] | None"


def flat_ports(ports: Ports) -> list[Port]:
    if isinstance(ports, list):
        return [port for item in ports for port in flat_ports(item)]
    return [ports] if isinstance(ports, Port) else []


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    inputs: dict[str, Ports]
    outputs: dict[str, Ports]
    static_inputs: dict[str, Any] = field(default_factory=dict)  # Inputs whose values the graph is specialised on.
    host_only: tuple[str, ...] = ()  # Why it cannot be emitted as C.
    notices: tuple[str, ...] = ()
    states: tuple[Buffer, ...] = ()  # Inputs that a run overwrites with their next values.
    random_operators: tuple[str, ...] = ()  # Their draws have become constants.
    variables: tuple[Variable, ...] = ()
    recoded: dict[Port, Recoding] = field(default_factory=dict)
    named: tuple[Named, ...] = ()  # Fusing may have done away with their buffers.

    @cached_property
    def dag(self) -> nx.DiGraph[Node]:
        return dependencies(self.nodes)

    @cached_property
    def precision(self) -> DType:
        """A model that has 16-bit floats anywhere is no more precise than they are."""
        used = {operand.dtype for layer in layers(self.nodes) for operand in layer.inputs + layer.outputs}
        return next((dtype for dtype in (BFLOAT16, FLOAT16) if dtype in used), FLOAT32)

    @cached_property
    def input_ports(self) -> list[Port]:
        """What holds a value when a run begins."""
        return flat_ports([*self.inputs.values(), *(variable.port for variable in self.variables)])

    @cached_property
    def first_states(self) -> dict[Port, Array]:
        """A variable starts from its own value, and a carried input from zeros."""
        own = {variable.port: variable.first for variable in self.variables}
        ports = [port for port in self.input_ports if port.buffer in self.states]
        return {port: own.get(port, np.zeros(port.shape, port.buffer.dtype)) for port in ports}

    @cached_property
    def output_ports(self) -> list[Port]:
        return flat_ports(list(self.outputs.values()))

    @cached_property
    def result_buffers(self) -> list[Buffer]:
        counts = [buffer for port in self.output_ports for _, buffer in port.counts]
        return list(dict.fromkeys([port.buffer for port in self.output_ports] + counts))

    @cached_property
    def output_buffers(self) -> list[Buffer]:
        """What must be intact when a run ends."""
        return list(dict.fromkeys([*self.result_buffers, *self.states]))
