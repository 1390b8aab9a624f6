"""What operators are made of, beyond a Tensor's own elementwise and shape operations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.nests import compute as compute
from tilec.frontend.shapes import broadcast_shape
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import where
from tilec.ir.dtypes import INT32, DType, Scalar, compute_type, is_float
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.graph import Reducer


def reduce(x: Tensor, reducer: Reducer, axes: Sequence[int], *, keepdims: bool = True) -> Tensor:
    """Integers are summed in their own type, or as int32 in an integer graph."""
    chosen = {x.axis(axis) for axis in axes}
    if len(chosen) < len(axes):
        raise ModelError(f"axes {list(axes)} repeat an axis; name each once")
    if reducer in ("add", "mul"):
        x = x.cast(current().types.sum_type(x.dtype))
    reduced = [axis for axis in x.order if axis in chosen]
    shape = [1 if axis in chosen else extent for axis, extent in enumerate(x.shape)]

    def term(*index: Expr) -> Expr:
        return x.at(*(index[x.rank + reduced.index(axis) if axis in chosen else axis] for axis in range(x.rank)))

    over = [x.shape[axis] for axis in reduced]
    result = compute(shape, term, over=over, reducer=reducer, order=x.order, dtype=x.dtype) if over else x
    return result if keepdims else result.reshape([x.shape[axis] for axis in range(x.rank) if axis not in chosen])


@dataclass(frozen=True)
class Window:
    """Output position `o` of `count` reads inputs `o * stride + k * dilation - pad` for each `k < size`."""

    count: int
    size: int
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    def position(self, output: Expr, tap: Expr) -> Expr:
        return output * self.stride + tap * self.dilation - self.pad


def spatial_names(rank: int) -> list[str]:
    return list("dhw"[-rank:]) if 0 < rank <= 3 else [f"s{axis}" for axis in range(rank)]


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _factors(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, DType]:
    """Both operands of a sum of products, and its type. Small integers accumulate as int32."""
    a, b = current().types.factors(a, b)
    floats = {x.dtype for x in (a, b) if is_float(x.dtype)}
    if len(floats) > 1:
        raise ModelError(f"operands have the types {a.dtype} and {b.dtype}; cast them to one")
    if floats:
        return a, b, floats.pop()
    widest = max(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
    return a, b, widest if widest.itemsize >= 4 else INT32


def convolve(
    x: Tensor,
    weights: Tensor,
    windows: Sequence[Window],
    *,
    groups: int = 1,
    fill: Scalar = 0,
    dtype: DType | None = None,
) -> Tensor:
    """Cross-correlate `x[N, C, ...]` with `weights[M, C / groups, ...]`, accumulating in `dtype`.

    Integer weights may meet a float `x`.
    """
    x, weights, usual = _factors(x, weights)
    dtype = dtype or usual
    rank = len(windows)
    batch, channels = x.shape[:2]
    filters, depth = weights.shape[:2]
    if groups < 1 or channels != depth * groups or filters % groups:
        raise ModelError(
            f"weights of shape {weights.shape} in {groups} groups do not match {channels} input channels; "
            "the second extent must be the channels per group"
        )
    data = x.laid_out(channels_last(x.rank)).reshape((batch, groups, depth, *x.shape[2:]))
    if not weights.is_constant:
        weights = weights.laid_out(channels_last(x.rank))
    kernel = Tensor.of(weights.view).reshape((groups, filters // groups, *weights.shape[1:]))
    wide = compute_type(dtype)

    def term(item: Expr, group: Expr, column: Expr, *rest: Expr) -> Expr:
        outputs, taps, channel = rest[:rank], rest[rank:-1], rest[-1]
        places = map(Window.position, windows, outputs, taps)
        value = data.at(item, group, channel, *places, fill=fill)
        return value.cast(wide) * kernel.at(group, column, channel, *taps).cast(wide)

    spatial, counts = spatial_names(rank), [window.count for window in windows]
    return compute(
        (batch, groups, filters // groups, *counts),
        term,
        over=(*weights.shape[2:], depth),
        order=(0, *range(3, 3 + rank), 1, 2),
        names=("n", "c" if filters == groups else "g", "c", *spatial, *(f"k{name}" for name in spatial), "k"),
        dtype=dtype,
    ).reshape((batch, filters, *counts))


def pool(x: Tensor, windows: Sequence[Window], reducer: Reducer, *, fill: Scalar, dtype: DType | None = None) -> Tensor:
    """Reduce each window of `x[N, C, ...]`, accumulating in `dtype`."""
    rank, spatial = len(windows), spatial_names(len(windows))
    dtype = dtype or x.stored().dtype

    def term(item: Expr, channel: Expr, *rest: Expr) -> Expr:
        places = map(Window.position, windows, rest[:rank], rest[rank:])
        return x.at(item, channel, *places, fill=fill).cast(compute_type(dtype))

    return compute(
        (*x.shape[:2], *(window.count for window in windows)),
        term,
        over=[window.size for window in windows],
        reducer=reducer,
        order=x.stored().order,
        names=("n", "c", *spatial, *(f"k{name}" for name in spatial)),
        dtype=dtype,
    )


def matmul(a: Tensor, b: Tensor, *, dtype: DType | None = None) -> Tensor:
    """NumPy's matrix product, accumulating in `dtype`. An integer operand may meet a float one."""
    if not (a.rank and b.rank) or a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise ModelError(f"shapes {a.shape} and {b.shape} cannot be multiplied; their inner extents must agree")
    a, b, usual = _factors(*_without_flattening_copy(a, b))
    dtype = dtype or usual
    left, right = as_matrices(a, b)
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    left = _dense_along(left, [-1]).expand(batch + left.shape[-2:])
    right = _dense_along(right, [-1, -2]).expand(batch + right.shape[-2:])
    wide = compute_type(dtype)

    def term(*index: Expr) -> Expr:
        *item, row, column, inner = index
        return left.at(*item, row, inner).cast(wide) * right.at(*item, inner, column).cast(wide)

    names = [f"b{axis}" if len(batch) > 1 else "b" for axis in range(len(batch))]
    shape = (*batch, left.shape[-2], right.shape[-1])
    product = compute(shape, term, over=a.shape[-1:], names=(*names, "m", "n", "k"), dtype=dtype)
    return without_added_axes(product, a, b)


