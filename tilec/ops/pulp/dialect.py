"""How the dialect's operators are declared, and the integer arithmetic that they share."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

import onnx

from tilec.frontend.builder import current
from tilec.frontend.registry import ANY_DOMAIN, Lowering, NodeInfo, op
from tilec.frontend.tensor import Tensor
from tilec.frontend.type_rules import ExactIntegers, as_integer
from tilec.ir.arithmetic import clamp, sqrt
from tilec.ir.dtypes import FLOAT32, INT32, INT64, narrowest
from tilec.ir.errors import ModelError

UNVERIFIED = "unverified against upstream"

# Tells an operator from a namesake, by the names of a node's attributes and the number of its inputs.
Selector = Callable[[Collection[str], int], bool]
_INTEGER_OPERATORS: dict[str, Selector | None] = {}


def dialect(
    name: str, when: Callable[[NodeInfo], bool] | None = None, limits: str = ""
) -> Callable[[Lowering], Lowering]:
    """Files put these operators in any domain."""
    return op(name, domain=ANY_DOMAIN, when=when, limits=limits)


def marks_integer_graph(name: str, where: Selector | None) -> None:
    _INTEGER_OPERATORS[name] = where


def integer_operator(name: str, *, where: Selector | None = None, limits: str = "") -> Callable[[Lowering], Lowering]:
    """As `dialect`, for one that makes its graph an integer graph. Its constants arrive as integers."""
    marks_integer_graph(name, where)

    def register(function: Lowering) -> Lowering:
        @wraps(function)
        def on_integers(*inputs: Tensor | None, **attributes: Any) -> Any:
            return function(*(None if x is None else _narrowed(x) for x in inputs), **attributes)

        dialect(name, where and (lambda node: where(node.attributes, node.input_count)), limits)(on_integers)
        return function

    return register


def _narrowed(x: Tensor) -> Tensor:
    """A constant's declared type says nothing here, and int64 would spread through the arithmetic."""
    x = as_integer(x)
    return x.cast(narrowest(*x.bounds)) if x.is_constant and x.size else x


def is_integer_node(node: onnx.NodeProto) -> bool:
    where = _INTEGER_OPERATORS.get(node.op_type)
    names = {attribute.name for attribute in node.attribute}
    return node.op_type in _INTEGER_OPERATORS and (where is None or where(names, len(node.input)))


def in_integer_graph() -> bool:
    return isinstance(current().types, ExactIntegers)


def read_loosely(node: NodeInfo, why: str) -> None:
    current().notice(f"{node.op_type} is not valid ONNX here, as {why}; it is read as in the PULP dialect")


def levels_of(n_levels: int | None, n_levels_out: int | None) -> int:
    """The two names are one attribute."""
    given = [count for count in (n_levels, n_levels_out) if count is not None]
    if len(given) != 1 or not 2 <= given[0] <= 2**32:
        raise ModelError(f"n_levels and n_levels_out give {given}; set exactly one of them, from 2 to 2^32")
    return given[0]


def log2_of(name: str, divisor: int) -> int:
    if not 1 <= divisor <= 2**31 or divisor.bit_count() != 1:
        raise ModelError(f"{name} is {divisor}; make it a power of two up to 2^31")
    return divisor.bit_length() - 1


def saturate(x: Tensor, levels: int, signed: bool) -> Tensor:
    """Stored, so that no wider copy of it ever is."""
    low = -(levels // 2) if signed else 0
    return clamp(x, low, low + levels - 1).stored()


def magnitude(x: Tensor) -> int:
    return max(map(abs, x.bounds))


def holding(x: Tensor, size: int) -> Tensor:
    """`x` as int32 or, if a result of that `size` needs it, as int64."""
    return x.cast(INT64 if narrowest(-size, size) == INT64 else INT32)


def within(x: Tensor, low: int, high: int) -> Tensor:
    """An int32 that is known to lie in a range, which lets it be stored narrowly."""
    return clamp(x.cast(INT32), low, high)


def isqrt(x: Tensor) -> Tensor:
    """Float32's root is off by one at most."""
    x = x.stored()
    root = sqrt(x.cast(FLOAT32)).cast(INT32)
    return root - (root * root > x).cast(INT32) + (root * root + 2 * root < x).cast(INT32)
