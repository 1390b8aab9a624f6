"""What a kernel generator knows about one Call, and how it asks for run-time parameters.

There are two kinds of expression. Those that describe the call (`count`, `origin`, `step`, ...) belong to the
schedule: they depend on the tile number, and fold to constants where they do not. `parameter` turns one into a
variable of the kernel. Whatever a generator does not pass that way becomes part of the kernel, so that a kernel
keeps serving other layers and tile sizes only as long as their extents, strides and scales are parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from tilec.ir.arithmetic import equal
from tilec.ir.dtypes import BOOL, UINT64, Array, DType, is_float
from tilec.ir.expr import Expr, const, variable
from tilec.ir.graph import Nest, Operand, padded_axes
from tilec.ir.memories import Memory
from tilec.ir.schedule import TILE, Call, Tile
from tilec.ir.statements import Block

POINTER = UINT64  # Only parameters have this role; `load` takes one and a byte offset.
Packer = Callable[[Array], Array]
Body = TypeVar("Body")


def pointer(memory: Memory, offset: Expr) -> Expr:
    return Expr("pointer", POINTER, (offset,), memory)


def load(base: Expr, offset: Expr, dtype: DType) -> Expr:
    """The value `offset` bytes from the pointer `base`. As the target of an assignment, it is a store."""
    return Expr("load", dtype, (base, offset))


@dataclass(frozen=True)
class Kernel:
    """Besides `parameters`, the body may use `Site.core` and `Site.cores`."""

    parameters: tuple[Expr, ...]
    body: Block
    pointers: frozenset[Expr]


@dataclass(frozen=True)
class Invocation(Generic[Body]):
    """`packers` rearrange each tile of the numbered constant inputs, within the bytes that it has."""

    kernel: Body
    arguments: tuple[Expr, ...]
    packers: dict[int, Packer] = field(default_factory=dict)


class Site:
    def __init__(self, call: Call, word: DType) -> None:
        """`word` is the integer type for counts and offsets inside the kernel."""
        self.call, self.word = call, word
        self.layer = call.layer.spelled_out if isinstance(call.layer, Nest) else call.layer
        self.operands: tuple[Operand, ...] = self.layer.inputs + self.layer.outputs
        self.tiles: tuple[Tile, ...] = call.inputs + call.outputs
        self.output = len(call.inputs)  # The number of the first output among `operands`.
        self.core, self.cores = variable("core", word), variable("cores", word)
        self._parameters: dict[str, tuple[Expr, Expr]] = {}
        self._literals: dict[tuple[Expr, str], Expr] = {}
        self._strides: dict[int, list[Expr]] = {}

    # The call, in the schedule's terms.

    def count(self, loop: int) -> Expr:
        return self.call.ranges[loop].extent(TILE)

    @property
    def largest_extents(self) -> list[Array]:
        return [np.array([span.max_extent]) for span in self.call.ranges]

    def start(self, loop: int) -> Expr:
        return self.call.ranges[loop].start(TILE)

    def first_position(self, operand: int, axis: int) -> Expr:
        """Where an affine access points in the call's first iteration; 0 for any other. It may be in the padding."""
        access = self.operands[operand].accesses[axis]
        if not access.is_affine:
            return const(0)
        return sum((self.start(loop) * factor for loop, factor in access.terms), const(access.first))

    def origin(self, operand: int) -> Expr:
        """A pointer to the element at the `first_position` of each axis."""
        tile = self.tiles[operand]
        place = [self.first_position(operand, axis) for axis in range(len(tile.box))]
        return pointer(tile.memory, tile.address(TILE, place))

    def stride(self, operand: int, axis: int) -> Expr:
        if operand not in self._strides:
            self._strides[operand] = self.tiles[operand].stride_bytes(TILE)
        return self._strides[operand][axis]

    def step(self, operand: int, loop: int) -> Expr:
        """The bytes that an operand's affine accesses advance per iteration of `loop`."""
        step = const(0)
        for axis, access in enumerate(self.operands[operand].accesses):
            if access.is_affine:
                step = step + self.stride(operand, axis) * access.coefficient(loop)
        return step

    def padded_axes(self, operand: int) -> list[int]:
        """The affine axes on which some tile of the layer reaches outside the tensor."""
        found = self.operands[operand]
        return [axis for axis in padded_axes(self.layer, found) if found.accesses[axis].is_affine]

    def starts_reduction(self) -> Expr:
        """Whether the totals begin here. If not, they continue from `call.partial`."""
        return self._for_all_reductions(lambda loop: equal(self.start(loop), 0))

    def ends_reduction(self) -> Expr:
        """Whether the totals are complete here. If not, they go to `call.partial` and no result is written."""
        return self._for_all_reductions(lambda n: self.start(n) + self.count(n) >= self.layer.loops[n].extent)

    def _for_all_reductions(self, holds: Callable[[int], Expr]) -> Expr:
        result = const(True, BOOL)
        for number, loop in enumerate(self.layer.loops):
            if loop.reduces:
                result = result & holds(number)
        return result

    def area(self, tile: Tile | None) -> Expr:
        """A pointer to `call.partial` or `call.scratch`, whose layout is the kernel's own business."""
        return pointer(Memory.L1, tile.address(TILE) if tile else const(0))

    def can_pack(self, operand: int) -> bool:
        """Whether this factor of a reduction is a constant in disjoint tiles, each exactly what one call uses."""
        found, tile = self.operands[operand], self.tiles[operand]
        term = self.layer.term if isinstance(self.layer, Nest) else None
        if term is None or all(leaf.value != operand for leaf in term.find("input")):
            return False
        if not (found.buffer.is_constant and found.view.covers_buffer and tile.strides is None):
            return False
        for access, span in zip(found.accesses, tile.box):
            if access.plain_loop is None or self.call.ranges[access.plain_loop] != span:
                return False
            moves = [factor for _, factor in span.terms]
            if moves and moves != [span.last - span.first + 1]:
                return False
        return True

    # The kernel's side.

    def parameter(self, name: str, value: Expr | int, dtype: DType | None = None) -> Expr:
        """A variable of the kernel that gets `value` at each call: by default a pointer or a word."""
        argument = value if isinstance(value, Expr) else const(value)
        if name not in self._parameters:
            dtype = POINTER if argument.op == "pointer" else dtype or self.word
            self._parameters[name] = variable(name, dtype), argument
        assert self._parameters[name][1] is argument, name
        return self._parameters[name][0]

    def operand_name(self, operand: int) -> str:
        return f"in{operand}" if operand < self.output else f"out{operand - self.output}"

    def base(self, operand: int) -> Expr:
        return self.parameter(self.operand_name(operand), self.origin(operand))

    def loop_step(self, operand: int, loop: int) -> Expr:
        """`step` inside the kernel: a constant if the loop moves at most the operand's dense last axis."""
        accesses, step = self.operands[operand].accesses, self.step(operand, loop)
        outer = any(access.is_affine and access.coefficient(loop) for access in accesses[:-1])
        if step.equals(0) or (not outer and self.stride(operand, -1).equals(self.tiles[operand].itemsize)):
            return step.cast(self.word)
        return self.parameter(f"{self.operand_name(operand)}_step{loop}", step)

    def offset(self, operand: int, index: Sequence[Expr]) -> Expr:
        """The bytes from `base` at `index`, which counts from the call's first iteration and may omit inner loops."""
        return sum((place * self.loop_step(operand, loop) for loop, place in enumerate(index)), const(0, self.word))

    def with_parameters(self, expr: Expr) -> Expr:
        """`expr` with the numbers that differ from layer to layer (scales, zero points, shifts) as parameters."""

        def rule(part: Expr) -> Expr | None:
            if part.op not in ("add", "sub", "mul", "shr") and not (part.op == "div" and is_float(part.dtype)):
                return None
            return part.with_args(tuple(self._literal(x, part.op) if x.is_constant else x for x in part.args))

        return expr.rewrite(rule)

    def _literal(self, value: Expr, op: str) -> Expr:
        if (value, op) not in self._literals:
            self._literals[value, op] = self.parameter(f"number{len(self._literals)}", value, value.dtype)
        return self._literals[value, op]

    @property
    def arguments(self) -> tuple[Expr, ...]:
        return tuple(argument for _, argument in self._parameters.values())

    def kernel(self, body: Block) -> Kernel:
        pairs = self._parameters.values()
        pointers = frozenset(name for name, argument in pairs if argument.op == "pointer")
        return Kernel(tuple(name for name, _ in pairs), body, pointers)
