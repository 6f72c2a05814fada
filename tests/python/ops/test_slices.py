"""Slice at the extremes of its bounds: fed, folded, differentiated and as a subsample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.counted_patterns import gradient, run
from support.graphs import floats, parse
from support.op_tables.standard import MIN, SLICES
from support.sessions import each_device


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


def test_the_gradients_of_slices_on_two_axes_are_joined():
    boxes = [(0, 2, 0, 3), (0, 2, 3, 6), (2, 3, 1, 4), (2, 3, 2, 6), (1, 4, 0, 2), (4, 5, 0, 6)]
    b = regrad.Builder()
    x, expected, total = b.input("x", "float32", [6, 6]), np.zeros((6, 6), np.float32), 0
    for i, (top, bottom, left, right) in enumerate(boxes):
        factors = np.random.default_rng(i).integers(1, 9, (bottom - top, right - left))
        expected[top:bottom, left:right] += factors
        box = b.op.Slice(x, np.array([top, left]), np.array([bottom, right]))
        total = b.op.ReduceSum(box * factors.astype(np.float32), keepdims=0) + total
    b.output("slope", b.grad(total, [x])[0])
    results = regrad.InferenceSession(b.build()).run({"x": expected})
    np.testing.assert_array_equal(results["slope"], expected)
