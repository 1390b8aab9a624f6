"""The range of values that an integer expression can take, which decides how narrowly it is stored."""

from collections.abc import Callable
from itertools import product

from tilec.ir.dtypes import is_float, value_range
from tilec.ir.expr import NAMED_FORM, Expr

Interval = tuple[int, int]

# Monotone in each operand on its own, so the extremes lie at the corners.
_CORNERS: dict[str, Callable[..., int]] = {
    "cast": lambda a: a,
    "neg": lambda a: -a,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "mulh": lambda a, b: (a * b) >> 32,
    "min": min,
    "max": max,
}


def interval(expr: Expr, leaf: Callable[[Expr], Interval | None]) -> Interval:
    """Bounds on an integer `expr`. `leaf` gives what is known of each part that reads memory."""
    known: dict[Expr, Interval] = {}
    expr = expr.spelled_out() if expr.find(NAMED_FORM) else expr
    for part in expr.walk():
        if is_float(part.dtype):
            continue
        low, high = value_range(part.dtype)
        operands = [known[arg] for arg in part.args if arg in known]
        found = leaf(part) or (_propagate(part, operands) if len(operands) == len(part.args) else None)
        known[part] = found if found and low <= found[0] and found[1] <= high else (low, high)
    return known[expr]


def _propagate(part: Expr, operands: list[Interval]) -> Interval | None:
    if part.op == "const":
        return int(part.value), int(part.value)
    if part.op == "where":
        return min(operands[1][0], operands[2][0]), max(operands[1][1], operands[2][1])
    if part.op == "abs":
        return 0, max(map(abs, operands[0]))
    function = _CORNERS.get(part.op)
    if part.op == "shr" and operands[1][0] >= 0 and operands[1][1] < 8 * part.dtype.itemsize:
        function = int.__rshift__
    if part.op == "div" and operands[1][0] > 0:
        function = lambda a, b: abs(a) // b * (1 if a >= 0 else -1)  # noqa: E731
    if function is None:
        return None
    corners = [function(*corner) for corner in product(*operands)]
    return min(corners), max(corners)
