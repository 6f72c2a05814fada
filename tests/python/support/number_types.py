"""The narrow and 16-bit types, their values, and exact comparison of them."""

import ml_dtypes
import numpy as np
from onnx import helper

NARROW = [helper.tensor_dtype_to_np_dtype(code) for code in range(17, 29)]
NARROW_FLOATS = [dtype for dtype in NARROW if "float" in dtype.name and "e8m0" not in dtype.name]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]


def every_value(dtype):
    bits = (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=f"u{dtype.itemsize}").view(dtype)


def assert_same(actual, expected):
    """NaN equals NaN, and the zeros differ."""
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )
