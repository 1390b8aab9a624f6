"""Fourier transforms, as matrix products on (real, imaginary) pairs, and the tables that go with them."""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from tilec.frontend.folding import check_foldable
from tilec.frontend.primitives import compute, concatenate, matmul
from tilec.frontend.protos import element_type
from tilec.frontend.registry import op
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.dtypes import FLOAT64, INT64, Array, compute_type
from tilec.ir.errors import ModelError
from tilec.ops.real import as_real

_MAX_DIRECT_LENGTH = 64  # A longer transform is split in two, as its matrix would outweigh the model.


def _rotations(rows: int, columns: int, length: int, sign: int) -> Array:
    """`[row, part in, column, part out]`: multiplication by `exp(sign * 2j * pi * row * column / length)`."""
    check_foldable((rows, 2, columns, 2))
    angles = np.outer(np.arange(rows), np.arange(columns)) % length * (sign * 2 * np.pi / length)
    cosine, sine = (np.where(abs(wave) < 1e-15, 0, wave) for wave in (np.cos(angles), np.sin(angles)))
    return np.stack([np.stack([cosine, sine], -1), np.stack([-sine, cosine], -1)], 1)


def _fourier(x: Tensor, bins: int, sign: int) -> Tensor:
    """The first `bins` of the unscaled transform of `x[..., length, 1 or 2]`."""
    *batch, length, parts = x.shape
    short = max(factor for factor in range(1, isqrt(length) + 1) if length % factor == 0)
    if length <= _MAX_DIRECT_LENGTH or short == 1:
        matrix = _rotations(length, bins, length, sign)[:, :parts].reshape(length * parts, bins * 2)
        return matmul(x.reshape((*batch, length * parts)), constant(matrix, x.dtype)).reshape((*batch, bins, 2))
    # Cooley and Tukey: transform the columns of a (long, short) grid, turn each result, then transform the rows.
    long, count = length // short, x.size // (length * parts)
    columns = _fourier(x.reshape((count, long, short, parts)).transpose((0, 2, 1, 3)), long, sign)
    turns = constant(_rotations(short, long, length, sign), x.dtype)
    turned = compute(
        (count, long, short, 2),
        lambda n, k, j, out, part: columns.at(n, j, k, part) * turns.at(j, part, k, out),
        over=[2],
    )
    rows = _fourier(turned, -(-bins // long), sign).transpose((0, 2, 1, 3))
    return rows.reshape((*batch, rows.shape[1] * long, 2)).slice(-2, 0, bins)


def _with_length(x: Tensor, length: int) -> Tensor:
    missing = max(length - x.shape[-2], 0)
    return concatenate([x.slice(-2, 0, length - missing), full((*x.shape[:-2], missing, x.shape[-1]), 0, x.dtype)], -2)


def _check_signal(x: Tensor, length: int) -> None:
    if x.rank < 2 or x.shape[-1] not in (1, 2) or length < 1:
        raise ModelError(f"shape {x.shape} has no transform of length {length}; end it in 1 (real) or 2 (complex)")


@op("DFT", since=20)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    x = as_real(x)
    along = x.axis(-2 if axis is None else axis.item())
    if along == x.rank - 1:
        raise ModelError("the last axis holds the real and imaginary parts; transform another")
    rows = x.move_axis(along, -2).cast(compute_type(x.dtype))
    natural = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    size = natural if length is None else int(length.item())
    _check_signal(x, size)
    half = size // 2 + 1
    if inverse and onesided:
        # Each bin but the first and the middle one also stands for its mirror image.
        copies = constant(np.where(2 * np.arange(half) % size == 0, 1, 2)[:, None], rows.dtype)
        result = _fourier(_with_length(_with_length(rows, half) * copies, size), size, 1).slice(-1, 0, 1)
    else:
        result = _fourier(_with_length(rows, size), half if onesided else size, 1 if inverse else -1)
    return (result / size if inverse else result).move_axis(-2, along).cast(x.dtype)


@op("DFT", since=17)
def dft_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: bool = False, onesided: bool = False
) -> Tensor:
    return dft(x, length, constant(axis, INT64), inverse=inverse, onesided=onesided)


@op("STFT")
def stft(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: bool = True
) -> Tensor:
    x = as_real(x)
    signal = (x.unsqueeze(-1) if x.rank == 2 else x).stored()
    batch, samples, parts = signal.shape
    natural = samples if window is None else window.size
    size, hop = natural if length is None else int(length.item()), step.item()
    _check_signal(signal, size)
    if hop < 1 or size > samples:
        raise ModelError(f"frames of {size} at steps of {hop} do not fit {samples} samples; use a longer signal")
    shape = (batch, (samples - size) // hop + 1, size, parts)
    frames = compute(shape, lambda item, frame, time, part: signal.at(item, frame * hop + time, part))
    if window is not None:
        frames = frames * window.reshape((size, 1)).cast(frames.dtype)
    return _fourier(frames, size // 2 + 1 if onesided else size, -1).cast(x.dtype)


def _cosine_window(size: Tensor, coefficients: Sequence[float], periodic: bool, output_datatype: int) -> Tensor:
    count = int(size.item())
    check_foldable((count,))
    angles = np.arange(count) * (2 * np.pi / max(count if periodic else count - 1, 1))
    window = sum(factor * np.cos(harmonic * angles) for harmonic, factor in enumerate(coefficients))
    return constant(window, FLOAT64).cast(element_type(output_datatype))


@op("HannWindow")
def hann_window(size: Tensor, *, periodic: bool = True, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, (0.5, -0.5), periodic, output_datatype)


@op("BlackmanWindow")
def blackman_window(size: Tensor, *, periodic: bool = True, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, (0.42, -0.5, 0.08), periodic, output_datatype)


@op("HammingWindow", since=29)
def hamming_window(
    size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, periodic: bool = True, output_datatype: int = 1
) -> Tensor:
    return _cosine_window(size, (alpha, -beta), periodic, output_datatype)


@op("HammingWindow")
def exact_hamming_window(size: Tensor, *, periodic: bool = True, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, (25 / 46, -21 / 46), periodic, output_datatype)


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor, length: Tensor, sample_rate: Tensor, low: Tensor, high: Tensor, *, output_datatype: int = 1
) -> Tensor:
    count, size = int(bands.item()), int(length.item())
    if min(count, size) < 0 or sample_rate.item() < 1:
        raise ModelError(f"it has {count} bands, {size} points and the rate {sample_rate.item()}; make them positive")
    check_foldable((size // 2 + 1, count))
    # To the letter of ONNX's formula: its rounding decides the bin of an edge that lies exactly between two.
    lowest, highest = (2595 * np.log10(1 + float(edge.item()) / 700) for edge in (low, high))
    hertz = 700 * (10 ** (np.linspace(lowest, highest, count + 2, endpoint=False) / 2595) - 1)
    edges = np.floor((size + 1) * hertz / sample_rate.item())
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(size // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.where(bins < centre, rising, falling).clip(0))
    return constant(weights, FLOAT64).cast(element_type(output_datatype))
