"""Python's operators and the elementwise functions, written once for scalar expressions and for tensors.

`==` keeps its usual meaning, so that both can be dictionary keys: use `equal` and `not_equal`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeVar

from tilec.ir.dtypes import DType, is_float


class Arithmetic(ABC):
    __slots__ = ()
    __array_ufunc__ = None  # So that `array * tensor` reaches `__rmul__`.

    dtype: DType

    @classmethod
    @abstractmethod
    def apply(cls, op: str, *operands: Any) -> Self:
        """The operation `op` of `scalar_ops`. A Python number takes the type of the other operands."""

    def __add__(self, other: Any) -> Self:
        return self.apply("add", self, other)

    def __radd__(self, other: Any) -> Self:
        return self.apply("add", other, self)

    def __sub__(self, other: Any) -> Self:
        return self.apply("sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.apply("mul", self, other)

    def __rmul__(self, other: Any) -> Self:
        return self.apply("mul", other, self)

    def __truediv__(self, other: Any) -> Self:
        """On integers this rounds toward zero, as ONNX's Div does."""
        return self.apply("div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply("div", other, self)

    def __floordiv__(self, other: Any) -> Self:
        if is_float(self.dtype):
            return self.apply("floor", self / other)
        if isinstance(other, int) and other > 0 and other.bit_count() == 1:
            return self >> (other.bit_length() - 1)
        quotient = self / other
        return where(self._remainder_has_wrong_sign(other), quotient - 1, quotient)

    def __mod__(self, other: Any) -> Self:
        """Takes the divisor's sign, as in Python."""
        rest = remainder(self, other)
        return where(self._remainder_has_wrong_sign(other), rest + other, rest)

    def _remainder_has_wrong_sign(self, divisor: Any) -> Self:
        rest = remainder(self, divisor)
        if isinstance(divisor, int | float):
            return rest < 0 if divisor > 0 else rest > 0
        return self.apply("and", not_equal(rest, 0), (rest < 0) ^ (divisor < 0))

    def __pow__(self, other: Any) -> Self:
        return self.apply("pow", self, other)

    def __neg__(self) -> Self:
        return self.apply("neg", self)

    def __abs__(self) -> Self:
        return self.apply("abs", self)

    def __invert__(self) -> Self:
        return self.apply("not", self)

    def __and__(self, other: Any) -> Self:
        return self.apply("and", self, other)

    def __or__(self, other: Any) -> Self:
        return self.apply("or", self, other)

    def __xor__(self, other: Any) -> Self:
        return self.apply("xor", self, other)

    def __lshift__(self, other: Any) -> Self:
        return self.apply("shl", self, other)

    def __rlshift__(self, other: Any) -> Self:
        return self.apply("shl", other, self)

    def __rshift__(self, other: Any) -> Self:
        return self.apply("shr", self, other)

    def __rrshift__(self, other: Any) -> Self:
        return self.apply("shr", other, self)

    def __lt__(self, other: Any) -> Self:
        return self.apply("lt", self, other)

    def __le__(self, other: Any) -> Self:
        return self.apply("le", self, other)

    def __gt__(self, other: Any) -> Self:
        return self.apply("lt", other, self)

    def __ge__(self, other: Any) -> Self:
        return self.apply("le", other, self)

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use where(), & and |")


Value = TypeVar("Value", bound=Arithmetic)


def _unary(op: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(op, x)


def _binary(op: str) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.apply(op, a, b)


sqrt, exp, expm1, log, log1p = _unary("sqrt"), _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
floor, ceil, rint, trunc = _unary("floor"), _unary("ceil"), _unary("rint"), _unary("trunc")
sin, cos, tanh, erf, logistic = _unary("sin"), _unary("cos"), _unary("tanh"), _unary("erf"), _unary("sigmoid")
minimum, maximum, remainder = _binary("min"), _binary("max"), _binary("rem")
equal, not_equal, atan2 = _binary("eq"), _binary("ne"), _binary("atan2")
high_product = _binary("mulh")  # The upper half of the 64-bit product of two int32.


def where(condition: Value, if_true: Any, if_false: Any) -> Value:
    """Both sides are computed; only the choice depends on `condition`."""
    return condition.apply("where", condition, if_true, if_false)


def clamp(x: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(x, low), high)


def fma(a: Value, b: Any, c: Any) -> Value:
    """`a * b + c` with one rounding. The back ends never contract on their own, so that they round alike."""
    return a.apply("fma", a, b, c)
