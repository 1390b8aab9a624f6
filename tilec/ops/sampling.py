"""Sampling an image on a grid, and folding patches back into one."""

from collections.abc import Sequence
from math import prod
from typing import Literal

import numpy as np

from tilec.frontend.folding import check_foldable
from tilec.frontend.primitives import compute, matmul
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import clamp, equal, floor, minimum, rint, where
from tilec.ir.dtypes import BOOL, INT32, is_float
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ops.real import as_real
from tilec.ops.shape import extents_in
from tilec.ops.windows import per_axis

Padding = Literal["zeros", "border", "reflection"]
_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_CUBIC = -0.75
_FAR = 2.0**30  # Beyond any image, and within int32.


@op("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Padding = "zeros",
) -> Tensor:
    rank, taps = x.rank - 2, _TAPS[mode]
    if rank < 1 or grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ModelError(f"a grid of shape {grid.shape} does not fit {x.shape}; give a coordinate per spatial axis")
    x, grid = as_real(x), as_real(grid)
    real = x.stored().expr.dtype if is_float(x.dtype) else grid.expr.dtype

    def term(item: Expr, channel: Expr, *rest: Expr) -> Expr:
        places, weight = [], const(1, real)
        for axis, (extent, tap) in enumerate(zip(x.shape[2:], rest[rank:])):
            unit = grid.at(item, *rest[:rank], rank - 1 - axis) + 1
            position = clamp(unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2, -_FAR, _FAR)
            base = rint(position) if taps == 1 else floor(position)
            step = tap - (taps - 1) // 2
            places.append(_padded(base.cast(INT32) + step, extent, padding_mode, align_corners))
            weight = weight * _tap_weight(abs(position - base - step.cast(base.dtype)), taps).cast(real)
        return x.at(item, channel, *places, fill=0).cast(real) * weight

    return compute((*x.shape[:2], *grid.shape[1:-1]), term, over=[taps] * rank).retyped(x.dtype)


def _padded(place: Expr, extent: int, padding: Padding, align_corners: bool) -> Expr:
    if padding != "reflection":
        return place if padding == "zeros" else clamp(place, 0, extent - 1)
    period = max(2 * extent - 2, 1) if align_corners else 2 * extent
    return minimum(place % period, period - (not align_corners) - place % period)


def _tap_weight(distance: Expr, taps: int) -> Expr:
    if taps < 4:
        return 1 - distance if taps == 2 else const(1, distance.dtype)
    near = (distance * (_CUBIC + 2) - (_CUBIC + 3)) * distance * distance + 1
    return where(distance < 1, near, (distance - 1) * (distance - 2) * (distance - 2) * _CUBIC)


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: bool = False) -> Tensor:
    if size.size < 3:
        raise ModelError(f"size holds {size.size} numbers; give the batch, the channels and each spatial extent")
    theta = as_real(theta)
    batch, _, *extents = extents_in(size)
    rank = len(extents)
    if theta.shape != (batch, rank, rank + 1):
        raise ModelError(f"theta has the shape {theta.shape}; for this size it must be {(batch, rank, rank + 1)}")
    check_foldable((*extents, rank + 1))
    lines = [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in extents]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extents)], -1).reshape(-1, rank + 1)
    return matmul(constant(points, theta.dtype), theta.transpose((0, 2, 1))).reshape((batch, *extents, rank))


@op("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    image = image_shape.ints()
    rank = len(image)
    dilations, strides = per_axis("dilations", dilations, rank, 1), per_axis("strides", strides, rank, 1)
    block, pads = per_axis("block_shape", block_shape.ints(), rank, 1), per_axis("pads", pads, 2 * rank, 0)
    geometry = list(zip(image, block, dilations, strides, pads[:rank], pads[rank:], strict=True))
    counts = [
        (n + before + after - dilation * (k - 1) - 1) // stride + 1
        for n, k, dilation, stride, before, after in geometry
    ]
    if x.rank != 3 or x.shape[1] % prod(block) or x.shape[2] != prod(counts):
        raise ModelError(f"shape {x.shape} is not {counts} blocks of {block}; check the pads, strides and dilations")
    x = as_real(x)
    patches = x.reshape((x.shape[0], x.shape[1] // prod(block), *block, *counts))

    def term(item: Expr, channel: Expr, *rest: Expr) -> Expr:
        places, aligned = [], const(True, BOOL)
        for pixel, tap, (_, _, dilation, stride, before, _) in zip(rest[:rank], rest[rank:], geometry):
            start = pixel + before - tap * dilation
            places.append(start // stride)
            aligned = aligned & equal(start // stride * stride, start) if stride > 1 else aligned
        return where(aligned, patches.at(item, channel, *rest[rank:], *places, fill=0), 0)

    return compute((*patches.shape[:2], *image), term, over=block, dtype=x.dtype)
