"""A kernel as a C function."""

from dataclasses import dataclass

from tilec.ir.expr import Expr
from tilec.ir.statements import rewrite_block
from tilec.kernels.chip.c_text import BlockPrinter, c_type, can_fail
from tilec.kernels.legalise import legalise
from tilec.kernels.site import Kernel


@dataclass(frozen=True)
class CFunction:
    """Every core calls it with `int32_t core` and then `parameters`. It holds no barrier.

    One that `can_fail` returns 1 for an index out of range, and else 0.
    """

    kind: str  # The stem of its name.
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    can_fail: bool = False


def declarations(kernel: Kernel) -> tuple[str, ...]:
    return tuple(
        f"uint8_t *{name.value}" if name in kernel.pointers else f"{c_type(name.dtype)} {name.value}"
        for name in kernel.parameters
    )


def _core_count(part: Expr) -> str | None:
    return "TC_CORES" if part.op == "var" and part.value == "cores" else None


def c_function(kind: str, kernel: Kernel) -> CFunction:
    fails = can_fail(kernel.body)
    lines = BlockPrinter(_core_count).lines(rewrite_block(kernel.body, legalise))
    return CFunction(kind, declarations(kernel), (*lines, *["return 0;"] * fails), fails)