def as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A vector is a row on the left of a product, and a column on its right."""
    left = a.unsqueeze(0) if a.rank == 1 else a
    right = b.unsqueeze(1) if b.rank == 1 else b
    return left, right


def without_added_axes(product: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Undoes `as_matrices` on the product of `a` and `b`."""
    return product.reshape(product.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.rank > 1 else ()))


def _without_flattening_copy(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Where `a` was copied only to flatten it in ONNX's order, reorder the rows of the constant `b` instead."""
    source = current().copied_from.get(a.view.buffer) if b.is_constant and b.rank == 2 else None
    if source is None or not (a.view.covers_buffer and a.view.is_row_major):
        return a, b
    inner = next((axis for axis in range(len(source.shape)) if prod(source.shape[axis:]) == a.shape[-1]), None)
    if inner is None:
        return a, b
    stored = [axis for axis in source.order if axis >= inner]
    flat = source.permute([*range(inner), *stored]).reshape(a.shape)
    if flat is None:
        return a, b
    rows = b.reshape((*source.shape[inner:], -1)).transpose([*(axis - inner for axis in stored), -1])
    return Tensor.of(flat), rows.reshape(b.shape)


def _dense_along(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` in memory, with no gaps along one of `axes`. Constants are repacked later anyway."""
    view = x.view
    if x.is_constant or all(x.shape[axis] == 1 for axis in axes) or any(view.strides[axis] == 1 for axis in axes):
        return Tensor.of(view)
    return x.row_major()


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Each part's producer writes straight into its share, where `fuse` can arrange that."""
    builder, first = current(), parts[0]
    axis = first.axis(axis)
    other_extents = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    if any(part.rank != first.rank for part in parts) or len(other_extents) > 1:
        raise ModelError(f"shapes {[part.shape for part in parts]} cannot join on axis {axis}; the others must agree")
    parts, storage = builder.types.joint_storage([part for part in parts if part.size] or parts)
    if len(parts) == 1:
        return parts[0]
    if all(part.is_constant for part in parts):
        return constant(np.concatenate([part.value for part in parts], axis))
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    largest = max(parts, key=lambda part: (not part.is_constant, part.size))
    order = largest.order if largest.shape[axis] > 1 else range(largest.rank)
    whole = builder.allocate(storage.dtype, shape, order, storage.bounds)
    start = 0
    for part in parts:
        ranges = [range(extent) for extent in shape]
        ranges[axis] = range(start, start + part.shape[axis])
        part.write(whole.slice(ranges))
        start += part.shape[axis]
    return Tensor.of(whole)


def wrapped(index: Expr, extent: int) -> Expr:
    """A negative index counts from the end."""
    signed = index if index.dtype.kind == "i" and index.dtype.itemsize >= 4 else index.cast(INT32)
    return where(signed < 0, signed + extent, signed)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take`."""
    axis = x.axis(axis)
    extent, end = x.shape[axis], axis + indices.rank
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if indices.is_constant:
        places = indices.value.astype(np.int64)
        if (wrong := places[(places < -extent) | (places >= extent)]).size:
            raise ModelError(f"index {wrong[0]} is outside axis {axis} of {x.shape}; use {-extent} to {extent - 1}")
        places = np.where(places < 0, places + extent, places)
        if places.size and (np.diff(places.ravel()) == 1).all():
            return x.slice(axis, int(places.min()), int(places.max()) + 1).reshape(shape)
        table = constant(places, INT32)

    def item(*index: Expr) -> Expr:
        place = table.at(*index[axis:end]) if indices.is_constant else wrapped(indices.at(*index[axis:end]), extent)
        return x.at(*index[:axis], place, *index[end:])

    return compute(shape, item, order=x.stored().order if indices.rank == 1 else None, dtype=x.dtype)


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    flipped = {x.axis(axis) for axis in axes}

    def item(*index: Expr) -> Expr:
        return x.at(*(x.shape[axis] - 1 - place if axis in flipped else place for axis, place in enumerate(index)))

    return compute(x.shape, item, order=x.order, dtype=x.dtype)


def packed(weights: Tensor) -> Tensor:
    """Constant bytes that their file declares narrower, so that the chip stores them in as few bits as hold them."""
    view = weights.view
    return Tensor.of(replace(view, buffer=replace(view.buffer, is_packed=True)))


def note(text: str) -> None:
    """Attach a remark to this operator's layers in the plan."""
    builder = current()
    builder.source = replace(builder.source, notes=(*builder.source.notes, text))
