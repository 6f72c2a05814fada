"""The tuned kernels in float64 keep all its digits."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import assert_close, parse
from support.op_gradients import SMOOTH
from support.sessions import each_device, run

TOLERANCE = 1e-13


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_as_plain_loops(model, feed):
    got, expected = run(model, feed), run(model, feed, "reference")
    for name, value in expected.items():
        assert_close(got[name], value, TOLERANCE if value.dtype == np.float64 else 1e-5)
    return got


@pytest.mark.filterwarnings("ignore:the gradient for .* is zero")
@pytest.mark.parametrize("row", SMOOTH, ids=str)
def test_an_op_and_its_gradients_are_those_of_plain_loops(row):
    model = row.model(np.float64)
    feed = row.feed(np.float64)
    feed |= {name: feed[name] * (1 - 1e-9) for name in row.real_inputs}  # beyond float32
    for name, y in assert_as_plain_loops(model, feed).items():
        if y.dtype == np.float64:
            seed = {f"{name}.grad": normal(*y.shape)}
            assert_as_plain_loops(regrad.vjp(model, name, row.real_inputs), feed | seed)


def layers(b, x, weight):
    h = b.op.Clip(x @ weight(24, 37) + weight(37), np.array(-0.1), np.array(1 / 3))
    h = b.op.LayerNormalization(b.op.Gelu(h @ weight(37, 24)) + x, weight(24), weight(24))
    return b.op.LogSoftmax(b.op.Relu(h @ weight(24, 4) + weight(4)) @ weight(4, 3))


def images(b, x, weight):
    h = b.op.Relu(b.op.Conv(x, weight(10, 3, 3, 3), weight(10), pads=[1] * 4))
    h = b.op.MaxPool(b.op.Conv(h, weight(10, 1, 3, 3), group=10), kernel_shape=[2, 2])
    h = b.op.GroupNormalization(h, weight(10), weight(10), num_groups=2)
    h = b.op.Resize(h, None, np.float32([1, 1, 1.5, 1.5]), mode="linear")
    return b.op.AveragePool(b.op.Conv(h, weight(5, 10, 3, 3), strides=[2, 2]), kernel_shape=[2, 2])


def attention(b, x, weight):
    keys = b.op.Transpose(x @ weight(9, 9), perm=[0, 1, 3, 2])
    causal = np.triu(np.full((70, 70), -np.inf), 1)
    return b.op.Softmax((x @ weight(9, 9)) @ keys / math.sqrt(11) + causal) @ (x @ weight(9, 6))


def recurrent(b, x, weight):
    h = b.op.LSTM(x, weight(1, 44, 5), weight(1, 44, 11), weight(1, 88), hidden_size=11)[0]
    gru = weight(1, 21, 11), weight(1, 21, 7), weight(1, 42)
    return b.op.GRU(h[:, 0], *gru, hidden_size=7, linear_before_reset=1)[0]


NETWORKS = {
    "layers": ([50, 24], layers, "FuseElementwise"),
    "layers in slabs": ([6001, 24], layers, "RunInSlabs"),
    "images": ([2, 3, 13, 12], images, "ChannelsLastGroupNorm"),
    "images in slabs": ([2, 3, 70, 60], images, "RunInSlabs"),
    "attention": ([2, 2, 70, 9], attention, "RecogniseAttention"),
    "recurrent": ([9, 30, 5], recurrent, "LowerLSTM"),
}


@pytest.mark.parametrize("optimizer", [regrad.Adam(1e-3, eps=1e-2), regrad.SGD(0.1, momentum=0.9)])
@pytest.mark.parametrize("name", NETWORKS)
def test_training_is_that_of_plain_loops_and_the_same_on_any_threads(name, optimizer):
    shape, network, pattern = NETWORKS[name]
    b, random = regrad.Builder(opset=21), np.random.default_rng(0)
    names = map(str, range(100))
    y = network(
        b,
        b.input("x", np.float64, shape),
        lambda *sizes: b.weight(f"w{next(names)}", random.normal(0, 0.3, sizes)),
    )
    b.output("objective", b.op.Sin(y))

    def trained(**options):
        trainer = regrad.TrainingSession(b.build(), "objective", optimizer, **options)
        for _ in range(2):
            trainer.step({"x": normal(*shape)})
        return trainer

    alone, shared, plain = trained(threads=1), trained(threads=3), trained(device="reference")
    assert alone.report().patterns[pattern] > 0
    for weight, expected in plain.weights().items():
        assert_close(alone.weights()[weight], expected, TOLERANCE)
        assert_array_equal(alone.weights()[weight], shared.weights()[weight])


def test_a_mask_that_joins_both_types_costs_neither_a_bit():
    model = parse("""g (float[N] a, double[N] b) => (float[N] y, double[N] z, float s) {
      e = Exp(a) f = Exp(b) p = Less(e, a2) q = Less(b2, f) both = And(p, q)
      y = Where(both, e, a) z = Where(both, f, b) s = ReduceSum <keepdims = 0> (y) }""",
                  a2=np.float32(2), b2=np.float64(0.5))  # fmt: skip
    a, b = normal(5000).astype(np.float32), normal(5000)[::-1].copy()
    alone = "g ({0}[N] x) => ({0}[N] y) {{ y = Exp(x) }}"
    e, f = (run(parse(alone.format(t)), x=x)["y"] for t, x in (("float", a), ("double", b)))
    got = run(model, a=a, b=b)
    assert_array_equal(got["y"], np.where((e < 2) & (f > 0.5), e, a))
    assert_array_equal(got["z"], np.where((e < 2) & (f > 0.5), f, b))


@each_device
@pytest.mark.parametrize(("root", "is_gelu"), [(math.sqrt(2), True), (1.4142135381698608, False)])
def test_a_constant_of_seven_digits_is_not_taken_for_that_of_gelu(root, is_gelu, device):
    b = regrad.Builder()
    x = b.input("x", np.float64, [100])
    b.output("y", 0.5 * x * (1 + b.op.Erf(x / root)))
    session, x = regrad.InferenceSession(b.build(), device=device), normal(100)
    expected = 0.5 * x * (1 + np.vectorize(math.erf)(x / root))
    assert_close(session.run({"x": x})["y"], expected, 1e-15)
    assert ("RecogniseGelu" in session.report().patterns) == is_gelu
