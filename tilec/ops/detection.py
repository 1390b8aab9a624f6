"""Boxes: suppressing those that overlap, and pooling what lies inside them."""

from collections.abc import Sequence
from typing import Literal

from tilec.frontend.counts import Counted, counted
from tilec.frontend.registry import op
from tilec.frontend.routines import Cells, routine
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.arithmetic import ceil, clamp, floor, maximum, minimum, trunc, where
from tilec.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.statements import Code
from tilec.ops.real import as_real
from tilec.ops.shape import image_shape

_FAR = 2.0**24  # Beyond any image, and within int32.


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: bool = False,
) -> Tensor | Counted:
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ModelError(f"boxes {boxes.shape} and scores {scores.shape} disagree; use (N, B, 4) and (N, classes, B)")
    boxes, scores = as_real(boxes), as_real(scores)
    batch, classes, total = scores.shape
    most = 0 if per_class is None else max(min(int(per_class.item()), total), 0)
    if batch * classes * most == 0:
        return full((0, 3), 0, INT64)
    overlap = constant(0, FLOAT32) if iou_threshold is None else as_real(iou_threshold).reshape(())
    least = constant(float("-inf"), FLOAT32) if score_threshold is None else as_real(score_threshold).reshape(())

    def body(code: Code, box: Cells, score: Cells, limit: Cells, cut: Cells, *results: Cells) -> None:
        chosen, count, alive = results

        def spans(item: Expr, number: Expr) -> list[tuple[Expr, Expr]]:
            pairs = [(box[item, number, axis], box[item, number, axis + 2]) for axis in (0, 1)]
            return [(a - b / 2, a + b / 2) if center_point_box else (minimum(a, b), maximum(a, b)) for a, b in pairs]

        with code.loops((batch, classes)) as (item, kind):
            with code.loop(total) as number:
                alive[number] = (score[item, kind, number] > cut[()]) | (score_threshold is None)
            left = code.variable(most)
            with code.repeat_while(left > 0):
                best = code.variable(-1)
                with code.loop(total) as number, code.when(alive[number]):
                    better = (best < 0) | (score[item, kind, number] > score[item, kind, maximum(best, 0)])
                    code.set(best, where(better, number, best))
                code.set(left, where(best < 0, 0, left - 1))
                with code.when(best >= 0):
                    for column, value in enumerate((item, kind, best)):
                        chosen[count[()], column] = value
                    count[()], alive[best] = count[()] + 1, False
                    with code.loop(total) as number, code.when(alive[number]):
                        alive[number] = ~(_overlap(spans(item, best), spans(item, number)) > limit[()])

    outputs = [((batch * classes * most, 3), INT32), ((), INT32), ((total,), BOOL)]
    chosen, count, _ = routine(body, [boxes, scores, overlap, least], outputs)
    return counted(chosen.cast(INT64), 0, count)


def _overlap(a: Sequence[tuple[Expr, Expr]], b: Sequence[tuple[Expr, Expr]]) -> Expr:
    """Intersection over union."""

    def area(spans: Sequence[tuple[Expr, Expr]]) -> Expr:
        height, width = (maximum(end - start, 0) for start, end in spans)
        return height * width

    shared = area([(maximum(p[0], q[0]), minimum(p[1], q[1])) for p, q in zip(a, b)])
    return shared / (area(a) + area(b) - shared)


def _check_regions(rois: Tensor, columns: int) -> int:
    if rois.rank != 2 or rois.shape[1] != columns:
        raise ModelError(f"the regions have the shape {rois.shape}; give {columns} numbers for each")
    return rois.shape[0]


