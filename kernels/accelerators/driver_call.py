"""A kernel that only hands its arguments to a function of a header."""

from collections.abc import Mapping

from tilec.ir.expr import Expr
from tilec.kernels.engines import CFunction


def driver_call(kind: str, statement: str, fields: Mapping[str, Expr], **fixed: int) -> CFunction:
    """`statement` has `...` where a structure's fields go. The `fixed` ones become part of the code."""
    parameters = (f"uint8_t *{name}" if x.op == "pointer" else f"int32_t {name}" for name, x in fields.items())
    opening, closing = statement.split("...")
    values = {name: name for name in fields} | {name: str(int(value)) for name, value in fixed.items()}
    lines = (f"    .{name} = {value}," for name, value in values.items())
    return CFunction(kind, tuple(parameters), (opening, *lines, closing))
