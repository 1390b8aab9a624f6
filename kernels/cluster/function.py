"""A kernel as a C function."""

from collections.abc import Collection, Sequence

import numpy as np

from tilec.ir.dtypes import FLOAT32, INT32, UINT32, is_integer
from tilec.ir.expr import Expr
from tilec.ir.statements import rewrite_block
from tilec.kernels.c_text import BlockPrinter, c_type, can_fail
from tilec.kernels.cluster.instruction_counts import ROUNDINGS, clip_bits, is_add_shift
from tilec.kernels.engines import CFunction
from tilec.kernels.legalise import legalise
from tilec.kernels.site import Kernel


def declarations(kernel: Kernel) -> tuple[str, ...]:
    return tuple(
        f"uint8_t *{name.value}" if name in kernel.pointers else f"{c_type(name.dtype)} {name.value}"
        for name in kernel.parameters
    )


def _core_count(part: Expr) -> str | None:
    return "TC_CORES" if part.op == "var" and part.value == "cores" else None


def _instruction(part: Expr) -> Expr | None:
    """The operations that tc_xpulp.h does in fewer instructions than a stock compiler."""
    if clip := clip_bits(part):
        name = "tc_clip_signed" if clip[0] else "tc_clip_unsigned"
        return Expr("c", INT32, part.args[0].args[:1], f"{name}({{}}, {clip[1]})")
    if is_add_shift(part):
        return Expr("c", INT32, (*part.args[0].args, part.args[1]), "tc_add_shift({}, {}, {})")
    source = part.args[0] if part.op == "cast" else part
    if source.op in ROUNDINGS and source.dtype == FLOAT32 and is_integer(part.dtype) and part.dtype.itemsize <= 4:
        whole = Expr("c", INT32, source.args, f"tc_{source.op}_i32({{}})")
        return None if part.dtype == UINT32 else whole.cast(part.dtype)
    return None


def _leftover(part: Expr) -> Expr | None:
    if part.op in ("min", "max") and part.dtype == INT32:
        return Expr("c", INT32, part.args, "tc_least({}, {})" if part.op == "min" else "tc_greatest({}, {})")
    if part.op in ("min", "max") and part.dtype == FLOAT32:
        return Expr("c", FLOAT32, part.args, f"tc_f{part.op}({{}}, {{}})")
    if part.op in ROUNDINGS and part.dtype == FLOAT32:
        return Expr("c", FLOAT32, part.args, f"tc_{part.op}f({{}})")
    if part.is_constant and part.dtype == FLOAT32 and part.value != 0:
        bits = np.float32(part.value).view(UINT32)
        return Expr("c", FLOAT32, value=f"tc_number({bits:#x} /* {part.value:.7g} */)")
    return None


def _for_cluster(expr: Expr) -> Expr:
    return legalise(expr).rewrite(_instruction).rewrite(_leftover)


def c_function(kind: str, kernel: Kernel, pointers: Collection[Expr] = (), arrays: Sequence[str] = ()) -> CFunction:
    """`pointers` are variables of the body, and `arrays` are declarations."""
    fails = can_fail(kernel.body)
    lines = BlockPrinter(_core_count).lines(rewrite_block(kernel.body, _for_cluster), pointers)
    return CFunction(kind, declarations(kernel), (*arrays, *lines, *["return 0;"] * fails), fails)
