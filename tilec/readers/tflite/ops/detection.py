"""The tail of an SSD detector: decodes boxes from their anchors, and suppresses those that overlap."""

import numpy as np

from tilec.frontend.counts import Counted
from tilec.frontend.primitives import compute, concatenate, take
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import exp, minimum, where
from tilec.ir.dtypes import FLOAT32, INT32
from tilec.ir.errors import ModelError
from tilec.ops.detection import non_max_suppression
from tilec.ops.padding import padded
from tilec.ops.sorting import top_k
from tilec.readers.tflite.file import DETECTION
from tilec.readers.tflite.ops.levels import real
from tilec.readers.tflite.registry import BYTES, FLOAT, Node, builtin

_MAX_DETECTIONS = 2**16


def _corners(codes: Tensor, anchors: Tensor, scales: list[float]) -> Tensor:
    """Both hold y, x, height and width."""
    shifts, sizes = codes.slice(1, 0, 4) / np.array(scales, FLOAT32), anchors.slice(1, 2, 4)
    centres = shifts.slice(1, 0, 2) * sizes + anchors.slice(1, 0, 2)
    halves = exp(shifts.slice(1, 2, 4)) * sizes * 0.5
    return concatenate([centres - halves, centres + halves], 1)


def _survivors(boxes: Tensor, scores: Tensor, most: int, overlap: float, least: float) -> tuple[Tensor, Tensor, Tensor]:
    """The class and the box of each, for `scores` by class, and their number. Past that number both are 0."""
    just_below = np.nextafter(np.float32(least), np.float32(-np.inf))  # ONNX leaves out a score that equals it.
    limits = constant(most), constant(overlap, FLOAT32), constant(just_below)
    found = non_max_suppression(boxes.unsqueeze(0), scores.unsqueeze(0), *limits)
    rows, count = (
        (found.padded, found.count) if isinstance(found, Counted) else (found, constant(found.shape[0], INT32))
    )
    rows = padded(rows.cast(INT32), [(0, int(not rows.size)), (0, 0)]).stored()
    return rows.select(1, 1), rows.select(1, 2), count


def _in_use(count: Tensor, capacity: int) -> Tensor:
    return constant(np.arange(capacity), INT32) < count


@builtin(
    DETECTION,
    FLOAT + BYTES,
    ranks=(3, 3, 2),
    layer="Detect",
    limits="Rows past the number of detections hold zeros.",
)
def detection_postprocess(
    codes: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    node: Node,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> tuple[Tensor, ...]:
    total, background = codes.shape[1], scores.shape[2] - num_classes
    capacity = max_detections * max_classes_per_detection
    if (codes.shape[0], *scores.shape[:2], *anchors.shape) != (1, 1, total, total, 4) or background not in (0, 1):
        raise ModelError(f"boxes {codes.shape}, scores {scores.shape} and anchors {anchors.shape} disagree; match them")
    if (
        min(max_detections, max_classes_per_detection, num_classes, detections_per_class) < 1
        or capacity > _MAX_DETECTIONS
    ):
        raise ModelError(f"its numbers of classes and detections must be from 1 to {_MAX_DETECTIONS:,}; correct them")
    codes, scores, anchors = (Tensor.of(real(x, node.input(n)).view) for n, x in enumerate((codes, scores, anchors)))
    boxes = _corners(codes.select(0, 0), anchors, [y_scale, x_scale, h_scale, w_scale])
    scores, limits = scores.select(0, 0).slice(1, background, scores.shape[2]), (nms_iou_threshold, nms_score_threshold)
    if use_regular_nms:
        kinds, numbers, count = _survivors(boxes, scores.transpose([1, 0]), detections_per_class, *limits)
        found = compute(kinds.shape, lambda row: scores.at(numbers.at(row), kinds.at(row)))
        best, rows = top_k(where(_in_use(count, found.size), found, -np.inf), constant(min(max_detections, found.size)))
        kinds, numbers, count = take(kinds, rows, 0), take(numbers, rows, 0), minimum(count, max_detections)
        best, kinds, slots = best.unsqueeze(1), kinds.unsqueeze(1), 1
    else:
        best, kinds = top_k(scores, constant(min(max_classes_per_detection, num_classes)))
        _, numbers, count = _survivors(boxes, best.select(1, 0).unsqueeze(0), max_detections, *limits)
        best, kinds, slots = take(best, numbers, 0), take(kinds.cast(INT32), numbers, 0), max_classes_per_detection

    def output(x: Tensor) -> Tensor:
        """From detections by classes by values."""
        x = where(_in_use(count, x.shape[0]).unsqueeze(1, 2), x.cast(FLOAT32), 0)
        x = padded(x, [(0, 0), (0, slots - x.shape[1]), (0, 0)]).reshape((1, -1, x.shape[2]))
        return padded(x, [(0, 0), (0, capacity - x.shape[1]), (0, 0)])

    corners = output(take(boxes, numbers, 0).unsqueeze(1).expand((*best.shape, 4)))
    return corners, *(output(x.unsqueeze(2)).select(2, 0) for x in (kinds, best)), count.cast(FLOAT32).reshape((1,))
