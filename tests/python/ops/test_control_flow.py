"""Branches and loops that depend on the feed: one session must serve every way through them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import assert_all_close, assert_close, floats, normal, parse, run_onnxruntime
from support.op_case import onnx_runtime
from support.sessions import run

BRANCHES = """g (float[N, 3] x) => (float[] y) {
  h = MatMul(x, first)
  total = ReduceSum<keepdims=0>(h)
  positive = Greater(total, zero)
  y = If(positive) <then_branch = yes () => (float[] a) { a = MatMul(h, wide) },
                    else_branch = no () => (float[] b) { b = Mul(h, scale) }>
}"""
WEIGHTS = {"first": np.eye(3, dtype=np.float32), "wide": normal(3, 5), "scale": normal(3)}


def test_a_branch_on_data_is_decided_anew_each_run():
    model = parse(BRANCHES, zero=np.float32(0), **WEIGHTS)
    session = regrad.InferenceSession(model)
    for rows, sign in [(2, 1), (2, -1), (2, -1), (40, 1), (2, 1), (40, -1)]:
        feed = {"x": sign * np.abs(normal(rows, 3))}
        assert_all_close(session.run(feed), run_onnxruntime(model, feed))


def test_only_the_weights_of_the_branch_taken_train():
    model = parse(BRANCHES, zero=np.float32(0), **WEIGHTS)
    trainer = regrad.TrainingSession(model, "y", regrad.SGD(0.01))
    with pytest.warns(regrad.Warning, match="does not depend on"):
        for sign, idle in [(1, "scale"), (-1, "wide"), (1, "scale"), (-1, "wide")]:
            feed = {"x": np.full((40, 3), sign, np.float32)}
            before, gradients = trainer.weights(), trainer.gradients(feed)
            assert not gradients[idle].any()
            trainer.step(feed)
            want = {name: weight - 0.01 * gradients[name] for name, weight in before.items()}
            assert_all_close(trainer.weights(), want)


@pytest.mark.parametrize(("rows", "slope"), [(1, 0), (2, 6)])
def test_only_the_branch_that_a_shape_picks_has_a_gradient(rows, slope):
    model = parse(
        """
        g (float[N] x) => (float[N] y) <float w = {3}, int64 one = {1}> {
            n = Size(x)
            single = Equal(n, one)
            y = If(single) <then_branch = yes () => (float[N] a) { a = Neg(x) },
                            else_branch = no () => (float[N] b) { b = Mul(x, w) }>
        }""",
        21,
    )
    feed = {"x": np.full(rows, 3, np.float32)}
    results = run(regrad.grad(model, "y", ["w"]), feed)
    assert_close(results["y"], onnx_runtime(model, feed)[0], 0)
    assert results["w.grad"] == slope


def test_the_branch_not_taken_may_be_invalid_for_the_feed():
    model = parse(
        """g (float[N] x, int64 i) => (float y) {
          n = Size(x)
          top = ReduceMax<keepdims=0>(x)
          limit = Cast<to=7>(top)
          inside = Less(i, limit)
          y = If(inside) <then_branch = yes () => (float a) { a = Gather(x, i) },
                          else_branch = no () => (float b) { b = Neg(top) }>
        }"""
    )
    session = regrad.InferenceSession(model)
    x = np.arange(100, dtype=np.float32)
    assert [session.run({"x": x, "i": np.int64(i)})["y"] for i in (3, 500, 4)] == [3, -99, 4]
    with pytest.raises(regrad.Error, match="index 500 is out of range"):
        session.run({"x": x * 10, "i": np.int64(500)})


def test_a_while_loop_runs_until_its_data_says():
    model = parse(
        """g (float[N] x) => (float[N] y, float[T] sizes) {
          y, sizes = Loop(never, yes, x) <body = halve (int64 i, bool go, float[N] h)
                                          => (bool on, float[N] next, float size) {
            next = Mul(h, half)
            size = ReduceMax<keepdims=0>(next)
            on = Greater(size, half)
          }>
        }""",
        never=np.iinfo(np.int64).max,
        yes=True,
        half=np.float32(0.5),
    )
    session = regrad.InferenceSession(regrad.grad(model, "y", ["x"]))
    for trips in (3, 1, 9, 3, 5, 9, 12):
        results = session.run({"x": np.full(100, 2.0 ** (trips - 1), np.float32)})
        assert_array_equal(results["sizes"], 2.0 ** np.arange(trips - 2, -2, -1))
        assert_array_equal(results["x.grad"], np.full(100, 0.5**trips))


RECURRENCES = {
    "Loop": """n = Shape<end=1>(x)
        y, all = Loop(n, yes, h0) <body = step (int64 i, bool go, float[2] h)
                                   => (bool on, float[2] next, float[2] seen) {
          on = Identity(go) row = Gather(x, i) hw = MatMul(h, w) sum = Add(hw, row)
          next = Tanh(sum) seen = Identity(next)
        }>""",
    "Scan": """y, all = Scan(h0, x) <num_scan_inputs = 1, body = step (float[2] h, float[2] row)
                                     => (float[2] next, float[2] seen) {
          hw = MatMul(h, w) sum = Add(hw, row) next = Tanh(sum) seen = Identity(next)
        }>""",
}


@pytest.mark.filterwarnings("ignore:the gradient for 'w' is zero")
@pytest.mark.parametrize("op", RECURRENCES)
def test_a_recurrence_equals_its_unrolled_form(op):
    w, h0 = normal(2, 2), floats(0.3, -0.2)
    graph = f"g (float[T, 2] x) => (float[2] y, float[T, 2] all) {{ {RECURRENCES[op]} }}"
    session = regrad.InferenceSession(regrad.grad(parse(graph, w=w, h0=h0, yes=True), "y", ["w"]))
    for trips in (0, 1, 5, 0):
        x, states = normal(trips, 2), [h0]
        for row in x:
            states.append(np.tanh(states[-1] @ w + row))
        dw, dh = np.zeros_like(w), np.ones(2)
        for t in reversed(range(trips)):
            dh = dh * (1 - states[t + 1] ** 2)
            dw, dh = dw + np.outer(states[t], dh), w @ dh
        results = session.run({"x": x})
        assert_allclose(results["all"], np.reshape(states[1:], (trips, 2)), atol=1e-6)
        assert_allclose(results["y"], states[-1], atol=1e-6)
        assert_allclose(results["w.grad"], dw, atol=1e-6)


def test_a_size_that_depends_on_data_trains():
    model = parse(
        """g (float[N] x) => (float[M] y) {
          h = Mul(x, w) top = ReduceMax(x) count = Cast<to=7>(top) y = Slice(h, start, count)
        }""",
        w=floats(2),
        start=[0],
    )
    trainer = regrad.TrainingSession(model, "y", regrad.SGD(1.0))
    assert trainer.step({"x": floats(1, 2, 0, 0)})["loss"] == 3
    assert trainer.step({"x": floats(3, 3, 0, 1)})["loss"] == 1
    assert trainer.weights()["w"] == -1.5


def test_each_trip_draws_its_own_numbers():
    model = parse(
        """g (int64 n) => (float[T, 8] y) {
          y = Loop(n, yes) <body = draw (int64 i, bool go) => (bool on, float[8] r) {
            on = Identity(go) r = RandomUniform<shape=[8]>()
          }>
        }""",
        yes=True,
    )
    assert np.unique(regrad.InferenceSession(model).run({"n": np.int64(3)})["y"]).size == 24
