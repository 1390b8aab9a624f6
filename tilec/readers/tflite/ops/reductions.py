"""Reductions over whole axes, and what picks or orders along one."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tilec.frontend.primitives import reduce
from tilec.frontend.reach import Reach
from tilec.frontend.registry import apply_standard
from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import INT32, INT64
from tilec.ops.sorting import top_k
from tilec.readers.tflite.ops.levels import is_quantized, level_range, rounded_twice, split_multiplier
from tilec.readers.tflite.registry import BYTES, FLOAT, LEVELS, WHOLE, Node, builtin


def _sum_of_levels(x: Tensor, axes: Sequence[int], keep_dims: bool, node: Node, *, is_mean: bool) -> Tensor:
    source, output, count = node.input(), node.output, prod(x.shape[axis] for axis in axes)
    significand, shift = map(int, split_multiplier(source.scale / output.scale))
    if is_mean and count:  # The division joins the multiplier, whose significand may then be short of its top bit.
        extra = min(count.bit_length() - 1, 31 - shift)
        significand, shift = (significand << extra) // count, shift + extra
    total = reduce(x.cast(INT32), "add", axes, keepdims=keep_dims) + -source.zero_point * count
    reach = Reach(*(np.array((end - source.zero_point) * count, INT64) for end in x.bounds))
    parts = np.array(significand), np.array(shift)
    return rounded_twice(total, reach, parts, output.dtype, level_range(output), output.zero_point)


def _declare_reduction(name: str, standard: str, types: tuple[str, ...]) -> None:
    @builtin(name, types, layer=standard)
    def lowering(x: Tensor, axes: Tensor, *, node: Node, keep_dims: bool = False) -> Any:
        chosen = sorted({x.axis(axis) for axis in axes.ints()})
        if is_quantized(x) and name in ("MEAN", "SUM"):
            return _sum_of_levels(x, chosen, keep_dims, node, is_mean=name == "MEAN")
        return apply_standard(standard, 11, [x], {"axes": chosen, "keepdims": keep_dims}) if chosen else x


_declare_reduction("MEAN", "ReduceMean", FLOAT + LEVELS)
_declare_reduction("SUM", "ReduceSum", FLOAT + LEVELS + WHOLE)
_declare_reduction("REDUCE_PROD", "ReduceProd", FLOAT + WHOLE)
_declare_reduction("REDUCE_MAX", "ReduceMax", FLOAT + LEVELS + WHOLE)
_declare_reduction("REDUCE_MIN", "ReduceMin", FLOAT + LEVELS + WHOLE)
_declare_reduction("REDUCE_ANY", "ReduceMax", ("bool",))
_declare_reduction("REDUCE_ALL", "ReduceMin", ("bool",))


def _declare_position(name: str, standard: str) -> None:
    @builtin(name, (*FLOAT, *BYTES, "int32"))
    def lowering(x: Tensor, axis: Tensor, *, node: Node, output_type: str = "") -> Any:
        found = apply_standard(standard, 13, [x], {"axis": int(axis.item()), "keepdims": False})
        return found.cast(INT32 if node.output.dtype == INT32 else INT64)


_declare_position("ARG_MAX", "ArgMax")
_declare_position("ARG_MIN", "ArgMin")


@builtin("CUMSUM", FLOAT + WHOLE)
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Any:
    return apply_standard("CumSum", 14, [x, axis], {"exclusive": exclusive, "reverse": reverse})


@builtin("TOPK_V2", FLOAT + LEVELS + WHOLE, layer="TopK")
def greatest(x: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    values, places = top_k(x, k)
    return values, places.cast(INT32)
