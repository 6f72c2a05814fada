"""Losses and their gradients against NumPy in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import regrad
from graphs import normal, parse


def session_for(loss, y, device="cpu"):
    """A model whose output is its weight, so that the weight's gradient is the loss's own."""
    model = parse("g (float x) => (float[] y) { y = Mul(w, x) }", w=y)
    return regrad.TrainingSession(model, loss=loss, optimizer=regrad.SGD(lr=0), device=device)


def check(loss, y, targets, value, gradient):
    feed = {"x": np.array(1, np.float32), **targets}
    for device in ("cpu", "reference"):
        trainer = session_for(loss, y, device)
        assert_allclose(trainer.step(feed)["loss"], value, rtol=1e-5)
        assert_allclose(trainer.gradients(feed)["w"], gradient, atol=1e-6, rtol=1e-5)


def cross_entropy(y, probabilities, axis, count):
    shifted = y.astype(np.float64) - y.max(axis, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    gradient = np.exp(logs) * probabilities.sum(axis, keepdims=True) - probabilities
    return -(probabilities * logs).sum() / count, gradient / count


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((6, 6), 1), ((2, 3, 7), 2), ((2, 5, 3, 4), 1), ((5,), 0)]
)
def test_class_indices(shape, axis, reduction, smoothing):
    y = normal(*shape, scale=3)
    classes = shape[axis]
    labels = np.array(np.random.default_rng(0).integers(classes, size=np.delete(shape, axis)))
    labels.flat[1::3] = -100
    kept = np.expand_dims(labels != -100, axis)
    hot = np.moveaxis(labels[..., None] == np.arange(classes), -1, axis)
    probabilities = (hot * (1 - smoothing) + smoothing / classes) * kept
    expected = cross_entropy(y, probabilities, axis, kept.sum() if reduction == "mean" else 1)
    loss = regrad.CrossEntropy("y", reduction=reduction, label_smoothing=smoothing)
    check(loss, y, {"target": labels}, *expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_large_logits_and_any_integer_type(dtype):
    y = normal(4, 3) + 10000
    labels = np.array([0, 2, 1, 1], dtype)
    check(
        regrad.CrossEntropy("y"), y, {"target": labels}, *cross_entropy(y, np.eye(3)[labels], 1, 4)
    )


def test_probabilities():
    y = normal(4, 3)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 4).astype(np.float32)
    expected = cross_entropy(y, probabilities, 1, 4)
    check(regrad.CrossEntropy("y"), y, {"target": probabilities}, *expected)


def test_a_batch_with_every_label_ignored_has_no_loss():
    check(regrad.CrossEntropy("y"), normal(2, 3), {"target": np.array([-100, -100])}, 0, 0)


def test_an_ambiguous_class_axis_must_be_given():
    y, labels = normal(2, 3, 3), np.array([[0, 1, 2], [2, 2, 0]])
    with pytest.raises(regrad.Error, match="give axis="):
        check(regrad.CrossEntropy("y"), y, {"target": labels}, 0, 0)
    expected = cross_entropy(y, np.moveaxis(np.eye(3)[labels], -1, 1), 1, 6)
    check(regrad.CrossEntropy("y", axis=1), y, {"target": labels}, *expected)


def test_the_class_axis_is_decided_once():
    model = parse("g (float[B, T, 3] x) => (float[B, T, 3] y) { y = Mul(x, w) }", w=normal(3))
    trainer = regrad.TrainingSession(
        model, loss=regrad.CrossEntropy("y"), optimizer=regrad.SGD(lr=0)
    )
    for length in (5, 3):
        x, labels = normal(2, length, 3), np.arange(2 * length).reshape(2, length) % 3
        want, _ = cross_entropy(x * normal(3), np.eye(3)[labels], 2, labels.size)
        assert_allclose(trainer.step({"x": x, "target": labels})["loss"], want, rtol=1e-5)


def test_losses_add_and_scale():
    y, a, labels = normal(4, 3), normal(4, 3, seed=1), np.array([0, 2, 1, 1])
    value, gradient = cross_entropy(y, np.eye(3)[labels], 1, 4)
    loss = regrad.MSE("y", target="a") + 0.5 * regrad.CrossEntropy("y", target="b")
    check(
        loss,
        y,
        {"a": a, "b": labels},
        ((y - a) ** 2).mean() + value / 2,
        (y - a) / 6 + gradient / 2,
    )


def test_the_mean_of_a_tensor():
    check("y", normal(4, 3), {}, normal(4, 3).mean(), 1 / 12)


@pytest.mark.parametrize(
    ("loss", "target", "message"),
    [
        (regrad.CrossEntropy("y"), np.array([0, 1, 3, 0]), "label 3 in input 'target'.*0 to 2"),
        (regrad.CrossEntropy("y"), np.array([0, -1, 2, 0]), "label -1 in input 'target'"),
        (regrad.CrossEntropy("y"), np.array([0, 1]), r"'target' has shape \[2\]"),
        (regrad.CrossEntropy("y", axis=1), np.array([0]), r"'target' has shape \[1\]"),
        (regrad.CrossEntropy("y"), normal(4), "'target' has type float32.*integers"),
        (regrad.MSE("y"), normal(4, 1), r"'target' has shape \[4, 1\], but \[4, 3\]"),
        (regrad.MSE("y"), normal(3), "'target' has shape"),
        (regrad.MSE("y"), np.zeros((4, 3)), "'target' has type float64"),
    ],
)
def test_bad_targets(loss, target, message):
    with pytest.raises(regrad.Error, match=message):
        session_for(loss, normal(4, 3)).step({"x": np.array(1, np.float32), "target": target})


def test_a_final_softmax_is_passed_over():
    y, labels = normal(4, 3), np.array([0, 2, 1, 1])
    model = parse("g (float x) => (float[4, 3] y) { z = Mul(w, x) y = Softmax(z) }", w=y)
    with pytest.warns(regrad.Warning, match="reads 'z' instead"):
        trainer = regrad.TrainingSession(
            model, loss=regrad.CrossEntropy("y"), optimizer=regrad.SGD()
        )
    loss = trainer.step({"x": np.array(1, np.float32), "target": labels})["loss"]
    assert_allclose(loss, cross_entropy(y, np.eye(3)[labels], 1, 4)[0], rtol=1e-5)
