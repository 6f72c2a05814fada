"""One use of each of NVIDIA's libraries, in the order in which they build on each other.

tests/gpu/check gives each test a process. No slower kernel may stand in for a library's.
"""

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error::regrad.Warning")]


def assert_runs(nodes, x, runs=1, tolerance=1e-5):
    real = "float" if x.dtype == np.float32 else x.dtype.name
    model = parse(f"g ({real}{list(x.shape)} x) => ({real}[] y) {{ {nodes} }}", 23)
    expected = regrad.InferenceSession(model, device="reference").run({"x": x})
    session = regrad.InferenceSession(model, device="cuda")
    for _ in range(runs):
        assert_all_close(session.run({"x": x}), expected, tolerance)


def test_driver():
    assert_runs("y = Constant<value=float[0] {}>()", normal(3))


def test_nvrtc():
    assert_runs("y = Tanh(x)", normal(1000))


def test_cublas():
    assert_runs("y = MatMul(x, x)", normal(32, 32))


def test_cudnn():
    assert_runs("y = Conv<pads=[1, 1, 1, 1]>(x, x)", normal(4, 4, 5, 5))


def test_attention():
    assert_runs("y = Attention<is_causal=1>(x, x, x)", np.float16(normal(1, 2, 128, 16)), 1, 4e-3)


def test_graphs():
    assert_runs("a = MatMul(x, x) b = Softmax(x) y = MatMul(a, b)", normal(32, 32), 3)


def test_training():
    model = parse(
        "g (float[N, 8] x) => (float[N, 3] y) { h = MatMul(x, u) r = Relu(h) y = MatMul(r, w) }",
        u=normal(8, 16, scale=0.3),
        w=normal(16, 3, scale=0.3),
    )
    ours, oracle = (
        regrad.TrainingSession(model, regrad.CrossEntropy("y"), regrad.Adam(0.01), device=device)
        for device in ("cuda", "reference")
    )
    feed = {"x": normal(20, 8), "target": np.arange(20) % 3}
    for _ in range(5):
        assert_all_close(ours.step(feed), oracle.step(feed), 1e-4)
