"""Gradients for each row of a batch, and the loss beside the gradients."""

import numpy as np
import pytest

import regrad
from support.batch_models import MODELS, ROWS, batch_model
from support.graphs import assert_all_close, normal, parse
from support.sessions import run

X, W = normal(ROWS, 5, 3), normal(3, 4)
LABELS = np.random.default_rng(0).integers(0, 4, (ROWS, 5))
LABELS[1, 2:] = LABELS[2] = -100
VALUES = normal(ROWS, 5, 4, seed=1)


def sequences(rows, more="", inputs=""):
    text = f"""g (float[{rows}, T, 3] x{inputs}) => (float[?, ?, 4] y) {{
        h = MatMul(x, w) \n y = Sin(h) \n {more} }}"""
    return parse(text, w=W)


def assert_each_row_alone(trainer, alone, feed, shared=()):
    """`alone` is a session of the same model that takes a batch of one row."""
    rows = [
        alone.gradients({k: v if k in shared else v[i : i + 1] for k, v in feed.items()})
        for i in range(ROWS)
    ]
    expected = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    assert_all_close(trainer.gradients(feed, per_sample=True), expected, 2e-5)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_layer(name, is_fixed):
    (model, feed), (dynamic, _) = batch_model(name, is_fixed), batch_model(name, False)
    feed = feed | {"target": normal(*run(model, feed)["y"].shape)}
    trainers = (regrad.TrainingSession(m, regrad.MSE("y"), threads=1) for m in (model, dynamic))
    assert_each_row_alone(*trainers, feed, shared="t")


@pytest.mark.parametrize("rows", ["N", ROWS, 1])
@pytest.mark.parametrize(
    ("loss", "more"),
    [
        ("y", {}),
        (regrad.MSE("y", reduction="sum"), {"target": VALUES}),
        (regrad.L1("y") + 0.5 * regrad.Huber("h"), {"target": VALUES}),
        (regrad.KLDiv("y", reduction="batchmean"), {"target": np.abs(VALUES)}),
        (regrad.MSE("y"), {"target": VALUES, "sample_weight": np.float32([1, 0, 2, 3])}),
        (regrad.CrossEntropy("y", axis=2), {"target": LABELS}),
        (regrad.CrossEntropy("y", axis=2, weight=[1, 2, 3, 4]), {"target": LABELS}),
        (regrad.CTC("y", batch_first=True), {"target": np.array([[1, 2], [3, 0], [2, 2], [1, 3]])}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*straight from a layer")
def test_each_kind_of_loss(loss, more, rows):
    trainers = (regrad.TrainingSession(sequences(n), loss, threads=1) for n in (rows, "N"))
    assert_each_row_alone(*trainers, {"x": X} | more)


@pytest.mark.parametrize("rows", ["N", ROWS])
def test_a_loss_that_the_model_computes(rows):
    nodes = """d = Sub(y, t) \n e = Mul(d, d) \n m = ReduceMean(e) \n r = Sqrt(m)
        penalty = ReduceSumSquare(w) \n l = Add(r, penalty)"""
    models = (sequences(n, nodes, f", float[{n}, T, 4] t") for n in (rows, "N"))
    trainers = (regrad.TrainingSession(model, "l", threads=1) for model in models)
    assert_each_row_alone(*trainers, {"x": X, "t": VALUES})


def test_the_rows_see_the_dropout_of_the_batch():
    text = (
        "g (float[N, 5, 3] x) => (float[N, 5, 4] y) { h = MatMul(x, w) \n y = Dropout(h, p, on) }"
    )
    model = parse(text, w=W, p=np.float32(0.5), on=True)
    trainer, feed = regrad.TrainingSession(model, regrad.MSE("y")), {"x": X, "target": VALUES}
    each = trainer.gradients(feed, per_sample=True)["w"]
    assert_all_close({"w": each.mean(0)}, trainer.gradients(feed))


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"lora": regrad.LoRA(2)}, 1e-5), ({"freeze": "b"}, 1e-5), ({"precision": "float16"}, 5e-3)],
)
def test_the_options_of_the_session_apply(classifier, labelled_rows, options, tolerance):
    trainer = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"), **options)
    trainer.step(labelled_rows)
    each = trainer.gradients(labelled_rows, per_sample=True)
    means = {name: rows.mean(0) for name, rows in each.items()}
    assert_all_close(means, trainer.gradients(labelled_rows), tolerance)


@pytest.mark.parametrize("rows", ["N", ROWS, 1])
def test_batch_statistics_are_refused_until_frozen(rows):
    text = f"""g (float[{rows}, 5, 3] x) => (float[?, 5, 4] y) {{ h = MatMul(x, w)
        y = BatchNormalization(h, scale, bias, mean, var) }}"""
    ones = {name: np.ones(5, np.float32) for name in ("scale", "bias", "mean", "var")}
    trainer, frozen, alone = (
        regrad.TrainingSession(parse(source, w=W, **ones), "y", batch_norm=mode)
        for source, mode in [
            (text, "train"),
            (text, "frozen"),
            (text.replace("[4", "[N"), "frozen"),
        ]
    )
    with pytest.raises(regrad.Error, match=r"BatchNormalization.*not independent.*frozen"):
        trainer.gradients({"x": X}, per_sample=True)
    assert_each_row_alone(frozen, alone, {"x": X})


def test_a_contrastive_loss_is_refused(classifier, labelled_rows):
    trainer = regrad.TrainingSession(classifier, regrad.Contrastive("y"))
    feed = {"x": labelled_rows["x"][:4], "target": np.array([2, 3, -100, -100])}
    with pytest.raises(regrad.Error, match=r"Contrastive.*not independent"):
        trainer.gradients(feed, per_sample=True)


@pytest.mark.parametrize("rows", ["N", ROWS])
@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("l = ReduceMax(y)", "ReduceMax.*no sum or mean"),
        ("l = ReduceMean <axes = [0, 1], keepdims = 0> (y)", "lacks the rows|not independent"),
    ],
)
def test_a_loss_without_rows_is_refused(nodes, message, rows):
    with pytest.raises(regrad.Error, match=message):
        regrad.TrainingSession(sequences(rows, nodes), "l").gradients({"x": X}, per_sample=True)


def test_the_loss_comes_with_the_gradients():
    model = parse("g (float[N, 3] x) => (float[N, 4] y) { y = MatMul(x, loss) }", loss=W)
    trainer, x, t = regrad.TrainingSession(model, regrad.MSE("y")), X[0], VALUES[0]
    loss, gradients = trainer.value_and_gradients({"x": x, "target": t})
    assert loss == pytest.approx(np.mean((x @ W - t) ** 2), rel=1e-6)
    assert_all_close(gradients, {"loss": 2 * x.T @ (x @ W - t) / t.size})
    np.testing.assert_array_equal(trainer.weights()["loss"], W)
