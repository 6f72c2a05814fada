"""The CPU's bfloat16 dot products, which are emulated where the processor lacks them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import regrad
from support.graphs import normal


@pytest.fixture(autouse=True)
def dot_products(monkeypatch):
    monkeypatch.setenv("REGRAD_EMULATE_BF16", "1")


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float64)


def step(build, weights, **options):
    """The output, and the gradient of each weight."""
    b = regrad.Builder()
    y = build(b, *(b.weight(name, value) for name, value in weights.items()))
    b.output("y", y)
    b.output("cubes", y * y * y)
    anchors = ["y", *map(regrad.Grad, weights)]
    trainer = regrad.TrainingSession(b.build(), "cubes", regrad.SGD(0), anchors=anchors, **options)
    results = trainer.step({})
    return [results[anchor] for anchor in anchors]


def assert_rounds_every_result(build, weights):
    """Each differs from float32's, by about as much as 8 bits allow. Threads change no bit."""
    got = step(build, weights, precision="bfloat16", threads=1)
    shared = step(build, weights, precision="bfloat16", threads=5)
    for ours, again, exact in zip(got, shared, step(build, weights), strict=True):
        assert 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 2e-2
        assert ours.tobytes() == again.tobytes()
    return got[0]


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    ("length", "width", "value_width"), [(5, 1, 1), (53, 7, 33), (130, 32, 16)]
)
def test_attention(length, width, value_width, causal):
    q, k = normal(2, 2, 3, length, width)
    v = normal(2, 3, length, value_width)

    def attend(b, *operands):
        scores = b.op.MatMul(operands[0], b.op.Transpose(operands[1], perm=[0, 1, 3, 2]))
        return b.op.MatMul(b.op.Softmax(scores * np.float32(0.25) + mask), operands[2])

    mask = np.triu(np.full((length, length), -np.inf if causal else 0, np.float32), 1)
    y = assert_rounds_every_result(attend, {"q": q, "k": k, "v": v})
    scores = rounded(q) @ rounded(k).swapaxes(2, 3) / 4 + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    expected = rounded(weights) @ rounded(v) / weights.sum(-1, keepdims=True)
    # A few weights lie so near a tie that they round the other way.
    assert np.mean(np.abs(y - expected) < 1e-5) > 0.99


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize(("batch", "hidden"), [(3, 5), (50, 33), (2, 330)])
def test_recurrence(op, gates, batch, hidden):
    def recur(b, x, w, r):
        options = {"linear_before_reset": 1} if op == "GRU" else {}
        results = getattr(b.op, op)(x, w, r, hidden_size=hidden, **options)
        return results[0]

    w, r = normal(1, gates * hidden, 4) / 2, normal(1, gates * hidden, hidden) / hidden**0.5
    # The inputs' product is then exact, and only the recurrence rounds.
    x, w = (rounded(array).astype(np.float32) for array in (normal(6, batch, 4), w))
    assert_rounds_every_result(recur, {"x": x, "w": w, "r": r})


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "group"), [(2, 16, 18, 1), (3, 17, 19, 1), (5, 34, 38, 2)]
)
def test_convolution(batch, inputs, outputs, group):
    x, w = normal(batch, inputs, 6, 5), normal(outputs, inputs // group, 3, 2)

    def convolve(b, *both):
        return b.op.Conv(*both, group=group, strides=[2, 1], pads=[1, 0, 1, 1])

    y = assert_rounds_every_result(convolve, {"x": x, "w": w})
    narrow = {"x": np.float32(rounded(x)), "w": np.float32(rounded(w))}
    assert_allclose(y, step(convolve, narrow)[0], atol=2e-5)

    # On operands of 16 bits, a gradient differs from float32's only by the rounding of its seed.
    seed = normal(*y.shape, seed=3)

    def gradients(seed, precision):
        b = regrad.Builder()
        b.output("loss", convolve(b, *(b.weight(*item) for item in narrow.items())) * seed)
        return regrad.TrainingSession(b.build(), "loss", precision=precision).gradients({})

    got = gradients(seed * y.size, "bfloat16")
    for name, want in gradients(np.float32(rounded(seed)) * y.size, "float32").items():
        assert_allclose(got[name], want, atol=2e-5 * np.abs(want).max())


def test_a_product_keeps_its_sums_in_float32():
    a, w = normal(9, 21), normal(21, 35)
    (y, *_) = step(lambda b, *both: b.op.MatMul(*both), {"a": a, "w": w}, precision="bfloat16")
    assert_allclose(y, rounded(a) @ rounded(w), atol=1e-5)
