"""Resizing images, at the positions that LiteRT works out in float32 or in 1024ths."""

from itertools import product

import numpy as np

from tilec.frontend.primitives import compute
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ops.resize import nearest_at
from tilec.readers.tflite.ops.levels import nearest
from tilec.readers.tflite.registry import FLOAT, LEVELS, builtin

_ONE = 1024
_MAX_EXTENT = 2**20


def _axes(x: Tensor, size: Tensor, align_corners: bool) -> list[tuple[Array, int, int]]:
    """For height and width: the output positions, and a stretch of the input with that of the output."""
    counts = size.ints()
    if len(counts) != 2 or not all(0 < count <= _MAX_EXTENT for count in counts):
        raise ModelError(f"its size is {counts[:8]}; give a height and a width from 1 to {_MAX_EXTENT:,}")
    corners = [align_corners and count > 1 for count in counts]
    return [
        (np.arange(count), extent - less, count - less) for extent, count, less in zip(x.shape[1:], counts, corners)
    ]


@builtin("RESIZE_NEAREST_NEIGHBOR", FLOAT + LEVELS, ranks=(4,), layer="Resize")
def resize_nearest(x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    positions = {}
    for axis, (outputs, span, count) in enumerate(_axes(x, size, align_corners), 1):
        places = (outputs + 0.5 * half_pixel_centers).astype(FLOAT32) * (np.float32(span) / np.float32(count))
        positions[axis] = np.minimum(nearest(places) if align_corners else places, x.shape[axis] - 1).astype(INT64)
    return nearest_at(x, positions)


@builtin("RESIZE_BILINEAR", FLOAT + LEVELS, ranks=(4,), layer="Resize")
def resize_bilinear(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    if align_corners and half_pixel_centers:
        raise ModelError("it has both align_corners and half_pixel_centers; set one at most")
    dtype, taps = {INT8: INT32, INT16: INT64}.get(x.dtype, FLOAT32), []
    for extent, (outputs, span, count) in zip(x.shape[1:], _axes(x, size, align_corners)):
        if dtype == FLOAT32:
            half, one = np.float32(0.5 * half_pixel_centers), 1
            places = (outputs.astype(FLOAT32) + half) * (np.float32(span) / np.float32(count)) - half
        else:
            step, one = (_ONE * span + count // 2) // count, _ONE
            places = outputs * step + (step // 2 - _ONE // 2) * half_pixel_centers
        below, above = (np.clip(rounded(places / one), 0, extent - 1) for rounded in (np.floor, np.ceil))
        share = (places - below * one).astype(dtype)
        taps.append([(constant(at, INT32), constant(weight)) for at, weight in ((below, one - share), (above, share))])

    def item(batch: Expr, row: Expr, column: Expr, channel: Expr) -> Expr:
        total = const(0, dtype)
        for (across, width), (down, height) in product(taps[1], taps[0]):
            total += (
                x.at(batch, down.at(row), across.at(column), channel).cast(dtype) * height.at(row) * width.at(column)
            )
        if dtype == FLOAT32:
            return (total + 0.5).cast(UINT8) if x.dtype == UINT8 else total
        return ((total + (total >> (8 * dtype.itemsize - 1)) + _ONE**2 // 2) >> 20).cast(x.dtype)

    return compute((x.shape[0], *size.ints(), x.shape[3]), item, order=x.stored().order, dtype=x.dtype)
