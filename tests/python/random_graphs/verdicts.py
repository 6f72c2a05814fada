"""How far two results are apart, and when that says nothing."""

import numpy as np

SIZED_BY_VALUES = {"NonZero", "Unique", "Compress"}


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
