"""Random values. They are drawn while planning, so that a plan gives the same outputs on the host and the chip."""

import zlib
from collections.abc import Sequence

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.folding import check_foldable
from tilec.frontend.primitives import reduce
from tilec.frontend.protos import element_type
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.arithmetic import exp, minimum, where
from tilec.ir.dtypes import BOOL, FLOAT32, INT32, INT64, DType, compute_type
from tilec.ir.errors import ModelError
from tilec.ops.real import as_real
from tilec.ops.scatter import cumulative_sum

_SAME_DRAWS = "The draws are fixed by the seed: every run, and every trip of a loop, gets the same."


def _generator(shape: Sequence[int], seed: float | None) -> np.random.RandomState:
    """NumPy never changes this generator's stream. Nodes without a seed differ by their names."""
    check_foldable(shape)
    source = current().source
    current().random_operators.append(source.op_types[0])
    if seed is not None and float(seed).is_integer():
        return np.random.RandomState(int(seed) % 2**32)
    return np.random.RandomState(zlib.crc32(repr(source.output_name if seed is None else seed).encode()))


def _uniform(shape: Sequence[int], seed: float | None, dtype: DType) -> Tensor:
    """From 0 to below 1, even after rounding."""
    wide = compute_type(dtype)
    draws = np.asarray(_generator(shape, seed).uniform(size=shape), wide)
    return constant(np.minimum(draws, np.nextafter(wide.type(1), wide.type(0))))


def _type_like(x: Tensor, dtype: int | None) -> DType:
    return as_real(x).dtype if dtype is None else element_type(dtype)


@op("RandomUniform", limits=_SAME_DRAWS)
def random_uniform(
    *, shape: Sequence[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return random_uniform_like(full(shape, 0, FLOAT32), dtype=dtype, low=low, high=high, seed=seed)


@op("RandomUniformLike", limits=_SAME_DRAWS)
def random_uniform_like(
    x: Tensor, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return (_uniform(x.shape, seed, _type_like(x, dtype)) * (high - low) + low).cast(_type_like(x, dtype))


@op("RandomNormal", limits=_SAME_DRAWS)
def random_normal(
    *, shape: Sequence[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return random_normal_like(full(shape, 0, FLOAT32), dtype=dtype, mean=mean, scale=scale, seed=seed)


@op("RandomNormalLike", limits=_SAME_DRAWS)
def random_normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return constant(_generator(x.shape, seed).normal(mean, scale, x.shape)).cast(_type_like(x, dtype))


@op("Bernoulli", limits=_SAME_DRAWS)
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    x = as_real(x)
    return (_uniform(x.shape, seed, x.dtype) < x.cast(compute_type(x.dtype))).cast(_type_like(x, dtype))


@op("Multinomial", limits=_SAME_DRAWS)
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    if logits.rank != 2:
        raise ModelError(f"the input has the shape {logits.shape}; pass one row of classes per batch item")
    logits = as_real(logits)
    batch, classes = logits.shape
    wide = logits.cast(compute_type(logits.dtype)).stored()
    totals = cumulative_sum(exp(wide - reduce(wide, "max", [1])), constant(1, INT64)).unsqueeze(1)
    draws = _uniform((batch, sample_size, 1), seed, wide.dtype) * totals.slice(2, classes - 1, classes)
    passed = reduce((totals <= draws).cast(INT32), "add", [2], keepdims=False)
    return minimum(passed, classes - 1).cast(element_type(dtype))


@op("Dropout", since=12, limits="In training mode, every run gets the same mask.")
def dropout(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if training is None or (training.is_constant and not training.item()):
        return x, full(x.shape, True, BOOL)
    x = as_real(x)
    wide = compute_type(x.dtype)
    share = where(training.reshape(()), constant(0.5, wide) if ratio is None else ratio.reshape(()).cast(wide), 0)
    kept = _uniform(x.shape, seed, wide) >= share
    return (x.cast(wide) * kept.cast(wide) / (1 - share)).retyped(x.dtype), kept


@op("Dropout", since=10)
def inference_dropout(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, full(x.shape, True, BOOL)


@op("Dropout")
def dropout_with_numeric_mask(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, full(x.shape, 1, x.dtype)
