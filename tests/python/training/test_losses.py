"""Losses and their gradients against NumPy in float64."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import normal, parse
from support.op_case import case
from support.op_tables.graphcore import CTC
from support.sessions import run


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


def check_formula(loss, y, targets, formula):
    """The gradient that is expected comes from central differences of the formula."""
    exact, gradient = y.astype(np.float64), np.zeros(y.shape)
    for index in np.ndindex(y.shape):
        nudge = np.zeros(y.shape)
        nudge[index] = 1e-6
        gradient[index] = (formula(exact + nudge) - formula(exact - nudge)) / 2e-6
    check(loss, y, targets, formula(exact), gradient)


Y, T = normal(4, 3), normal(4, 3, seed=1)
Y[0, 0] = 0
P = np.float32([[0.2, 0.8, 0], [1, 0, 0], [0.3, 0.3, 0.4], [0.1, 0.4, 0.5]])
LABELS, CLASSES = np.array([2, -100, 0, 2]), np.array([0.1, 2, 0.3])
HOT = LABELS[:, None] == np.arange(3)


def logs(y):
    return y - np.log(np.exp(y).sum(-1, keepdims=True))


def binary(y, t, pos_weight=1):
    return pos_weight * t * np.log1p(np.exp(-y)) + (1 - t) * np.log1p(np.exp(y))


def huber(d, delta):
    return np.where(abs(d) < delta, d * d / 2, delta * (abs(d) - delta / 2))


def divergence(y):
    return (P * (np.log(np.where(P > 0, P, 1)) - y)).sum()


@pytest.mark.parametrize(
    ("loss", "target", "formula"),
    [
        (regrad.L1("y"), T, lambda y: abs(y - T).mean()),
        (regrad.Huber("y"), T, lambda y: huber(y - T, 1).mean()),
        (regrad.Huber("y", delta=0.5, reduction="sum"), T, lambda y: huber(y - T, 0.5).sum()),
        (regrad.BCEWithLogits("y"), P, lambda y: binary(y, P).mean()),
        (regrad.BCEWithLogits("y", weight=2), HOT, lambda y: 2 * binary(y, HOT).mean()),
        (regrad.BCEWithLogits("y", pos_weight=CLASSES), P, lambda y: binary(y, P, CLASSES).mean()),
        (regrad.KLDiv("y"), P, lambda y: divergence(y) / 12),
        (regrad.KLDiv("y", reduction="batchmean"), P, lambda y: divergence(y) / 4),
        (regrad.KLDiv("y", log_target=True), T, lambda y: (np.exp(T) * (T - y)).mean()),
        (regrad.NLL("y"), LABELS, lambda y: -y[HOT].mean()),
        (regrad.NLL("y", weight=CLASSES), LABELS, lambda y: -(y * CLASSES)[HOT].sum() / 0.7),
        (
            regrad.CrossEntropy("y", weight=CLASSES, label_smoothing=0.3),
            LABELS,
            lambda y: -((0.7 * HOT + 0.1) * CLASSES * logs(y))[LABELS >= 0].sum() / 0.7,
        ),
        (regrad.CrossEntropy("y", weight=CLASSES), P, lambda y: -(P * CLASSES * logs(y)).sum() / 4),
    ],
)
def test_losses_follow_their_formulas(loss, target, formula):
    check_formula(loss, Y, {"target": target}, formula)


def test_binary_cross_entropy_of_large_logits():
    y, target = np.float32([[200], [-200]]), np.array([0, 0])
    check(regrad.BCEWithLogits("y"), y, {"target": target}, 100, [[0.5], [0]])


def ctc(y, spelling):
    """Adds up every path through the frames `y` that spells these labels."""
    total = 0
    for path in itertools.product(range(3), repeat=len(y)):
        if [label for label, _ in itertools.groupby(path) if label] == spelling:
            total += np.exp(y[range(len(y)), path].sum())
    return -np.log(total)


@pytest.mark.parametrize(
    ("targets", "frames"),
    [
        ({"target": [[1, 1], [2, 0]]}, 4),
        ({"target": [[1, 1], [2, -100]], "input_lengths": [4, 2]}, 2),
        ({"target": [[1, 1], [2, 2]], "target_lengths": [2, 1]}, 4),
        ({"target": [1, 1, 2], "target_lengths": [2, 1]}, 4),
    ],
)
def test_ctc(targets, frames):
    targets = {name: np.array(values) for name, values in targets.items()}
    check_formula(
        regrad.CTC("y"),
        logs(normal(4, 2, 3)),
        targets,
        lambda y: (ctc(y[:, 0], [1, 1]) / 2 + ctc(y[:frames, 1], [2])) / 2,
    )


def test_ctc_can_pass_over_a_target_that_does_not_fit():
    loss = regrad.CTC("y", reduction="sum", zero_infinity=True, batch_first=True)
    target = np.array([[1, 1], [1, 2]])
    check_formula(loss, logs(normal(2, 2, 3)), {"target": target}, lambda y: ctc(y[1], [1, 2]))


def test_ctc_also_gives_its_gradient_and_is_infinite_without_a_path():
    row = case("ai.graphcore.Ctc", *CTC, outputs=2, reduction="None", blank=1)
    results = run(regrad.grad(row.model(), "y0", ["x0"]), **row.feed())
    assert_array_equal(np.isinf(results["y0"]), [False] * 4 + [True])
    assert_allclose(results["y1"], results["x0.grad"])
    # Each frame that is heard emits exactly one class.
    assert_allclose(results["y1"].sum((0, 2)), [-5, -3, -4, 0, 0], rtol=1e-5)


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
        (regrad.NLL("y"), normal(4), "'target' has type float32.*integers"),
        (regrad.NLL("y", weight=[1, 2]), LABELS, r"weight has shape \[2\], but \[3\]"),
        (regrad.CTC("y"), LABELS, "three axes"),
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


def test_a_final_sigmoid_is_passed_over():
    model = parse("g (float x) => (float[4, 3] y) { z = Mul(w, x) y = Sigmoid(z) }", w=Y)
    with pytest.warns(regrad.Warning, match="BCEWithLogits takes logits, so it reads 'z'"):
        trainer = regrad.TrainingSession(model, loss=regrad.BCEWithLogits("y"))
    loss = trainer.step({"x": np.array(1, np.float32), "target": P})["loss"]
    assert_allclose(loss, binary(Y, P).mean(), rtol=1e-5)


def test_a_contrastive_loss_ranks_each_anchors_match_among_the_candidates():
    def formula(y):
        unit = y / np.linalg.norm(y, axis=1, keepdims=True)
        return cross_entropy(5 * unit[[0, 3]] @ unit[[1, 2, 4]].T, np.eye(3)[[2, 0]], 1, 2)[0]

    y, loss = normal(5, 4), regrad.Contrastive("y", scale=5)
    steps = 1e-6 * np.eye(20).reshape(20, 5, 4)
    gradient = np.reshape([formula(y + step) - formula(y - step) for step in steps], (5, 4)) / 2e-6
    check(loss, y, {"target": np.array([4, -100, -100, 1, -100])}, formula(y), gradient)
    for target, message in [
        ([1, 2, -100, -100, -100], "itself an anchor"),
        ([5, *[-100] * 4], "out of range"),
    ]:
        with pytest.raises(regrad.Error, match=message):
            session_for(loss, y).step({"x": np.array(1, np.float32), "target": np.array(target)})
