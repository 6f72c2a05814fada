"""Shapes that only a run decides, and the checks that must wait for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime
from support.sessions import run


def test_more_shapes_than_plans_are_kept(classifier):
    session = regrad.InferenceSession(classifier)
    weights = regrad.load(classifier).weights()
    for rows in [*range(80), 1, 79]:
        x = normal(rows, 4)
        assert_allclose(session.run({"x": x})["y"], x @ weights["w"] + weights["b"], atol=1e-6)


@pytest.mark.parametrize(("a", "b"), [(3, 3), (1, 3), (3, 1), (1, 1), (0, 1)])
def test_a_dynamic_axis_of_one_broadcasts_in_the_gradient(a, b):
    model = parse("g (float[A, 2] a, float[B, 2] b) => (float[C, 2] y) { y = Mul(a, b) }")
    feed = {"a": normal(a, 2), "b": normal(b, 2, seed=1)}
    got = regrad.InferenceSession(regrad.grad(model, of="y", wrt=["a"])).run(feed)["a.grad"]
    full = np.broadcast_to(feed["b"], (feed["a"] * feed["b"]).shape)
    assert_allclose(got, full.sum(0, keepdims=True) if a == 1 else full, atol=1e-6, strict=True)


def test_the_values_of_an_input_may_decide_a_shape_or_a_rank():
    model = parse(
        "g (float[2, 6] x, int64[R] s, int64[A] a) => (float[] y) "
        "{ r = Reshape(x, s) y = ReduceSum<keepdims=0>(r, a) }"
    )
    session = regrad.InferenceSession(model)
    for shape, axes in [([3, 4], [0]), ([4, 3], [0]), ([4, 3], [1]), ([2, 2, 3], [0, 2])] * 2:
        feed = {"x": normal(2, 6), "s": np.array(shape), "a": np.array(axes)}
        assert_all_close(session.run(feed), run_onnxruntime(model, feed))


def test_one_session_follows_sizes_that_the_data_decides():
    model = parse(
        """g (float[N] x) => (float y) {
          positive = Greater(x, zero) kept = Compress(x, positive)
          distinct = Unique(kept) squares = Mul(distinct, distinct)
          y = ReduceSum<keepdims=0>(squares)
        }""",
        zero=np.float32(0),
    )
    session = regrad.InferenceSession(regrad.grad(model, "y", ["x"]), threads=1)
    for x, dx in [([3, -1, 3, 2], [6, 0, 0, 4]), ([-1, -2], [0, 0]), ([1, 2, 5], [2, 4, 10])]:
        assert_array_equal(session.run({"x": floats(*x)})["x.grad"], dx)


@pytest.mark.parametrize(
    ("node", "expected"), [("y = NonZero(ones)", [[0, 1, 2]]), ("y = Unique(ones)", [1])]
)
def test_sizes_may_follow_from_a_shape_alone(node, expected):
    """Old exports spell arange(N) with NonZero."""
    model = parse(
        f"""g (float[N] x) => (int64[] y) {{
          n = Shape(x) ones = ConstantOfShape<value = int64[1] {{1}}>(n) {node}
        }}"""
    )
    assert_array_equal(run(model, x=normal(3))["y"], expected)


def test_sizes_that_clash_at_run_time_name_the_node():
    model = parse("g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }")
    model.graph.node[0].name = "sum"
    session = regrad.InferenceSession(model)
    assert_array_equal(session.run({"a": floats(1, 2), "b": floats(10)})["y"], [11, 12])
    with pytest.raises(regrad.Error, match=r"'sum'.*\[2\] and \[3\]"):
        session.run({"a": floats(1, 2), "b": floats(1, 2, 3)})


@pytest.mark.parametrize(
    ("node", "x", "i"),
    [
        ("NegativeLogLikelihoodLoss(x, i)", (2, 3, 2), (2, 1)),
        ("SoftmaxCrossEntropyLoss(x, i)", (2, 3, 2), (1, 2)),
        ("ScatterElements(w, i, x)", (1, 2), (2, 2)),
        ("ScatterND(w, i, x)", (2, 3), (3, 1)),
        ("MaxUnpool <kernel_shape = [2]> (x, i)", (1, 2, 3), (1, 3, 2)),
    ],
)
def test_dynamic_shapes_that_must_agree_are_checked_in_a_run(node, x, i):
    floats, integers = (", ".join("?" * len(shape)) for shape in (x, i))
    graph = f"g (float[{floats}] x, int64[{integers}] i) => (float[] y) {{ y = {node} }}"
    session = regrad.InferenceSession(parse(graph, w=normal(2, 2)))
    with pytest.raises(regrad.Error, match=r"output 'y': .* has shape .* is expected"):
        session.run({"x": normal(*x), "i": np.zeros(i, np.int64)})


@pytest.mark.parametrize(
    ("node", "x", "p", "wrong", "name"),
    [
        ("GRU <hidden_size = 1> (x, w, w, , , p)", (4, 2, 1), (1, 2, 1), (1, 1, 1), "initial_h"),
        ("GRU <hidden_size = 1> (x, w, w, , j)", (4, 2, 1), (2,), (1,), "sequence_lens"),
        ("ReverseSequence(x, i)", (4, 2), (2,), (1,), "sequence_lens"),
        ("InstanceNormalization(x, p, p)", (2, 3, 4), (3,), (1,), "the scale"),
        ("Conv(x, w, p)", (2, 3, 4), (1,), (4,), "the bias"),
        ("Conv <kernel_shape = [2]> (x, p)", (2, 3, 4), (1, 3, 2), (1, 3, 3), "'W'"),
        ("OneHot(labels, depth, p)", (1,), (2,), (3,), "'values'"),
        ("Resize(x, , p)", (2, 2), (2,), (3,), "scales"),
        ("Resize(x, , , i)", (2, 2), (2,), (3,), "'sizes'"),
        ("NegativeLogLikelihoodLoss(x, labels, p)", (2, 3), (3,), (4,), "'weight'"),
    ],
)
def test_a_parameter_of_dynamic_shape_is_neither_stretched_nor_cut(node, x, p, wrong, name):
    data, given = (", ".join("?" * len(shape)) for shape in (x, p))
    graph = f"""g (float[{data}] x, float[{given}] p) => (float[] y) {{
      i = Cast <to = 7> (p) j = Cast <to = 6> (p) y = {node} }}"""
    model = parse(graph, w=normal(1, 3, 1), labels=np.int64([0, 1]), depth=2)
    session = regrad.InferenceSession(model)
    assert session.run({"x": normal(*x), "p": np.ones(p, np.float32)})["y"].size
    with pytest.raises(regrad.Error, match=f"output 'y': .*{name}.* shape"):
        session.run({"x": normal(*x), "p": np.ones(wrong, np.float32)})
