"""`predict`: what it reads, and what it returns and writes."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import regrad
from support.graphs import normal, parse, run_onnxruntime
from support.images import folder_of, photo

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")

NAMES = np.array(["=1+1", "bee, wild", "cat"])
COLOURS = """g (float[N, 3, 4, 4] x) => (float[N, 3] logits) {
    p = GlobalAveragePool(x) logits = Flatten(p) }"""


@pytest.fixture
def frame(labelled_rows):
    return pd.DataFrame(labelled_rows["x"], columns=list("abcd"))


@pytest.fixture
def want(tmp_path, classifier, frame, labelled_rows):
    """Saves the model with and without its classes, and the rows. Gives the outputs."""
    regrad.load(classifier).save(tmp_path / "plain.onnx")
    regrad.load(classifier).with_metadata({"classes": "\n".join(NAMES)}).save(tmp_path / "m.onnx")
    frame.to_csv(tmp_path / "t.csv", index=False)
    return run_onnxruntime(classifier, {"x": labelled_rows["x"]})["y"]


def softmax(y):
    return np.exp(y) / np.exp(y).sum(-1, keepdims=True)


def test_every_kind_of_data(want, frame, labelled_rows, tmp_path):
    x, labels = labelled_rows.values()
    frame.assign(label=labels).to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", pixels=x, digit=labels)
    for data in [
        x,
        np.float64(x),
        labelled_rows,
        frame,
        pl.from_pandas(frame.assign(target=labels)),
        *(tmp_path / name for name in ["t.csv", "t.parquet", "t.npz"]),
        regrad.open_dataset(tmp_path / "t.parquet"),
        [(x[:70], labels[:70]), (x[70:], labels[70:])],
        iter([{"x": x[:1]}, {"x": x[1:]}]),
    ]:
        got = regrad.predict(tmp_path / "m.onnx", data, 33)
        assert list(got) == ["y", "label"]
        assert_allclose(got["y"], want, atol=1e-6)
        assert_array_equal(got["label"], NAMES[want.argmax(1)])
    assert list(regrad.predict(tmp_path / "plain.onnx", x)) == ["y"]


def test_the_likeliest_classes(command, want, frame, tmp_path):
    order = np.argsort(-want)
    got = regrad.predict(tmp_path / "plain.onnx", frame, top=9)
    assert_array_equal(got["label"], order)
    assert_allclose(got["probability"], np.take_along_axis(softmax(want), order, 1), atol=1e-6)
    table = pd.read_csv(io.StringIO(command("predict", "plain.onnx", "t.csv", "--top", 2).stdout))
    assert list(table) == ["label", "probability", "label_2", "probability_2"]
    assert_array_equal(table[["label", "label_2"]], order[:, :2])
    assert_allclose(table.probability_2, got["probability"][:, 1], atol=1e-7)


def test_the_ending_decides_the_format(command, want, tmp_path):
    for name in ["o.CSV", "o.tsv", "o.jsonl", "o.npy", "o.npz"]:
        command("predict", "m.onnx", "t.csv", "-o", name, "--batch-size", 7)
    labels, chances = NAMES[want.argmax(1)], softmax(want).max(1)
    assert (tmp_path / "o.CSV").read_text() == command("predict", "m.onnx", "t.csv").stdout
    for table in [pd.read_csv(tmp_path / "o.CSV"), pd.read_table(tmp_path / "o.tsv")]:
        assert table.label.tolist() == [label.replace("=", "'=") for label in labels]
        assert_allclose(table.probability, chances, atol=1e-6)
    lines = [json.loads(line) for line in (tmp_path / "o.jsonl").read_text().splitlines()]
    assert [line["label"] for line in lines] == labels.tolist()
    assert_allclose(np.load(tmp_path / "o.npy"), want, atol=1e-6)
    assert_array_equal(np.load(tmp_path / "o.npz")["label"], labels)
    assert_allclose(np.load(tmp_path / "o.npz")["y"], want, atol=1e-6)


@pytest.mark.parametrize("call", ["predict plain.onnx t.csv", "run plain.onnx -i t.csv"])
def test_values_are_written_with_all_their_digits(command, want, tmp_path, call):
    for name in ["o.csv", "o.jsonl", "o.npy"]:
        command(*call.split(), "-o", name)
    exact, table = np.load(tmp_path / "o.npy"), pd.read_csv(tmp_path / "o.csv")
    assert_allclose(exact, want, atol=1e-6)
    assert list(table) == ["y_0", "y_1", "y_2"]
    assert_array_equal(np.float32(table), exact)
    lines = (tmp_path / "o.jsonl").read_text().splitlines()
    assert_array_equal(np.float32([json.loads(line)["y"] for line in lines]), exact)
    assert "the ending decides" in command(*call.split(), "-o", "o.xlsx", status=2).stderr


def test_kept_cells_stay_as_typed_and_stay_text(command, want, frame, tmp_path):
    plain = ["007", "1.50", "-5", "+1e3", "9007199254740993", 'a "b"', "x\ny", "a;=1", "é", ""]
    formulas = ["=cmd()", "+A1", "-A1", "@SUM(1)", "=1\n+1"]
    rows = frame[:15].assign(**{"=id": plain + formulas, "label": "old"})
    rows.to_csv(tmp_path / "t.csv", index=False)
    printed = command("predict", "m.onnx", "t.csv", "--keep", "=ID", "--keep", "label").stdout
    header, *lines = csv.reader(io.StringIO(printed))
    assert header == ["'=id", "label", "predicted_label", "probability"]
    assert [line[0] for line in lines] == plain + ["'" + text for text in formulas]
    assert '"a;=1"' in printed
    got = regrad.predict(tmp_path / "m.onnx", tmp_path / "t.csv", keep="=id")
    assert got["=id"].tolist() == plain + formulas
    assert_allclose(got["y"], want[:15], atol=1e-6)


def test_a_feature_can_be_kept(want, frame, tmp_path):
    got = regrad.predict(tmp_path / "m.onnx", frame.assign(label=1), keep="b")
    assert_allclose(got["y"], want, atol=1e-6)
    assert_array_equal(np.float32(got["b"]), frame.b)


def test_images_alone_in_lists_and_in_folders(command, tmp_path):
    colours = {"1.png": "red", "blue/2.JPG": "blue", "blue/deep/3.png": "lime"}
    images = {name: Image.new("RGB", (9, 7), colour) for name, colour in colours.items()}
    photos = folder_of(tmp_path / "photos", images)
    (photos / "notes.txt").write_text("x")
    model = regrad.load(parse(COLOURS))
    assert regrad.predict(model, photos / "1.png")["label"].tolist() == [0]
    paths = [str(photos / name) for name in colours]
    assert regrad.predict(model, paths[::-1])["label"].tolist() == [1, 2, 0]
    got = regrad.predict(model, photos)
    assert (got["file"].tolist(), got["label"].tolist()) == (paths, [0, 2, 1])
    model.save(tmp_path / "m.onnx")
    flags = "predict m.onnx photos/blue photos/1.png --labels r,g,b"
    lines = [line.split(",")[:2] for line in command(*flags.split()).stdout.splitlines()]
    assert lines[::3] == [["file", "label"], ["photos/1.png", "r"]]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_segmenter_trains_on_masks_and_writes_them(command, tmp_path, channels):
    files, truths = {}, {}
    for i in range(8):
        cells = np.random.default_rng(i).integers(0, max(channels, 2), (4, 4), np.uint8)
        truths[i] = cells.repeat(2, 0).repeat(2, 1)
        files[f"images/{i}.png"] = Image.fromarray(np.eye(3, dtype=np.uint8)[truths[i]] * 255)
        files[f"masks/{i}.png"] = Image.fromarray(np.where(np.eye(8), 255, truths[i]))
    folder_of(tmp_path / "scenes", files)
    text = f"g (float[N, 3, 8, 8] x) => (float[N, {channels}, 8, 8] y) {{ y = Conv(x, w) }}"
    regrad.load(parse(text, w=normal(channels, 3, 1, 1))).save(tmp_path / "m.onnx")
    flags = "train m.onnx --data scenes --ignore-index 255 --epochs 30 --lr 0.3 -o tuned.onnx"
    command(*flags.split())
    assert (
        "iou 1\n"
        in command("evaluate", "tuned.onnx", "--data", "scenes", "--metrics", "iou").stdout
    )

    command("predict", "tuned.onnx", "scenes", "-o", "out/")
    assert {p.name for p in (tmp_path / "out").iterdir()} == {"images"}
    for i, truth in truths.items():
        assert_array_equal(Image.open(tmp_path / f"out/images/{i}.png"), truth)
    files["images/0.png"].resize((24, 16), Image.NEAREST).save(tmp_path / "wide.bmp")
    command("predict", "tuned.onnx", "wide.bmp", "-o", "out")
    assert_array_equal(Image.open(tmp_path / "out/wide.png"), truths[0].repeat(2, 0).repeat(3, 1))
    result = command("predict", "tuned.onnx", "scenes/images", "-o", "scenes/masks", status=1)
    assert "there is such a file already" in result.stderr
    assert "write masks with" in command("predict", "tuned.onnx", "wide.bmp", status=1).stderr


def test_a_mask_is_unlabelled_outside_what_the_model_saw(command, tmp_path):
    text = "g (float[N, 3, 4, 4] x) => (float[N, 3, 4, 4] y) { y = Relu(x) }"
    regrad.load(parse(text)).save(tmp_path / "m.onnx")
    image = photo(4, 8)
    image.save(tmp_path / "p.png")
    command("predict", "m.onnx", "p.png", "--resize", 4, "--labels", "r,g,b", "-o", "out/")
    want = np.full((4, 8), 255)
    want[:, 2:6] = np.array(image)[:, 2:6].argmax(-1)
    assert_array_equal(Image.open(tmp_path / "out/p.png"), want)


@pytest.mark.parametrize("size", [1, 8])
def test_a_model_with_a_fixed_batch_takes_any_rows(size):
    text = f"g (float[{size}, 4] x) => (float[{size}, 2, 2] y) {{ y = Reshape(x, shape) }}"
    model, x = parse(text, shape=np.array([size, 2, 2])), normal(19, 4)
    assert_array_equal(regrad.predict(model, x)["y"], x.reshape(19, 2, 2))
    got = regrad.evaluate(model, {"x": x, "target": 3 * x.reshape(19, 2, 2)}, "mae")
    assert got == pytest.approx({"loss": 4 * np.mean(x**2), "mae": 2 * np.abs(x).mean()})


def test_an_output_without_rows_is_left_out():
    text = """g (float[N, 2] x) => (float[2, N] t, float[N, 2] y) { t = Transpose(x) y = Neg(x) }"""
    with pytest.warns(regrad.Warning, match="'t' has no row for each row"):
        got = regrad.predict(parse(text), normal(4, 2), 2)
    assert list(got) == ["y"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.onnx t.csv -o t.csv", "that file is DATA"),
        ("m.onnx bad.csv -o old.csv", "line 102"),
        ("m.onnx nan.npy -o old.csv", "predicts NaN"),
        ("m.onnx t.csv --keep name -o old.csv", "no column 'name'"),
        ("m.onnx absent.jpg -o old.csv", "absent.jpg"),
        ("m.onnx t.csv -o masks/", "only for the masks of images"),
    ],
)
def test_a_failure_loses_nothing(command, want, tmp_path, arguments, message):
    (tmp_path / "bad.csv").write_text((tmp_path / "t.csv").read_text() + "1,2,x,4\n")
    (tmp_path / "old.csv").write_text("old")
    np.save(tmp_path / "nan.npy", np.vstack([normal(99, 4), np.full((1, 4), np.nan)]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in command("predict", *arguments.split(), status=1).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_label_cannot_command_a_terminal(command_path, want, classifier, frame, tmp_path):
    regrad.load(classifier).with_metadata({"classes": "\x1b[2J\n" * 3}).save(tmp_path / "m.onnx")
    frame[:1].to_csv(tmp_path / "t.csv", index=False)
    ours, theirs = pty.openpty()
    arguments = [command_path, "predict", "m.onnx", "t.csv"]
    subprocess.run(arguments, cwd=tmp_path, stdout=theirs, check=True)
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert rb"\x1b[2J" in shown


def test_the_command_hands_parquet_to_the_python_beside_it(
    command, command_path, want, frame, labelled_rows, tmp_path
):
    rows = frame.assign(label=labelled_rows["target"])
    rows.to_parquet(tmp_path / "t.parquet")
    rows.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "numpy.py").write_text("raise SystemExit('the current folder was imported')")
    (folder := tmp_path / "bin").mkdir()
    (folder / "regrad").symlink_to(command_path)

    def run(line, status=0):
        arguments = [folder / "regrad", *line.split()]
        result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    (python := folder / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"')
    python.chmod(0o755)
    assert "needs Regrad's Python package" in run("predict m.onnx t.parquet", 1).stderr
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    for line in [
        "predict m.onnx t.{}",
        "evaluate m.onnx --data t.{}",
        "train m.onnx --data t.{0} --validation t.{0} -o tuned.onnx",
    ]:
        assert run(line.format("parquet")).stdout == command(*line.format("csv").split()).stdout
    (tmp_path / "t.parquet").write_bytes(b"PAR1" + bytes(20) + b"PAR1")
    assert run("predict m.onnx t.parquet", 1).stderr.startswith("error: cannot read 't.parquet'")
