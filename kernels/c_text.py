"""Prints expressions as C99."""

import math
from collections.abc import Callable

from tilec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT32, DType, bits_type, is_float, value_range
from tilec.ir.expr import Expr, variable
from tilec.ir.scalar_ops import FLOAT_ONLY
from tilec.ir.statements import Block, Require, walk
from tilec.kernels.legalise import native_type

NOTHING = variable("")  # Assigning to it only evaluates.
_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "div": "/", "rem": "%"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def c_type(dtype: DType) -> str:
    return {BOOL: "uint8_t", FLOAT32: "float", FLOAT64: "double"}.get(dtype) or f"{native_type(dtype)}_t"


def type_suffix(dtype: DType) -> str:
    """Names the helpers of tc_scalar.h."""
    return f"{'u' if dtype == BOOL else dtype.kind}{8 * dtype.itemsize}"


def literal(value: float, dtype: DType) -> str:
    if is_float(dtype):
        if not math.isfinite(value):
            sign = "-" if value < 0 else ""
            name = "NAN" if math.isnan(value) else "INFINITY"
            return f"{sign}({c_type(dtype)}){name}"
        return f"{dtype.type(value)}{'f' if dtype == FLOAT32 else ''}"
    if dtype.itemsize >= 4 and value < 0 and value == value_range(dtype)[0]:
        return f"INT{8 * dtype.itemsize}_MIN"
    unsigned = "u" if dtype.kind == "u" and dtype.itemsize >= 4 else ""
    long = "ll" if dtype.itemsize == 8 else ""
    return f"{int(value)}{unsigned}{long}"


def c_expression(expr: Expr, named: Callable[[Expr], str | None] = lambda _: None) -> str:
    """`named` gives the text of parts that the caller has its own words for."""

    def text(part: Expr) -> str:
        return named(part) or _operation(part, [text(arg) for arg in part.args])

    return _bare(text(expr))


def _bare(text: str) -> str:
    """Without parentheses around the whole."""
    depth = 0
    for place, letter in enumerate(text):
        depth += (letter == "(") - (letter == ")")
        if depth == 0:
            return text[1:-1] if place == len(text) - 1 and place else text
    return text


def _operation(part: Expr, args: list[str]) -> str:
    op, dtype = part.op, part.dtype
    listed = ", ".join(map(_bare, args))
    if op == "const":
        text = literal(part.value, dtype)
        return f"({text})" if str(part.value).startswith("-") else text
    if op == "var":
        return str(part.value)
    if op == "c":
        return str(part.value).format(*args)
    if op == "load":
        address = args[0] if part.args[1].equals(0) else f"({args[0]} + {args[1]})"
        return f"*({c_type(dtype)} *){address}"
    if op == "cast":
        return _cast(part.args[0].dtype, dtype, args[0])
    if op == "bitcast":
        if is_float(dtype) or is_float(part.args[0].dtype):
            helper = "tc_float" if is_float(dtype) else "tc_bits"
            return f"({c_type(dtype)}){helper}{8 * dtype.itemsize}({listed})"
        return f"({c_type(dtype)}){args[0]}"
    if op == "where":
        return f"({args[0]} ? {args[1]} : {args[2]})"
    if op in _COMPARISONS:
        left, right = part.args
        if left.dtype.kind in "ub" or left.dtype.itemsize < 4 or left is right:
            return f"tc_{op}_{type_suffix(left.dtype)}({listed})"  # Keeps "always true" warnings quiet.
        return f"({args[0]} {_COMPARISONS[op]} {args[1]})"
    if op in FLOAT_ONLY or (is_float(dtype) and op in ("abs", "rem")):
        name = {"abs": "fabs", "rem": "fmod"}.get(op, op)
        return f"{name}f({listed})" if dtype == FLOAT32 else f"{name}({listed})"
    if op in ("min", "max", "abs") or _may_trap(part):
        return f"tc_{op}_{type_suffix(dtype)}({listed})"
    if op in ("shl", "shr"):
        return _shift(part, args)
    if op in ("neg", "not"):
        inverse = "!" if dtype == BOOL else "~"
        return _narrowed(f"{'-' if op == 'neg' else inverse}{args[0]}", dtype)
    if op == "add" and dtype == INT32 and part.args[1].is_constant and -(2**31) < part.args[1].value < 0:
        return f"({args[0]} - {-part.args[1].value})"
    return _narrowed(f"{args[0]} {_INFIX[op]} {args[1]}", dtype)


def _narrowed(text: str, dtype: DType) -> str:
    """C computes small integers as int."""
    return f"({text})" if dtype.itemsize >= 4 or dtype == BOOL else f"({c_type(dtype)})({text})"


def _may_trap(part: Expr) -> bool:
    """Whether it divides integers by anything but a positive constant."""
    if part.op not in ("div", "rem") or is_float(part.dtype):
        return False
    divisor = part.args[1]
    return not (divisor.is_constant and divisor.value > 0)


def _cast(source: DType, target: DType, operand: str) -> str:
    if target == BOOL:
        return f"({operand} != 0)"
    if is_float(source) and not is_float(target) and target.itemsize < 8 and target != INT32:
        through = "int64_t" if target == UINT32 else "int32_t"
        return f"({c_type(target)})({through}){operand}"
    return f"({c_type(target)}){operand}"


def _shift(part: Expr, args: list[str]) -> str:
    dtype, by = part.dtype, part.args[1]
    mask = 8 * dtype.itemsize - 1
    amount = str(by.value & mask) if by.is_constant else f"({args[1]} & {mask})"
    if part.op == "shr":
        return _narrowed(f"{args[0]} >> {amount}", dtype)
    unsigned = bits_type(dtype) if dtype.itemsize == 8 else UINT32
    return f"({c_type(dtype)})(({c_type(unsigned)}){args[0]} << {amount})"


def can_fail(block: Block) -> bool:
    return any(isinstance(statement, Require) for statement in walk(block))
