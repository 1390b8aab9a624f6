"""Prints expressions and statements as C99."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from tilec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT32, DType, bits_type, is_float, value_range
from tilec.ir.expr import Expr, variable
from tilec.ir.scalar_ops import FLOAT_ONLY
from tilec.ir.statements import Assign, Block, For, If, Require, While
from tilec.kernels.legalise import native_type
from tilec.kernels.site import POINTER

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
            return f"{'-' if value < 0 else ''}({c_type(dtype)}){'NAN' if math.isnan(value) else 'INFINITY'}"
        return f"{dtype.type(value)}{'f' if dtype == FLOAT32 else ''}"
    if dtype.itemsize >= 4 and value < 0 and value == value_range(dtype)[0]:
        return f"INT{8 * dtype.itemsize}_MIN"
    return f"{int(value)}{'u' if dtype.kind == 'u' and dtype.itemsize >= 4 else ''}{'ll' * (dtype.itemsize == 8)}"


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
    op, dtype, kind = part.op, part.dtype, c_type(part.dtype)
    listed = ", ".join(map(_bare, args))

    def narrowed(text: str) -> str:  # C computes small integers as int.
        return f"({text})" if dtype.itemsize >= 4 or dtype == BOOL else f"({kind})({text})"

    if op == "const":
        return f"({literal(part.value, dtype)})" if str(part.value)[0] == "-" else literal(part.value, dtype)
    if op == "var":
        return str(part.value)
    if op == "c":
        return str(part.value).format(*args)
    if op == "load":
        return f"*({kind} *){args[0] if part.args[1].equals(0) else f'({args[0]} + {args[1]})'}"
    if op == "cast":
        if dtype == BOOL:
            return f"({args[0]} != 0)"
        through = "" if is_float(dtype) or not is_float(part.args[0].dtype) or dtype.itemsize == 8 else "(int32_t)"
        return f"({kind}){'(int64_t)' if through and dtype == UINT32 else '' if dtype == INT32 else through}{args[0]}"
    if op == "bitcast":
        if is_float(dtype) or is_float(part.args[0].dtype):
            return f"({kind})tc_{'float' if is_float(dtype) else 'bits'}{8 * dtype.itemsize}({listed})"
        return f"({kind}){args[0]}"
    if op == "where":
        return f"({args[0]} ? {args[1]} : {args[2]})"
    if op in _COMPARISONS:
        if part.args[0].dtype.kind in "ub" or part.args[0].dtype.itemsize < 4 or part.args[0] is part.args[1]:
            return f"tc_{op}_{type_suffix(part.args[0].dtype)}({listed})"  # Keeps "always true" warnings quiet.
        return f"({args[0]} {_COMPARISONS[op]} {args[1]})"
    if op in FLOAT_ONLY or (is_float(dtype) and op in ("abs", "rem")):
        name = {"abs": "fabs", "rem": "fmod"}.get(op, op)
        return f"{name}{'f' if dtype == FLOAT32 else ''}({listed})"
    by_constant = len(args) == 2 and part.args[1].is_constant and part.args[1].value > 0
    if op in ("min", "max", "abs") or (op in ("div", "rem") and not (is_float(dtype) or by_constant)):
        return f"tc_{op}_{type_suffix(dtype)}({listed})"
    if op in ("shl", "shr"):
        mask = 8 * dtype.itemsize - 1
        amount = str(part.args[1].value & mask) if part.args[1].is_constant else f"({args[1]} & {mask})"
        if op == "shr":
            return narrowed(f"{args[0]} >> {amount}")
        return f"({kind})(({c_type(bits_type(dtype) if dtype.itemsize == 8 else UINT32)}){args[0]} << {amount})"
    if op in ("neg", "not"):
        return narrowed(f"{'-' if op == 'neg' else '!' if dtype == BOOL else '~'}{args[0]}")
    if op == "add" and dtype == INT32 and part.args[1].is_constant and -(2**31) < part.args[1].value < 0:
        return f"({args[0]} - {-part.args[1].value})"
    return narrowed(f"{args[0]} {_INFIX[op]} {args[1]}")


def can_fail(block: Block) -> bool:
    nested = (field for statement in block for field in vars(statement).values() if isinstance(field, tuple))
    return any(isinstance(statement, Require) for statement in block) or any(map(can_fail, nested))


class BlockPrinter:
    """Prints legalised statements. A part that one statement uses twice gets a name."""

    def __init__(self, named: Callable[[Expr], str | None] = lambda _: None) -> None:
        self._named = named
        self._temporaries = 0

    def lines(self, block: Block, pointers: Collection[Expr] = ()) -> list[str]:
        """The declarations of the block's variables, then its statements."""
        by_type: dict[str, list[str]] = {}
        for name in dict.fromkeys(_assigned(block)):
            kind, star = ("uint8_t", "*") if name in pointers else (c_type(name.dtype), "")
            by_type.setdefault(kind, []).append(f"{star}{name.value} = 0")
        declarations = [
            f"TC_UNUSED {kind} {', '.join(names[first : first + 8])};"
            for kind, names in by_type.items()
            for first in range(0, len(names), 8)
        ]
        return declarations + self._block(block)

    def expression(self, expr: Expr, lines: list[str]) -> str:
        """The text of `expr`, after adding the definitions that it needs to `lines`."""
        uses = Counter(arg for part in expr.walk() for arg in part.args)
        names: dict[Expr, str] = {}
        depths: dict[Expr, int] = {}

        def named(part: Expr) -> str | None:
            return names.get(part) or self._named(part)

        for part in expr.walk():
            depths[part] = 1 + max((depths[arg] for arg in part.args), default=0)
            is_address = part.op == "c" and part.dtype == POINTER
            if part.args and part is not expr and not is_address and (uses[part] > 1 or depths[part] > 6):
                self._temporaries += 1
                lines.append(f"const {c_type(part.dtype)} e{self._temporaries} = {c_expression(part, named)};")
                names[part], depths[part] = f"e{self._temporaries}", 0
        return c_expression(expr, named)

    def _block(self, block: Block) -> list[str]:
        lines: list[str] = []

        def text(expr: Expr) -> str:
            return self.expression(expr, lines)

        def nested(opening: str, body: list[str]) -> None:
            lines.extend([f"{opening} {{", *(f"    {line}" for line in body), "}"])

        for statement in block:
            match statement:
                case Assign(target, value):
                    lines.append(f"{text(value)};" if target is NOTHING else f"{text(target)} = {text(value)};")
                case For(counter, start, stop, step, body):
                    name = counter.value
                    advance = f"{name}++" if step.equals(1) else f"{name} += {text(step)}"
                    opening = (
                        f"for ({c_type(counter.dtype)} {name} = {text(start)}; {name} < ({text(stop)}); {advance})"
                    )
                    nested(opening.replace(f"< ({stop.value});", f"< {stop.value};"), self._block(body))
                case While(condition, body):
                    inner: list[str] = []
                    test = self.expression(condition, inner)
                    opening, head = (
                        ("for (;;)", [*inner, f"if (!({test})) break;"]) if inner else (f"while ({test})", [])
                    )
                    nested(opening, head + self._block(body))
                case If(condition, body, otherwise):
                    nested(f"if ({text(condition)})", self._block(body))
                    if otherwise:
                        nested(f"{lines.pop()} else", self._block(otherwise))
                case Require(condition):
                    lines.append(f"if (!({text(condition)})) return 1;")
        return lines


def _assigned(block: Block) -> Iterator[Expr]:
    for statement in block:
        if isinstance(statement, Assign) and statement.target.op == "var" and statement.target is not NOTHING:
            yield statement.target
        for field in vars(statement).values():
            yield from _assigned(field) if isinstance(field, tuple) else ()