@op("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    _, channels, *extents = image_shape(x)
    x, rois = as_real(x), as_real(rois)
    count, bins = _check_regions(rois, 4), (output_height, output_width)
    centred = coordinate_transformation_mode == "half_pixel"

    def body(code: Code, image: Cells, regions: Cells, items: Cells, result: Cells) -> None:
        with code.loop(count) as region:
            item = code.variable(clamp(items[region], -1, x.shape[0]).cast(INT32))
            corners = [regions[region, part] * spatial_scale - 0.5 * centred for part in (1, 0, 3, 2)]
            starts = [code.variable(corner) for corner in corners[:2]]
            sizes = [end - start if centred else maximum(end - start, 1) for start, end in zip(starts, corners[2:])]
            steps = [code.variable(size / number) for size, number in zip(sizes, bins)]
            samples = [code.variable(sampling_ratio or clamp(ceil(step), 0, _FAR).cast(INT32)) for step in steps]
            with code.loops(bins) as cell:
                total, is_first = code.variable(0.0, image.dtype), code.variable(True)
                with code.loops(samples) as sample:
                    positions = map(_sample_position, starts, steps, cell, sample, samples)
                    rows, columns = map(_neighbours, positions, extents)
                    a, b, c, d = (u * v * image[item, row, column] for row, u in rows for column, v in columns)
                    if mode == "avg":
                        code.set(total, total + a + b + c + d)
                    else:
                        peak = maximum(maximum(a, b), maximum(c, d))
                        code.set(total, where(is_first, peak, maximum(total, peak)))
                    code.set(is_first, False)
                divisor = _real(maximum(samples[0] * samples[1], 1), total) if mode == "avg" else 1
                result[region, *cell] = total / divisor

    inputs = [x.move_axis(1, 0), rois.unsqueeze(0), batch_indices.reshape((1, count))]
    return routine(body, inputs, [((channels, count, *bins), x.dtype)], batch_rank=1)[0].move_axis(0, 1)


def _real(number: Expr, like: Expr) -> Expr:
    return number.cast(like.dtype)


def _sample_position(start: Expr, step: Expr, cell: Expr, sample: Expr, samples: Expr) -> Expr:
    """Along one axis, whose cells are `step` wide and hold `samples` evenly spaced points each."""
    return start + _real(cell, step) * step + (_real(sample, step) + 0.5) * step / _real(samples, step)


def _neighbours(position: Expr, extent: int) -> list[tuple[Expr, Expr]]:
    """The two pixels around a position, with their weights. More than a pixel outside, both weigh nothing."""
    inside = (position >= -1) & (position <= extent)
    within = where(inside, clamp(position, 0, extent - 1), 0)
    low, share = floor(within).cast(INT32), within - floor(within)
    return [(low, where(inside, 1 - share, 0)), (minimum(low + 1, extent - 1), share)]


@op("RoiAlign")
def unshifted_roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    return roi_align(
        x,
        rois,
        batch_indices,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@op("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    _, channels, *extents = image_shape(x)
    x, rois = as_real(x), as_real(rois)
    count = _check_regions(rois, 5)

    def body(code: Code, image: Cells, regions: Cells, result: Cells) -> None:
        with code.loops((count, *pooled_shape)) as (region, *cell):
            scaled = [clamp(regions[region, part] * spatial_scale, -_FAR, _FAR) for part in (2, 1, 4, 3)]
            corners = [trunc(value + where(value < 0, -0.5, 0.5).cast(value.dtype)) for value in scaled]
            spans = []
            for start, end, place, bins, extent in zip(corners, corners[2:], cell, pooled_shape, extents, strict=False):
                step = maximum(end - start + 1, 1) / bins
                edges = floor(_real(place, step) * step), ceil(_real(place + 1, step) * step)
                spans.append([code.variable(clamp(edge + start, 0, extent).cast(INT32)) for edge in edges])
            (top, bottom), (left, right) = spans
            best = code.variable(where((top < bottom) & (left < right), float("-inf"), 0.0).cast(image.dtype))
            with code.loop(bottom, start=top) as row, code.loop(right, start=left) as column:
                code.set(best, maximum(best, image[clamp(regions[region, 0], -1, _FAR).cast(INT32), row, column]))
            result[region, *cell] = best

    shape = (channels, count, *pooled_shape)
    return routine(body, [x.move_axis(1, 0), rois.unsqueeze(0)], [(shape, x.dtype)], batch_rank=1)[0].move_axis(0, 1)
