"""Metrics beside scikit-learn's, the weights of rows, and what `fit` does with both."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import regrad
from support.graphs import assert_all_close, normal, parse

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(0, 4, 200)
OF_CLASSES = ["accuracy", "f1", "precision", "recall", "iou", "auc", "perplexity"]


def measured(y, target, names, **options):
    shape = ", ".join(map(str, ["N", *y.shape[1:]]))
    model = parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}")
    return regrad.evaluate(model, {"x": y, "target": target}, names, **options)


def by_counts(truth, predicted, average, weights=None):
    options = {"average": average, "sample_weight": weights, "zero_division": 0}
    scores = [sk.f1_score, sk.precision_score, sk.recall_score, sk.jaccard_score]
    return {n: f(truth, predicted, **options) for n, f in zip(OF_CLASSES[1:], scores, strict=False)}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("units", [1, 2, 5])
def test_classes(units, weights):
    y = np.tile(normal(50, units), (4, 1))  # with ties
    y[:, 4:] = -9  # a class that is never predicted
    logits = np.float64(np.hstack([0 * y, y]) if units == 1 else y)
    p = np.exp(logits - logits.max(1, keepdims=True))
    p = p / p.sum(1, keepdims=True)
    truth = np.where(RANDOM.random(200) < 0.5, p.argmax(1), RANDOM.integers(0, p.shape[1], 200))
    loss = sk.log_loss(truth, p, sample_weight=weights)
    scores = p if units > 2 else p[:, 1]
    want = by_counts(truth, p.argmax(1), "macro" if units > 2 else "binary", weights) | {
        "loss": loss,
        "perplexity": np.exp(loss),
        "accuracy": sk.accuracy_score(truth, p.argmax(1), sample_weight=weights),
        "auc": sk.roc_auc_score(truth, scores, multi_class="ovr", sample_weight=weights),
    }
    assert measured(y, truth, OF_CLASSES, sample_weight=weights) == pytest.approx(want, rel=1e-5)


def test_a_class_that_never_occurs_does_not_count():
    y, truth = normal(200, 4) - np.float32([0, 0, 99, 0]), RANDOM.choice([0, 1, 3], 200)
    got = measured(y, truth, "f1")["f1"]
    assert got == pytest.approx(sk.f1_score(truth, y.argmax(1), average="macro"))


def test_several_labels_for_each_row():
    y, truth = normal(200, 3), normal(200, 3, seed=1) > 0
    want = by_counts(truth, y > 0, "macro") | {"auc": sk.roc_auc_score(truth, y)}
    got = measured(y, truth, list(want))
    assert {name: got[name] for name in want} == pytest.approx(want)


@pytest.mark.parametrize(
    ("channels", "loss"), [(1, regrad.BCEWithLogits), (3, regrad.CrossEntropy)]
)
def test_pixels_without_the_ignored(channels, loss):
    y = normal(70, channels, 4, 5)
    truth = RANDOM.choice([*range(max(channels, 2)), 255], (70, 4, 5))
    kept, predicted = truth != 255, y.argmax(1) if channels > 1 else y[:, 0] > 0
    want = by_counts(truth[kept], predicted[kept], "macro" if channels > 1 else "binary")
    got = measured(y, truth, list(want), loss=loss("y", ignore_index=255))
    assert {name: got[name] for name in want} == pytest.approx(want)
    assert got["accuracy"] == pytest.approx(np.mean((truth == predicted)[kept]))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("units", [1, 3])
def test_values(units, weights):
    truth = 1e6 + normal(200, units) * np.float32([1, 5, 20][:units])
    y = truth + normal(200, units, seed=1)
    scores = {"loss": sk.mean_squared_error, "mae": sk.mean_absolute_error}
    scores |= {"rmse": sk.root_mean_squared_error, "r2": sk.r2_score}
    pair = np.float64(truth), np.float64(y)
    want = {name: score(*pair, sample_weight=weights) for name, score in scores.items()}
    assert measured(y, truth, list(want), sample_weight=weights) == pytest.approx(want, rel=1e-6)


@pytest.mark.parametrize("accumulate", [1, 4])
@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (regrad.CrossEntropy("y", weight=[1, 2, 3], label_smoothing=0.1), np.arange(200) % 3),
        (regrad.CrossEntropy("y"), np.eye(3, dtype="f")[np.arange(200) % 3]),
        (regrad.BCEWithLogits("y"), normal(200, 3) > 0),
        (regrad.Huber("y"), normal(200, 3)),
        (regrad.L1("y", reduction="sum"), normal(200, 3)),
    ],
    ids=repr,
)
def test_a_weight_counts_as_that_many_rows(classifier, loss, target, accumulate):
    rows = {"x": normal(200, 4), "target": target}
    weighted = regrad.TrainingSession(classifier, loss, regrad.SGD(0.01), accumulate=accumulate)
    repeated = regrad.TrainingSession(classifier, loss, regrad.SGD(0.01))
    history = weighted.fit(rows | {"w": WEIGHTS}, 2, 200 // accumulate, sample_weight="w")
    want = repeated.fit({n: a.repeat(WEIGHTS, 0) for n, a in rows.items()}, 2, 1000)
    assert history[-1] == pytest.approx(want[-1], rel=1e-5)
    assert_all_close(weighted.weights(), repeated.weights())


def test_every_kind_of_data_takes_a_target_weights_and_a_share(
    command, classifier, labelled_rows, tmp_path
):
    x, labels = labelled_rows.values()
    frame = pd.DataFrame(x, columns=list("abcd")).assign(w=WEIGHTS[:100], risk=labels)
    frame[["risk", "w", *"abcd"]].to_csv(tmp_path / "t.csv", index=False)
    arrays = {"x": x, "w": WEIGHTS[:100], "risk": labels, "id": np.arange(100)}
    np.savez(tmp_path / "t.npz", **arrays)
    regrad.load(classifier).save(tmp_path / "m.onnx")
    flags = "--target risk --sample-weight w --validation 0.2 --metrics f1,auc --epochs 2 --json"
    result = command("train", "m.onnx", "--data", "t.csv", "-o", "tuned.onnx", *flags.split())
    want = json.loads(result.stdout)["epochs"]
    assert set(want[0]) == {v + n for v in ["", "val_"] for n in ["loss", "accuracy", "f1", "auc"]}
    options = {"target": "risk", "validation": 0.2, "metrics": ["f1", "auc"]}
    for data, weights in [
        *((data, "w") for data in [arrays, frame, tmp_path / "t.csv", tmp_path / "t.npz"]),
        (frame.drop(columns="w"), WEIGHTS[:100]),
    ]:
        trainer = regrad.TrainingSession(classifier)
        assert trainer.fit(data, 2, sample_weight=weights, **options) == want


def test_validation_has_weights_if_it_has_their_column(classifier, labelled_rows):
    rows = {"x": labelled_rows["x"], "risk": labelled_rows["target"]}
    weighted, trainer = rows | {"w": WEIGHTS[:100]}, regrad.TrainingSession(classifier)
    for validation, weights in [(rows, None), (weighted, WEIGHTS[:100])]:
        last = trainer.fit(weighted, validation=validation, target="risk", sample_weight="w")[-1]
        assert last["val_loss"] == pytest.approx(
            trainer.evaluate(labelled_rows, sample_weight=weights)["loss"]
        )


@pytest.mark.parametrize(("monitor", "best"), [("val_auc", max), ("val_perplexity", min)])
def test_the_monitored_metric_decides_the_best_epoch(classifier, labelled_rows, monitor, best):
    noise = labelled_rows | {"target": np.arange(100) % 3}
    trainer = regrad.TrainingSession(classifier, optimizer=regrad.AdamW(0.05))
    values = [e[monitor] for e in trainer.fit(labelled_rows, 8, 32, noise, monitor=monitor)]
    assert best(values) != values[-1]
    name = monitor.removeprefix("val_")
    assert trainer.evaluate(noise, 32, metrics=name)[name] == best(values)


@pytest.mark.parametrize("stop", [2, 5])
def test_metrics_go_on_in_the_middle_of_an_epoch(classifier, labelled_rows, tmp_path, stop):
    options = {"epochs": 3, "validation": 0.2, "metrics": ["f1", "auc"], "monitor": "val_f1"}
    whole, cut, resumed = (regrad.TrainingSession(classifier) for _ in range(3))
    history = whole.fit(labelled_rows, **options)
    options |= {"checkpoint": tmp_path / "checkpoint", "resume": True}
    cut.fit(labelled_rows, callback=lambda progress: progress.steps < stop, **options)
    with pytest.raises(regrad.Error, match="monitored 'val_f1'"):
        resumed.fit(labelled_rows, **options | {"monitor": "val_auc"})
    assert resumed.fit(labelled_rows, **options) == history
    assert resumed.model().to_bytes() == whole.model().to_bytes()


def test_the_confusion_matrix(command, classifier, labelled_rows, tmp_path):
    names = np.array(["</text>&", "be\all", "é"])
    regrad.load(classifier).save(tmp_path / "m.onnx")
    np.savez(tmp_path / "t.npz", x=labelled_rows["x"], label=names[labelled_rows["target"]])
    flags = "evaluate m.onnx --data t.npz --metrics f1,auc --plot c.svg --json"
    printed = json.loads(command(*flags.split()).stdout)
    assert printed == regrad.evaluate(classifier, labelled_rows, ["f1", "auc"])
    texts = ElementTree.parse(tmp_path / "c.svg").findall(".//{*}text")
    assert {"</text>&", "be?ll", "é"} < {text.text for text in texts}
    cells = sorted(
        (float(t.get("y")), float(t.get("x")), t.text) for t in texts if t.text.isdigit()
    )
    predicted = regrad.predict(classifier, labelled_rows)["y"].argmax(1)
    want = sk.confusion_matrix(labelled_rows["target"], predicted)
    assert [int(count) for *_, count in cells] == want[want > 0].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["f2"]}, "no metric 'f2'"),
        ({"metrics": ["r2"]}, "'r2' needs a loss that has values"),
        ({"monitor": "val_auc"}, "needs validation data"),
        ({"monitor": "best"}, "no metric 'best'"),
        ({"validation": 1}, "between 0 and 1"),
        ({"validation": float("nan")}, "between 0 and 1"),
        ({"target": "risk"}, "no array 'risk'"),
        ({"sample_weight": "w"}, "no array 'w'"),
        ({"sample_weight": np.full(100, -1)}, "holds -1"),
        ({"sample_weight": np.full(100, np.nan)}, "holds nan"),
        ({"sample_weight": np.ones(7)}, "7"),
        ({"plot": "curves.png"}, "end its name in .svg"),
    ],
)
def test_bad_options_fail_before_training(classifier, labelled_rows, options, message):
    trainer = regrad.TrainingSession(classifier)
    with pytest.raises(regrad.Error, match=message):
        trainer.fit(labelled_rows, **options)
    assert_all_close(trainer.weights(), regrad.load(classifier).weights(), 0)
