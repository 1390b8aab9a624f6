"""What a kernel's parameters and variables are called in C.

    in1, in1_step2, count2, number0, v7, v8    become    weights, weights_loop2_step, loop2_count, scale, total0, total1

A name follows from what the kernel does with a value, never from the layer, so layers that share code share its names.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from tilec.ir.expr import Expr
from tilec.ir.graph import Nest
from tilec.kernels.cluster.instruction_counts import ROUNDINGS

# How the parameters that host kernels have too are spelled out.
_SPELLINGS = (
    (r"^(count|start|taps)(\d+)$", r"loop\2_\1"),
    (r"_step(\d+)$", r"_loop\1_step"),
    (r"(stride|first|extent|room)(\d+)$", r"axis\2_\1"),
)
_RESULTS = {
    "sum": ("add", "fma"),
    "difference": ("sub",),
    "product": ("mul",),
    "quotient": ("div",),
    "rest": ("rem",),
    "least": ("min",),
    "greatest": ("max",),
    "chosen": ("where",),
    "shifted": ("shl", "shr"),
    "bits": ("and", "or", "xor", "not", "bitcast"),
    "rounded": ROUNDINGS,
    "magnitude": ("abs",),
    "negated": ("neg",),
    "item": ("load",),
}
_RESULT_OF = {op: noun for noun, ops in _RESULTS.items() for op in ops}
_HELPER_RESULTS = {"clip": "clipped", "clamp": "clamped", "number": "constant"}
_CONSTANT_IN = {"add": "offset", "sub": "offset", "mul": "scale", "div": "denominator", "shr": "shift"}


def _uncast(part: Expr) -> Expr:
    return _uncast(part.args[0]) if part.op == "cast" else part


def result_name(value: Expr) -> str:
    """For a value that no generator has named: what its last operation gives."""
    if value.dtype.kind == "b":
        return "holds"
    source = _uncast(value)
    # `tc_floor_i32(...)`, `tc_fmax(...)` and the like stand for a scalar operation.
    helper = re.search(r"tc_f?(min|max|least|greatest|floor|ceil|rint|trunc|clip|clamp|number)", str(source.value))
    if source.op == "c" and helper:
        return _HELPER_RESULTS.get(helper[1]) or _RESULT_OF.get(helper[1], helper[1])
    return _RESULT_OF.get(source.op, "value")


def operand_roles(nest: Nest, data: int | None = None) -> list[str]:
    """A word for each input, then for each output. `data` is the input that a product or a window moves over."""
    roles = ["input"] * len(nest.inputs)
    if nest.term is not None:
        in_term = {leaf.value for leaf in nest.term.find("input")}
        for part in nest.result.walk():
            if part.op in ("add", "mul") and part.find("total"):
                for leaf in map(_uncast, part.args):
                    if leaf.op == "input":
                        is_vector = len(nest.inputs[leaf.value].loops) < 2
                        roles[leaf.value] = "scales" if part.op == "mul" else "bias" if is_vector else "residual"
        if data is not None:
            roles = ["weights" if number in in_term else role for number, role in enumerate(roles)]
            roles[data] = "data"
    numbered = [f"{role}{number}" if roles.count(role) > 1 else role for number, role in enumerate(roles)]
    outputs = ["output"] if len(nest.outputs) == 1 else [f"output{number}" for number in range(len(nest.outputs))]
    return numbered + outputs


def constant_roles(expr: Expr) -> Iterator[tuple[Expr, str]]:
    """What each parameter that `Site.with_parameters` has put into `expr` is for."""
    for part in expr.walk():
        for arg in part.args:
            if arg.op == "var" and str(arg.value).startswith("number") and part.op in _CONSTANT_IN:
                follows_rounding = part.op == "add" and _uncast(part.args[0]).op == "rint"
                yield arg, "zero_point" if follows_rounding else _CONSTANT_IN[part.op]


def parameter_name(name: str, operands: Mapping[str, str]) -> str:
    """`operands` gives the roles of `in0`, `out0` and so on."""
    if operand := re.match(r"(in|out)(\d+)", name):
        name = operands.get(operand[0], f"{operand[1]}put{operand[2]}") + name[operand.end() :]
    for pattern, spelling in _SPELLINGS:
        name = re.sub(pattern, spelling, name)
    return name


class Namer:
    """Hands out distinct identifiers."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)

    def numbered(self, stem: str) -> str:
        joint = "_" if stem[-1].isdigit() else ""
        name = next(name for number in count() if (name := f"{stem}{joint}{number}") not in self._taken)
        self._taken.add(name)
        return name

    def distinct(self, stems: Mapping[Expr, str]) -> dict[Expr, str]:
        """A stem that only one of them wants stays as it is."""
        wanted = Counter(stems.values())
        alone = {stem for stem, times in wanted.items() if times == 1} - self._taken
        self._taken |= alone
        return {value: stem if stem in alone else self.numbered(stem) for value, stem in stems.items()}
