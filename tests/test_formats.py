import ml_dtypes
import numpy as np
import onnx
import pytest

from tilec.ir.dtypes import bits_type, compute_type, is_storage_only
from tilec.ir.expr import variable
from tilec.kernels.formats import decode, encode

TYPES = [np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) for code in sorted(onnx.helper.get_all_tensor_dtypes())]
FLOATS = [dtype for dtype in TYPES if is_storage_only(dtype) and "float" in dtype.name]
INTEGERS = [dtype for dtype in TYPES if is_storage_only(dtype) and "int" in dtype.name]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def apply(function, array, dtype):
    return function(variable("x", array.dtype), dtype).evaluate(lambda *_: array)


def every_code(dtype):
    info = ml_dtypes.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    return np.arange(2**info.bits).astype(bits_type(dtype))


def assert_same_values(got, expected):
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_every_code_decodes_as_in_ml_dtypes(dtype):
    codes = every_code(dtype)
    assert_same_values(apply(decode, codes, dtype), codes.view(dtype).astype(compute_type(dtype)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_as_in_ml_dtypes_on_and_beside_every_tie(dtype):
    # No format keeps more than 10 fraction bits, so every value and every tie is a multiple of 2**12.
    grid = np.arange(2**20, dtype=np.uint32) << 12
    values = np.concatenate([grid - 1, grid, grid + 1]).view(np.float32)
    got = apply(encode, values, dtype).view(dtype)
    assert_same_values(got.astype(np.float32), values.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_as_in_ml_dtypes(dtype):
    values = np.arange(256).astype(compute_type(dtype))
    np.testing.assert_array_equal(apply(encode, values, dtype), values.astype(dtype).view(np.uint8))
