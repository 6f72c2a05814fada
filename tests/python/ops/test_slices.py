"""Slice at the extremes of its bounds: fed, folded, differentiated and as a subsample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.counted_patterns import gradient, run
from support.graphs import floats, parse
from support.sessions import each_device

MIN, MAX = np.iinfo(np.int64).min, np.iinfo(np.int64).max

SLICES = [
    (4, 0, -2, [4, 2]),
    (-1, MIN, -3, [4, 1]),
    (0, MAX, 2, [0, 2, 4]),
    (MAX, MIN, -2, [4, 2, 0]),
    (5, 0, -2, [4, 2]),
    (3, 1, 1, []),
    (1, 3, -2, []),
    (4, MIN, MIN, [4]),
    (-100, MIN, -1, [0]),
    (4, MAX, -1, []),
]


def bounds(start, end, step):
    return {"s": [start], "e": [end], "a": [0], "t": [step]}


@each_device
@pytest.mark.parametrize("enable", [[], ["Slice2SliceSubsample"]])
@pytest.mark.parametrize("size", ["5", "N"])
@pytest.mark.parametrize(("start", "end", "step", "expected"), SLICES)
def test_slice(device, enable, size, start, end, step, expected):
    graph = f"g (float[{size}] x) => (float[M] y) {{ y = Slice(x, s, e, a, t) }}"
    model = parse(graph, **bounds(start, end, step))
    patterns = regrad.Patterns("default", enable=enable)
    results, applied = run(model, device, patterns, x=floats(0, 1, 2, 3, 4))
    assert_array_equal(results["y"], floats(*expected), strict=True)
    if len(expected) > 1:
        assert applied.get("Slice2SliceSubsample", 0) == len(enable)


@each_device
@pytest.mark.parametrize("level", ["minimal", "default", "all"])
@pytest.mark.parametrize(("start", "end", "step", "expected"), SLICES)
def test_folded_slice(device, level, start, end, step, expected):
    graph = "g () => (float[M] y) { y = Slice(x, s, e, a, t) }"
    model = parse(graph, x=floats(0, 1, 2, 3, 4), **bounds(start, end, step))
    assert_array_equal(run(model, device, regrad.Patterns(level))[0]["y"], floats(*expected))


@each_device
@pytest.mark.parametrize("enable", [[], ["Slice2SliceSubsample"]])
def test_slice_gradient(device, enable):
    graph = "g (float[5] x, float[3] g) => (float[3] y) { p = Slice(x, s, e, a, t) y = Mul(p, g) }"
    patterns = regrad.Patterns("default", enable=enable)
    model = parse(graph, **bounds(-1, MIN, -2))
    dx, _ = gradient(model, device, patterns, x=floats(0, 1, 2, 3, 4), g=floats(10, 20, 30))
    assert_array_equal(dx, [30, 0, 20, 0, 10])
