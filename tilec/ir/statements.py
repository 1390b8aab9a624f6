"""Statements, for what an expression cannot say: the bodies of routines and of every kernel.

    code = Code()
    total = code.variable(0.0)
    with code.loop(n) as i:
        code.set(total, total + x[i])

An expression is evaluated where its statement stands; `code.variable` keeps a value for later.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tilec.ir.dtypes import DType
from tilec.ir.expr import Expr, as_expr, const, literal_type, variable


@dataclass(frozen=True)
class Assign:
    target: Expr  # A variable, or a part that reads memory.
    value: Expr


@dataclass(frozen=True)
class For:
    counter: Expr
    start: Expr
    stop: Expr
    step: Expr  # Positive.
    body: Block


@dataclass(frozen=True)
class While:
    condition: Expr
    body: Block


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Require:
    """Stop the kernel with an index error unless `condition` holds."""

    condition: Expr


Statement: TypeAlias = Assign | For | While | If | Require
Block: TypeAlias = tuple[Statement, ...]


class Code:
    """Collects statements. A `name` says what a variable holds, for those who read the generated code."""

    def __init__(self, prefix: str = "v") -> None:
        self._open: list[list[Statement]] = [[]]
        self._prefix = prefix
        self._variables = 0
        self.names: dict[Expr, str] = {}  # Several variables may have the same one.

    @property
    def block(self) -> Block:
        return tuple(self._open[0])

    def add(self, *statements: Statement) -> None:
        self._open[-1].extend(statements)

    def _fresh(self, dtype: DType, lanes: int, name: str) -> Expr:
        self._variables += 1
        fresh = variable(f"{self._prefix}{self._variables}", dtype, lanes)
        if name:
            self.names[fresh] = name
        return fresh

    def variable(self, value: Any, dtype: DType | None = None, lanes: int = 1, *, name: str = "") -> Expr:
        initial = as_expr(value, dtype or literal_type(value))
        target = self._fresh(initial.dtype, max(lanes, initial.lanes), name)
        self.set(target, initial)
        return target

    def let(self, value: Expr, *, name: str = "") -> Expr:
        """`value` as it is now, for reading only; constants stay constants."""
        return value if value.is_constant else self.variable(value, name=name)

    def set(self, target: Expr, value: Any) -> None:
        self.add(Assign(target, as_expr(value, target.dtype).cast(target.dtype)))

    def require(self, condition: Expr) -> None:
        if not condition.equals(True):
            self.add(Require(condition))

    @contextmanager
    def _nested(self, close: Callable[[Block], Statement]) -> Iterator[None]:
        self._open.append([])
        yield
        body = tuple(self._open.pop())
        self.add(close(body))

    @contextmanager
    def loop(self, stop: Any, *, start: Any = 0, step: Any = 1, name: str = "") -> Iterator[Expr]:
        """Count from `start` up to `stop`, which is evaluated once."""
        end = self.let(as_expr(stop), name=name and f"{name}_end")
        counter = self._fresh(end.dtype, 1, name)
        first, stride = as_expr(start, end.dtype), as_expr(step, end.dtype)
        with self._nested(lambda body: For(counter, first, end, stride, body)):
            yield counter

    @contextmanager
    def loops(self, stops: Sequence[Any], names: Sequence[str] = ()) -> Iterator[list[Expr]]:
        """One loop per stop, nested."""
        if not stops:
            yield []
        elif as_expr(stops[0]).equals(1):
            with self.loops(stops[1:], names[1:]) as inner:
                yield [const(0, as_expr(stops[0]).dtype), *inner]
        else:
            name = names[0] if names else ""
            with self.loop(stops[0], name=name) as outer, self.loops(stops[1:], names[1:]) as inner:
                yield [outer, *inner]

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        with self._nested(lambda body: While(condition, body)):
            yield

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._nested(lambda body: If(condition, body)):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just closed."""
        branch = self._open[-1].pop()
        assert isinstance(branch, If)
        with self._nested(lambda body: replace(branch, otherwise=body)):
            yield


def walk(block: Block) -> Iterator[Statement]:
    """Every statement of `block`, each before those inside it."""
    for statement in block:
        yield statement
        for field in vars(statement).values():
            if not isinstance(field, Expr):
                yield from walk(field)


def rewrite_block(block: Block, change: Callable[[Expr], Expr]) -> Block:
    def changed(field: Any) -> Any:
        return change(field) if isinstance(field, Expr) else rewrite_block(field, change)

    return tuple(type(statement)(*map(changed, vars(statement).values())) for statement in block)
