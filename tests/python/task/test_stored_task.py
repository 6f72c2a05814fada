"""What training decided of the data holds wherever the model goes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import normal, parse, run_onnxruntime
from support.images import folder_of, photo

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")

WORDS = np.array(["ant", "bee", "cat"])
POOLING = """g (float[N, 3, H, W] x) => (float[N, 2] y) {
    p = GlobalMaxPool(x) f = Flatten(p) y = MatMul(f, w) }"""


@pytest.fixture
def table(tmp_path, labelled_rows):
    x, labels = labelled_rows.values()
    cells = dict(zip("abcd", x.T, strict=True)) | {"id": range(100), "kind": WORDS[labels]}

    def write(columns, header=True, rows=slice(None)):
        names = columns.split()
        lines = [names] * header + list(zip(*(cells[name] for name in names), strict=True))[rows]
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
        return path

    return write


@pytest.fixture
def trainer(classifier, table):
    trainer = regrad.TrainingSession(classifier, optimizer=regrad.AdamW(0.1))
    trainer.fit(regrad.open_dataset(table("id kind a b c d"), classifier, ignore="id"), 3)
    return trainer


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        ("id kind a b c d", True),
        ("d c b a", True),
        ("c a id b d", True),
        ("id kind a b c d", False),
        ("a b c d", False),
    ],
)
def test_columns_are_found_in_any_order(trainer, table, labelled_rows, columns, header):
    want = trainer.run(labelled_rows)["y"]
    got = regrad.predict(trainer.model(), table(columns, header))
    assert_allclose(got["y"], want, atol=1e-5)
    assert_array_equal(got["label"], WORDS[want.argmax(1)])


@pytest.mark.parametrize(
    ("use", "columns", "header", "message"),
    [
        (regrad.predict, "id a b c", True, "no column 'd', which the model was trained on"),
        (regrad.predict, "id a b c d", False, "may lack the target or others"),
        (regrad.evaluate, "id a b c d", True, "no column 'kind', which the model was trained to"),
    ],
)
def test_a_table_that_lacks_a_column_is_refused(trainer, table, use, columns, header, message):
    with pytest.raises(regrad.Error, match=message):
        use(trainer.model(), table(columns, header))


def test_a_table_without_a_header_is_known_by_its_places(classifier, table, labelled_rows):
    trainer = regrad.TrainingSession(classifier)
    trainer.fit(regrad.open_dataset(table("kind a b id c d", False), classifier, ignore="4"))
    for path in [table("kind a b id c d", False), table("a b c d", False), table("a b c d")]:
        got = regrad.predict(trainer.model(), path)["y"]
        assert_allclose(got, trainer.run(labelled_rows)["y"], atol=1e-5)


def test_reading_as_in_training_is_no_news(trainer, table, recwarn):
    recwarn.clear()
    regrad.predict(trainer.model(), table("id a b c d"))
    regrad.evaluate(trainer.model(), table("id kind a b c d"))
    assert not recwarn


def test_the_task_comes_with_a_checkpoint_or_an_adapter(classifier, table, tmp_path):
    def session():
        return regrad.TrainingSession(classifier, lora=regrad.LoRA(2))

    first, path, few = session(), tmp_path / "stored", table("kind d c b a", rows=slice(2))
    first.fit(table("a b c d kind"))
    for kind in ["checkpoint", "adapter"]:
        getattr(first, f"save_{kind}")(path)
        second = session()
        getattr(second, f"load_{kind}")(path)
        assert second.model().to_bytes() == first.model().to_bytes()
        assert second.evaluate(few) == first.evaluate(few)


def test_later_training_keeps_the_classes_the_columns_and_the_loss(classifier, table):
    loss = regrad.CrossEntropy("y", "kind", label_smoothing=0.2, weight=[1, 2, 3])
    first = regrad.TrainingSession(classifier, loss, regrad.SGD(0.1))
    first.fit(table("a b c d kind"))
    second = regrad.TrainingSession(first.model(), optimizer=regrad.SGD(0.1))
    few = table("kind d c b a", rows=slice(2))
    assert second.fit(few, shuffle=False) == first.fit(few, shuffle=False)
    assert second.model().to_bytes() == first.model().to_bytes()


def test_data_that_is_refused_decides_nothing(classifier, table):
    trainer = regrad.TrainingSession(classifier)
    with pytest.raises(regrad.Error, match="absent"):
        trainer.fit(table("d c b a kind", rows=slice(2)), validation="absent.csv")
    assert trainer.model().metadata() == {}
    fresh = regrad.TrainingSession(classifier)
    assert trainer.fit(table("a b c d kind")) == fresh.fit(table("a b c d kind"))


def test_a_dataset_that_is_numbered_otherwise_is_refused(trainer, classifier, table):
    for options, message in [
        ({"classes": WORDS[::-1].tolist()}, "open it with those as classes="),
        ({"columns": list("dcba")}, "open it with those as columns="),
    ]:
        with pytest.raises(regrad.Error, match=message):
            trainer.evaluate(regrad.open_dataset(table("a b c d kind"), classifier, **options))
    with pytest.raises(regrad.Error, match="does not name its 3 classes"):
        regrad.evaluate(classifier, table("a b c d kind", rows=slice(1)))


def test_a_new_head_keeps_the_columns_and_forgets_the_rest(trainer):
    metadata = trainer.model().with_head(5).metadata()
    table = {"names": ["id", "kind", *"abcd"], "header": True, "features": [2, 3, 4, 5]}
    assert list(metadata) == ["regrad.task"]
    assert json.loads(metadata["regrad.task"]) == {"version": 1, "table": table}


def test_classes_that_are_edited_name_the_labels(trainer, labelled_rows):
    renamed = trainer.model().with_metadata({"classes": "x\ny\nz"})
    want = np.array(list("xyz"))[trainer.run(labelled_rows)["y"].argmax(1)]
    assert_array_equal(regrad.predict(renamed, labelled_rows)["label"], want)


def test_another_programs_metadata_stays(classifier, labelled_rows):
    trainer = regrad.TrainingSession(regrad.load(classifier).with_metadata({"classes": "3"}))
    trainer.fit(labelled_rows)
    assert trainer.model().metadata()["classes"] == "3"


def test_any_name_survives(classifier, labelled_rows):
    names = np.array(["a\nb", 'c"', "\udcff"], object)
    trainer = regrad.TrainingSession(classifier)
    trainer.fit({"x": labelled_rows["x"], "label": names[labelled_rows["target"]]})
    labels = regrad.predict(trainer.model().to_bytes(), labelled_rows)["label"]
    assert_array_equal(labels, names[trainer.run({"x": labelled_rows["x"]})["y"].argmax(1)])


def test_images_are_prepared_as_in_training(command, tmp_path):
    images = {f"{'ab'[i % 2]}/{i}.png": photo(20 + i, 30, seed=i) for i in range(6)}
    photos, model = folder_of(tmp_path / "photos", images), parse(POOLING, w=normal(3, 2))
    options = {"size": 8, "resize": 12, "mean": [0.1, 0.2, 0.3], "std": 0.25, "scale": 0.002}
    data = regrad.open_dataset(photos, model, crop=0.5, flip=True, **options)
    trainer = regrad.TrainingSession(model)
    last = trainer.fit(data, 2, validation=photos)[-1]
    trainer.save(tuned := tmp_path / "tuned.onnx")
    assert last["val_loss"] == pytest.approx(trainer.evaluate(data)["loss"])
    assert last["val_loss"] == pytest.approx(regrad.evaluate(tuned, photos)["loss"])
    want = run_onnxruntime(tuned, {"x": data.read()["x"]})["y"]
    assert_allclose(regrad.predict(tuned, photos)["y"], want, atol=1e-5)
    command("run", "tuned.onnx", "-i", "photos/a/0.png", "-o", "y.npy")
    assert_allclose(np.load(tmp_path / "y.npy"), want[:1], atol=1e-5)
    with pytest.raises(regrad.Error, match="holds bytes"):
        regrad.predict(tuned, np.zeros((1, 3, 8, 8), np.uint8))


def test_a_scale_is_applied_once(command, classifier, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 4), np.uint8)
    regrad.load(classifier).save(tmp_path / "m.onnx")
    np.savez(tmp_path / "rows.npz", pixels=pixels, digit=np.arange(9) % 3)
    command("train", "m.onnx", "--data", "rows.npz", "--scale", "1/255", "-o", "tuned.onnx")
    tuned = tmp_path / "tuned.onnx"
    want = run_onnxruntime(tuned, {"x": np.float32(pixels / 255)})["y"]
    for given in [pixels, np.float32(pixels), pixels / 255]:
        np.save(tmp_path / "x.npy", given)
        command("run", "tuned.onnx", "-i", "x.npy", "-o", "y.npy")
        assert_allclose(np.load(tmp_path / "y.npy"), want, atol=1e-6)
        assert_allclose(regrad.predict(tuned, tmp_path / "x.npy")["y"], want, atol=1e-6)
    for given in [pixels, pixels / 255, tmp_path / "rows.npz"]:
        assert_allclose(regrad.predict(tuned, given)["y"], want, atol=1e-6)
    np.save(tmp_path / "x.npy", pixels / 2)
    assert "may be scaled already" in command("predict", "tuned.onnx", "x.npy", status=1).stderr


def test_validation_has_the_format_of_the_training_data(classifier, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("prix;a;b;c;d;id\nthé;1,234;2;3;4;7\ncafé;4;3;2;1;8\n", "cp1252")
    options = {"target": "prix", "ignore": "id", "encoding": "cp1252", "decimal": ","}
    trainer = regrad.TrainingSession(classifier, optimizer=regrad.SGD(0.0))
    (epoch,) = trainer.fit(regrad.open_dataset(path, classifier, **options), validation=path)
    assert epoch["val_loss"] == pytest.approx(epoch["loss"])


def test_a_task_of_version_1_is_read(classifier, table, labelled_rows):
    task = """{"version": 1, "table": {"names": ["kind", "d", "c", "b", "a"], "header": true,
        "features": [4, 3, 2, 1], "target": [0]}, "scale": {"factor": 2, "integers": false},
        "loss": [{"name": "NLL", "tensor": "y", "factor": 3, "holds": "logits"}]}"""
    model = regrad.load(classifier).with_metadata({"regrad.task": task, "classes": "ant\nbee\ncat"})
    want = regrad.evaluate(classifier, labelled_rows | {"x": 2 * labelled_rows["x"]})["loss"]
    assert regrad.evaluate(model, table("a b c d kind"))["loss"] == pytest.approx(3 * want)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ('{"version": 2}', "format version 2.*upgrade Regrad"),
        ("{", "damaged"),
        ("[" * 100_000, "nested too deeply"),
        ('{"version": 1, "table": {"names": ["a"], "features": [1]}}', "no column 1"),
        ('{"version": 1, "images": {"size": [1]}}', "damaged"),
        ('{"version": 1, "loss": [{"name": "Hinge"}]}', "loss is not known"),
    ],
    ids=range(6),
)
def test_a_task_that_cannot_be_read_is_named(classifier, labelled_rows, task, message):
    model = regrad.load(classifier).with_metadata({"regrad.task": task})
    with pytest.raises(regrad.Error, match=f"task in the model's metadata.*{message}"):
        regrad.predict(model, labelled_rows)
