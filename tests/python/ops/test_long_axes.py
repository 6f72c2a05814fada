"""Ops along axes that are longer than those of the op tables, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import normal, parse
from support.op_case import case, fed
from support.sessions import run


def test_a_long_transform_matches_numpy():
    model = parse("g (float[1, N, 1] x) => (float[1, N, 2] y) { y = DFT(x) }")
    x = normal(1, 70_000, 1)
    y = run(model, x=x)["y"][0]
    assert_allclose(y[:, 0] + 1j * y[:, 1], np.fft.fft(x.ravel().astype(float)), atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.int8, np.int64])
@pytest.mark.parametrize(("axis", "k"), [(0, 2), (1, 5), (1, 290), (1, 700), (2, 1)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_the_order_of_ties(dtype, axis, k, largest):
    x = np.round(normal(3, 700, 4, scale=5))  # with zeros of both signs
    if np.issubdtype(dtype, np.floating):
        x[:, 7::90], x[:, 8::300], x[:, 9::300] = np.nan, np.inf, -np.inf
    x = x.astype(dtype)
    ranks = np.nan_to_num(x.astype(float), nan=200, posinf=100, neginf=-100)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    model = case("TopK", fed(x), [k], outputs=2, axis=axis, largest=largest).model()
    for options in ({"threads": 3}, {"device": "reference"}):
        assert_array_equal(regrad.InferenceSession(model, **options).run({"x0": x})["y1"], order)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_long_running_sums(dtype, axis):
    x = np.round(normal(3, 70, 300, scale=100)).astype(dtype)
    sums = np.flip(np.cumsum(np.flip(x, axis), axis), axis) - x
    model = case("CumSum", fed(x), axis, exclusive=1, reverse=1).model()
    assert_array_equal(regrad.InferenceSession(model, threads=3).run({"x0": x})["y0"], sums)
