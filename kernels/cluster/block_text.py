"""Prints a kernel's legalised statements as C."""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tilec.ir.expr import Expr
from tilec.ir.statements import Assign, Block, For, If, Require, Statement, While
from tilec.kernels.c_text import NOTHING, c_expression, c_type
from tilec.kernels.cluster.names import Namer, result_name
from tilec.kernels.site import POINTER

_DEEPEST_EXPRESSION = 6
_WIDTH = 112


class BlockPrinter:
    """A part that one statement uses twice, or that is deeply nested, gets a name of its own."""

    def __init__(self, names: Mapping[Expr, str], namer: Namer) -> None:
        self._names, self._namer = names, namer

    def declarations(self, variables: Iterable[Expr], pointers: Collection[Expr]) -> list[str]:
        by_type: dict[str, list[str]] = {}
        for variable in variables:
            kind, star = ("uint8_t", "*") if variable in pointers else (c_type(variable.dtype), "")
            by_type.setdefault(kind, []).append(f"{star}{self._names[variable]}=0")
        lines = []
        for kind, declared in by_type.items():
            wrapped = textwrap.wrap(f"TC_UNUSED {kind} {', '.join(declared)};", _WIDTH - 24, subsequent_indent=" " * 8)
            lines += [line.replace("=", " = ") for line in wrapped]  # Only now, so that no line ends at an `=`.
        return lines

    def lines(self, block: Block) -> list[str]:
        return [line for statement in block for line in self._statement(statement)]

    def _statement(self, statement: Statement) -> list[str]:
        definitions: list[str] = []

        def text(expr: Expr) -> str:
            return self._expression(expr, definitions)

        match statement:
            case Assign(target, value):
                own = [f"{text(value)};" if target is NOTHING else f"{text(target)} = {text(value)};"]
            case For(counter, start, stop, step, body):
                name = self._names[counter]
                advance = f"{name}++" if step.equals(1) else f"{name} += {text(step)}"
                first = f"{c_type(counter.dtype)} {name} = {text(start)}"
                limit = f"({text(stop)})" if stop.args else text(stop)
                own = _braced(f"for ({first}; {name} < {limit}; {advance})", self.lines(body))
            case While(condition, body):
                test = text(condition)
                if definitions:  # They must be worked out again for each test.
                    return _braced("for (;;)", [*definitions, f"if (!({test})) break;", *self.lines(body)])
                own = _braced(f"while ({test})", self.lines(body))
            case If(condition, body, otherwise):
                own = _braced(f"if ({text(condition)})", self.lines(body))
                if otherwise:
                    own[-1:] = _braced("} else", self.lines(otherwise))
            case Require(condition):
                own = [f"if (!({text(condition)})) return 1;"]
        return definitions + own

    def _expression(self, expr: Expr, definitions: list[str]) -> str:
        """The text of `expr`, after adding to `definitions` those that it needs."""
        uses = Counter(arg for part in expr.walk() for arg in part.args)
        defined: dict[Expr, str] = {}
        depths: dict[Expr, int] = {}

        def named(part: Expr) -> str | None:
            return defined.get(part) or self._names.get(part)

        for part in expr.walk():
            depths[part] = 1 + max((depths[arg] for arg in part.args), default=0)
            is_address = part.op == "c" and part.dtype == POINTER
            if not part.args or part is expr or is_address:
                continue
            if uses[part] > 1 or depths[part] > _DEEPEST_EXPRESSION:
                name = self._namer.numbered(result_name(part))
                definitions.append(f"const {c_type(part.dtype)} {name} = {c_expression(part, named)};")
                defined[part], depths[part] = name, 0
        return c_expression(expr, named)


def _braced(opening: str, body: list[str]) -> list[str]:
    return [f"{opening} {{", *(f"    {line}" for line in body), "}"]
