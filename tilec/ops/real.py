"""Float arithmetic that several families of operators share."""

from collections.abc import Sequence
from math import prod

from tilec.frontend.builder import current
from tilec.frontend.primitives import reduce
from tilec.frontend.tensor import Tensor
from tilec.ir.arithmetic import sqrt
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float
from tilec.ir.errors import ModelError


def stands_for_floats(x: Tensor) -> bool:
    """Whether it is data of an integer graph, and not part of some shape arithmetic."""
    return current().types.stands_for_float(x.dtype) and not x.is_constant and x.dtype != INT64


def as_real(x: Tensor) -> Tensor:
    """For an operator that would round or wrap on the integers of an integer graph. Its file declares floats."""
    return x.cast(FLOAT32) if stands_for_floats(x) else x


def widened(x: Tensor) -> Tensor:
    """As float32 or float64, so that intermediate results keep their precision."""
    return x if x.dtype in (FLOAT32, FLOAT64) else x.retyped(FLOAT32)


def narrowed(y: Tensor, like: Tensor) -> Tensor:
    """Undoes `widened`. The integers of an integer graph stay floats."""
    return y.retyped(like.dtype) if is_float(like.dtype) and y.dtype != like.dtype else y


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(x, "add", axes) / max(prod(x.shape[axis] for axis in axes), 1)


def power(x: Tensor, p: int) -> Tensor:
    """`|x|` to the `p`."""
    if p < 1:
        raise ModelError(f"p is {p}; make it at least 1")
    if p == 2:
        return x * x
    return abs(x) if p == 1 else abs(x) ** p


def root(x: Tensor, p: int) -> Tensor:
    if p == 2:
        return sqrt(x)
    return x if p == 1 else x ** (1 / p)
