"""Resize and Upsample, one axis at a time, through constant tables of positions and weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilec.frontend.folding import check_foldable
from tilec.frontend.primitives import compute
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import clamp, rint, where
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT32, Array, compute_type, is_float, narrowest, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ops.real import as_real

Mode = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]
Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


@dataclass(frozen=True)
class _Axis:
    number: int
    before: int
    after: int
    scale: float
    crop: tuple[float, float] = (0.0, 1.0)

    def coordinates(self, transformation: Transformation) -> Array:
        """Where each output lies in the input."""
        index = np.arange(self.after, dtype=FLOAT64)
        centred, span = (index + 0.5) / self.scale - 0.5, self.before - 1
        share = index / (self.after - 1) if self.after > 1 else index + 0.5
        by_transformation: dict[str, Array] = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (self.before - self.after / self.scale) / 2,
            "pytorch_half_pixel": centred if self.after > 1 else index,
            "align_corners": share * span if self.after > 1 else index,
            "asymmetric": index / self.scale,
            "tf_half_pixel_for_nn": centred + 0.5,
            "tf_crop_and_resize": (self.crop[0] + share * (self.crop[1] - self.crop[0])) * span,
        }
        return by_transformation[transformation].round(9)  # So that a whole position is exactly whole.


def _given(x: Tensor | None) -> list[float]:
    return [] if x is None else x.value.astype(FLOAT64).ravel().tolist()


def _scaled(extent: int, scale: float) -> float:
    """In float32, as ONNX's shape inference and onnxruntime have it. That decides a size that is nearly whole."""
    return float(np.float32(scale) * np.float32(extent))


def _axes(
    x: Tensor, axes: Sequence[int], scales: Sequence[float], sizes: Sequence[float], roi: list[float], policy: Policy
) -> list[_Axis]:
    numbers = [x.axis(axis) for axis in axes]
    extents = [x.shape[axis] for axis in numbers]
    given = scales or sizes
    if (scales and sizes) or len(given) != len(set(numbers)) or not all(0 < value < 2**31 for value in given):
        raise ModelError(f"scales {scales} and sizes {sizes} do not fit {x.shape}; give one, positive on each axis")
    if sizes and 0 in extents:
        raise ModelError(f"the empty shape {x.shape} cannot grow to the sizes {sizes}; give the input elements")
    if scales:
        sizes = list(map(_scaled, extents, scales))
    else:
        scales = [size / extent for size, extent in zip(sizes, extents)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(scales)
            sizes = [_scaled(extent, scale) + 0.5 for scale, extent in zip(scales, extents)]
    if roi and len(roi) != 2 * len(numbers):
        raise ModelError(f"roi has {len(roi)} values; give a start and an end for each of {len(numbers)} axes")
    check_foldable([int(max(sizes, default=0))])
    crops = list(zip(roi, roi[len(numbers) :])) or [(0.0, 1.0)] * len(numbers)
    return list(map(_Axis, numbers, extents, map(int, sizes), scales, crops))


def _table(places: Array, extent: int) -> Tensor:
    return constant(places.clip(0, extent - 1), narrowest(0, extent - 1))


def nearest_at(x: Tensor, positions: dict[int, Array]) -> Tensor:
    moved = {axis: row for axis, row in positions.items() if not np.array_equal(row, np.arange(x.shape[axis]))}
    tables = {axis: _table(row, x.shape[axis]) for axis, row in moved.items()}

    def item(*index: Expr) -> Expr:
        return x.at(*(tables[axis].at(i).cast(INT32) if axis in tables else i for axis, i in enumerate(index)))

    shape = [len(moved[axis]) if axis in moved else extent for axis, extent in enumerate(x.shape)]
    return compute(shape, item, order=x.stored().order, dtype=x.dtype) if moved else x


def _rounded(coordinates: Array, rounding: Rounding) -> Array:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    shifted = coordinates.astype(FLOAT32) + shift  # The scales are float32, and so are their ties.
    return np.asarray(np.ceil(shifted) if rounding in ("round_prefer_floor", "ceil") else np.floor(shifted))


def _filter(distance: Array, mode: Mode, a: float) -> Array:
    if mode == "linear":
        return np.asarray(np.maximum(1 - distance, 0))
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _weighted(x: Tensor, axis: int, places: Array, weights: Array) -> Tensor:
    """Position `i` of `axis` becomes the sum over `k` of `weights[i, k] * x[places[i, k]]`."""
    positions, factors = _table(places, x.shape[axis]), constant(weights, compute_type(x.dtype))

    def term(*index: Expr) -> Expr:
        tap = index[axis], index[-1]
        return x.at(*index[:axis], positions.at(*tap).cast(INT32), *index[axis + 1 : -1]) * factors.at(*tap)

    shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    return compute(shape, term, over=places.shape[1:], order=x.stored().order)


@op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: bool = False,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    if mode != "nearest" or crops:
        x = as_real(x)
    region = _given(roi) if crops else []
    every = _axes(x, axes or range(x.rank), _given(scales), _given(sizes), region, keep_aspect_ratio_policy)
    changed = [axis for axis in every if axis.scale != 1 or axis.crop != (0, 1)]
    coordinates = {axis: axis.coordinates(coordinate_transformation_mode) for axis in changed}
    if mode == "nearest":
        result = nearest_at(x, {axis.number: _rounded(row, nearest_mode) for axis, row in coordinates.items()})
    else:
        result = x if is_float(x.dtype) else x.cast(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        for axis in sorted(changed, key=lambda axis: axis.scale):  # Shrinking first keeps the steps between small.
            squeeze = min(axis.scale, 1) if antialias else 1
            reach = int(np.ceil((1 if mode == "linear" else 2) / squeeze))
            places = np.floor(coordinates[axis])[:, None] + np.arange(1 - reach, 1 + reach)
            weights = _filter(abs(places - coordinates[axis][:, None]) * squeeze, mode, cubic_coeff_a)
            weights *= ((places >= 0) & (places < axis.before)) | (not exclude_outside)
            totals = weights.sum(1, keepdims=True)
            result = _weighted(result, axis.number, places, weights / np.where(totals == 0, 1, totals))
        if not is_float(x.dtype):
            result = clamp(rint(result), *value_range(x.dtype))
        result = result.retyped(x.dtype)
    for axis, row in coordinates.items() if crops else ():
        outside = constant((row < 0) | (row > axis.before - 1)).reshape([-1] + [1] * (x.rank - 1 - axis.number))
        result = where(outside, constant(extrapolation_value, FLOAT32).cast(result.dtype), result)
    return result


@op("Resize", since=10)
@op("Upsample", since=9)
def upsample(x: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest") -> Tensor:
    if mode != "nearest":
        return resize(x, None, scales, mode="linear", coordinate_transformation_mode="asymmetric")
    axes = _axes(x, range(x.rank), _given(scales), [], [], "stretch")
    positions = {}
    for axis in axes:
        positions[axis.number] = _rounded(axis.coordinates("asymmetric"), "ceil" if axis.scale < 1 else "floor")
    return nearest_at(x, positions)


@op("Upsample", since=7)
def upsample_by_attribute(
    x: Tensor, *, scales: Sequence[float], mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Tensor:
    return upsample(x, constant(scales, FLOAT32), mode=mode)
