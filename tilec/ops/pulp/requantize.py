"""RequantShift, and the operators that end in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilec.frontend.drafts import is_known
from tilec.frontend.primitives import matmul
from tilec.frontend.registry import COMMENT, convert_attribute
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor, constant, elementwise
from tilec.ir.dtypes import INT32, INT64
from tilec.ir.errors import ModelError
from tilec.ir.requantization import IntegerShift
from tilec.ops.conv import conv, per_channel
from tilec.ops.matmul import gemm
from tilec.ops.pulp.dialect import integer_operator, levels_of, log2_of
from tilec.ops.windows import AutoPad


@dataclass(frozen=True)
class Requantizer:
    """`saturate((x * mul + add) >> shift)`; with `rounds`, half of the divisor is added too."""

    shift: int
    levels: int = 256
    signed: bool = True
    rounds: bool = True

    def lazily(self, x: Tensor, mul: Tensor, add: Tensor) -> Tensor:
        low = -(self.levels // 2) if self.signed else 0
        high, shift = low + self.levels - 1, self.shift
        rest, bias = _split_bias(x.cast(INT32))
        factor = _aligned(mul, x).cast(INT32)
        offset = bias * factor + _aligned(add, x).cast(INT32) + ((1 << shift) // 2 if self.rounds else 0)
        if factor.is_constant and not (factor.value.astype(INT64) % (1 << shift)).any():  # A whole gain needs no shift.
            factor, offset, shift = factor >> shift, offset >> shift, 0
        unchanged = shift == 0 and (rest * factor + offset).expr is x.cast(INT32).expr
        if unchanged and low <= x.bounds[0] and x.bounds[1] <= high:
            return x
        return elementwise(IntegerShift(low, high), rest, factor, offset, constant(shift, INT32))

    def __call__(self, x: Tensor, mul: Tensor, add: Tensor) -> Tensor:
        return self.lazily(x, mul, add).stored()


def _split_bias(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` without a constant that was last added to it, and that constant."""
    if x.expr.op == "add" and not x.is_constant:
        for rest, bias in (x.expr.args, x.expr.args[::-1]):
            if is_known(bias):
                return Tensor(rest, x.shape, INT32, x.owed_ops), Tensor(bias, x.shape)
    return x, constant(0, INT32)


def _aligned(parameter: Tensor, x: Tensor) -> Tensor:
    """A scalar, else what broadcasts from rank 2 on, else one value for each index of axis 1."""
    if parameter.size == 1:
        return parameter.reshape(())
    fits = parameter.rank <= x.rank and all(n in (1, m) for n, m in zip(parameter.shape[::-1], x.shape[::-1]))
    if fits and (parameter.rank >= 2 or x.rank == 1 or parameter.size != x.shape[1]):
        return parameter
    return per_channel(parameter, x)


def _requantizer(
    div: int,
    signed: bool,
    n_levels: int | None,
    n_levels_out: int | None,
    shift: int | None = None,
    rounds: bool = True,
) -> Requantizer:
    if shift not in (None, log2_of("div", div)):
        raise ModelError(f"shift is {shift} but div is {div}, as in Cortex-M exports; export the model for PULP")
    return Requantizer(log2_of("div", div), levels_of(n_levels, n_levels_out), signed, rounds)


def shifted(x: Tensor, mul: Tensor, add: Tensor, shift: int) -> Tensor:
    """To int8, rounding."""
    if not 0 <= shift < 32 or shift != int(shift):
        raise ModelError(f"shift is {shift}; use 0 to 31")
    return Requantizer(int(shift))(x, mul, add)


@integer_operator("RequantShift")
def requant_shift(
    x: Tensor,
    mul: Tensor,
    add: Tensor,
    *,
    div: int,
    signed: bool,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
) -> Tensor:
    return _requantizer(div, signed, n_levels, n_levels_out)(x, mul, add)


@integer_operator("RequantizedConv")
def requantized_conv(
    x: Tensor,
    w: Tensor,
    mul: Tensor,
    add: Tensor,
    *,
    div: int,
    signed: bool,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
    shift: int | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    y = conv(
        x, w, auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape, pads=pads, strides=strides
    )
    mul, add = (part if part.size == 1 else per_channel(part, y) for part in (mul, add))
    return _requantizer(div, signed, n_levels, n_levels_out, shift, rounds=False)(y, mul, add)


@integer_operator("RequantizedGemm")
def requantized_gemm(
    a: Tensor,
    b: Tensor,
    add: Tensor,
    mul: Tensor,
    *,
    div: int,
    signed: bool,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
    shift: int | None = None,
    alpha: int = 1,
    beta: int = 1,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    if (alpha, beta) != (1, 1):
        raise ModelError(f"alpha is {alpha} and beta {beta}; make both 1, or use RQGemm")
    y = gemm(a, b, transA=transA, transB=transB)
    mul, add = (part.reshape((1, -1)) if part.size == y.shape[-1] else part for part in (mul, add))
    return _requantizer(div, signed, n_levels, n_levels_out, shift, rounds=False)(y, mul, add)


@integer_operator("RQGemm")
def rq_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    add: Tensor,
    mul: Tensor,
    *,
    div: int,
    signed: bool,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
    shift: int | None = None,
    alpha: int = 1,
    beta: int = 1,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    mul, add = (part.reshape((-1, 1)) if part.size == y.shape[-2] else part for part in (mul, add))
    return _requantizer(div, signed, n_levels, n_levels_out, shift)(y, mul, add)


@integer_operator("RQMatMul")
def rq_matmul(
    a: Tensor,
    b: Tensor,
    add: Tensor,
    mul: Tensor,
    *,
    div: int,
    signed: bool,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
    shift: int | None = None,
) -> Tensor:
    return _requantizer(div, signed, n_levels, n_levels_out, shift)(matmul(a, b), mul, add)


class Attributes:
    """The attributes of an operator that has many alike. Any that is never asked for is an error."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._left = {name: value for name, value in given.items() if name != COMMENT}

    def optional(self, name: str, kind: Any = int) -> Any:
        return convert_attribute(name, self._left.pop(name), kind) if name in self._left else None

    def required(self, name: str, kind: Any = int) -> Any:
        if name not in self._left:
            raise ModelError(f"the attribute {name!r} is required; add it")
        return self.optional(name, kind)

    def finish(self) -> None:
        if self._left:
            raise ModelError(f"unknown attribute {', '.join(map(repr, sorted(self._left)))}; remove it")


@integer_operator("RequantizedAdd")
def requantized_add(a: Tensor, b: Tensor, **given: Any) -> Tensor:
    attributes = Attributes(given)

    def stage(x: Tensor, prefix: str) -> Tensor:
        mul, add, div, signed = (attributes.required(f"{prefix}_{name}") for name in ("mul", "add", "div", "signed"))
        n_levels = attributes.optional(f"{prefix}_n_levels")
        n_levels_out = attributes.optional(f"{prefix}_n_levels_out")
        shift = attributes.optional(f"{prefix}_shift")
        requantizer = _requantizer(div, bool(signed), n_levels, n_levels_out, shift, rounds=False)
        return requantizer.lazily(x, constant(mul, INT32), constant(add, INT32))

    shape = broadcast_shape(a.shape, b.shape)
    y = stage(stage(a.expand(shape), "rqs1") + stage(b.expand(shape), "rqs2"), "rqsOut")
    attributes.finish()
    return y.stored()
