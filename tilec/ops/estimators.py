"""scikit-learn's scalers and linear models, as skl2onnx writes them."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.primitives import concatenate, matmul, reduce, take
from tilec.frontend.registry import apply_standard, op
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import equal, sqrt, where
from tilec.ir.dtypes import FLOAT32, FLOAT64, INT32, Array, is_text
from tilec.ir.errors import ModelError
from tilec.ops.features import ML, one_of, transformed

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
NO_PROBIT = "No PROBIT transform."


def feature_rows(x: Tensor) -> Tensor:
    if x.rank not in (1, 2) or is_text(x.dtype):
        raise ModelError(f"the input is {x.dtype} of shape {x.shape}; pass a row of numbers, or a batch of rows")
    return (x.unsqueeze(0) if x.rank == 1 else x).cast(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)


def post_transformed(scores: Tensor, transform: Transform) -> Tensor:
    return transformed(scores, get_args(Transform).index(transform)).cast(FLOAT32)


def class_labels(integers: Sequence[int] | None, strings: Sequence[str] | None) -> Array:
    return one_of("class labels", None, None, integers or None, strings or None)


def labelled(labels: Array, classes: Tensor) -> Tensor:
    return constant(labels[classes.value]) if is_text(labels.dtype) else take(constant(labels), classes, 0)


def best_classes(scores: Tensor) -> Tensor:
    return apply_standard("ArgMax", 13, [scores], {"axis": 1, "keepdims": 0}).cast(INT32)  # type: ignore[no-any-return]


def classes_above(scores: Tensor, threshold: float) -> Tensor:
    """Of two classes, from the second one's score."""
    return (scores.select(1, 0) > threshold).cast(INT32)


@op("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    features = x.shape[min(1, x.rank - 1)] if x.rank else 1
    if not {len(offset), len(scale)} <= {1, features} or (x.rank > 2 and len(offset) * len(scale) > 1):
        raise ModelError(f"{len(offset)} offsets and {len(scale)} scales do not suit {x.shape}; give one per column")
    real = x.cast(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return ((real - np.array(offset)) * np.array(scale)).cast(FLOAT32)


@op("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    """A row whose norm is 0 stays as it is."""
    rows = feature_rows(x).cast(FLOAT32).stored()
    if norm == "MAX":
        size = reduce(rows, "max", [1])
    else:
        size = reduce(abs(rows), "add", [1]) if norm == "L1" else sqrt(reduce(rows * rows, "add", [1]))
    return (rows / where(equal(size, 0), 1, size)).reshape(x.shape)


def _linear_scores(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float]) -> Tensor:
    rows = feature_rows(x).cast(FLOAT32)
    count, left = divmod(len(coefficients), max(rows.shape[1], 1))
    if left or not count or len(intercepts) not in (0, count):
        raise ModelError(
            f"{len(coefficients)} coefficients and {len(intercepts)} intercepts do not suit {rows.shape[1]} features; "
            "give one row and one intercept for each score"
        )
    scores = matmul(rows, constant(coefficients, FLOAT32).reshape((count, -1)).transpose([1, 0]))
    return scores + np.array(intercepts) if intercepts else scores


@op("LinearRegressor", domain=ML, limits=NO_PROBIT)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> Tensor:
    scores = _linear_scores(x, coefficients, intercepts)
    if scores.shape[1] != targets:
        raise ModelError(f"targets is {targets}, but the coefficients give {scores.shape[1]}; make them agree")
    return post_transformed(scores, post_transform)


@op("LinearClassifier", domain=ML, limits=NO_PROBIT)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] | None = None,
    classlabels_strings: Sequence[str] | None = None,
    intercepts: Sequence[float] = (),
    multi_class: bool = False,  # How it was trained. The transform says all that follows from that.
    post_transform: Transform = "NONE",
) -> tuple[Tensor, Tensor]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    scores = _linear_scores(x, coefficients, intercepts).stored()
    if (scores.shape[1], len(labels), post_transform) == (1, 2, "NONE"):
        return labelled(labels, classes_above(scores, 0)), concatenate([1 - scores, scores], 1)
    if scores.shape[1] != len(labels) or len(labels) < 2:
        raise ModelError(f"it has {scores.shape[1]} scores for {len(labels)} classes; give two or more, one for each")
    return labelled(labels, best_classes(scores)), post_transformed(scores, post_transform)


@op("ZipMap", domain=ML, limits="Gives the scores as a matrix, not as maps.")
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] | None = None, classlabels_strings: Sequence[str] | None = None
) -> Tensor:
    labels, rows = class_labels(classlabels_int64s, classlabels_strings), feature_rows(x)
    if len(labels) != rows.shape[1]:
        raise ModelError(f"it has {len(labels)} labels for {rows.shape[1]} scores; give one for each")
    current().notice(f"ZipMap gives a matrix and no maps; its columns are the classes {labels.tolist()!r:.200}")
    return rows
