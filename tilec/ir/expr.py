"""Typed scalar expressions: the bodies of primitives, the insides of kernels and the addresses of a schedule.

Equal expressions are one object, so `is` compares them and shared parts are computed once.
An `op` that `scalar_ops` does not define is a leaf or a memory access, with its details in `value`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import lru_cache
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tilec.ir import scalar_ops
from tilec.ir.arithmetic import Arithmetic
from tilec.ir.dtypes import BOOL, FLOAT32, INT32, Array, DType, is_float, is_integer, is_storage_only, value_range
from tilec.ir.errors import ModelError

NAMED_FORM = "form"  # Its `value` has a `meaning`, which gives it in scalar operations.
_INTERNED: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_INTERNING = RLock()  # Plans may be made in several threads.


class Expr(Arithmetic):
    __slots__ = ("__weakref__", "args", "dtype", "lanes", "op", "value")

    op: str
    args: tuple[Expr, ...]
    value: Any
    lanes: int  # Above 1 only inside host kernels. Scalar operands of a vector operation are broadcast.

    def __new__(cls, op: str, dtype: DType, args: tuple[Expr, ...] = (), value: Any = None, lanes: int = 1) -> Expr:
        # Keyed by text so that 0.0 and -0.0 differ and NaN equals itself.
        key = (op, dtype, args, repr(value) if op == "const" else value, lanes)
        found = _INTERNED.get(key)
        if found is None:
            found = super().__new__(cls)
            found.op, found.dtype, found.args, found.value, found.lanes = op, dtype, args, value, lanes
            with _INTERNING:
                found = _INTERNED.setdefault(key, found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, self.dtype, self.args, self.value, self.lanes)

    def __repr__(self) -> str:
        details = [] if self.value is None else [repr(self.value)]
        return f"{self.op}<{self.dtype}>({', '.join(details + [repr(arg) for arg in self.args])})"

    @property
    def is_constant(self) -> bool:
        return self.op == "const"

    def equals(self, number: float) -> bool:
        """Whether this is known, at compile time, to be `number`."""
        return self.op == "const" and self.value == number

    @classmethod
    def apply(cls, op: str, *operands: Any) -> Expr:
        values = operands[1:] if op == "where" else operands
        dtype = next((value.dtype for value in values if isinstance(value, Expr)), None) or literal_type(*values)
        args = tuple(value if isinstance(value, Expr) else const(value, dtype) for value in values)
        _check_types(op, args)
        if op == "where":
            args = (operands[0].cast(BOOL), *args)
        return _simplified(op, BOOL if op in scalar_ops.COMPARISONS else dtype, args)

    def cast(self, dtype: DType) -> Expr:
        if dtype == self.dtype:
            return self
        if self.op == "cast" and _is_lossless(self.args[0].dtype, self.dtype):
            source = self.args[0]
            if dtype == source.dtype or not (is_storage_only(source.dtype) or is_storage_only(dtype)):
                return source.cast(dtype)
        return _simplified("cast", dtype, (self,))

    def bitcast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else _simplified("bitcast", dtype, (self,))

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        if args == self.args:
            return self
        if self.op == "cast":
            return args[0].cast(self.dtype)
        if self.op in scalar_ops.MEANINGS or self.op == "bitcast":
            return _simplified(self.op, self.dtype, args)
        return Expr(self.op, self.dtype, args, self.value, self.lanes)

    def walk(self) -> Iterator[Expr]:
        """Every distinct part, operands before their users."""
        seen: set[Expr] = set()
        stack = [(self, False)]
        while stack:
            part, expanded = stack.pop()
            if expanded:
                yield part
            elif part not in seen:
                seen.add(part)
                if part.args:
                    stack += [(part, True), *[(arg, False) for arg in part.args[::-1]]]
                else:
                    yield part

    def find(self, op: str) -> list[Expr]:
        return [part for part in self.walk() if part.op == op]

    def rewrite(self, rule: Callable[[Expr], Expr | None]) -> Expr:
        """Rebuild from the leaves up, replacing each part for which `rule` gives an answer."""
        done: dict[Expr, Expr] = {}
        for part in self.walk():
            rebuilt = part.with_args(tuple([done[arg] for arg in part.args])) if part.args else part
            # A part that simplifies to one of its operands has been through the rule already.
            replacement = rule(rebuilt) if rebuilt.op == part.op else None
            done[part] = rebuilt if replacement is None else replacement
        return done[self]

    def substitute(self, replacements: Mapping[Expr, Expr]) -> Expr:
        return self.rewrite(replacements.get)

    def spelled_out(self) -> Expr:
        """With each named form replaced by what it stands for."""
        return self.rewrite(lambda part: part.value.meaning(*part.args) if part.op == NAMED_FORM else None)

    def evaluate(self, leaf: Callable[[Expr, list[Array]], Any]) -> Array:
        """The value in NumPy. `leaf` supplies each part that is not a scalar operation, given its operands."""
        done: dict[Expr, Array] = {}
        for part in self.walk():
            operands = [done[arg] for arg in part.args]
            if part.op == "const":
                done[part] = np.asarray(part.value, part.dtype)
            elif part.op in scalar_ops.MEANINGS or part.op in scalar_ops.CONVERSIONS:
                done[part] = scalar_ops.compute(part.op, part.dtype, operands)
            elif part.op == NAMED_FORM:
                done[part] = _form_value(part, operands)
            else:
                done[part] = np.asarray(leaf(part, operands), part.dtype)
        return done[self]


def _form_value(form: Expr, operands: list[Array]) -> Array:
    meaning: Expr = form.value.meaning(*(variable(number, arg.dtype) for number, arg in enumerate(form.args)))
    return meaning.evaluate(lambda part, _: operands[part.value])


def literal_type(*numbers: Any) -> DType:
    """The type of plain numbers that meet no typed operand."""
    if any(isinstance(number, float | np.floating) for number in numbers):
        return FLOAT32
    return BOOL if all(isinstance(number, bool | np.bool_) for number in numbers) else INT32


def const(value: Any, dtype: DType = INT32) -> Expr:
    if not is_float(dtype):
        low, high = value_range(dtype)
        if not low <= value <= high or value != int(value):
            raise ModelError(f"the value {value} does not fit the type {dtype}; cast the operands to a wider type")
        return _whole_constant(int(value), dtype)
    with np.errstate(over="ignore"):
        return Expr("const", dtype, value=float(np.asarray(value).astype(dtype)))


@lru_cache(maxsize=4096)
def _whole_constant(value: int, dtype: DType) -> Expr:
    return Expr("const", dtype, value=bool(value) if dtype == BOOL else value)


@lru_cache(maxsize=1 << 14)
def _folded(op: str, dtype: DType, args: tuple[Expr, ...]) -> Expr:
    """Cached, as a schedule works out the same few strides and offsets many times."""
    return const(scalar_ops.compute(op, dtype, [np.asarray(arg.value, arg.dtype) for arg in args])[()], dtype)


def variable(name: Hashable, dtype: DType = INT32, lanes: int = 1) -> Expr:
    return Expr("var", dtype, value=name, lanes=lanes)


def as_expr(value: Any, dtype: DType = INT32) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


def _check_types(op: str, args: tuple[Expr, ...]) -> None:
    dtype = args[0].dtype
    if any(arg.dtype != dtype for arg in args):
        raise ModelError(f"operands have the types {' and '.join(str(arg.dtype) for arg in args)}; cast them to one")
    if (
        (op in scalar_ops.FLOAT_ONLY and not is_float(dtype))
        or (op in scalar_ops.BITWISE and is_float(dtype))
        or (op in scalar_ops.ARITHMETIC and dtype == BOOL)
    ):
        raise ModelError(f"'{op}' is not defined on {dtype}; cast the operand first")


def _is_lossless(source: DType, target: DType) -> bool:
    return bool(np.can_cast(source, target)) and not (source.itemsize == 8 and source != target)


def _simplified(op: str, dtype: DType, args: tuple[Expr, ...]) -> Expr:
    if all(arg.is_constant for arg in args):
        return _folded(op, dtype, args)
    first, last = args[0], args[-1]
    if op == "where" and (first.is_constant or args[1] is last):
        return args[1] if first.is_constant and first.value else last
    if op in ("add", "mul", "and", "or") and first.is_constant:
        return _simplified(op, dtype, (last, first))
    if (op in ("mul", "div") and last.equals(1)) or (op in ("min", "max") and first is last):
        return first
    if dtype == BOOL and op in ("and", "or") and last.is_constant:
        return first if last.value == (op == "and") else last
    if is_integer(dtype):
        if op in ("add", "sub", "shl", "shr", "or", "xor") and last.equals(0):
            return first
        if op in ("mul", "and") and last.equals(0):
            return last
        if op == "sub" and first is last:
            return const(0, dtype)
        if op == "add" and last.is_constant and first.op == "add" and first.args[1].is_constant:
            return first.args[0] + (first.args[1] + last)
    return Expr(op, dtype, args, lanes=max(arg.lanes for arg in args))
