"""A run computes, and asks for, only what its results need."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import regrad
from support.graphs import normal, parse
from support.sessions import each_device

X, W, V = normal(6, 4), normal(4, 3), normal(3, 3)


def with_a_loss(rows="N"):
    return parse(
        f"""g (float[{rows}, 4] x, float[3] goal) => (float[{rows}, 3] e, float[M, 3] gap) {{
            h = MatMul(x, w) e = MatMul(h, v) a, b = Split(e)
            d = Sub(a, b) gap = Sub(d, goal) }}""",
        w=W,
        v=V,
    )


@each_device
def test_other_outputs_neither_run_nor_need_their_inputs(device):
    session = regrad.InferenceSession(with_a_loss(), device=device, anchors=["h"], threads=1)
    one, goal = X[:1], normal(3)
    assert_allclose(session.run(["e"], {"x": one})[0], one @ W @ V, atol=1e-5)
    assert_allclose(session.run(["h"], {"x": one, "goal": goal})[0], one @ W, atol=1e-5)
    assert session.report().graph.count("matmul") == 1
    gap, e, again = session.run(["gap", "e", "gap"], {"x": X, "goal": goal})
    assert_allclose([gap, again], [e[:3] - e[3:] - goal] * 2, atol=1e-5)
    for names, feed, message in [
        (["gap"], {"x": X}, "lacks the input 'goal'"),
        (None, {"x": X}, "lacks the input 'goal'"),
        (["gap"], {"x": X[:3], "goal": goal}, "Split"),
        (["e"], {"x": X, "gaol": goal}, "'gaol' is not an input"),
    ]:
        with pytest.raises(regrad.Error, match=message):
            session.run(names, feed)


def test_new_weights_reach_every_set_of_names():
    session = regrad.InferenceSession(with_a_loss(), anchors=["h"], threads=1)
    for factor in (1, 2, 3):
        assert_allclose(session.run(["e"], {"x": X})[0], factor * X @ W @ V, atol=1e-4)
        assert_allclose(session.run(["h"], {"x": X})[0], factor * X @ W, atol=1e-4)
        session.set_weights({"w": (factor + 1) * W})


def test_a_model_of_batch_1_is_mapped_for_some_outputs():
    graph = """g (float[1, 4] x, float[1, 4] u) => (float[1, 3] y, float[1, 4] z)
               <int64[2] s = {1, 4}> { r = Reshape(x, s) y = MatMul(r, w) z = Neg(u) }"""
    session = regrad.InferenceSession(parse(graph, w=W), threads=1)
    assert_allclose(session.run(["y"], {"x": X})[0], X @ W, atol=1e-5)


def test_a_derivative_needs_no_other_output():
    b = regrad.Builder()
    x, other = (b.input(name, "float32", ["N", 4]) for name in ("x", "other"))
    b.output("sum", x + other)
    b.output("slope", b.grad(x * x, x)[0])
    assert_allclose(regrad.InferenceSession(b.build()).run(["slope"], {"x": X})[0], 2 * X)


def test_more_sets_of_names_than_are_kept():
    b = regrad.Builder()
    x = b.input("x", "float32", ["N", 4])
    for i in range(20):
        b.output(f"y{i}", x + i)
    session = regrad.InferenceSession(b.build(), threads=1)
    for i in [*range(20), 0]:
        assert_allclose(session.run([f"y{i}"], {"x": X})[0], X + np.float32(i))
