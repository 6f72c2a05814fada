"""InferenceSession: feeds, shapes, plans and the life of results."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "lacks the input 'x'"),
        ({"X": normal(2, 4)}, "'X' is not an input.*did you mean 'x'"),
        ({"x": np.zeros((2, 4))}, "'x' has type float64, but float32"),
        ({"x": normal(2, 5)}, r"'x' has shape \[2, 5\], but \[N, 4\]"),
        ({"x": normal(4)}, r"'x' has shape \[4\]"),
    ],
)
def test_a_bad_feed_is_named_and_harms_nothing(classifier, feed, message):
    session = regrad.InferenceSession(classifier)
    good = {"x": normal(2, 4)}
    before = session.run(good)
    with pytest.raises(regrad.Error, match=message):
        session.run(feed)
    assert_array_equal(session.run(good)["y"], before["y"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"threads": 0}, "threads must be"),
        ({"anchors": ["hh"]}, "anchor names 'hh'.*did you mean 'h'"),
    ],
)
def test_bad_options(classifier, options, message):
    with pytest.raises(regrad.Error, match=message):
        regrad.InferenceSession(classifier, **options)


def test_more_shapes_than_plans_are_kept(classifier):
    session = regrad.InferenceSession(classifier)
    weights = regrad.load(classifier).weights()
    for rows in [*range(80), 1, 79]:
        x = normal(rows, 4)
        assert_allclose(session.run({"x": x})["y"], x @ weights["w"] + weights["b"], atol=1e-6)


def test_results_belong_to_the_caller():
    model = parse(
        "g (float[3] x) => (float[3] a, float[3] b, float[3] c) "
        "{ a = Identity(x) b = Identity(k) c = Identity(a) }",
        k=floats(7, 8, 9),
    )
    session = regrad.InferenceSession(model)
    x = floats(1, 2, 3)
    first = session.run({"x": x})
    first["a"][:] = first["b"][:] = 0
    assert_array_equal(session.run({"x": x * 2})["b"], [7, 8, 9])
    assert_array_equal(first["c"], [1, 2, 3])
    assert_array_equal(x, [1, 2, 3])


def test_sizes_that_clash_at_run_time_name_the_node():
    model = parse("g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }")
    model.graph.node[0].name = "sum"
    session = regrad.InferenceSession(model)
    assert_array_equal(session.run({"a": floats(1, 2), "b": floats(10)})["y"], [11, 12])
    with pytest.raises(regrad.Error, match=r"'sum'.*\[2\] and \[3\]"):
        session.run({"a": floats(1, 2), "b": floats(1, 2, 3)})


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


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_an_index_out_of_range_is_an_error(device, index):
    model = parse("g (int64[2] i) => (float[2, 3] y) { y = Gather(w, i) }", w=normal(5, 3))
    with pytest.raises(regrad.Error, match=f"Gather.*{index}"):
        regrad.InferenceSession(model, device=device).run({"i": np.array([0, index])})


def test_a_tensor_too_large_for_memory_is_an_error():
    model = parse("g (float[1] x) => (float[] y) { y = Expand(x, s) }", s=[2**22, 2**22])
    with pytest.raises(regrad.Error, match="out of memory"):
        regrad.InferenceSession(model).run({"x": floats(1)})


def test_a_chain_reuses_its_memory():
    nodes = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(40))
    model = parse(f"g (float[4096, 64] h0) => (float[] h40) {{ {nodes} }}", w=normal(64, 64))
    assert regrad.InferenceSession(model, threads=1).report().arena_bytes < 3 * 4096 * 64 * 4


def test_threads_share_a_session(classifier):
    session = regrad.InferenceSession(classifier, threads=2)
    feeds = [{"x": normal(1 + i % 7, 4, seed=i)} for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for feed, got in zip(feeds, pool.map(session.run, feeds), strict=True):
            assert_array_equal(got["y"], session.run(feed)["y"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_works_after_fork():
    model = parse("g (float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, x) }")
    session = regrad.InferenceSession(model, threads=2)
    feed = {"x": normal(256, 256)}
    want = session.run(feed)["y"]
    if (child := os.fork()) == 0:
        same = np.array_equal(session.run(feed)["y"], want)
        del session
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_earlier_meaning_of_attention_s_output_mode_1_is_kept():
    model = parse(
        """g (float[1, 1, 1, 1] q, float[1, 1] mask) => (float[] y, float[] scores) {
          y, k, v, scores = Attention<qk_matmul_output_mode=1>(q, q, q, mask)
        }""",
        23,
    )
    feed = {"q": np.full((1, 1, 1, 1), 3, np.float32), "mask": np.full((1, 1), -2, np.float32)}
    assert regrad.InferenceSession(model).run(feed)["scores"] == 7


@pytest.mark.parametrize("length", [4, "L"])
@pytest.mark.parametrize(
    "node",
    [
        "Conv(x, w)",
        "Conv<strides=[3]>(x, w)",
        "MaxPool<kernel_shape=[3], dilations=[2]>(x)",
        "AveragePool<kernel_shape=[7], pads=[1, 1], strides=[2]>(x)",
        "MaxPool<kernel_shape=[6], strides=[2], ceil_mode=1>(x)",
        "LpPool<kernel_shape=[5]>(x)",
    ],
)
def test_a_window_larger_than_its_input_is_refused(node, length):
    def model(size):
        graph = f"g (float[N, 2, {size}] x) => (float[] y) {{ c = {node} y = ReduceSum(c) }}"
        return parse(graph, w=normal(4, 2, 5))

    with pytest.raises(regrad.Error, match=r"does not fit in the input, whose axis has only 4"):
        regrad.InferenceSession(model(length)).run({"x": normal(1, 2, 4)})
    feed = {"x": normal(1, 2, 5)}
    got = regrad.InferenceSession(model("L")).run(feed)
    assert_all_close(got, run_onnxruntime(model("L"), feed))
