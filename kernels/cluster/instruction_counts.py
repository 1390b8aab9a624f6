"""What an expression costs on a cluster core. Kernels unroll by it, and the planner predicts by it."""

from collections.abc import Iterator
from functools import lru_cache

from tilec.ir.dtypes import FLOAT32, FLOAT64, HALVES, INT32, is_float, is_integer, is_storage_only, value_range
from tilec.ir.expr import Expr
from tilec.ir.intervals import interval
from tilec.ir.scalar_ops import LIBM

_FREE = ("const", "total", "var", "index")
_FLOAT_CYCLES = {"div": 14, "sqrt": 14, "min": 3, "max": 3, "where": 3, "rem": 100}
_FUNCTION_CYCLES = {"exp": 22, "sigmoid": 36, "tanh": 35, "erf": 39}  # With their waits for the shared FPUs.
_FLOAT_CYCLES |= _FUNCTION_CYCLES
_INTEGER_CYCLES = {"where": 3, "abs": 3, "mulh": 5, "element": 5}
ROUNDINGS = ("rint", "floor", "ceil", "trunc")


@lru_cache(maxsize=4096)
def without_idle_casts(expr: Expr) -> Expr:
    """`expr` without the trips through a narrow type that a clamp has made harmless."""

    def rule(part: Expr) -> Expr | None:
        narrow = part.args[0] if part.op == "cast" else part
        if narrow is part or narrow.op != "cast" or narrow.args[0].dtype != INT32 or not is_integer(narrow.dtype):
            return None
        (low, high), (least, most) = interval(narrow.args[0], lambda _: None), value_range(narrow.dtype)
        return narrow.args[0].cast(part.dtype) if least <= low and high <= most else None

    return expr.rewrite(rule)


def clip_bits(part: Expr) -> tuple[bool, int] | None:
    """If `part` clamps an int32 to the range of a narrower integer: whether that is signed, and its width."""
    if part.op != "min" or part.dtype != INT32 or part.args[0].op != "max":
        return None
    low, high = part.args[0].args[1], part.args[1]
    if not (low.is_constant and high.is_constant and 0 < high.value < 2**30 and (high.value + 1).bit_count() == 1):
        return None
    signed = low.value == -high.value - 1
    return (signed, high.value.bit_length() + signed) if signed or low.value == 0 else None


def is_number(part: Expr) -> bool:
    """Whether it is a float32 that is known not to be NaN."""
    return part.is_constant and part.dtype == FLOAT32 and part.value == part.value


def is_float_clamp(part: Expr) -> bool:
    is_clamp = part.op == "min" and part.args[0].op == "max"
    return is_clamp and is_number(part.args[0].args[1]) and is_number(part.args[1])


def is_add_shift(part: Expr) -> bool:
    return part.op == "shr" and part.dtype == INT32 and part.args[0].op == "add"


@lru_cache(maxsize=4096)
def expression_cycles(expr: Expr) -> int:
    """With one load for each input."""
    return sum(map(_cycles, without_idle_casts(expr).walk()))


@lru_cache(maxsize=4096)
def divider_cycles(expr: Expr, inverted: tuple[Expr, ...] = ()) -> int:
    """How long `expr` holds the one float divider that all cores share, if it multiplies by `inverted` divisors."""
    slow = [part for part in expr.walk() if part.op in ("div", "sqrt") and part.dtype == FLOAT32]
    uses = sum(part.op != "div" or part.args[1] not in inverted for part in slow)
    return uses * _FLOAT_CYCLES["div"]


def function_cycles(expr: Expr) -> int:
    """The part of its cycles that the functions of `maths` take."""
    return sum(_FUNCTION_CYCLES.get(part.op, 0) for part in expr.walk() if part.dtype == FLOAT32)


def in_software(expr: Expr) -> Iterator[str]:
    """The types and functions in it that take a call to a library."""
    for part in expr.walk():
        if part.dtype == FLOAT64 and part.op not in (*_FREE, "input"):
            yield FLOAT64.name
        elif part.op in LIBM and part.op not in _FLOAT_CYCLES:
            yield part.op


def _cycles(part: Expr) -> int:
    op, types = part.op, [part.dtype, *(arg.dtype for arg in part.args)]
    if op in _FREE or clip_bits(part) or is_add_shift(part):
        return 0
    if op == "several":
        return len(part.args)
    if op == "input" or is_float_clamp(part) or (op in ("min", "max") and is_number(part.args[0])):
        return 1
    if FLOAT64 in types:
        return 3000 if op in LIBM else 500 if op in ("div", "sqrt") else 80  # In software.
    if op == "cast" and any(map(is_storage_only, types)):
        return 2 if set(types) & set(HALVES) else 15
    if op == "cast":
        source = part.args[0]
        if any(map(is_float, types)):
            return 60 if any(dtype.itemsize == 8 for dtype in types) else -7 if source.op in ROUNDINGS else 1
        return int(part.dtype.itemsize == 8)
    if any(map(is_float, types)):
        return _FLOAT_CYCLES.get(op, 120 if op in LIBM else 8 if op in ROUNDINGS else 1)
    cycles = (9 if part.args[1].is_constant else 36) if op in ("div", "rem") else _INTEGER_CYCLES.get(op, 1)
    return cycles * (4 if any(dtype.itemsize == 8 for dtype in types) else 1)
