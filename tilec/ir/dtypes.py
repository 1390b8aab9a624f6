"""Element types. Formats that C lacks (float16, float8, int4, ...) are stored as they are and computed wider."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]
Scalar: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

HALVES = (FLOAT16, BFLOAT16)
LAST_PLACES = 4  # Of a tensor's largest value: by how much two ways to compute narrow floats may differ.
_NATIVE = {BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64, FLOAT32, FLOAT64}
_SUB_BYTE = tuple(np.dtype(getattr(ml_dtypes, name)) for name in ("int2", "uint2", "int4", "uint4"))


def is_text(dtype: DType) -> bool:
    return dtype.kind in "OUST"


@cache
def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype in _SUB_BYTE


@cache
def is_float(dtype: DType) -> bool:
    return not (is_integer(dtype) or dtype == BOOL or is_text(dtype))


def is_storage_only(dtype: DType) -> bool:
    return dtype not in _NATIVE and not is_text(dtype)


def compute_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` runs in."""
    if not is_storage_only(dtype):
        return dtype
    if is_float(dtype):
        return FLOAT32
    return INT8 if value_range(dtype)[0] < 0 else UINT8


def bits_type(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


@cache
def value_range(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of an integer or Boolean type."""
    if dtype == BOOL:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)


def float_info(dtype: DType) -> Any:
    """NumPy's `finfo`, for the narrow formats too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def last_place(value: float, dtype: DType) -> float:
    """The gap between `value` and the next float of `dtype`."""
    info = float_info(dtype)
    return float(2 ** np.floor(np.log2(max(value, float(info.smallest_normal))))) * float(info.eps)


def lowest(dtype: DType) -> Scalar:
    return -np.inf if is_float(dtype) else value_range(dtype)[0]


def highest(dtype: DType) -> Scalar:
    return np.inf if is_float(dtype) else value_range(dtype)[1]


def narrowest(low: int, high: int) -> DType:
    """The smallest integer type that holds `low` to `high`."""
    for dtype in (INT8, UINT8, INT16, UINT16, INT32):
        least, greatest = value_range(dtype)
        if least <= low and high <= greatest:
            return dtype
    return INT64


def sub_byte_type(low: float, high: float) -> DType | None:
    """The smallest that holds `low` to `high`, if any does."""
    return next((dtype for dtype in _SUB_BYTE if value_range(dtype)[0] <= low and high <= value_range(dtype)[1]), None)
