"""Probabilities are never taken for logits, however a model computes them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import regrad
from support.graphs import normal, parse, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")

X, W, LABELS = normal(6, 4), normal(4, 3), np.arange(6) % 3
NUMBERS = """<float one = {1}, float half = {0.5}, float low = {0.001}, int64[1] last = {1},
    int64[1] first = {0}, int64[2] rows = {-1, 3}, float step = {0.00390625}, uint8 zero = {0},
    float ten = {10}, int64[3] order = {2, 0, 1}>"""

SHARED = {
    "cast": "s = Softmax(z) d = Cast<to = 11>(s) y = Cast<to = 1>(d)",
    "reshaped": "u = Unsqueeze(z, last) s = Softmax(u) y = Reshape(s, rows)",
    "transposed": "t = Transpose(z) s = Softmax<axis = 0>(t) y = Transpose(s)",
    "reordered": "s = Softmax(z) y = Gather<axis = 1>(s, order)",
    "spelled out": "e = Exp(z) t = ReduceSum(e, last) y = Div(e, t)",
    "shifted": "m = ReduceMax<axes = [1]>(z) d = Sub(z, m) e = Exp(d) t = ReduceSum(e, last) "
    "y = Div(e, t)",
    "from logarithms": "s = LogSoftmax(z) y = Exp(s)",
    "from logsumexp": "t = ReduceLogSumExp<axes = [1]>(z) s = Sub(z, t) y = Exp(s)",
    "one against the rest": "s = Sigmoid(z) t = ReduceSum(s, last) y = Div(s, t)",
    "an ensemble": "a = Softmax(z) n = Tanh(z) b = Softmax(n) s = Add(a, b) y = Mul(s, half)",
    "clipped": "s = Softmax(z) y = Clip(s, low, one)",
    "quantised": "s = Softmax(z) q = QuantizeLinear(s, step, zero) "
    "y = DequantizeLinear(q, step, zero)",
}


def model_with(tail, w=W, rows="N"):
    return parse(
        f"g (float[{rows}, 4] x) => (float[{rows}, ?] y) {NUMBERS} {{ z = MatMul(x, w) {tail} }}",
        w=w,
    )


def loss_of(model, loss, target):
    return regrad.TrainingSession(model, loss, train="w").step({"x": X, "target": target})["loss"]


@pytest.mark.parametrize("rows", ["N", 1])
@pytest.mark.parametrize("tail", SHARED)
def test_cross_entropy_is_that_of_the_probabilities(tail, rows):
    p = run_onnxruntime(model_with(SHARED[tail]), {"x": X})["y"]
    model = model_with(SHARED[tail], rows=rows)
    want = -np.log(p / p.sum(1, keepdims=True))[range(6), LABELS].mean()
    assert_allclose(loss_of(model, regrad.CrossEntropy("y"), LABELS), want, rtol=1e-5)
    assert_allclose(regrad.predict(model, X, top=1)["probability"][:, 0], p.max(1), rtol=1e-5)


@pytest.mark.parametrize(
    "tail", ["s = Sigmoid(z) y = Mul(s, ten)", "s = Softmax(z) y = Add(s, z)", "y = Tanh(z)"]
)
def test_what_only_passes_through_a_sigmoid_stays_logits(tail):
    y = run_onnxruntime(model_with(tail), {"x": X})["y"]
    want = np.mean(np.log(np.exp(y).sum(1)) - y[range(6), LABELS])
    assert_allclose(loss_of(model_with(tail), regrad.CrossEntropy("y"), LABELS), want, rtol=1e-5)


def test_losses_on_logarithms_take_them():
    model, logs = model_with(SHARED["cast"]), model_with("y = LogSoftmax(z)")
    for loss, target in [(regrad.NLL, LABELS), (regrad.KLDiv, np.full((6, 3), 1 / 3, "f"))]:
        assert_allclose(loss_of(model, loss("y"), target), loss_of(logs, loss("y"), target), 1e-6)


@pytest.mark.parametrize(
    "tail",
    [
        "s = Sigmoid(z) y = Slice(s, first, last, last)",
        "s = Softmax(z) y = Slice(s, first, last, last)",
        "n = Neg(z) e = Exp(n) d = Add(e, one) s = Reciprocal(d) y = Slice(s, first, last, last)",
    ],
)
def test_binary_cross_entropy_is_that_of_the_probability(tail):
    p, t = run_onnxruntime(model_with(tail), {"x": X})["y"][:, 0], LABELS % 2
    want = -np.mean(np.log(np.where(t, p, 1 - p)))
    assert_allclose(loss_of(model_with(tail), regrad.BCEWithLogits("y"), t), want, rtol=1e-5)


def test_a_probability_that_has_rounded_to_0_keeps_its_loss_and_its_gradient():
    tail = "s = Sigmoid(z) r = Sub(one, s) y = Concat<axis = 1>(r, s)"
    trainer = regrad.TrainingSession(
        model_with(tail, np.full((4, 1), 50, "f")), regrad.CrossEntropy("y"), train="w"
    )
    feed = {"x": np.ones((1, 4), "f"), "target": np.array([0])}
    assert_allclose(trainer.gradients(feed)["w"], 1)
    assert trainer.step(feed)["loss"] == 200


@pytest.mark.parametrize("loss", ["ctc", "nll", "kl_div"])
def test_the_command_normalises_logits_for_a_loss_on_logarithms(command, tmp_path, loss):
    targets = {
        "ctc": np.ones((6, 2), int),
        "nll": np.ones((6, 5), int),
        "kl_div": np.full((6, 5, 3), 1 / 3),
    }
    np.savez(tmp_path / "rows.npz", x=normal(6, 5, 4), target=targets[loss])
    printed = []
    for last in ["Identity", "LogSoftmax"]:
        text = f"g (float[N, 5, 4] x) => (float[N, 5, 3] y) {{ z = MatMul(x, w) y = {last}(z) }}"
        regrad.load(parse(text, w=W)).save(tmp_path / "m.onnx")
        flags = f"train m.onnx --data rows.npz --loss {loss} --epochs 3 --lr 0.1 -o t.onnx"
        printed.append(float(command(*flags.split()).stdout.split()[-1]))
    assert printed[0] == pytest.approx(printed[1], rel=1e-5)


def test_ctc_normalises_what_comes_straight_from_a_layer():
    feed, losses = {"x": normal(5, 2, 4), "target": np.ones((2, 2), int)}, []
    for last in ["Identity", "LogSoftmax", "Softmax"]:
        text = f"g (float[5, N, 4] x) => (float[5, N, 3] y) {{ z = MatMul(x, w) y = {last}(z) }}"
        losses.append(regrad.TrainingSession(parse(text, w=W), regrad.CTC("y")).step(feed)["loss"])
    assert_allclose(losses, losses[1], rtol=1e-6)
