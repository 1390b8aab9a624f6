"""Tensors that follow from attributes and shapes alone."""

from collections.abc import Sequence
from math import ceil, isfinite

import numpy as np

from tilec.frontend.primitives import compute
from tilec.frontend.protos import element_type
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import equal
from tilec.ir.dtypes import FLOAT32, INT64, compute_type, is_float
from tilec.ir.errors import ModelError
from tilec.ops import count_rules
from tilec.ops.shape import extents_in


@op("Constant")
def constant_(
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    by_type = {
        None: (value, sparse_value),
        FLOAT32: (value_float, value_floats),
        INT64: (value_int, value_ints),
        np.dtype(object): (value_string, value_strings),
    }
    given = [constant(item, dtype) for dtype, items in by_type.items() for item in items if item is not None]
    if len(given) != 1:
        raise ModelError(f"it has {len(given)} value attributes; give it exactly one")
    return given[0]


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    return constant(np.float32(0) if value is None else value).reshape(()).expand(extents_in(shape))


@op("Shape", counts=count_rules.shape)
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)


@op("Size")
def size(x: Tensor) -> Tensor:
    return constant(x.size, INT64)


@op("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise ModelError(f"the input has the shape {x.shape}; pass a matrix")
    diagonal = compute(x.shape, lambda row, column: equal(column - row, k))
    return diagonal.cast(x.dtype if dtype is None else element_type(dtype))


@op("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (x.cast(compute_type(x.dtype)).item() for x in (start, limit, delta))
    if step == 0 or not isfinite((last - first) / step):
        raise ModelError(f"it goes from {first} to {last} in steps of {step}; use a step that reaches the limit")
    narrow = compute_type(start.dtype) != start.dtype
    wide = compute_type(element_type(stash_type) if narrow else start.dtype)
    # In float64 whatever the type: a narrower quotient can round down to a whole number, which loses the last item.
    count = ceil((last - first) / step) if is_float(start.dtype) else -((first - last) // step)
    return compute([max(count, 0)], lambda index: index.cast(wide) * step + first).cast(start.dtype)
