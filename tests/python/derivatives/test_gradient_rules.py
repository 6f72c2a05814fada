"""The gradients of single ops: their values, their precision, and the pattern that gives them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.counted_patterns import gradient
from support.graphs import floats, parse
from support.sessions import each_device


@each_device
@pytest.mark.parametrize("level", ["minimal", "default", "all"])
def test_log1p_gradient_in_float16(device, level):
    model = parse("g (float16[4] x) => (float16[4] y) { y = ai.graphcore.Log1p(x) }")
    dx, applied = gradient(model, device, regrad.Patterns(level), x=np.float16([0, 1, 3, -0.5]))
    assert_array_equal(dx, np.float16([1, 0.5, 0.25, 2]), strict=True)
    assert applied["Log1pGradOp"] == 1


@each_device
def test_log1p_of_a_scalar_has_a_scalar_gradient(device):
    model = parse("g (float x) => (float y) { y = ai.graphcore.Log1p(x) }")
    dx, _ = gradient(model, device, x=np.array(3, np.float32))
    assert_array_equal(dx, np.array(0.25, np.float32), strict=True)


@each_device
def test_cos_gradient(device):
    model = parse("g (float[4] x, float[4] g) => (float[4] y) { c = Cos(x) y = Mul(c, g) }")
    dx, applied = gradient(model, device, x=floats(0, 0.5, np.pi / 2, -1), g=floats(1, 2, 1, 1))
    assert_allclose(dx, [0, -0.95885, -1, 0.84147], atol=1e-5)
    assert applied["CosGradOp"] == 1


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("op", "height"), [("Sigmoid", 0.5), ("Tanh", 1)])
def test_a_slope_that_is_computed_from_the_result_has_a_small_absolute_error(op, height, device):
    x = np.linspace(-30, 30, 60001, dtype=np.float32)
    graph = f"g (float[?] x) => (float y) {{ t = {op}(x) y = ReduceSum <keepdims = 0> (t) }}"
    session = regrad.InferenceSession(regrad.grad(parse(graph), "y", ["x"]), device=device)
    want = (height / np.cosh(height * np.float64(x))) ** 2
    assert np.abs(session.run({"x": x})["x.grad"] - want).max() < 3e-7
