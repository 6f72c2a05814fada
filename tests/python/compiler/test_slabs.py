"""Kernels that run slab by slab give what they give on whole tensors."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import normal, parse

WHOLE = regrad.Patterns(disable=["RunInSlabs"])


class Layers:
    def __init__(self, shape):
        self.b = regrad.Builder(opset=21)
        self.op = self.b.op
        self.random = np.random.default_rng(0)
        self.x = self.b.input("x", "float32", shape)
        self.count = 0

    def weight(self, *shape, around=0.0, scale=0.3):
        self.count += 1
        values = around + scale * self.random.normal(size=shape)
        return self.b.weight(f"w{self.count}", values.astype(np.float32))

    def conv(self, x, into, out, taps, group=1, **window):
        w = self.weight(out, into // group, *taps, scale=(np.prod(taps) * into / group) ** -0.5)
        return self.op.Conv(x, w, self.weight(out), group=group, **window)

    def batch_norm(self, x, channels):
        statistics = np.zeros(channels, np.float32), np.ones(channels, np.float32)
        names = (
            self.b.weight(f"{k}{self.count}", v) for k, v in zip("mv", statistics, strict=True)
        )
        return self.op.BatchNormalization(
            x, self.weight(channels, around=1), self.weight(channels), *names
        )


# The activations are smooth, so that rounding moves no element across a kink.
def inverted_residual(n, taps=(3, 3), **window):
    h = n.op.Tanh(n.batch_norm(n.conv(n.x, 8, 40, (1,) * len(taps)), 40))
    h = n.op.Tanh(n.batch_norm(n.conv(h, 40, 40, taps, group=40, **window), 40))
    return n.conv(h, 40, 6, (1,) * len(taps))


def pooled(n):
    h = n.op.MaxPool(n.conv(n.x, 1, 24, (3, 3)), kernel_shape=[3, 3], strides=[2, 2])
    return n.op.AveragePool(n.op.Sin(n.conv(h, 24, 16, (3, 3))), kernel_shape=[2, 2])


def decoder(n):
    low = n.conv(n.x, 3, 16, (3, 3), strides=[2, 2], pads=[1] * 4)
    high = n.op.Resize(low, None, np.float32([1, 1, 2, 2]), mode="linear")
    h = n.op.Concat(high, n.op.Sigmoid(n.conv(n.x, 3, 16, (1, 1))), axis=1)
    h = n.conv(h, 32, 16, (3, 3), pads=[1] * 4)
    h = n.op.GroupNormalization(h, n.weight(16, around=1), n.weight(16), num_groups=4)
    return n.op.ConvTranspose(n.op.Tanh(h), n.weight(16, 2, 3, 3), strides=[2, 2])


def narrow(n):
    h = n.op.Cos(n.x @ n.weight(5, 48) + n.weight(48))
    h = n.op.LayerNormalization(n.op.Tanh(h @ n.weight(48, 48)) + h, n.weight(48, around=1))
    return n.op.Softmax(h @ n.weight(48, 40))


CASES = {
    "padded": ([3, 8, 61, 47], lambda n: inverted_residual(n, pads=[1] * 4)),
    "unpadded": ([2, 8, 90, 64], lambda n: inverted_residual(n, (5, 5))),
    "strided": ([3, 8, 101, 80], lambda n: inverted_residual(n, strides=[2, 2], pads=[0, 1, 1, 1])),
    "dilated": ([2, 8, 400, 40], lambda n: inverted_residual(n, dilations=[2, 3], pads=[2] * 4)),
    "line": ([2, 8, 9001], lambda n: inverted_residual(n, (7,), pads=[6, 0])),
    "many samples": ([37, 8, 20, 20], lambda n: inverted_residual(n, pads=[1] * 4)),
    "one image": ([1, 8, 161, 97], lambda n: inverted_residual(n, pads=[1] * 4)),
    "pooled": ([50, 1, 28, 28], pooled),
    "pooled in bands": ([2, 1, 150, 131], pooled),
    "decoder": ([3, 3, 92, 80], decoder),
    "rows": ([10007, 5], narrow),
    "sequences": ([3, 3001, 5], narrow),
    "one sequence": ([1, 9001, 5], narrow),
}


def assert_near(got, want, scale=0.0):
    assert np.abs(got - want).max() <= 1e-4 * max(np.abs(want).max(), scale)


@pytest.fixture(params=CASES)
def case(request):
    shape, make = CASES[request.param]
    layers = Layers(shape)
    layers.b.output("y", make(layers))
    model = layers.b.build().to_bytes()
    feed = {"x": layers.random.normal(size=shape).astype(np.float32)}
    return model, feed, onnxruntime.InferenceSession(model).run(None, feed)[0]


def test_inference_is_that_of_onnx_runtime(case):
    model, feed, expected = case
    session = regrad.InferenceSession(model, threads=2)
    assert_near(session.run(feed)["y"], expected)
    assert session.report().patterns["RunInSlabs"] > 0


def test_gradients_are_those_of_whole_tensors_on_any_threads(case):
    model, feed, y = case
    feed = feed | {"target": np.random.default_rng(1).normal(size=y.shape).astype(np.float32)}

    def gradients(**options):
        mode = "train" if b"BatchNormalization" in model else "file"
        trainer = regrad.TrainingSession(model, regrad.MSE("y"), batch_norm=mode, **options)
        return trainer.gradients(feed), trainer.report().patterns.get("RunInSlabs", 0)

    (alone, count), (shared, _) = gradients(threads=1), gradients(threads=3)
    whole, none = gradients(threads=1, patterns=WHOLE)
    assert count > 0
    assert none == 0
    # The gradient of a bias before a norm is nothing but rounding.
    typical = np.median([np.abs(g).max() for g in whole.values()])
    for name, expected in whole.items():
        assert_near(alone[name], expected, typical)
        assert np.array_equal(alone[name], shared[name])


def test_an_error_within_a_slab_names_its_node():
    n = Layers([4096, 64])
    picked = n.op.GatherElements(n.op.Tanh(n.x), n.b.input("i", "int64", [4096, 64]), axis=1)
    n.b.output("y", n.op.Exp(picked))
    session = regrad.InferenceSession(n.b.build(), threads=2)
    feed = {"x": np.zeros((4096, 64), np.float32), "i": np.zeros((4096, 64), np.int64)}
    session.run(feed)
    assert session.report().patterns["RunInSlabs"] == 1
    feed["i"][[300, 4000], 0] = 64, 65
    with pytest.raises(regrad.Error, match=r"GatherElements.*index 64 is out of range"):
        session.run(feed)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_loss_on_a_slope_has_the_gradients_of_plain_loops(dtype):
    """Its activations are made again after their slabs, where the type allows."""
    random, b = np.random.default_rng(0), regrad.Builder()
    h = x = b.input("x", dtype, ["N", 2])
    for i, shape in enumerate([(2, 32), (32, 32), (32, 32)]):
        h = b.op.Tanh(h @ b.weight(f"w{i}", random.normal(0, 0.2, shape).astype(dtype)))
    (slope,) = b.grad(h, [x])
    b.output("penalty", b.op.ReduceMean(slope * slope, keepdims=0))
    feed = {"x": random.normal(size=(20_000, 2)).astype(dtype)}
    cut, plain = (
        regrad.TrainingSession(b.build(), "penalty", threads=1, device=device)
        for device in ("cpu", "reference")
    )
    got = cut.gradients(feed)
    assert cut.report().patterns["RunInSlabs"] > 0
    for name, expected in plain.gradients(feed).items():
        assert_near(got[name], expected)


def test_the_gradient_of_an_empty_weight_is_no_total_of_slabs():
    n = Layers([20_000, 0])
    n.b.output("y", n.op.Sin(n.op.Tanh(n.x @ n.weight(0, 32) + n.weight(32)) @ n.weight(32, 32)))
    derived = regrad.grad(n.b.build(), "y", ["w1", "w2", "w3"])
    feed = {"x": np.zeros((20_000, 0), np.float32)}
    cut, whole = (regrad.InferenceSession(derived, patterns=p).run(feed) for p in (None, WHOLE))
    assert cut["w1.grad"].shape == (0, 32)
    for name in ("w2.grad", "w3.grad"):
        assert_near(cut[name], whole[name])


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_an_empty_tensor_beside_a_large_one_is_not_cut_into_slabs(shape):
    graph = """g (float[N, M, 140000] x) => (float[N, M, 140000] y) {
      a = Mul(x, w) b = Softmax(a) y = Add(b, w) }"""
    derived = regrad.grad(parse(graph, w=normal(140_000)), "y", ["w"])
    results = regrad.InferenceSession(derived).run({"x": normal(*shape, 140_000)})
    assert results["y"].shape == (*shape, 140_000)
    assert_array_equal(results["w.grad"], np.zeros(140_000))


def test_what_is_made_again_in_later_slabs_has_its_small_operand():
    """A product of one column lives only within the first slabs."""
    n = Layers([4096, 70])
    seen = n.b.input("seen", "bool", [4096, 160])
    picked = n.op.Where(seen, n.x @ n.weight(70, 1), n.weight(160))
    n.b.output("y", n.op.ReduceMin(picked))
    derived = regrad.grad(n.b.build(), "y", ["x", "w1", "w2"])
    feed = {
        "x": n.random.normal(size=(4096, 70)).astype(np.float32),
        "seen": n.random.random((4096, 160)) < 0.5,
    }
    cut, whole = (regrad.InferenceSession(derived, patterns=p).run(feed) for p in (None, WHOLE))
    for name, expected in whole.items():
        assert_near(cut[name], expected)
