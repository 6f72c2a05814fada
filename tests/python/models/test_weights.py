"""What an export holds, and the edits that ready it for training, against ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime

X = normal(5, 4)


def checked(model):
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def trained(model, feed, **options):
    """The weights after a step, once the saved model is seen to hold them."""
    trainer = regrad.TrainingSession(model, "y", regrad.SGD(lr=0.5), threads=1, **options)
    trainer.step(feed)
    assert_all_close(run_onnxruntime(checked(trainer.model()), feed), trainer.run(feed))
    return trainer.weights()


def test_weights_are_told_from_other_initializers():
    angles = np.outer(np.arange(3), [1, 0.1, 0.01, 0.001]).astype(np.float32)
    ones = np.ones(4, np.float32)
    model = parse(
        """g (float[3, 4] x) => (float[3, 4] y) {
            a = BatchNormalization(x, gain, shift, mean, variance)
            b = Mul(a, cosines)
            c = Mul(b, sines)
            d = Add(c, mask)
            e = Pow(d, exponent)
            f = Add(e, epsilon)
            g = Sqrt(f)
            h = Clip(g, low)
            i = Resize(h, , scales)
            j = Mul(i, inv_freq)
            k = Sin(j)
            l = Mul(k, scalar)
            y = Add(l, single)
        }""",
        gain=ones,
        shift=0 * ones,
        mean=0 * ones,
        variance=ones,
        cosines=np.cos(angles),
        sines=np.sin(angles),
        mask=np.triu(np.full((3, 4), np.finfo(np.float32).min)),
        exponent=2 * ones,
        epsilon=np.float32([1e-5]),
        low=np.float32([0]),
        scales=ones[:2],
        inv_freq=angles[1],
        scalar=np.float32(2),
        single=np.float32([0]),
        unused=ones,
    )
    assert list(regrad.load(model).weights()) == ["gain", "shift", "single"]


def test_the_other_initializers_come_with_reasons():
    angles = np.outer(np.arange(4), [1, 0.01])
    model = parse(
        """g (float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) {
            a = Sub(x, centre)
            b = Add(a, positions)
            c = Add(b, window)
            d = BatchNormalization(c, gain, gain2, mean, variance)
            e = Resize(d, , scales)
            y = Reshape(e, shape)
        }""",
        centre=normal(3, 1, 1),
        positions=np.float32(np.stack([np.sin(angles), np.cos(angles)], -1).reshape(4, 4)),
        window=np.triu(np.full((4, 4), -100, np.float32)),
        **{name: normal(3) for name in ("gain", "gain2", "mean", "variance", "spare")},
        scales=np.ones(4, np.float32),
        shape=[1, 3, 4, 4],
    )
    assert regrad.load(model).non_weights() == {
        "centre": "the mean or deviation that normalises an input",
        "positions": "a sinusoidal table of positions",
        "window": "a mask",
        "mean": "a running statistic",
        "variance": "a running statistic",
        "scales": "a setting of Resize",
        "shape": "holds int64",
        "spare": "not used",
    }


TWO_BIASES = """g (float[N, 4] x) => (float[N, 4] y) {
    b = Identity(a) \n h = Add(x, a) \n t = Tanh(h) \n y = Add(t, b) }"""


@pytest.mark.parametrize(("producer", "value"), [("", 0 * X[0]), ("pytorch", X[0])])
def test_weights_merged_through_identity_train_apart(producer, value):
    model = parse(TWO_BIASES, a=value)
    model.producer_name = producer
    apart = parse(TWO_BIASES.replace("b = Identity(a)", ""), a=value, b=value)
    assert_all_close(trained(model, {"x": X}), trained(apart, {"x": X}))
    assert trained(model, {"x": X}, freeze="b").keys() == {"a"}
    assert regrad.load(model).to_bytes() == model.SerializeToString()


@pytest.mark.parametrize(
    ("graph", "value", "second"),
    [
        (TWO_BIASES, X[0], "b"),
        (TWO_BIASES.replace("b = Identity(a)", "").replace("t, b", "t, a"), 0 * X[0], "a.1"),
    ],
)
def test_a_weight_that_was_written_as_shared_is_one_until_it_is_untied(graph, value, second):
    with warnings.catch_warnings(action="error"):
        model = regrad.load(parse(graph, a=value))
        assert trained(model, {"x": X}).keys() == {"a"}
    apart = trained(parse(TWO_BIASES.replace("b = Identity(a)", ""), a=value, b=value), {"x": X})
    assert_all_close(trained(model.untie("a"), {"x": X}), {"a": apart["a"], second: apart["b"]})


@pytest.mark.parametrize("words", [4, 6])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_copied_embedding_is_tied_again(words, transposed):
    text = (
        "g (int64[N] i) => (float[N, V] y) { h = Gather(e, i) \n y = Gemm <transB = %d> (h, %s) }"
    )
    e, feed = normal(words, 4), {"i": np.array([0, 3])}
    with warnings.catch_warnings(action="error"):
        model = regrad.load(parse(text % (not transposed, "w"), e=e, w=e.T if transposed else e))
        tied = regrad.load(model.tie("e", "w").to_bytes())
        trained(tied, feed)
        assert_all_close(trained(model, feed), trained(tied, feed))
    assert_all_close(trained(tied, feed), trained(parse(text % (1, "e"), e=e), feed))
    assert tied.untie("e").weights().keys() == {"e", "e.1"}
    with pytest.raises(regrad.Error, match="no initializer 'ee'"):
        model.tie("ee", "w")


LINEAR = "g (float[N, 4] x) => (float[N, 3] y) { h = MatMul(x, w) \n y = Add(h, b) }"


def test_weights_in_constant_nodes_train():
    plain, model = parse(LINEAR, w=normal(4, 3), b=normal(3)), parse(LINEAR)
    for tensor in plain.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    assert_all_close(trained(model, {"x": X}), trained(plain, {"x": X}))
    gradient = run_onnxruntime(checked(regrad.grad(model, "y", ["x", "w"])), {"x": X})["w.grad"]
    assert_allclose(gradient, X.T @ np.ones((5, 3)), 1e-5)
    assert regrad.load(model).to_bytes() == model.SerializeToString()
    assert run_onnxruntime(checked(regrad.load(model).with_head(7)), {"x": X})["y"].shape == (5, 7)


@pytest.mark.parametrize(
    "rest", ["y = Mul(x, b) \n z = Neg(x)", "y = Mul(x, a) \n z = Identity(a)"]
)
def test_an_identity_alone_is_no_merge(rest):
    graph = f"g (float[4] x) => (float[4] y, float[4] z) {{ b = Identity(a) \n {rest} }}"
    model = parse(graph if "(x, b)" in rest else graph.replace("b = Identity(a)", ""), a=0 * X[0])
    with warnings.catch_warnings(action="error"):
        assert regrad.load(model).weights().keys() == {"a"}
    got = regrad.InferenceSession(regrad.grad(model, "y", ["a"])).run({"x": X[1]})
    assert_array_equal(got["a.grad"], X[1])


def test_derivatives_of_merged_weights_are_saved():
    model = regrad.grad(parse(TWO_BIASES, a=0 * X[0]), "y", ["a", "b"])
    got = run_onnxruntime(checked(model), {"x": X})
    assert_allclose(got["a.grad"], (1 - np.tanh(X) ** 2).sum(axis=0), 1e-5)
    assert_array_equal(got["b.grad"], [5] * 4)


def sparse(name, indices, dims):
    values = numpy_helper.from_array(np.float32([5, 7]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), dims)


@pytest.mark.parametrize("indices", [[1, 11], [[0, 1], [3, 2]]])
def test_sparse_tensors(indices):
    model = parse(LINEAR)
    model.graph.sparse_initializer.append(sparse("w", indices, [4, 3]))
    bias = helper.make_node("Constant", [], ["b"], sparse_value=sparse("", [0, 2], [3]))
    model.graph.node.insert(0, bias)
    w = np.zeros((4, 3), np.float32)
    w[0, 1], w[3, 2] = 5, 7
    assert_allclose(regrad.InferenceSession(model).run({"x": X})["y"], X @ w + [5, 0, 7], 1e-6)
    assert regrad.load(model).to_bytes() == model.SerializeToString()
    assert_allclose(trained(model, {"x": X})["w"], w - 0.5 * X.mean(0)[:, None] / 3, 1e-5)
    model.graph.sparse_initializer[0].dims[0] = 3
    with pytest.raises(regrad.Error, match=r"sparse tensor 'w'.*outside \[3, 3\]"):
        regrad.load(model)


HEADS = {
    "gemm": ("y = Gemm <transB = 1> (x, w, b)", {"w": normal(3, 4), "b": normal(3)}),
    "softmax": (
        "t = Transpose(w) \n h = MatMul(x, t) \n z = Add(b, h) \n y = Softmax(z)",
        {"w": normal(3, 4), "b": normal(1, 3)},
    ),
    "conv": (
        "i = Reshape(x, s) \n c = Conv(i, w) \n p = GlobalAveragePool(c) \n y = Reshape(p, flat)",
        {"w": normal(3, 4, 1, 1), "s": [-1, 4, 1, 1], "flat": [-1, 3]},
    ),
    "reshaped weight and bias": (
        "m = Reshape(w, s) \n h = MatMul(x, m) \n r = Reshape(b, row) \n y = Add(h, r)",
        {"w": normal(2, 2, 3), "s": [4, -1], "b": normal(3), "row": [1, 3]},
    ),
    "view by the batch": (
        """h = MatMul(x, w) \n n = Shape <end = 1> (h) \n s = Concat <axis = 0> (n, c)
           y = Reshape(h, s)""",
        {"w": normal(4, 3), "c": [3]},
    ),
    "shared": (
        "h = MatMul(x, w) \n u = Gemm <transB = 1> (h, w) \n y = MatMul(u, w)",
        {"w": normal(4, 3)},
    ),
}


@pytest.mark.parametrize("kind", HEADS)
def test_a_new_head(kind):
    nodes, weights = HEADS[kind]
    old = parse(f"g (float[N, 4] x) => (float[N, 3] y) {{ {nodes} }}", **weights)
    model = regrad.load(onnx.shape_inference.infer_shapes(old)).with_head(classes=200)
    assert model.outputs[0].shape == ["N", 200]
    assert run_onnxruntime(checked(model), {"x": X})["y"].shape == (5, 200)
    assert list(model.non_weights().values()).count("not used") == 0
    for name, weight in model.weights().items():
        if 200 in weight.shape:
            assert 0.48 < np.abs(weight).max() <= 0.5
        else:
            assert_array_equal(weight, weights[name])


@pytest.mark.parametrize(
    ("output", "rest", "cause"),
    [
        ("(float[N] y)", "y = Squeeze(h, one)", "made for the old number"),
        ("(float[N] y)", "y = Reshape(h, flat)", "made for the old number"),
        (
            "(float[N, 1] y, int64[N, 1] label)",
            "y = Softmax(h) \n i = ArgMax <axis = 1> (h) \n label = Gather(one, i)",
            "has the labels of the old 1",
        ),
    ],
)
def test_a_head_that_would_not_run_is_refused(output, rest, cause):
    graph = f"g (float[N, 4] x) => {output} {{ h = MatMul(x, w) \n {rest} }}"
    with pytest.raises(regrad.Error, match=cause):
        regrad.load(parse(graph, w=normal(4, 1), one=[1], flat=[-1])).with_head(5)


@pytest.mark.parametrize(
    ("sizes", "parts"),
    [
        ("", {"sizes": [1, 4, 4, 4]}),
        ("sizes = Concat<axis = 0>(a, b)", {"a": [1, 4], "b": [4, 4]}),
        ("n = Shape<end = 1>(h) sizes = Concat<axis = 0>(n, b)", {"b": [4, 4, 4]}),
        ("n = Shape<end = 2>(h) sizes = Concat<axis = 0>(n, b)", {"b": [4, 4]}),
        (
            "n = Shape<end = 1>(h) s = Shape<start = 2>(x) sizes = Concat<axis = 0>(n, a, s)",
            {"a": [4]},
        ),
    ],
)
def test_a_segmenter_that_resizes_its_scores_gets_a_head(sizes, parts):
    graph = f"""g (float[1, 3, 4, 4] x) => (float[1, 4, 4, 4] y) {{
        h = Conv<strides = [2, 2]>(x, w) {sizes} y = Resize(h, , , sizes) }}"""
    headed = regrad.load(parse(graph, w=normal(4, 3, 1, 1), **parts)).with_head(7)
    session = onnxruntime.InferenceSession(headed.to_bytes())
    assert session.run(None, {"x": normal(1, 3, 4, 4)})[0].shape == (1, 7, 4, 4)


def test_a_model_without_a_head():
    with pytest.raises(regrad.Error, match=r"no head.*Tanh"):
        regrad.load(parse("g (float[4] x) => (float[4] y) { y = Tanh(x) }")).with_head(2)


def test_weights_start_as_in_pytorch():
    model = parse(
        """g (int64[N] i) => (float[N, 400] y) {
            a = Gather(table, i)
            b = BatchNormalization(a, gain, shift, mean, variance)
            [head] c = MatMul(b, w)
            y = Add(c, bias)
        }""",
        table=normal(100, 16) + 9,
        **{name: normal(16) for name in ("gain", "shift", "mean", "variance")},
        w=normal(16, 400),
        bias=normal(400),
    )
    old = regrad.load(model)
    new = checked(old.reinitialized(["*"])).graph.initializer
    new = {tensor.name: numpy_helper.to_array(tensor) for tensor in new}
    assert (new["table"].mean(), new["table"].std()) == pytest.approx((0, 1), abs=0.1)
    for name, value in {"gain": 1, "shift": 0, "mean": 0, "variance": 1}.items():
        assert_array_equal(new[name], value)
    for name in ("w", "bias"):
        assert (new[name].min(), new[name].max()) == pytest.approx((-0.25, 0.25), abs=0.01)
    some = old.reinitialized("head").weights()
    assert_array_equal(some["w"], new["w"])
    assert_array_equal(some["bias"], old.weights()["bias"])
    assert not np.any(old.reinitialized("w", seed=1).weights()["w"] == new["w"])
    with pytest.raises(regrad.Error, match="matches no weight"):
        old.reinitialized("conv*")


def test_kinds_of_input():
    text = "g (seq(float[2]) s, optional(int64[1]) o) => (int64 y) { y = SequenceLength(s) }"
    kinds = [(info.kind, info.optional) for info in regrad.load(parse(text)).inputs]
    assert kinds == [("sequence", False), ("tensor", True)]
