"""Which files of a folder are its rows, and which folders are classes or splits."""

import numpy as np
import pytest
from PIL import Image

import regrad
from support.graphs import normal, parse
from support.images import folder_of, model_of


def tree(root, *folders):
    """Each folder gets one image, whose grey is the folder's place in the list."""
    images = {f"{name}/1.png": Image.new("L", (2, 2), i) for i, name in enumerate(folders)}
    return folder_of(root, images)


def greys(root, *model, **options):
    data = regrad.open_dataset(root, *model, scale=1, **options)
    return data.classes, data.read()["x"].reshape(len(data), -1)[:, 0].tolist()


def test_folders_that_differ_by_case_are_two_classes(tmp_path):
    tree(tmp_path / "all", "A", "a", "B", "b")
    data = regrad.open_dataset(tmp_path / "all")
    assert (data.classes, data.read()["target"].tolist()) == (["A", "a", "B", "b"], [0, 2, 1, 3])
    some = regrad.open_dataset(tree(tmp_path / "some", "a", "B"), classes=data.classes)
    assert some.read()["target"].tolist() == [2, 1]
    assert greys(tmp_path / "some", classes=["A", "b"])[0] == ["A", "b"]
    with pytest.raises(regrad.Error, match="'A' and 'a' are two classes"):
        regrad.open_dataset(tmp_path / "all", classes=["a", "b"])


def test_given_classes_keep_words_apart(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.zeros((3, 1)), target=np.array(["a", "A", "B"]))
    data = regrad.open_dataset(tmp_path / "d.npz", classes=["A", "a", "b"])
    assert data.read()["target"].tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("train", "held", "kind"),
    [
        ("train/{}", "val/{}", "validation"),
        ("Training/{}", "Testing/{}", "test"),
        ("training_set/{}", "test-data/{}", "test"),
        ("TRAIN2017/{}", "Valid2017/{}", "val"),
        ("TrainImages/{}", "dev/{}", "dev"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("asl_alphabet_train/{}", "asl_alphabet_holdout/{}", "test"),
        ("unpacked/train/{}", "unpacked/eval/{}", "validation"),
        ("{}/train", "{}/test", "test"),
    ],
)
def test_splits_are_not_classes(tmp_path, train, held, kind):
    tree(tmp_path, *(form.format(name) for form in (train, held) for name in ("cat", "dog")))
    assert greys(tmp_path) == (["cat", "dog"], [0, 1])
    assert greys(tmp_path, split=kind) == (["cat", "dog"], [2, 3])
    taken = train.format("cat").removesuffix("/cat").removesuffix("/seg_train")
    assert f"taking '{tmp_path / taken}'" in " ".join(regrad.open_dataset(tmp_path).notes)
    with pytest.raises(regrad.Error, match="split"):
        regrad.open_dataset(tmp_path, split="other")


@pytest.mark.parametrize(
    "names",
    [
        ["bus", "train"],
        ["bullet_train", "test_tube"],
        ["invalid", "valid"],
        ["mask", "no_mask"],
        ["cat", "dog", "mask", "photo", "zebra"],
    ],
)
def test_classes_may_sound_like_splits_or_masks(tmp_path, names):
    assert greys(tree(tmp_path, *names))[0] == names


def test_what_may_be_splits_or_classes_is_refused_until_settled(tmp_path):
    tree(tmp_path, *(f"{split}/{name}" for split in ("lernen", "pruefen") for name in "abc"))
    with pytest.raises(regrad.Error, match="may be classes, or the splits"):
        regrad.open_dataset(tmp_path)
    assert greys(tmp_path, split="pruefen") == (["a", "b", "c"], [3, 4, 5])
    both = (["lernen", "pruefen"], [0, 1, 2, 3, 4, 5])
    assert greys(tmp_path, split="none") == both
    assert greys(tmp_path, classes=both[0]) == both
    assert greys(tmp_path, model_of("N, 3, 2, 2", 2)) == both


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["val/a", "test/a"], "none of them is for training"),
        (["train1/a", "train2/a", "test/a"], "more than one of them is for training"),
        (["train", "test"], "for each class.*train"),
        (["train/a", "more"], "may be classes, or the splits"),
    ],
)
def test_splits_that_leave_it_open_are_refused(tmp_path, folders, message):
    with pytest.raises(regrad.Error, match=message):
        regrad.open_dataset(tree(tmp_path, *folders))


def test_one_folder_serves_for_training_and_validation(tmp_path, command):
    root = tree(tmp_path / "d", *(f"{s}/{c}" for s in ("train", "test", "val") for c in "Aa"))
    model = parse("g (float[N, 4] x) => (float[N, 2] y) { y = MatMul(x, w) }", w=normal(4, 2))
    trainer = regrad.TrainingSession(model, regrad.CrossEntropy("y"))
    trainer.save(tmp_path / "m.onnx")
    want = trainer.evaluate(regrad.open_dataset(root / "val", model))
    with pytest.warns(UserWarning, match="splits|classes|images"):
        assert trainer.evaluate(root) == want
    flags = "train m.onnx --data d --validation d --lr 0 -o m.onnx"
    for _ in range(2):  # the second time, the model holds the classes
        assert f"final val_loss {want['loss']:g}" in command(*flags.split()).stdout


def test_many_images_that_cannot_be_decoded_are_an_error(tmp_path):
    image = Image.new("L", (2, 2))
    folder_of(tmp_path, {f"a/{i}.png": image for i in range(10)} | {"a/1.gif": image})
    for i in range(10):
        (tmp_path / f"a/{i}.txt").write_text("P1 is a caption")
    assert len(regrad.open_dataset(tmp_path)) == 10
    image.save(tmp_path / "a/no ending", "PNG")
    with pytest.raises(regrad.Error, match=r"2 of 12 images.*1\.gif.*no ending"):
        regrad.open_dataset(tmp_path)
    (tmp_path / "a/no ending").unlink()
    (tmp_path / "b").mkdir()
    (tmp_path / "b/1.HEIC").write_bytes(b"")
    with pytest.raises(regrad.Error, match=r"not supported.*b/1\.HEIC"):
        regrad.open_dataset(tmp_path)
