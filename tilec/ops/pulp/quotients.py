"""Requantisations that NEMO and QuantLab spell with standard operators. In an integer graph they become exact.

    Conv            Affine(total, and the values that it can reach)
    Mul, Add, Cast  Affine(the same, with a multiplier and an offset)
    Div             Quotient(that, over a divisor)
    Floor           RoundedQuotient
    Clip            the bytes, in the cheapest arithmetic that no input can overflow

Each is also the ordinary result of its operator, which any other user gets.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from tilec.frontend.quantized import Derived
from tilec.frontend.reach import Reach
from tilec.frontend.registry import NodeCall, integer_form
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.frontend.type_rules import is_whole
from tilec.ir.arithmetic import clamp
from tilec.ir.dtypes import FLOAT32, INT32, INT64, Array, is_float, is_integer, narrowest
from tilec.ir.expr import Expr, as_expr
from tilec.ir.requantization import IntegerShift, saturated
from tilec.ops.conv import per_channel
from tilec.ops.matmul import oriented
from tilec.ops.pulp.dialect import in_integer_graph
from tilec.ops.real import stands_for_floats

_UINT32 = np.dtype(np.uint32)
_MAX_MAGNITUDE = 2.0**61
_MAX_LEVEL = 2**24  # Floats count exactly up to here.


@dataclass(frozen=True)
class Line:
    """`total * multiplier + offset`, with constants that broadcast to the total."""

    total: Tensor
    total_reach: Reach
    multiplier: Array
    offset: Array

    @staticmethod
    def of(total: Tensor, reach: Reach | None = None) -> Line:
        return Line(total, reach or Reach.of(total), np.array(1, INT64), np.array(0, INT64))

    @property
    def reach(self) -> Reach:
        ends = [end * self.multiplier + self.offset for end in (self.total_reach.low, self.total_reach.high)]
        return Reach(np.minimum(*ends), np.maximum(*ends))

    def then(self, factor: Array | int, addend: Array | int) -> Line | None:
        """`self * factor + addend`, or None if that might pass 64 bits."""
        parts = (self.reach.low, self.reach.high, self.multiplier, self.offset)
        largest = max(float(np.abs(part).max()) for part in parts)
        if largest * float(np.abs(factor).max()) + float(np.abs(addend).max()) > _MAX_MAGNITUDE:
            return None
        return replace(self, multiplier=self.multiplier * factor, offset=self.offset * factor + addend)

    def value(self) -> Tensor:
        def item(total: Expr, multiplier: Expr, offset: Expr) -> Expr:
            return total.cast(dtype) * multiplier + offset

        dtype = self.reach.accumulator
        return elementwise(item, self.total, *(constant(x.astype(dtype)) for x in (self.multiplier, self.offset)))

    def floored(self, divisor: int) -> Tensor:
        value = self.value()
        return value >> divisor.bit_length() - 1 if divisor.bit_count() == 1 else value // divisor

    def levels(self, divisor: int, low: int, high: int) -> Tensor:
        """`clamp(self // divisor, low, high)`."""
        if divisor.bit_count() == 1 and self.reach.fits(INT32):
            operands = (self.multiplier, self.offset, np.array(divisor.bit_length() - 1))
            return elementwise(IntegerShift(low, high), self.total.cast(INT32), *map(_words, operands))
        takes_every_level = (np.abs(self.multiplier) <= divisor).all()
        if takes_every_level and (high - low + 1) * divisor <= 2**32 and self.total_reach.fits(INT32):
            return self._levels_of_clamped_total(divisor, low, high)
        return clamp(self.floored(divisor), low, high).cast(INT32)

    def _levels_of_clamped_total(self, divisor: int, low: int, high: int) -> Tensor:
        """Totals that saturate are clamped first. What is left, less `low * divisor`, fits 32 unsigned bits."""
        top = (high - low + 1) * divisor - 1
        slope, offset = np.broadcast_arrays(self.multiplier, self.offset - low * divisor)
        size = np.maximum(np.abs(slope), 1)
        first, last = -(offset // size), (top - offset) // size
        first, last = np.where(slope < 0, -last, first), np.where(slope < 0, -first, last)
        # A channel may never leave one level, and then needs no total.
        is_flat = (slope == 0) | (first > self.total_reach.high) | (last < self.total_reach.low)
        offset = np.where(is_flat, np.clip(self.total_reach.low * slope + offset, 0, top), offset)
        first, last = (np.clip(end, -(2**31), 2**31 - 1) for end in (first, last))

        def level(total: Expr, first: Expr, last: Expr, slope: Expr, offset: Expr) -> Expr:
            rest = (clamp(total, first, last) * slope + offset).cast(_UINT32)
            return (_unsigned_quotient(rest, divisor, high - low).cast(INT32) + low).cast(narrowest(low, high))

        operands = (first, last, np.where(is_flat, 0, slope), offset)
        return elementwise(level, self.total.cast(INT32), *map(_words, operands))


def _words(values: Array) -> Tensor:
    """The low 32 bits, which are all that a wrapping sum needs."""
    return constant(values.astype(INT32))


def _unsigned_quotient(x: Expr, divisor: int, most: int) -> Expr:
    """For a quotient of at most `most`. NEMO divides by one less than a power of two, which takes two shifts."""
    bits = divisor.bit_length()
    if divisor.bit_count() == 1:
        return x >> bits - 1
    if divisor.bit_count() == bits and most <= divisor and (most + 1) << bits <= 2**32:
        return (x + (x >> bits) + 1) >> bits
    return x / divisor


class Affine(Derived):
    def __init__(self, result: Tensor, line: Line) -> None:
        super().__init__(result)
        self.line = line


class Quotient(Derived):
    def __init__(self, result: Tensor, line: Line, divisor: int) -> None:
        super().__init__(result)
        self.line, self.divisor = line, divisor


class RoundedQuotient(Derived):
    """Rounded down or, if it `truncates`, toward zero."""

    def __init__(self, result: Tensor, line: Line, divisor: int, truncates: bool) -> None:
        super().__init__(result)
        self.line, self.divisor, self.truncates = line, divisor, truncates


def _line_of(x: Tensor) -> Line | None:
    if isinstance(x, Affine):
        return x.line
    return Line.of(x) if stands_for_floats(x) and x.size else None


def _whole_constant(x: Tensor) -> Array | None:
    return x.value.astype(INT64) if x.is_constant and x.size and is_whole(x) else None


def _summed(y: Tensor, reach: Reach) -> Tensor:
    """A sum that may itself wrap keeps the wide bounds of its type."""
    return Affine(y, Line.of(y, reach)) if is_integer(y.dtype) and reach.fits(INT32) else y


@integer_form("Conv")
def conv(call: NodeCall, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor | None:
    known = all(_whole_constant(part) is not None for part in (w, bias) if part is not None)
    if not (stands_for_floats(x) and known):
        return None
    y: Tensor = call.standard(x, w, bias)
    reach = (Reach.of(w) * Reach.of(x).overall()).summed(w.shape, range(1, w.rank)).reshape((-1, *[1] * (w.rank - 2)))
    return _summed(y, reach if bias is None else reach + Reach.of(per_channel(bias, y)))


@integer_form("MatMul", "Gemm")
def matrix_product(call: NodeCall, x: Tensor, w: Tensor, *bias: Tensor | None) -> Tensor | None:
    addends = [part for part in bias if part is not None]
    known = all(_whole_constant(part) is not None for part in (w, *addends))
    is_scaled = any(call.keywords.get(name, 1) != 1 for name in ("alpha", "beta"))
    if not (stands_for_floats(x) and known and w.rank == 2) or is_scaled:
        return None
    y: Tensor = call.standard(x, w, *bias)
    columns = oriented(w, call.keywords.get("transB", False))
    reach = (Reach.of(columns) * Reach.of(x).overall()).summed(columns.shape, [0]).reshape((-1,))
    return _summed(y, sum(map(Reach.of, addends), reach))


@integer_form("Mul", "Add")
def with_constant(call: NodeCall, a: Tensor, b: Tensor) -> Tensor | None:
    x, other = (b, a) if a.is_constant else (a, b)
    if (line := _line_of(x)) is None or (values := _whole_constant(other)) is None:
        return None
    y: Tensor = call.standard(a, b)
    line = line.then(values, 0) if call.node.op_type == "Mul" else line.then(1, values)
    return Affine(y, line) if line and y.shape == x.shape else y


@integer_form("Cast")
def cast(call: NodeCall, x: Tensor) -> Tensor | None:
    if not isinstance(x, Affine | RoundedQuotient):
        return None
    y: Tensor = call.standard(x)
    if y.dtype not in (INT64, FLOAT32):
        return y
    if isinstance(x, RoundedQuotient):
        return RoundedQuotient(y, x.line, x.divisor, x.truncates)
    return Affine(x.line.value().cast(INT64) if y.dtype == INT64 else y, x.line)


def quotient(result: Tensor, x: Tensor, divisor: Tensor) -> Tensor:
    """`result`, which is `x / divisor`, remembering that where it is a part of a requantisation."""
    line, values = _line_of(x), _whole_constant(divisor)
    if line is None or values is None or values.size > 1 or result.shape != x.shape or not 0 < values.item() < 2**31:
        return result
    if is_float(result.dtype):
        return Quotient(result, line, values.item())
    return RoundedQuotient(result, line, values.item(), truncates=True)


@integer_form("Div")
def division(call: NodeCall, a: Tensor, b: Tensor) -> Tensor | None:
    """The file declares floats unless it casts, and the dialect has operators of its own for integer quotients."""
    if stands_for_floats(a) or stands_for_floats(b):
        return quotient(a.cast(FLOAT32) / b.cast(FLOAT32), a, b)
    return quotient(call.standard(a, b), a, b) if isinstance(a, Affine) else None


@integer_form("Floor")
def floor(call: NodeCall, x: Tensor) -> Tensor | None:
    if not isinstance(x, Quotient):
        return None
    reach, y = x.line.reach, x.line.floored(x.divisor)
    fits = Reach(reach.low // x.divisor, reach.high // x.divisor).fits(INT32)
    return RoundedQuotient(y.cast(INT32 if fits else FLOAT32), x.line, x.divisor, truncates=False)


@integer_form("Clip")
def clip(call: NodeCall, x: Tensor, *limits: Tensor | None) -> Tensor | None:
    is_rounded = isinstance(x, RoundedQuotient) or (x.expr.op == "floor" and x.dtype == FLOAT32)
    if not (in_integer_graph() and is_rounded and all(limit is None or limit.is_constant for limit in limits)):
        return None
    ends = [None if limit is None else limit.cast(FLOAT32) for limit in limits]
    least, greatest = call.standard(constant([-inf, inf], FLOAT32), *ends).value.tolist()
    if not all(abs(end) < _MAX_LEVEL and end.is_integer() for end in (least, greatest)):
        return None
    low, high = int(least), int(greatest)
    if not isinstance(x, RoundedQuotient):  # Real numbers came before, as from an AveragePool.
        return elementwise(lambda value: saturated(value, as_expr(0), low, high).cast(narrowest(low, high)), x).stored()
    if x.truncates and low < 0:
        return clamp(x, low, high).cast(INT32).cast(narrowest(low, high)).stored()
    return x.line.levels(x.divisor, low, high).stored()
