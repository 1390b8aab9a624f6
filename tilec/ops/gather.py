"""Reading elements by index. An index out of range is an error at run time, never a stray access."""

from tilec.frontend.primitives import compute, take, wrapped
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import equal, where
from tilec.ir.dtypes import INT32, INT64, is_float, is_text
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ops import count_rules


def check_indices(indices: Tensor) -> Tensor:
    if is_float(indices.dtype) or is_text(indices.dtype):
        raise ModelError(f"the indices have the type {indices.dtype}; cast them to int64")
    return indices


@op("Gather", counts=count_rules.gather)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if is_text(x.dtype):
        return constant(x.value.take(indices.value, x.axis(axis)), x.dtype)
    return take(x, check_indices(indices), axis)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    check_element_indices(x, indices, axis)

    def item(*index: Expr) -> Expr:
        return x.at(*index[:axis], wrapped(indices.at(*index), x.shape[axis]), *index[axis + 1 :])

    return compute(indices.shape, item, dtype=x.stored().dtype)


def check_element_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    others = [other for other in range(x.rank) if other != axis]
    if check_indices(indices).rank != x.rank or any(indices.shape[other] > x.shape[other] for other in others):
        raise ModelError(f"indices of shape {indices.shape} do not fit {x.shape}; only axis {axis} may be longer")


@op("GatherND", counts=count_rules.gather_nd)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    lead, depth = check_indices(indices).rank - 1, indices.shape[indices.axis(-1)]
    if not 0 <= batch_dims <= min(lead, x.rank - depth) or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ModelError(f"indices of shape {indices.shape} do not fit {x.shape}; check them and batch_dims")

    def item(*index: Expr) -> Expr:
        places = [wrapped(indices.at(*index[:lead], part), x.shape[batch_dims + part]) for part in range(depth)]
        return x.at(*index[:batch_dims], *places, *index[lead:])

    return compute(indices.shape[:-1] + x.shape[batch_dims + depth :], item, dtype=x.stored().dtype)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2 or lengths.shape != (x.shape[batch_axis],):
        raise ModelError(f"lengths of shape {lengths.shape} do not fit {x.shape}; give one per item of axis 0 or 1")

    def item(*index: Expr) -> Expr:
        length, time = lengths.at(index[batch_axis]).cast(INT32), index[time_axis]
        return x.at(*index[:time_axis], where(time < length, length - 1 - time, time), *index[time_axis + 1 :])

    return compute(x.shape, item, dtype=x.stored().dtype)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    if not 0 <= depth.item() < 2**63:
        raise ModelError(f"the depth is {depth.item()}; give the number of classes")
    axis, count = indices.axis(axis, indices.rank + 1), int(depth.item())
    off, on = (values.reshape((2,)).select(0, which) for which in (0, 1))
    whole = indices if indices.dtype == INT32 else indices.cast(INT64)

    def is_hot(*index: Expr) -> Expr:
        place = wrapped(whole.at(*index[:axis], *index[axis + 1 :]), count)
        return equal(place, index[axis].cast(place.dtype))

    return where(compute((*indices.shape[:axis], count, *indices.shape[axis:]), is_hot), on, off)


@op("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: bool = True) -> Tensor:
    x.axis(-2)  # Refuses fewer than two axes.
    diagonal = constant(0, INT64) if k is None else k.reshape(())

    def item(*index: Expr) -> Expr:
        offset, limit = (index[-1] - index[-2]).cast(diagonal.expr.dtype), diagonal.at()
        return where(offset >= limit if upper else offset <= limit, x.at(*index), 0)

    return compute(x.shape, item, order=x.order, dtype=x.dtype)
