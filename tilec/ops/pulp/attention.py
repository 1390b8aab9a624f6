"""MHSA, LinearAttention and CLCA. No golden data exists for them; they are composed from operators that have some."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.primitives import matmul, reduce
from tilec.frontend.registry import NodeInfo
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import INT32
from tilec.ir.errors import ModelError
from tilec.ops.conv import biased
from tilec.ops.pulp.dialect import UNVERIFIED, integer_operator, levels_of, log2_of, saturate
from tilec.ops.pulp.functions import integer_div, integer_softmax, ita_partial_max, rounded_mean
from tilec.ops.pulp.requantize import Attributes, Requantizer

_ITA_GROUP_WIDTH = 16
_CLCA_STAGES = ("wq", "wk", "wv", "kdiv", "preattn", "postattn", "wo")


def _announce(node: NodeInfo) -> None:
    current().notice(f"{node.op_type} is {UNVERIFIED}, which has no test data for it; check it against your own")


class _Heads:
    """What MHSA and LinearAttention share: eleven inputs, four projections and a requantisation per stage."""

    def __init__(self, node: NodeInfo, inputs: Sequence[Tensor], given: dict[str, Any]) -> None:
        _announce(node)
        if len(inputs) != 11 or any(x.rank != 3 for x in inputs[:3]):
            raise ModelError("its inputs must be q, k and v of 3 axes, then weight and bias for wq, wk, wv and wo")
        self.attributes = attributes = Attributes(given)
        self.count, self.width = attributes.required("heads"), attributes.required("dim_head")
        self.levels = levels_of(attributes.optional("n_levels"), attributes.optional("n_levels_out"))
        attributes.optional("dim")  # Exporters disagree on which extent it repeats.
        self.signed = attributes.optional("signed", bool) is not False
        self.inputs = dict(zip(("wq", "wk", "wv"), inputs))
        self.parameters = dict(zip(("wq", "wk", "wv", "wo"), zip(inputs[3::2], inputs[4::2])))
        # MemPool's variant has its own weights for each head, and repeats three extents as attributes.
        extents = [attributes.optional(name) for name in "SEP"]
        self.per_head = any(extent is not None for extent in extents)

    def requantized(self, stage: str, x: Tensor, *, signed: bool = True) -> Tensor:
        """Several values of an attribute go to the heads of `x[B, H, ...]`, or else to its last axis."""

        def shaped(values: Sequence[int]) -> Tensor:
            by_head = x.rank == 4 and len(values) == self.count
            return constant(np.reshape(values, (-1, 1, 1) if by_head else (1, -1)), INT32)

        mul, divisors = (self.attributes.required(f"{stage}_requant_{name}", Sequence[int]) for name in ("mul", "div"))
        add = self.attributes.optional(f"{stage}_requant_add", Sequence[int]) or [0]
        shifts = [log2_of(f"{stage}_requant_div", divisor) for divisor in divisors]
        if not self.per_head and len(set(shifts)) == 1:
            return Requantizer(shifts[0], self.levels, signed)(x, shaped(mul), shaped(add))
        before, after = (0, shaped(add)) if self.per_head else (shaped(add), 0)
        scaled = (x * shaped(mul) + (shaped([divisor // 2 for divisor in divisors]) + before)) >> shaped(shifts)
        return saturate(scaled + after, self.levels, signed)

    def _by_head(self, bias: Tensor, width: int) -> Tensor:
        return bias.reshape((self.count, -1, width))

    def projected(self, stage: str, *, signed: bool = True) -> Tensor:
        """As `[B, H, S, P]`."""
        x, (weight, bias) = self.inputs[stage], self.parameters[stage]
        if self.per_head:
            return self.requantized(stage, matmul(x.unsqueeze(1), weight) + self._by_head(bias, self.width))
        y = matmul(x, weight.reshape((-1, x.shape[2])).transpose([1, 0])) + bias.reshape((-1,))
        y = self.requantized(stage, y, signed=signed)
        return y.reshape((*x.shape[:2], self.count, self.width)).transpose([0, 2, 1, 3])

    def output(self, heads: Tensor) -> Tensor:
        weight, bias = self.parameters["wo"]
        if self.per_head:
            y = matmul(heads, weight) + self._by_head(bias, weight.shape[-1])
        else:
            joined = heads.transpose([0, 2, 1, 3]).reshape((heads.shape[0], heads.shape[2], -1))
            y = matmul(joined, weight.reshape((-1, joined.shape[2])).transpose([1, 0])) + bias.reshape((-1,))
        y = self.requantized("wo", y, signed=self.signed)
        self.attributes.finish()
        return y


@integer_operator("MHSA", limits=UNVERIFIED)
@integer_operator("MultiHeadSelfAttention", limits=UNVERIFIED)
def multi_head_self_attention(*inputs: Tensor, node: NodeInfo, **given: Any) -> Tensor:
    heads = _Heads(node, inputs, given)
    queries, keys, values = map(heads.projected, ("wq", "wk", "wv"))
    scores = heads.requantized("preattn", matmul(queries, keys.move_axis(-1, -2)))
    coefficient = heads.attributes.optional if heads.per_head else heads.attributes.required
    a, b, c, log2 = (coefficient(f"isoftmax{name}") for name in ("A", "B", "C", "log2"))
    if heads.per_head:
        weights = ita_partial_max(scores, group_width=_ITA_GROUP_WIDTH, n_levels=heads.levels)
    else:
        weights = integer_softmax(scores, a, b, c, log2, heads.levels)
    return heads.output(heads.requantized("postattn", matmul(weights, values)))


@integer_operator("LinearAttention", where=lambda attributes, _: "dim_head" in attributes, limits=UNVERIFIED)
def linear_attention(
    *inputs: Tensor, node: NodeInfo, Delta: int, eps: int, eta: int = 1, act_type: Literal[0] = 0, **given: Any
) -> Tensor:
    heads = _Heads(node, inputs, given)
    queries, keys = (heads.projected(stage, signed=False) for stage in ("wq", "wk"))
    context = heads.requantized("preattn", matmul(keys.move_axis(-1, -2), heads.projected("wv")))
    normalizer = heads.requantized("normalizer", reduce(keys, "add", [-2]).move_axis(-1, -2))
    quotient = integer_div(matmul(queries, context), matmul(queries, normalizer), Delta=Delta, eps=eps, eta=eta)
    return heads.output(heads.requantized("postattn", quotient))


@integer_operator("CLCA", limits=UNVERIFIED)
def convolutional_linear_cross_attention(
    *inputs: Tensor,
    node: NodeInfo,
    heads: int,
    dim_head: int,
    Delta: int,
    eps: int,
    eta: int = 1,
    dim: int | None = None,
    out_dim: int | None = None,
    n_levels: int | None = None,
    n_levels_out: int | None = None,
    act_type: Literal[0] = 0,
) -> Tensor:
    _announce(node)
    if len(inputs) != 8 + 3 * len(_CLCA_STAGES) or inputs[0].rank != 3 or inputs[1].rank != 3:
        raise ModelError("its inputs must be q and k of 3 axes, three weights and biases, then seven of mul, add, div")
    q, k, wq, bq, wk, bk, wo, bo = inputs[:8]
    if out_dim not in (None, bo.size):
        raise ModelError(f"out_dim is {out_dim}, but the last bias has {bo.size} values; make them agree")

    def requantized(stage: str, x: Tensor, *, signed: bool = True) -> Tensor:
        mul, add, div = inputs[8 + 3 * _CLCA_STAGES.index(stage) :][:3]
        shift = log2_of(f"the div of {stage}", div.item())
        return Requantizer(shift, levels_of(n_levels, n_levels_out), signed)(x, mul, add)

    def pointwise(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return biased(matmul(weight.reshape((-1, x.shape[1])), x), bias)

    def split(x: Tensor) -> Tensor:
        return x.reshape((x.shape[0], heads, dim_head, x.shape[2]))

    values = requantized("wv", pointwise(k, wk, bk))
    keys = requantized("wk", values, signed=False)
    queries = split(requantized("wq", pointwise(q, wq, bq), signed=False)).move_axis(-1, -2)
    context = requantized("preattn", matmul(split(requantized("kdiv", keys)), split(values).move_axis(-1, -2)))
    normalizer = rounded_mean(split(keys), [-1])
    quotient = integer_div(matmul(queries, context), matmul(queries, normalizer), Delta=Delta, eps=eps, eta=eta)
    joined = requantized("postattn", quotient).move_axis(-1, -2).reshape((q.shape[0], -1, q.shape[2]))
    return requantized("wo", pointwise(joined, wo, bo))
