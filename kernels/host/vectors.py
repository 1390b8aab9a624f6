"""What host kernels have beyond the shared IR: vectors, stack arrays and calls. `llvm_text` prints them.

A vector load reads all its lanes, even past the end of a tile, so every arena and stack array has `SLACK_BYTES` after
it. A store can be limited to the lanes in use. Wherever a pointer is expected, an `address` will do.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tilec.ir.dtypes import BOOL, INT32, INT64, DType
from tilec.ir.expr import Expr, as_expr, const, variable
from tilec.ir.statements import Code
from tilec.kernels.site import POINTER, Kernel

SLACK_BYTES = 512
# What every compiled kernel is called with. The first is the address of its parameters.
ARGUMENTS, CORE, CORES = (variable(name, INT64) for name in ("arguments", "core", "cores"))


class Helper(Hashable, Protocol):
    """Describes a kernel that other kernels call. It is compiled once for all of them."""

    def kernel(self) -> Kernel: ...


@dataclass(frozen=True)
class _PlainHelper:
    write: Callable[[Code], None]

    def kernel(self) -> Kernel:
        self.write(code := Code())
        return Kernel((), code.block, frozenset())


def plain_helper(write: Callable[[Code], None]) -> Helper:
    """One that reads its own `ARGUMENTS`."""
    return _PlainHelper(write)


def word(base: Expr, number: Expr | int) -> Expr:
    return vector_at(base, 8 * number, INT64, 1)


def vector_at(base: Expr, offset: Expr | int, dtype: DType, lanes: int, count: Expr | None = None) -> Expr:
    """Consecutive elements. As the target of an assignment it stores only the first `count`, which is positive."""
    limit = () if count is None or lanes == 1 else (count,)
    return Expr("load", dtype, (base, as_expr(offset, INT64), *limit), lanes=lanes)


def repeated(base: Expr, offset: Expr, dtype: DType, count: int, lanes: int) -> Expr:
    """`count` consecutive elements, over and over."""
    return Expr("repeated", dtype, (base, offset), count, lanes)


def gather(base: Expr, offsets: Expr, wanted: Expr, dtype: DType) -> Expr:
    """One element per lane of `offsets`, which are int32. A lane that is not `wanted` reads nothing."""
    return Expr("gather", dtype, (base, offsets, wanted), lanes=max(offsets.lanes, wanted.lanes))


def lane_numbers(lanes: int) -> Expr:
    return Expr("lane_numbers", INT32, lanes=lanes) if lanes > 1 else const(0)


def shuffle(vector: Expr, picks: Iterable[int]) -> Expr:
    picks = tuple(picks)
    return Expr("shuffle", vector.dtype, (vector,), picks, len(picks))


def interleave(vectors: Sequence[Expr]) -> Expr:
    """The first lane of each of up to four vectors, then the second, and so on."""
    return Expr("interleave", vectors[0].dtype, tuple(vectors), lanes=sum(vector.lanes for vector in vectors))


def reinterpret(vector: Expr, dtype: DType) -> Expr:
    """The same bytes, as more or fewer lanes."""
    return Expr("reinterpret", dtype, (vector,), lanes=vector.lanes * vector.dtype.itemsize // dtype.itemsize)


def across_lanes(op: str, vector: Expr) -> Expr:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = Expr.apply(op, shuffle(vector, range(half)), shuffle(vector, range(half, 2 * half)))
    return vector


def all_lanes(condition: Expr) -> Expr:
    return Expr("all", BOOL, (condition,)) if condition.lanes > 1 else condition


def multiply_add(total: Expr, a: Expr, b: Expr) -> Expr:
    """`total + a * b`, fused where that is faster."""
    if total.dtype.kind != "f":
        return total + a * b
    return Expr("fmuladd", total.dtype, (a, b, total), lanes=total.lanes)


def add_quad_products(total: Expr, unsigned: Expr, signed: Expr) -> Expr:
    """As `add_pair_products`, with four bytes in each lane. Only VNNI has it."""
    return Expr("quad_products", INT32, (total, unsigned, signed), lanes=total.lanes)


def add_pair_products(total: Expr, a: Expr, b: Expr) -> Expr:
    """Each int32 lane of `a` and `b` holds two int16. Adds both of their products to that lane of `total`, exactly."""
    return Expr("pair_products", INT32, (total, a, b), lanes=total.lanes)


def stack_array(name: str, size: int) -> Expr:
    return Expr("stack", POINTER, value=(name, size + SLACK_BYTES))


def address(base: Expr, offset: Expr | int = 0) -> Expr:
    return Expr("address", INT64, (base,)) + offset


def helper_address(helper: Helper) -> Expr:
    """An argument that the executor replaces with the address of the compiled helper."""
    return Expr("helper", INT64, value=helper)


def table_address(content: bytes) -> Expr:
    """An argument that the executor replaces with the address of these bytes."""
    return Expr("table", INT64, value=content)


def call_at(function: Expr, arguments: Expr, core: Expr | int, cores: Expr | int) -> Expr:
    return Expr("call_at", INT64, (function, arguments, as_expr(core, INT64), as_expr(cores, INT64)))


def leave(code: Code, result: Expr | int) -> None:
    code.variable(Expr("leave", INT64, (as_expr(result, INT64).cast(INT64),)))


def atomic(code: Code, op: str, target: Expr, value: Expr | int) -> Expr:
    """Changes a `word`, and gives its old value."""
    return code.variable(Expr("atomic", INT64, (*target.args, as_expr(value, INT64)), op))


def atomic_read(source: Expr) -> Expr:
    return Expr("atomic_read", INT64, source.args)


def call(code: Code, function: Expr, arguments: Sequence[Expr]) -> None:
    code.variable(Expr("call", INT64, (function, *arguments)))


def words(*names: str) -> tuple[Expr, ...]:
    """Parameters for a helper."""
    return tuple(variable(name, INT64) for name in names)
