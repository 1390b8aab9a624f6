"""Expressions and tensors' names as text for people, for `graph_text` and `schedule_text`."""

import re
from collections import Counter as Tally
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict

from tilec.ir.dtypes import FLOAT32
from tilec.ir.expr import NAMED_FORM, Expr
from tilec.ir.graph import Graph, layers
from tilec.ir.requantization import Requantization
from tilec.ir.view import Buffer, Counter

# Gives the text of a leaf or a memory access from that of its operands, or None for the usual one.
LeafText = Callable[[Expr, list[str]], str | None]

# Each sign, and how tightly it binds.
_INFIX = {
    **{op: (sign, 3) for op, sign in (("mul", "*"), ("div", "/"), ("rem", "%"))},
    **{op: (sign, 2) for op, sign in (("add", "+"), ("sub", "-"))},
    **{op: (sign, 1) for op, sign in (("lt", "<"), ("le", "<="), ("eq", "=="), ("ne", "!="))},
    **{op: (sign, 0) for op, sign in (("and", "&"), ("or", "|"), ("xor", "^"), ("shl", "<<"), ("shr", ">>"))},
}


def quoted(text: str) -> str:
    """Users' text as one printable word."""
    return text if re.fullmatch(r"[A-Za-z_/][\w./]*", text, re.ASCII) else repr(text)


def indented(lines: list[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


class Names:
    """Tells apart the buffers of one graph, which may have the same name or none, and its loop counters."""

    def __init__(self, graph: Graph) -> None:
        self._buffers: dict[Buffer, str] = {}
        self._uses: Tally[str] = Tally()
        self._counters: dict[Hashable, str] = {}
        # In one order for both printers, so that a name means the same in each.
        for port in graph.input_ports + graph.output_ports:
            self.buffer(port.buffer)
        for layer in layers(graph.nodes):
            for operand in layer.outputs + layer.inputs:
                self.buffer(operand.buffer)

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self._buffers:
            name = quoted(buffer.name or ("constant" if buffer.is_constant else "tensor"))
            self._uses[name] += 1
            self._buffers[buffer] = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        return self._buffers[buffer]

    def counter(self, counter: Counter) -> str:
        return self._counters.setdefault(counter, f"step{len(self._counters)}")


def expr_text(expr: Expr, leaf: LeafText, known: Mapping[Expr, str] | None = None) -> str:
    """`known` has the names of parts that are defined elsewhere."""
    known = known or {}

    def operand(part: Expr, binding: int) -> str:
        is_looser = part.op in _INFIX and part not in known and _INFIX[part.op][1] < binding
        return f"({text(part)})" if is_looser else text(part)

    def text(part: Expr) -> str:
        if part in known:
            return known[part]
        if part.op not in _INFIX:
            operands = [text(arg) for arg in part.args]
            return leaf(part, operands) or _function_text(part, operands)
        (sign, binding), (left, right) = _INFIX[part.op], part.args
        if binding < 2:  # Few readers know how these bind, so only arithmetic goes without parentheses.
            inner = 2 if binding else 4
            return f"{operand(left, inner)} {sign} {operand(right, inner)}"
        if part.op == "add" and right.is_constant and right.value < 0:
            return f"{operand(left, binding)} - {text(right).removeprefix('-')}"
        return f"{operand(left, binding)} {sign} {operand(right, binding + 1)}"

    return text(expr)


def _function_text(part: Expr, operands: list[str]) -> str:
    if part.is_constant:
        return str(FLOAT32.type(part.value) if part.dtype == FLOAT32 else part.value)
    if part.op == "var":
        return str(part.value)
    name = {"cast": part.dtype.name, "bitcast": f"bits_as_{part.dtype.name}"}.get(part.op, part.op)
    if part.op == NAMED_FORM:
        name = re.sub("(?<=.)(?=[A-Z])", "_", type(part.value).__name__).lower()
        name = f"requantize.{name}" if isinstance(part.value, Requantization) else name
        operands = [*operands, *(f"{key}={value}" for key, value in asdict(part.value).items())]
    return f"{name}({', '.join(operands)})"
