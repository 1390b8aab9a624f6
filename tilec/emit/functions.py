"""The kernels of one network as C functions. Calls whose code is the same share one.

A generator numbers a layer's loops, as in `data_loop1_step`, so that its code does not depend on what they are called.
Where all the layers of a function call a loop the same, that becomes `data_w_step` here.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilec.ir.expr import Expr
from tilec.ir.graph import Layer
from tilec.ir.schedule import Call
from tilec.kernels.engines import CFunction
from tilec.kernels.site import Invocation

_WIDTH = 104
_LOOP = re.compile(r"(?<![a-z0-9])loop(\d+)(?=_)")


class Binding(NamedTuple):
    function: str
    arguments: dict[str, Expr]  # By their parameters' names.
    can_fail: bool


@dataclass(frozen=True)
class Definition:
    name: str
    code: CFunction
    layers: tuple[str, ...]  # The ids of those that call it.

    @property
    def opening(self) -> list[str]:
        head = f"TC_FUNCTION {'int' if self.code.can_fail else 'void'} {self.name}("
        return wrapped_call(head, ["int32_t core", *self.code.parameters], ") {")


class Functions:
    def __init__(self, invocations: Sequence[tuple[Call, Invocation[CFunction]]]) -> None:
        callers: dict[CFunction, list[Call]] = {}
        for call, invocation in invocations:
            callers.setdefault(invocation.kernel, []).append(call)
        self._definitions = {
            code: Definition(f"{code.kind}_{number}", _with_loop_names(code, calls), tuple(x.name for x in calls))
            for number, (code, calls) in enumerate(callers.items())
        }
        self._invocations = {call.method: invocation for call, invocation in invocations}

    @property
    def definitions(self) -> list[Definition]:
        return list(self._definitions.values())

    def binding(self, call: Call) -> Binding:
        invocation = self._invocations[call.method]
        definition = self._definitions[invocation.kernel]
        names = [re.split(r"[ *]", declaration)[-1] for declaration in definition.code.parameters]
        return Binding(definition.name, dict(zip(names, invocation.arguments, strict=True)), definition.code.can_fail)


def loop_names(layer: Layer) -> list[str]:
    """As parts of identifiers."""
    names = [loop.name for loop in layer.loops]
    if len(set(names)) == len(names) and all(re.fullmatch(r"[a-z][a-z0-9]*", name) for name in names):
        return names
    return [f"loop{number}" for number in range(len(names))]


def _with_loop_names(code: CFunction, calls: Sequence[Call]) -> CFunction:
    by_loop = zip(*(loop_names(call.layer) for call in calls))
    agreed = {str(loop): names[0] for loop, names in enumerate(by_loop) if len(set(names)) == 1}

    def renamed(lines: Sequence[str]) -> tuple[str, ...]:
        return tuple(_LOOP.sub(lambda match: agreed.get(match[1], match[0]), line) for line in lines)

    named = replace(code, parameters=renamed(code.parameters), body=renamed(code.body))
    # A loop of a user's operator may be called anything, so that two identifiers could become one.
    return named if len(_identifiers(named)) == len(_identifiers(code)) else code


def _identifiers(code: CFunction) -> set[str]:
    return set(re.findall(r"\w+", " ".join(code.parameters + code.body)))


def wrapped_call(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """Lines that break only between items."""
    lines = [opening + items[0]]
    for item in items[1:]:
        if len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines[-1] += ","
            lines.append(f"        {item}")
    lines[-1] += closing
    return lines
