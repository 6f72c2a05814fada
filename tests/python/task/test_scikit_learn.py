"""Models as skl2onnx exports them, with scikit-learn and ONNX Runtime as the oracles."""

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn import (
    compose,
    ensemble,
    impute,
    linear_model,
    metrics,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
)

import regrad
from support.graphs import normal, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore")

X = normal(150, 4)
CLASSES = (X[:, :3] + normal(150, 3)).argmax(1)
LABELS = {
    "words": np.array(["Merlot", "Zinfandel", "barolo"])[CLASSES],  # sorted by code point
    "numbers": np.array([1, 2, 10])[CLASSES],
    "two": np.where(CLASSES > 0, 7, 3),
}
TRAINABLE = {
    "logistic": linear_model.LogisticRegression(),
    "sgd": linear_model.SGDClassifier("log_loss", alpha=0.1, random_state=0),
    "mlp": neural_network.MLPClassifier(hidden_layer_sizes=8, random_state=0),
    "one against the rest": multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
}
OTHERS = {
    "forest": ensemble.RandomForestClassifier(5, max_depth=2, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
    "bayes": naive_bayes.GaussianNB(),
    "neighbours": neighbors.KNeighborsClassifier(25),
    "svm": svm.SVC(probability=True, random_state=0),
}


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", TRAINABLE | OTHERS)
def test_predictions_and_metrics_are_its_own(kind, labels, zipmap):
    y = LABELS[labels]
    fitted = (TRAINABLE | OTHERS)[kind].fit(X, y)
    model = to_onnx(fitted, X[:1], options={"zipmap": zipmap})
    p = fitted.predict_proba(X)
    assert_array_equal(regrad.predict(model, X)["label"], fitted.predict(X))
    assert_allclose(regrad.predict(model, X, top=1)["probability"][:, 0], p.max(1), atol=1e-4)
    got = regrad.evaluate(model, {"X": X, "y": y})
    assert got["loss"] == pytest.approx(metrics.log_loss(y, p), rel=1e-3)
    assert got["accuracy"] == pytest.approx(np.mean(fitted.classes_[p.argmax(1)] == y))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", [*TRAINABLE, "margin"])
def test_the_saved_model_scores_what_training_said(command, tmp_path, kind, labels):
    y = LABELS[labels]
    onnx.save(to_onnx(TRAINABLE.get(kind, svm.LinearSVC()).fit(-X, y), X[:1]), tmp_path / "m.onnx")
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    flags = "train m.onnx --data t.csv --validation t.csv --epochs 20 --lr 0.1 -o tuned.onnx"
    said = command(*flags.split()).stdout.partition("val_accuracy")[2].split()[0]
    label = next(iter(run_onnxruntime(tmp_path / "tuned.onnx", {"X": X}).values()))
    assert np.mean(label == y) == pytest.approx(float(said), rel=1e-5)
    assert np.mean(label == y) > 0.55


def test_labels_in_another_order_than_the_graphs_are_refused():
    model = to_onnx(TRAINABLE["logistic"].fit(X, LABELS["words"]), X[:1])
    frame = pd.DataFrame(X).add_prefix("x").assign(label=LABELS["words"])
    data = regrad.open_dataset(frame, model, classes=["barolo", "Merlot", "Zinfandel"])
    with pytest.raises(regrad.Error, match="graph labels them in the order 'Merlot'"):
        regrad.TrainingSession(model).fit(data)


def test_a_regressor_of_zeros_and_ones_stays_a_regressor():
    y = np.float32(CLASSES > 0)
    fitted = linear_model.Ridge().fit(X, y)
    got = regrad.evaluate(to_onnx(fitted, X[:1]), {"X": X, "y": y}, "r2")
    assert got["r2"] == pytest.approx(fitted.score(X, y), rel=1e-5)


def test_a_pipeline_with_categories_and_gaps_is_updated_from_a_csv(command, tmp_path):
    age, port = np.where(X[:, 3] > 1, np.nan, X[:, 0]), np.array(["C", "Q", "S"])[CLASSES]
    features = pd.DataFrame({"age": age, "fare": X[:, 1], "port": port})
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numbers, ["age", "fare"]), (preprocessing.OneHotEncoder(), ["port"])
    )
    fitted = pipeline.make_pipeline(columns, linear_model.LogisticRegression())
    fitted.fit(features, np.where(X[:, 2] > 0, "Yes", "no"))
    onnx.save(to_onnx(fitted, features[:1]), tmp_path / "m.onnx")
    table = features.assign(id=[f"{i:04}" for i in range(150)])
    fate = np.where(port == "Q", "Yes", "no")
    table.assign(fate=fate).to_csv(tmp_path / "new.csv", index=False)
    table[table.columns[::-1]].to_csv(tmp_path / "test.csv", index=False)

    flags = "train m.onnx --data new.csv --target fate --epochs 20 --lr 0.1 -o tuned.onnx"
    command(*flags.split())
    command("predict", "tuned.onnx", "test.csv", "--keep", "id", "-o", "out.csv")
    command("run", "tuned.onnx", "-i", "test.csv", "-o", "all.csv")
    got = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    feed = {name: features[[name]].to_numpy() for name in features}
    labels, chances = run_onnxruntime(tmp_path / "tuned.onnx", feed).values()
    assert (got.id.tolist(), got.label.tolist()) == (table.id.tolist(), labels.tolist())
    assert_array_equal(labels, fate)
    assert_allclose(got.probability, [max(row.values()) for row in chances], atol=1e-6)
    yes = pd.read_csv(tmp_path / "all.csv").output_probability_Yes
    assert_allclose(yes, [row["Yes"] for row in chances], atol=1e-6)
