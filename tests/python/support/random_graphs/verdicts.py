"""How far two results are apart, and when that says nothing."""

import re

import ml_dtypes
import numpy as np

SIZED_BY_VALUES = {"NonZero", "Unique", "Compress"}
# For each type: NumPy's, the tolerance, and the distance by which rounding moves an input.
TYPES = {
    "float32": (np.float32, 3e-4, 1e-6),
    "float64": (np.float64, 1e-5, 1e-7),  # some ops have float32 inside
    "float16": (np.float16, 2**-6, 2**-10),  # 16 roundings
    "bfloat16": (ml_dtypes.bfloat16, 2**-3, 2**-7),
}
LACKS_16_BITS = re.compile(r"is b?float16, but opset \d+ allows only")


class Unstable(Exception):
    """Results differ, but little more than rounding moves them: at a kink, or as terms cancel."""


def gap(got, want, norm=np.inf):
    """Relative to the largest element, or to 1."""
    if got.shape != want.shape:
        return np.inf
    if want.dtype.kind in "biuOU":
        return 0 if np.array_equal(got, want) else np.inf
    want = want.astype(np.float64)
    errors = np.append(got.astype(np.float64) - want, 0)
    distance = np.linalg.norm(errors, norm) / np.abs(want).max(initial=1)
    return np.inf if np.isnan(distance) else distance
