"""Arithmetic, comparisons and logic on broadcast operands."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, common, constant, elementwise
from tilec.ir.arithmetic import equal, maximum, minimum, not_equal, remainder, sqrt, where
from tilec.ir.dtypes import BOOL, FLOAT64, INT32, highest, is_float, is_text
from tilec.ir.expr import Expr, const
from tilec.ops import count_rules
from tilec.ops.real import as_real, stands_for_floats

_MAX_MULTIPLIED_POWER = 4
_EXPONENT_BITS = 6  # Any base but 0, 1 and -1 overflows 64 bits beyond that.


def _unary(scalar_op: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(scalar_op, x)


def _rounding(scalar_op: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(scalar_op, x) if is_float(x.dtype) else x


def _binary(scalar_op: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: a.apply(scalar_op, a, b)


for _name in ("Abs", "Neg", "Not", "Sqrt", "Exp", "Log", "Tanh"):
    op(_name, counts=count_rules.elementwise)(_unary(_name.lower()))
for _name in ("Expm1", "Log1p", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"):
    op(_name)(_unary(_name.lower()))
for _name, _scalar_op in {"Floor": "floor", "Ceil": "ceil", "Round": "rint"}.items():
    op(_name, counts=count_rules.elementwise)(_rounding(_scalar_op))
for _name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor"):
    op(_name, counts=count_rules.elementwise)(_binary(_name.lower()))
for _name in ("And", "Or", "Xor"):
    op(f"Bitwise{_name}")(_binary(_name.lower()))
op("BitwiseNot")(_unary("not"))
op("Less", counts=count_rules.elementwise)(_binary("lt"))
op("LessOrEqual", counts=count_rules.elementwise)(_binary("le"))


@op("Greater", counts=count_rules.elementwise)
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@op("GreaterOrEqual", counts=count_rules.elementwise)
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@op("Equal", counts=count_rules.elementwise)
def equal_(a: Tensor, b: Tensor) -> Tensor:
    return constant(a.value == b.value, BOOL) if is_text(a.dtype) else equal(a, b)


@op("Where", counts=count_rules.elementwise)
def where_(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if is_text(x.dtype):
        return constant(condition.value.astype(int).choose([y.value, x.value]), x.dtype)
    return where(condition, x, y)


@op("Reciprocal", counts=count_rules.elementwise)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / as_real(x)


@op("Erf")
def erf_(x: Tensor) -> Tensor:
    x = as_real(x)
    return x.apply("erf", x) if is_float(x.dtype) else erf_(x.cast(FLOAT64)).cast(x.dtype)


@op("Sign")
def sign(x: Tensor) -> Tensor:
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


@op("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return not_equal(x, x)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    infinity = float("inf")
    return elementwise(
        lambda v: (equal(v, infinity) & detect_positive) | (equal(v, -infinity) & detect_negative), as_real(x)
    )


@op("Mod", counts=count_rules.elementwise)
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    if fmod:
        return remainder(a, b)
    rest = a % b
    # A zero, too, takes the divisor's sign.
    return where(equal(rest, 0), where(b < 0, -0.0, b.apply("abs", rest)), rest) if is_float(rest.dtype) else rest


@op("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    x, amount = common(x, amount)
    width = 8 * x.dtype.itemsize
    within = (amount >= 0) & (amount < width)
    if direction == "LEFT":
        return where(within, x << amount, 0)
    return where(within, x >> amount, x >> (width - 1) if x.dtype.kind == "i" else 0)


@op("Pow", counts=count_rules.elementwise)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.item() if exponent.is_constant and exponent.size == 1 and exponent.rank <= x.rank else None
    if known is not None and known in range(1, _MAX_MULTIPLIED_POWER + 1):
        overflows = stands_for_floats(x) and max(map(abs, x.bounds)) ** int(known) > highest(INT32)
        return reduce(Tensor.__mul__, [as_real(x) if overflows else x] * int(known))
    x = as_real(x)
    if known == 0.5 and is_float(x.dtype):
        return sqrt(x)
    if is_float(x.dtype):
        return elementwise(lambda base, n: base ** n.cast(base.dtype), x, exponent, dtype=x.dtype)
    if is_float(exponent.dtype):
        return (x.cast(FLOAT64) ** exponent.cast(FLOAT64)).cast(x.dtype)
    return elementwise(_integer_power, x, exponent)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    size, limit = abs(exponent), 1 << _EXPONENT_BITS
    size = where(size < limit, size, (size & 1) + (limit - 2))
    result, square = const(1, base.dtype), base
    for bit in range(_EXPONENT_BITS):
        result, square = where(not_equal(size & (1 << bit), 0), result * square, result), square * square
    return where((exponent < 0) & not_equal(abs(base), 1), 0, result)


def _extreme(choose: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """A NaN on either side wins."""
    if a.is_constant:
        a, b = b, a
    if not is_float(b.dtype) or (b.is_constant and not is_nan(b).value.any()):
        return choose(a, b)
    return where(is_nan(b), b, choose(a, b))


@op("Max", counts=count_rules.elementwise)
def max_(first: Tensor, *rest: Tensor) -> Tensor:
    return reduce(lambda a, b: _extreme(maximum, a, b), rest, first)


@op("Min", counts=count_rules.elementwise)
def min_(first: Tensor, *rest: Tensor) -> Tensor:
    return reduce(lambda a, b: _extreme(minimum, a, b), rest, first)


@op("Sum", counts=count_rules.elementwise)
def sum_(first: Tensor, *rest: Tensor) -> Tensor:
    return sum(rest, first)


@op("Mean", counts=count_rules.elementwise)
def mean(first: Tensor, *rest: Tensor) -> Tensor:
    return as_real(sum(rest, first)) / (1 + len(rest))
