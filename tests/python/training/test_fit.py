"""`fit` and `evaluate`: kinds of data, the choice of a loss, stopping, resuming and reporting."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import regrad
from support.graphs import assert_all_close, normal, parse


@pytest.fixture
def make(classifier):
    def trainer(lr=0.05, **options):
        loss = regrad.CrossEntropy("y")
        return regrad.TrainingSession(classifier, loss, regrad.AdamW(lr), threads=1, **options)

    return trainer


def cut(rows, size):
    return [{name: rows[name][i : i + size] for name in rows} for i in range(0, 100, size)]


class Unsized:
    """Stands for a DataLoader over a stream: it yields lists, and has no length."""

    def __init__(self, feeds):
        self.feeds = feeds

    def __iter__(self):
        return (list(feed.values()) for feed in self.feeds)


def test_every_kind_of_data_trains_alike(make, labelled_rows, tmp_path):
    np.savez(tmp_path / "rows.npz", **labelled_rows)
    table = np.column_stack(list(labelled_rows.values()))
    np.savetxt(tmp_path / "rows.csv", table, "%.9g", ",", header="a,b,c,d,target", comments="")
    feeds, first = cut(labelled_rows, 32), make()
    history = first.fit(labelled_rows, 2, validation=labelled_rows, shuffle=False)
    files = [tmp_path / "rows.npz", tmp_path / "rows.csv"]
    for data in [*files, regrad.open_dataset(files[0]), feeds, Unsized(feeds)]:
        trainer = make()
        assert trainer.fit(data, 2, validation=data, shuffle=False) == history
        assert_all_close(trainer.weights(), first.weights(), 0)
        assert trainer.evaluate(data)["loss"] == pytest.approx(history[-1]["val_loss"])


def test_words_keep_their_classes_from_file_to_file(make, labelled_rows, tmp_path):
    words = np.array(["ant", "bee", "cat"])[labelled_rows["target"]]
    table = np.column_stack([labelled_rows["x"], words])
    for name, rows in {"all.csv": table, "cats.csv": table[words == "cat"]}.items():
        np.savetxt(tmp_path / name, rows, "%s", ",", header="a,b,c,d,label", comments="")
    trainer = make()
    with pytest.warns(regrad.Warning) as notes:
        history = trainer.fit(tmp_path / "all.csv", 10, validation=tmp_path / "cats.csv")
    assert "are 'ant', 'bee', 'cat'" in str(notes[-1].message)
    accuracy = np.mean(trainer.run(labelled_rows)["y"].argmax(1)[words == "cat"] == 2)
    assert history[-1]["val_accuracy"] == pytest.approx(accuracy)
    assert trainer.evaluate(tmp_path / "cats.csv")["accuracy"] == pytest.approx(accuracy)
    assert trainer.model().metadata()["classes"].split() == ["ant", "bee", "cat"]


def test_the_seed_decides_the_order_of_rows(make, labelled_rows):
    first, again, other = (make(seed=seed).fit(labelled_rows, 2) for seed in (1, 1, 2))
    assert first == again != other
    twice = make(seed=1)
    assert twice.fit(labelled_rows) + twice.fit(labelled_rows) == first


def test_an_epoch_ends_with_an_update(make, labelled_rows):
    joined, parted = make(), make(accumulate=3)
    joined.fit(labelled_rows, 2, batch_size=48)
    parted.fit(labelled_rows, 2, batch_size=16)
    assert_all_close(parted.weights(), joined.weights())


def test_accuracy_takes_the_first_of_equal_logits(make, labelled_rows):
    trainer = make()
    trainer.set_weights(np.zeros(15, np.float32))
    assert trainer.evaluate(labelled_rows)["accuracy"] == np.mean(labelled_rows["target"] == 0)


@pytest.mark.parametrize(
    ("last", "units", "target", "loss"),
    [
        ("Identity", 3, np.arange(6) % 3, regrad.CrossEntropy),
        ("Identity", 3, normal(6, 3), regrad.MSE),
        ("Identity", 1, normal(6), regrad.MSE),
        ("Identity", 1, np.arange(6) % 2, regrad.BCEWithLogits),
        ("Sigmoid", 3, np.eye(6, 3, dtype=np.float32), regrad.BCEWithLogits),
        ("Softmax", 3, np.full((6, 3), 1 / 3, np.float32), regrad.CrossEntropy),
    ],
)
def test_the_loss_is_chosen_from_the_data(last, units, target, loss):
    graph = f"g (float[N, 4] x) => (float[N, {units}] y) {{ z = MatMul(x, w) y = {last}(z) }}"
    model, data = parse(graph, w=normal(4, units)), {"x": normal(6, 4), "label": target}
    with pytest.warns(regrad.Warning) as caught:
        history = regrad.TrainingSession(model).fit(data, 2)
    assert f'so it is {loss.__name__}("y", target="label")' in str(caught[0].message)
    assert history == regrad.TrainingSession(model, loss("z", "label")).fit(data, 2)


@pytest.mark.parametrize("kind", ["arrays", "file", "batches"])
@pytest.mark.parametrize("stop", [2, 4, 7])
@pytest.mark.parametrize("way", ["resume", "load", "again"])
def test_a_run_that_is_cut_short_goes_on_to_the_same_bits(
    make, labelled_rows, tmp_path, kind, stop, way
):
    np.savez(tmp_path / "rows.npz", **labelled_rows)
    data = {"arrays": labelled_rows, "file": tmp_path / "rows.npz"}.get(kind)
    data = data or Unsized(cut(labelled_rows, 32))
    whole, trainer = make(accumulate=3), make(accumulate=3)
    history = whole.fit(data, 3, validation=labelled_rows)

    def interrupt(progress):
        if progress.steps == stop:
            raise KeyboardInterrupt

    path = tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(data, 3, validation=labelled_rows, callback=interrupt, checkpoint=path)
    if way != "again":
        trainer = make(accumulate=3)
    if way == "load":
        trainer.load_checkpoint(path)
    options = {"checkpoint": path, "resume": True} if way == "resume" else {}
    assert trainer.fit(data, 3, validation=labelled_rows, **options) == history
    assert_all_close(trainer.weights(), whole.weights(), 0)


def as_kind(kind, rows, path):
    if kind == "file":
        np.savez(path, **rows)
        return path.with_suffix(".npz")
    if kind == "images":
        for i, (x, label) in enumerate(zip(*rows.values(), strict=True)):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            pixels = np.uint8(128 + 20 * x.reshape(2, 2))
            Image.fromarray(pixels).save(path / f"{label}/{i}.png")
        return regrad.open_dataset(path, size=2, model=parse(IMAGE_MODEL))
    feeds = cut(rows, 25)
    return {"arrays": rows, "list": feeds, "stream": Unsized(feeds), "iterator": iter(feeds)}[kind]


IMAGE_MODEL = "g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("kind", "epochs", "stop", "row"),
    [
        *((kind, 1, 2, 99) for kind in ("arrays", "file", "list")),
        *((kind, 1, 2, row) for kind in ("stream", "iterator") for row in (0, 49)),
        *((kind, 4, stop, 99) for kind in ("stream", "images") for stop in (4, 9)),
    ],
)
def test_a_run_never_goes_on_with_other_data(
    make, labelled_rows, tmp_path, kind, epochs, stop, row
):
    changed = labelled_rows | {"x": labelled_rows["x"].copy()}
    changed["x"][row, 3] += 1
    trainer, resumed, options = make(), make(), {"epochs": epochs, "batch_size": 25}
    old, path = as_kind(kind, labelled_rows, tmp_path / "old"), tmp_path / "checkpoint"
    trainer.fit(old, **options, checkpoint=path, callback=lambda progress: progress.steps < stop)

    with pytest.raises(regrad.Error, match="other data"):
        resumed.fit(as_kind(kind, changed, tmp_path / "new"), **options, checkpoint=path, resume=1)
    assert_all_close(resumed.weights(), make().weights(), 0)
    seen = []
    trainer.fit(as_kind(kind, changed, tmp_path / "new"), **options, callback=seen.append)
    assert seen[-1].rows == 100 * epochs


def test_an_iterator_of_the_same_batches_goes_on(make, labelled_rows):
    whole, trainer, feeds = make(), make(), cut(labelled_rows, 10)
    trainer.fit(iter(feeds), callback=lambda progress: progress.steps < 4)
    assert trainer.fit(iter(feeds)) == whole.fit(feeds)


class Reshuffled:
    """Takes its rows in a new order each time, with noise where that is asked for."""

    def __init__(self, rows, noise):
        self.rows, self.noise, self.random = rows, noise, np.random.default_rng(0)

    def __iter__(self):
        order = self.random.permutation(100)
        x = self.rows["x"] + self.noise * self.random.random(dtype=np.float32)
        return iter(cut({"x": x[order], "target": self.rows["target"][order]}, 25))


@pytest.mark.parametrize("noise", [0, 1])
def test_a_loader_that_shuffles_resumes_between_epochs(make, labelled_rows, noise, recwarn):
    trainer, data = make(), Reshuffled(labelled_rows, noise)
    trainer.fit(data, 2)
    assert trainer.fit(data, 4, resume=True) == make().fit(Reshuffled(labelled_rows, noise), 4)
    assert ["differ from pass to pass" in str(w.message) for w in recwarn] == [True] * noise


def test_a_long_history_is_checkpointed_rarely_but_whole(make, labelled_rows, tmp_path):
    rows, path = {name: array[:1] for name, array in labelled_rows.items()}, tmp_path / "c"
    trainer = make()
    trainer.fit(rows, 5000, progress=False)
    files = {"checkpoint": path, "plot": tmp_path / "plot"}
    history = trainer.fit(rows, 5022, resume=True, progress=False, **files)
    assert regrad.read_arrays(path)["fit:history:loss"].tolist() == [e["loss"] for e in history]
    assert len(ElementTree.parse(files["plot"]).findall(".//{*}circle")) == 2 * 512


@pytest.mark.parametrize(("mode", "sizes"), [("train", [4, 5]), ("frozen", [4, 4, 1])])
def test_a_lone_last_row_joins_the_batch_before_it_for_batch_statistics(mode, sizes):
    graph = "g (float[N, 2] x) => (float[N, 2] y) { y = BatchNormalization(x, s, b, m, v) }"
    model = parse(graph, **{name: np.ones(2, np.float32) for name in "sbmv"})
    trainer, seen = regrad.TrainingSession(model, "y", batch_norm=mode), [0]
    trainer.fit({"x": normal(9, 2)}, 1, 4, callback=lambda progress: seen.append(progress.rows))
    assert np.diff(seen[:-1]).tolist() == sizes


def test_a_finished_run_is_resumed_for_more_epochs(make, labelled_rows, tmp_path):
    options = {"checkpoint": tmp_path / "checkpoint", "resume": True}
    with pytest.warns(regrad.Warning, match="no run to resume"):
        make().fit(labelled_rows, 2, **options)
    assert make().fit(labelled_rows, 4, **options) == make().fit(labelled_rows, 4)
    with pytest.raises(regrad.Error, match="had 100 rows in batches of 32"):
        make().fit(labelled_rows, 5, batch_size=10, **options)


def test_checkpoints_come_every_few_steps(make, labelled_rows, tmp_path):
    path, seen = tmp_path / "checkpoint", []

    def look(progress):
        seen.append(int(regrad.read_arrays(path)["state:updates"]) if path.exists() else 0)

    make().fit(labelled_rows, batch_size=20, checkpoint=path, checkpoint_every=2, callback=look)
    assert seen == [0, 2, 2, 4, 4, 5]


def test_early_stopping_ends_with_the_best_weights(make, labelled_rows, tmp_path):
    contrary = labelled_rows | {"target": (labelled_rows["target"] + 1) % 3}
    options = {"validation": contrary, "patience": 2, "checkpoint": tmp_path / "checkpoint"}
    trainer, resumed, best = make(), make(), make()
    history = trainer.fit(labelled_rows, 50, **options)
    assert len(history) == 3
    assert resumed.fit(labelled_rows, 50, resume=True, **options) == history
    best.fit(labelled_rows)
    assert_all_close(trainer.weights(), best.weights(), 0)
    assert_all_close(resumed.weights(), best.weights(), 0)


def test_the_log_and_the_plot(make, labelled_rows, tmp_path):
    files = {"log": tmp_path / "log.jsonl", "plot": tmp_path / "curves.svg"}
    history = make().fit(labelled_rows, 6, 1, labelled_rows, log_every=250, **files)
    lines = [json.loads(line) for line in files["log"].read_text().splitlines()]
    assert [(line["step"], line["lr"]) for line in lines if "lr" in line] == [
        (250, 0.05),
        (500, 0.05),
    ]
    epochs = [line for line in lines if "loss" in line]
    assert [{name: line[name] for name in history[0]} for line in epochs] == history
    assert [(line["epoch"], line["step"]) for line in epochs] == [(i, 100 * i) for i in range(1, 7)]

    curves = ElementTree.parse(files["plot"]).findall(".//{*}polyline")
    points = [np.float64([p.split(",") for p in c.get("points").split()]) for c in curves]
    assert [len(line) for line in points] == [300, 6, 6, 6, 6]
    assert np.corrcoef(points[1][:, 1], [epoch["loss"] for epoch in history])[0, 1] < -0.999


BAD_CALLS = {
    "is an iterator": lambda trainer, rows: trainer.fit(iter([rows]), epochs=2),
    "no batches in epoch 1": lambda trainer, rows: trainer.fit([]),
    "gives no batches": lambda trainer, rows: trainer.evaluate([]),
    r"tuple of \['x', 'target'\]": lambda trainer, rows: trainer.fit([(rows["x"],)]),
    "a feed of all rows": lambda trainer, rows: trainer.fit(rows["x"]),
    "has 100 rows, but": lambda trainer, rows: trainer.fit(rows | {"target": np.arange(3)}),
    "patience must be": lambda trainer, rows: trainer.fit(rows, patience=0),
    "needs a checkpoint": lambda trainer, rows: trainer.fit(rows, checkpoint_every=1),
    "absent/checkpoint": lambda trainer, rows: trainer.fit(rows, checkpoint="absent/checkpoint"),
    "absent/log": lambda trainer, rows: trainer.fit(rows, log="absent/log"),
    "no loss is given": lambda trainer, rows: regrad.TrainingSession(trainer.model()).fit(
        {"x": rows["x"]}
    ),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls_fail_before_training(make, labelled_rows, message):
    trainer = make()
    with pytest.raises(regrad.Error, match=message):
        BAD_CALLS[message](trainer, labelled_rows)
    assert_all_close(trainer.weights(), make().weights(), 0)
