"""The command and the library choose one loss, from the graph and from all of the data."""

import json

import numpy as np
import pytest

import regrad
from support.graphs import normal, parse

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")

ROWS = 600
INDICES = np.arange(ROWS) % 3
ONE_HOT = np.eye(3, dtype="f")[INDICES]
LATE = np.float32(np.arange(ROWS) == 400)


def model_of(last, row):
    shape = ", ".join(map(str, ["N", *row]))
    return parse(
        f"""g (float[N, 4] x) => (float[{shape}] y) {{
          h = MatMul(x, w) z = Reshape(h, shape) y = {last}(z) }}""",
        w=normal(4, int(np.prod(row))),
        shape=np.array([-1, *row]),
    )


def stored_loss(model):
    (term,) = json.loads(regrad.load(model).metadata()["regrad.task"])["loss"]
    return term["name"], term["tensor"]


@pytest.mark.parametrize(
    ("last", "row", "target", "loss"),
    [
        ("Identity", [3], INDICES, "CrossEntropy"),
        ("Identity", [3], np.float64(INDICES), "CrossEntropy"),
        ("Identity", [3], np.array(["a", "b", "c"])[INDICES], "CrossEntropy"),
        ("Identity", [3], ONE_HOT, "CrossEntropy"),
        ("Identity", [3], ONE_HOT * 0.7 + 0.1, "CrossEntropy"),
        ("Identity", [3], np.maximum(ONE_HOT, LATE[:, None]), "BCEWithLogits"),
        ("Identity", [3], normal(ROWS, 3), "MSE"),
        ("Sigmoid", [3], ONE_HOT, "BCEWithLogits"),
        ("Sigmoid", [3], ONE_HOT / 2, "BCEWithLogits"),
        ("Sigmoid", [3], ONE_HOT * 2, "MSE"),
        ("Softmax", [3], INDICES, "CrossEntropy"),
        ("Identity", [1], INDICES % 2, "BCEWithLogits"),
        ("Identity", [1], INDICES > 0, "BCEWithLogits"),
        ("Identity", [1], np.array(["no", "yes"])[INDICES % 2], "BCEWithLogits"),
        ("Identity", [1], INDICES, "MSE"),
        ("Identity", [1], LATE * 7.5, "MSE"),
        ("Relu", [1], INDICES % 2, "MSE"),
        ("Identity", [1, 2, 2], np.float32(normal(ROWS, 1, 2, 2) > 0), "BCEWithLogits"),
        ("Identity", [1, 2, 2], np.uint8(normal(ROWS, 2, 2) > 0), "BCEWithLogits"),
        ("Identity", [3, 2, 2], np.uint8(normal(ROWS, 2, 2) > 0), "CrossEntropy"),
        ("Identity", [3, 2, 2], np.tile(ONE_HOT[..., None, None], (2, 2)), "CrossEntropy"),
    ],
)
def test_every_way_in_chooses_alike(command, tmp_path, last, row, target, loss):
    model, rows = regrad.load(model_of(last, row)), {"x": normal(ROWS, 4), "target": target}
    model.save(tmp_path / "m.onnx")
    np.savez(tmp_path / "rows.npz", **rows)
    command("train", "m.onnx", "--data", "rows.npz", "-o", "tuned.onnx")
    assert stored_loss(tmp_path / "tuned.onnx") == (loss, "y")
    for data in [rows, tmp_path / "rows.npz"]:
        trainer = regrad.TrainingSession(model)
        trainer.fit(data, progress=False)
        assert trainer.model().to_bytes() == (tmp_path / "tuned.onnx").read_bytes()


def test_a_stream_that_contradicts_its_first_batch_is_refused():
    batches = [{"x": normal(2, 4), "target": np.float32([0, last])} for last in (1, 7.5)]
    with pytest.raises(regrad.Error, match="called for BCEWithLogits, but these call for MSE"):
        regrad.TrainingSession(model_of("Identity", [1])).fit(iter(batches))
    trainer = regrad.TrainingSession(model_of("Identity", [1]))
    trainer.fit(batches)
    assert stored_loss(trainer.model()) == ("MSE", "y")


@pytest.mark.parametrize(
    ("outputs", "chosen"),
    [
        ("float[N, 4] h, float[N, 3] p", "p"),
        ("float[N, 3] z, float[N, 3] p", "z"),
        ("float[N, 4] h, float[N, 3] logits", "logits"),
        ("float[1, N, 4] state, float[N, 3] other", "other"),
        ("float[N, 3] last, float[N, 4] h", "last"),
        ("float[N, 4] h, float[N, 3] other", None),
    ],
)
def test_the_prediction_among_several_outputs(command, tmp_path, outputs, chosen):
    text = f"""g (float[N, 4] x) => ({outputs}) <int64[1] first = {{0}}> {{
        h = Tanh(x) z = MatMul(h, w) p = Softmax(z) logits = Neg(z) other = MatMul(x, w)
        last = MatMul(h, w) state = Unsqueeze(h, first) }}"""
    model = regrad.load(parse(text, w=normal(4, 3)))
    model.save(tmp_path / "m.onnx")
    rows = {"x": normal(ROWS, 4), "target": INDICES}
    np.savez(tmp_path / "rows.npz", **rows)
    train = ["train", "m.onnx", "--data", "rows.npz", "-o", "tuned.onnx"]
    if not chosen:
        assert "each of the outputs 'h', 'other'" in command(*train, status=1).stderr
        with pytest.raises(regrad.Error, match="each of the outputs 'h', 'other'"):
            regrad.TrainingSession(model).fit(rows)
        train += ["--prediction", chosen := "other"]
    command(*train)
    assert stored_loss(tmp_path / "tuned.onnx") == ("CrossEntropy", chosen)


def test_labels_that_are_all_ignored_are_no_perfect_score(classifier, labelled_rows):
    blank = labelled_rows | {"target": np.full(100, -100)}
    trainer = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"))
    with pytest.raises(regrad.Error, match="all its labels are ignored"):
        trainer.fit(labelled_rows, validation=blank)
    with pytest.raises(regrad.Error, match="all its labels are ignored"):
        regrad.evaluate(classifier, blank)
    assert np.isnan(trainer.fit(blank)[0]["loss"])


@pytest.mark.parametrize("in_a_file", [False, True])
def test_an_input_without_rows_goes_with_each_batch(tmp_path, labelled_rows, in_a_file):
    graph = """g (bool[1] flag, float[N, 4] x, float[4, 4] mixing) => (float[N, 3] y) {
        m = MatMul(x, mixing) h = Where(flag, x, m) y = MatMul(h, w) }"""
    model = parse(graph, w=normal(4, 3))
    whole = {"flag": np.array([False]), "mixing": normal(4, 4)}
    np.savez(tmp_path / "rows.npz", **labelled_rows, **whole)
    data = tmp_path / "rows.npz" if in_a_file else labelled_rows | whole
    batches = [{n: a[i : i + 50] for n, a in labelled_rows.items()} | whole for i in (0, 50)]
    history = regrad.TrainingSession(model).fit(data, batch_size=50, shuffle=False)
    assert history == regrad.TrainingSession(model).fit(batches)
    want = labelled_rows["x"] @ whole["mixing"] @ normal(4, 3)
    np.testing.assert_allclose(regrad.predict(model, data)["y"], want, atol=1e-5)
