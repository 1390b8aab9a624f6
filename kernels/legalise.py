"""Rewrites kernel expressions into what both printers have: native types, and no mulh or function of `maths`."""

import numpy as np

from tilec.ir.arithmetic import exp
from tilec.ir.dtypes import FLOAT32, INT32, INT64, DType, bits_type, is_storage_only
from tilec.ir.expr import Expr, const
from tilec.kernels.formats import decode, encode
from tilec.kernels.maths import FLOAT32_FORMS


def native_type(dtype: DType) -> DType:
    return bits_type(dtype) if is_storage_only(dtype) else dtype


def legalise(expr: Expr) -> Expr:
    """A value of a storage-only type becomes its bits."""
    done: dict[Expr, Expr] = {}
    for part in expr.walk():
        done[part] = _legal(part, tuple(done[arg] for arg in part.args))
    return done[expr]


def _legal(part: Expr, args: tuple[Expr, ...]) -> Expr:
    if part.op == "cast" and is_storage_only(source := part.args[0].dtype):
        return decode(args[0], source).cast(part.dtype)
    if is_storage_only(part.dtype):
        bits = bits_type(part.dtype)
        if part.op == "cast":
            return encode(args[0], part.dtype)
        if part.op == "const":
            return const(np.asarray(part.value).astype(part.dtype).view(bits).item(), bits)
        return args[0].bitcast(bits) if part.op == "bitcast" else Expr(part.op, bits, args, part.value, part.lanes)
    if part.op == "mulh":
        return ((args[0].cast(INT64) * args[1].cast(INT64)) >> 32).cast(INT32)
    if part.op in FLOAT32_FORMS and part.dtype == FLOAT32:
        return FLOAT32_FORMS[part.op](args[0])
    if part.op == "sigmoid":
        return 1 / (1 + exp(-args[0]))
    return args[0].bitcast(part.dtype) if part.op == "bitcast" else part.with_args(args)
