"""Turns expected outputs into a lowest and a highest bit pattern per element.

The self-test then compares integers only, which works for every format and on a controller without floats.
"""

from dataclasses import dataclass

import numpy as np

from tilec.ir.dtypes import (
    FLOAT64,
    LAST_PLACES,
    Array,
    DType,
    bits_type,
    float_info,
    is_float,
    is_text,
    last_place,
    value_range,
)
from tilec.ir.errors import TilecError
from tilec.ir.graph import Port

RELATIVE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Expectation:
    low: bytes
    high: bytes
    itemsize: int
    bits: int
    coding: str  # UNSIGNED, TWOS_COMPLEMENT or SIGN_MAGNITUDE.
    nan_above: int  # Greater magnitudes are NaN.


def default_tolerance(dtype: DType, expected: Array, precision: DType) -> float:
    """Against the host's floats, which are summed in another order: relative to the tensor's largest value."""
    if not is_float(dtype):
        return 0.0
    values = np.abs(expected.astype(FLOAT64))
    largest = float(values[np.isfinite(values)].max(initial=0))
    own = largest * max(RELATIVE_TOLERANCE, float(float_info(dtype).eps))
    return max(own, LAST_PLACES * last_place(largest, precision))


def expectation(port: Port, expected: Array, atol: float) -> Expectation:
    dtype, counted = port.buffer.dtype, dict(port.counts)
    fits = expected.ndim == len(port.shape) and all(
        given <= extent if axis in counted else given == extent
        for axis, (given, extent) in enumerate(zip(expected.shape, port.shape))
    )
    if not fits or is_text(expected.dtype) or expected.dtype.kind == "c":
        raise TilecError(
            f"--expect: output {port.name!r} is {expected.dtype} of shape {expected.shape}, but the model gives "
            f"{dtype} of shape {port.shape}; save the outputs of this model"
        )
    if is_float(dtype):
        info = float_info(dtype)
        signed = info.min < 0
        coding, bits, ends = "SIGN_MAGNITUDE" if signed else "UNSIGNED", info.bits, _float_ends(expected, dtype, atol)
        nan_above = int(np.asarray(np.inf if np.isinf(dtype.type(np.inf)) else info.max, dtype).view(bits_type(dtype)))
        widest = (2**bits - 1, 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    else:
        least, greatest = value_range(dtype)
        coding, bits = "TWOS_COMPLEMENT" if least else "UNSIGNED", (greatest - least).bit_length()
        ends, nan_above = _integer_ends(expected, dtype, atol), 2**64 - 1
        widest = (least % 2**bits, greatest)
    # Past a run-time count, any value passes.
    padded = [np.full(port.shape, pattern, bits_type(dtype)) for pattern in widest]
    for whole, end in zip(padded, ends):
        whole[tuple(map(slice, expected.shape))] = end.view(bits_type(dtype))
    return Expectation(padded[0].tobytes(), padded[1].tobytes(), dtype.itemsize, bits, coding, nan_above)


def _float_ends(expected: Array, dtype: DType, atol: float) -> list[Array]:
    values = expected.astype(FLOAT64)
    slack, ends = np.where(np.isfinite(values), atol + RELATIVE_TOLERANCE * np.abs(values), 0), []
    with np.errstate(all="ignore"):
        for side in (-1, 1):
            exact, largest = values + side * slack, float(float_info(dtype).max)
            end = np.asarray(np.where(np.isfinite(exact), np.clip(exact, -largest, largest), exact)).astype(dtype)
            inward = np.nextafter(end, np.asarray(-side * largest).astype(dtype))
            end = np.where(side * end.astype(FLOAT64) > side * exact, inward, end)
            ends.append(np.where(end.astype(FLOAT64) == 0, np.asarray(side * 0.0).astype(dtype), end))
    return ends


def _integer_ends(expected: Array, dtype: DType, atol: float) -> list[Array]:
    least, greatest = value_range(dtype)
    if is_float(expected.dtype):
        values = np.nan_to_num(expected.astype(FLOAT64), nan=1e30, posinf=1e30, neginf=-1e30)
        low, high = (np.frompyfunc(int, 1, 1)(end) for end in (np.ceil(values - atol), np.floor(values + atol)))
    else:  # As Python's integers, which 64-bit values cannot overflow.
        whole = np.frompyfunc(int, 1, 1)(expected)
        low, high = whole - int(atol), whole + int(atol)
    low, high = np.asarray(low, object), np.asarray(high, object)
    impossible = (low > greatest) | (high < least)
    ends = (
        np.where(impossible, greatest, np.maximum(low, least, dtype=object)),
        np.where(impossible, least, np.minimum(high, greatest, dtype=object)),
    )
    return [np.asarray(end.astype(np.int64 if least else np.uint64)).astype(dtype) for end in ends]
