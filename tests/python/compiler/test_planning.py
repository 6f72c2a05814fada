"""What plans share, among their steps and with earlier plans, changes no result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime

WIDTH, LAYERS = 8, 3
LAYER = """
    q{i} = MatMul(h{i}, wq{i})  k{i} = MatMul(h{i}, wk{i})  all{i} = Concat<axis=1>(past{i}, k{i})
    t{i} = Transpose<perm=[0, 2, 1]>(all{i})  s{i} = MatMul(q{i}, t{i})  p{i} = Softmax(s{i})
    a{i} = MatMul(p{i}, all{i})  r{i} = Add(a{i}, h{i})  h{j} = LayerNormalization(r{i}, g{i})
"""
# Sizes of 0 and 1 change which rules match, and some shapes come again.
SHAPES = [(5, 0), (1, 5), (1, 6), (1, 1), (8, 8), (1, 6), (70, 3), (1, 0), (5, 0), (2, 130)]


def decoder():
    pasts = "".join(f", float[1, P, {WIDTH}] past{i}" for i in range(LAYERS))
    caches = "".join(f", float[1, A, {WIDTH}] all{i}" for i in range(LAYERS))
    body = "".join(LAYER.format(i=i, j=i + 1) for i in range(LAYERS))
    shapes = {"wq": (WIDTH, WIDTH), "wk": (WIDTH, WIDTH), "g": (WIDTH,)}
    weights = {
        f"{name}{i}": normal(*shape, seed=10 * i + k, scale=0.5)
        for i in range(LAYERS)
        for k, (name, shape) in enumerate(shapes.items())
    }
    return parse(
        f"""g (float[1, T, {WIDTH}] h0{pasts}) => (float[1, T, {WIDTH}] y{caches}) {{
            {body} y = Tanh(h{LAYERS}) }}""",
        **weights,
    )


def tokens(length, past):
    cache = {f"past{i}": normal(1, past, WIDTH, seed=i) for i in range(LAYERS)}
    return {"h0": normal(1, length, WIDTH, seed=9)} | cache


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert_array_equal(got[name].view(np.uint32), want[name].view(np.uint32), name)


@pytest.mark.parametrize("order", [SHAPES, SHAPES[::-1]])
def test_a_plan_is_the_same_whatever_shapes_came_before(order):
    model = decoder()
    used = regrad.InferenceSession(model)
    for shape in order:
        feed, fresh = tokens(*shape), regrad.InferenceSession(model)
        results = used.run(feed)
        assert_same_bits(results, fresh.run(feed))
        assert used.report().graph == fresh.report().graph
        assert used.report().arena_bytes == fresh.report().arena_bytes
        assert_all_close(results, run_onnxruntime(model, feed))


def test_gradients_are_the_same_whatever_shapes_came_before():
    def trainer():
        return regrad.TrainingSession(decoder(), "y", regrad.SGD(lr=0.1))

    used = trainer()
    for shape in SHAPES:
        feed = tokens(*shape)
        assert_same_bits(used.gradients(feed), trainer().gradients(feed))


NEARLY_ALIKE = {
    "literals": "a = Mul(x, two) b = Mul(y, three)",
    "wiring": "s = Exp(x) a = Sub(s, u) t = Exp(y) b = Sub(v, t)",
    "repeats": "s = Add(x, u) a = Mul(s, x) t = Add(y, v) b = Mul(t, v)",
    "attributes": "a = CumSum(x, one) b = CumSum<reverse=1>(y, one)",
    "strides": "a = MatMul(x, u) t = Transpose(v) b = MatMul(y, t)",
    "weights": "a = MatMul(x, w) b = MatMul(y, other)",
    "a weight and an input": "a = MatMul(x, w) b = MatMul(y, v)",
    "bounds": "s = MatMul(x, u) a = Clip(s, low, two) t = MatMul(y, v) b = Clip(t, low, three)",
    "zeros": """a = ScatterElements<reduction="add">(zeros, i, x)
                b = ScatterElements<reduction="add">(w, i, y)""",
}


@pytest.mark.parametrize("difference", NEARLY_ALIKE)
def test_steps_that_differ_in_one_thing_keep_their_own_kernels(difference):
    model = parse(
        f"""g (float[4, 4] x, float[4, 4] y, float[4, 4] u, float[4, 4] v)
            => (float[4, 4] a, float[4, 4] b) {{ {NEARLY_ALIKE[difference]} }}""",
        one=np.int64(1),
        low=np.float32(-1),
        two=np.float32(2),
        three=np.float32(3),
        w=normal(4, 4, seed=5),
        other=normal(4, 4, seed=6),
        zeros=np.zeros((4, 4), np.float32),
        i=np.arange(16).reshape(4, 4) // 5,
    )
    feed = {name: normal(4, 4, seed=seed, scale=2) for seed, name in enumerate("xyuv")}
    assert_all_close(regrad.InferenceSession(model).run(feed), run_onnxruntime(model, feed))
