"""The plain, untiled NumPy meaning of each primitive. It folds constants and is an oracle; it never serves a run."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from tilec.ir.dtypes import Array
from tilec.ir.errors import IndexRangeError
from tilec.ir.expr import Expr
from tilec.ir.graph import Graph, Layer, Nest, Node, Operand, Repeat, Routine, identity, layers
from tilec.ir.ports import input_arrays, output_values
from tilec.ir.statements import Assign, Block, For, If, Require, While
from tilec.ir.view import Buffer, Counter, View

_REDUCERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.fmin, "max": np.fmax}
_CHUNK_ELEMENTS = 1 << 25


def index_error(layer: Layer) -> IndexRangeError:
    source = layer.source
    return IndexRangeError(
        f"{'+'.join(source.op_types)} node {source.node_name or source.output_name!r} met an index that is out of "
        "range; check the indices in the inputs"
    )


def evaluate(graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Any]:
    evaluator = Evaluator({port.buffer: array.flatten() for port, array in input_arrays(graph, inputs)})
    evaluator.run(graph.nodes)
    return output_values(graph, evaluator.flat)


class Evaluator:
    """Holds every buffer's elements in `memory`."""

    def __init__(self, memory: dict[Buffer, Array]) -> None:
        self.memory = memory
        self.counters: dict[Counter, int] = {}

    def flat(self, buffer: Buffer) -> Array:
        if buffer.data is not None:
            return buffer.data
        if buffer not in self.memory:
            self.memory[buffer] = np.zeros(buffer.size, buffer.dtype)
        return self.memory[buffer]

    def array(self, view: View) -> Array:
        return view.array(self.flat(view.buffer), self.counters)

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, Repeat):
                for _ in self.steps(node):
                    self.run(node.body)
            elif isinstance(node, Nest):
                self._run_nest(node)
            else:
                self._run_routine(node)

    def steps(self, repeat: Repeat) -> Iterator[None]:
        """Sets the counters for each step that it takes."""
        for self.counters[repeat.counter] in range(repeat.counter.limit):  # noqa: B020
            value = self.array(repeat.condition).item() if repeat.condition else True
            if repeat.position:
                if not 0 <= value < repeat.position.limit:
                    raise index_error(next(layers(repeat.body)))
                self.counters[repeat.position] = value
            elif not value:
                return
            yield

    def _run_nest(self, nest: Nest) -> None:
        ranges = [range(loop.extent) for loop in nest.loops]
        with np.errstate(all="ignore"):
            reduced = None if nest.term is None else self._reduce(nest, nest.term, ranges)
        results = [self.on_grid(nest, result, ranges, reduced).copy() for result in nest.results]
        for output, result in zip((self.array(x.view) for x in nest.outputs), results):
            output[...] = result.reshape(result.shape[: output.ndim])

    def _reduce(self, nest: Nest, term: Expr, ranges: list[range]) -> Array:
        axes = tuple(number for number, loop in enumerate(nest.loops) if loop.reduces)
        reducer = _REDUCERS[nest.reducer]
        is_product = term.op == "mul" and nest.reducer == "add"
        factors = term.args if is_product else (term,)
        longest = max(axes, key=lambda axis: len(ranges[axis]))
        if len(ranges[longest]) > 1 and prod(map(len, ranges)) > _CHUNK_ELEMENTS * (16 if is_product else 1):
            middle = len(ranges[longest]) // 2
            halves = ranges[longest][:middle], ranges[longest][middle:]
            parts = [self._reduce(nest, term, [*ranges[:longest], half, *ranges[longest + 1 :]]) for half in halves]
            return np.asarray(reducer(*parts))
        values = [self.on_grid(nest, factor, ranges) for factor in factors]
        full = [len(ranges[axis]) if axis in axes else extent for axis, extent in enumerate(values[0].shape)]
        values[0] = np.broadcast_to(values[0], full)
        if is_product:
            every = list(range(len(ranges)))
            summed = np.einsum(values[0], every, values[1], every, every[: axes[0]], optimize=True, dtype=term.dtype)
            return np.expand_dims(summed, axes)
        initial = identity(nest.reducer, term.dtype).value
        return np.asarray(reducer.reduce(values[0], axes, term.dtype, keepdims=True, initial=initial))

    def on_grid(self, nest: Nest, expr: Expr, ranges: Sequence[range], reduced: Array | None = None) -> Array:
        """`expr` with one axis per loop; an axis that it does not vary along has extent 1."""
        indices = np.ix_(*(np.arange(part.start, part.stop) for part in ranges))

        def leaf(part: Expr, _: list[Array]) -> Any:
            if part.op == "input":
                return read(nest.inputs[part.value])
            return indices[part.value] if part.op == "index" else reduced

        def read(operand: Operand) -> Array:
            inside: Any = np.True_
            positions = []
            for access, extent in zip(operand.accesses, operand.view.shape):
                if access.position is None:
                    position = sum((factor * indices[loop] for loop, factor in access.terms), np.array(access.first))
                else:
                    position = access.position.evaluate(leaf).astype(np.int64)
                if position.min() < 0 or position.max() >= extent:
                    inside = inside & (position >= 0) & (position < extent)
                positions.append(np.clip(position, 0, extent - 1))
            values = np.asarray(self.array(operand.view)[tuple(positions)])
            if inside.all():
                return values
            if operand.fill is None:
                raise index_error(nest)
            return np.where(inside, values, np.asarray(operand.fill, values.dtype))

        value = expr.evaluate(leaf)
        return value.reshape((1,) * (len(ranges) - value.ndim) + value.shape)

    def _run_routine(self, routine: Routine) -> None:
        arrays = [self.array(operand.view) for operand in routine.inputs + routine.outputs]
        for item in np.ndindex(*(loop.extent for loop in routine.loops)):
            _Interpreter(routine, arrays, item).run(routine.body)


class _Interpreter:
    def __init__(self, routine: Routine, arrays: list[Array], item: tuple[int, ...]) -> None:
        self._routine, self._arrays, self._item = routine, arrays, item
        self._variables: dict[Expr, Any] = {}

    def _place(self, part: Expr, positions: list[Array]) -> tuple[Array, tuple[int, ...]]:
        array, place = self._arrays[part.value], tuple(map(int, positions))
        if not all(0 <= position < extent for position, extent in zip(place, array.shape)):
            raise index_error(self._routine)
        return array, place

    def _leaf(self, part: Expr, operands: list[Array]) -> Any:
        if part.op == "element":
            array, place = self._place(part, operands)
            return array[place]
        return self._item[part.value] if part.op == "index" else self._variables[part]

    def run(self, block: Block) -> None:
        def value(expr: Expr) -> Array:
            return expr.evaluate(self._leaf)

        for statement in block:
            match statement:
                case Assign(target, source) if target.op == "var":
                    self._variables[target] = value(source)
                case Assign(target, source):
                    array, place = self._place(target, [value(position) for position in target.args])
                    array[place] = value(source)
                case For(counter, start, stop, step, body):
                    for self._variables[counter] in range(value(start), value(stop), value(step)):
                        self.run(body)
                case While(condition, body):
                    while value(condition):
                        self.run(body)
                case If(condition, body, otherwise):
                    self.run(body if value(condition) else otherwise)
                case Require(condition) if not value(condition):
                    raise index_error(self._routine)
