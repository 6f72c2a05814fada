"""The `regrad` command, run as a user runs it."""

import json
import os
import pty
import signal
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import regrad
from support.graphs import parse, weights_in

TRAIN = ["train", "model.onnx", "-o", "tuned.onnx"]
TRAIN_ON_ROWS = [*TRAIN, "--data", "rows.npz"]


@pytest.fixture(autouse=True)
def files(tmp_path, classifier, labelled_rows):
    onnx.save(classifier, tmp_path / "model.onnx")
    np.savez(tmp_path / "rows.npz", **labelled_rows)
    for name, array in labelled_rows.items():
        np.save(tmp_path / name, array)


def predict(path, x):
    return onnxruntime.InferenceSession(str(path)).run(None, {"x": x})[0]


def final_loss(result):
    label, number = result.stdout.splitlines()[-1].rsplit(" ", 1)
    assert label == "final loss"
    return float(number)


def write_table(path, rows, order=slice(None)):
    lines = [["label", "id", "a", "b", "c", "d"]]
    for i, (x, label) in enumerate(zip(*rows.values(), strict=True)):
        lines.append([["ant", "bee", "cat"][label], i, *x])
    path.write_text("".join(",".join(map(str, line[order])) + "\n" for line in lines))


def test_version(command):
    assert command("--version").stdout == f"regrad {regrad.__version__}\n"


@pytest.mark.parametrize("subcommand", [[], ["info"], ["run"], ["train"], ["patterns"]])
def test_help_has_an_example(command, subcommand):
    examples = command(*subcommand, "--help").stdout.partition("Example")[2]
    assert " ".join(["  regrad", *subcommand]) in examples


def test_patterns(command):
    listed = json.loads(command("patterns", "--json").stdout)
    assert listed == [pattern._asdict() for pattern in regrad.patterns()]
    states = dict(line.split()[:2] for line in command("patterns").stdout.splitlines())
    assert (states["CosGradOp"], states["Slice2SliceSubsample"]) == ("mandatory", "off")


def test_info(command):
    lines = [" ".join(line.split()) for line in command("info", "model.onnx").stdout.splitlines()]
    assert {"x float32 [N, 4]", "Weights that would train (15 values)", "MatMul 1"} <= set(lines)
    info = json.loads(command("info", "model.onnx", "--json").stdout)
    assert info["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["N", 3]}]
    assert [weight["name"] for weight in info["weights"]] == ["w", "b"]


def test_info_says_what_would_not_train(command, tmp_path):
    text = "g (float[2] x) => (float[2] y) { y = Pow(x, power) }"
    onnx.save(parse(text, power=np.float32([2, 3])), tmp_path / "m.onnx")
    assert "a setting of Pow  'power'" in command("info", "m.onnx").stdout
    info = json.loads(command("info", "m.onnx", "--json").stdout)
    assert info["non_weights"] == {"power": "a setting of Pow"}


def test_info_lists_unsupported_ops(command, classifier, tmp_path):
    classifier.graph.node[0].op_type = "Unheard"
    onnx.save(classifier, tmp_path / "model.onnx")
    assert "Unheard" in command("info", "model.onnx").stdout.partition("Unsupported ops")[2]


def test_names_cannot_command_a_terminal(command, tmp_path):
    placeholder, name = "Q" * 12, "é\x1b[2J\x9b\u202e".encode() + b"\xff"
    model = parse(f"g (float[1] {placeholder}) => (float[1] y) {{ y = Neg({placeholder}) }}")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(placeholder.encode(), name))
    escaped = r"é\x1b[2J\xc2\x9b\xe2\x80\xae\xff"
    assert escaped in command("info", "m.onnx").stdout
    assert escaped in command("run", "m.onnx", status=1).stderr
    assert command("info", "m.onnx", "--json").stdout.strip().isprintable()


def test_run_writes_what_onnxruntime_computes(command, tmp_path, labelled_rows):
    command("run", "--input", "x=x.npy", "model.onnx", "--output", "out.npz", "--anchor", "h")
    results, x = np.load(tmp_path / "out.npz"), labelled_rows["x"]
    assert_allclose(results["y"], predict(tmp_path / "model.onnx", x), atol=1e-6)
    assert_allclose(results["h"], x @ weights_in(tmp_path / "model.onnx")["w"], atol=1e-6)


def test_run_prints_without_an_output(command, tmp_path, labelled_rows):
    want = predict(tmp_path / "model.onnx", labelled_rows["x"]).ravel()
    (y,) = json.loads(command("run", "model.onnx", "-i", "rows.npz", "--json").stdout)["outputs"]
    assert (y["name"], y["shape"]) == ("y", [100, 3])
    assert_allclose(y["values"], want, atol=1e-6)
    printed = command("run", "model.onnx", "-i", "x.npy").stdout.partition("]")[2].split()
    assert_allclose(np.array(printed[:-1], float), want[:10], atol=1e-5)


@pytest.mark.parametrize(
    ("declared", "given", "becomes"),
    [
        ("N, 1, 2, 3", (5, 2, 3), (5, 1, 2, 3)),
        ("N, 1, H, W", (5, 2, 3), (5, 1, 2, 3)),
        ("N, 6", (5, 2, 3), (5, 6)),
        ("N, 1, 2, 3", (5, 6), (5, 1, 2, 3)),
        ("N, 1", (5,), (5, 1)),
        ("N, 3, 2", (5, 2, 3), None),
        ("N, 7", (5, 2, 3), None),
    ],
)
def test_rows_are_reshaped_but_never_scrambled(command, tmp_path, declared, given, becomes):
    model = parse(f"g (float[{declared}] x) => (float[{declared}] y) {{ y = Neg(x) }}")
    onnx.save(model, tmp_path / "m.onnx")
    pixels = np.arange(np.prod(given), dtype=np.uint8).reshape(given)
    np.save(tmp_path / "pixels.npy", pixels)
    arguments = ["run", "m.onnx", "-i", "pixels.npy", "--scale", "1/4", "-o", "y.npy"]
    result = command(*arguments, status=0 if becomes else 1)
    assert "converted from uint8 to float32, scaled by 0.25" in result.stderr
    if becomes:
        assert f"reshaped from {list(given)} to {list(becomes)}" in result.stderr
        assert_array_equal(np.load(tmp_path / "y.npy"), pixels.reshape(becomes) / -4)


def test_train_learns(command, tmp_path, labelled_rows):
    result = command(*TRAIN_ON_ROWS, "--validation", "rows.npz", "--epochs", 20, "--lr", 0.1)
    classes = predict(tmp_path / "tuned.onnx", labelled_rows["x"]).argmax(axis=1)
    accuracy = np.mean(classes == labelled_rows["target"])
    assert accuracy > 0.9
    assert f"final val_accuracy {accuracy:g}\n" in result.stdout
    assert final_loss(result) < 0.3
    assert "\r" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            "--weight-decay 0.5 --freeze b",
            {"optimizer": regrad.AdamW(0.1, weight_decay=0.5), "freeze": "b"},
        ),
        (
            "--optimizer SGD --momentum 0.9 --train b",
            {"optimizer": regrad.SGD(0.1, 0.9), "train": "b"},
        ),
        (
            "--optimizer rmsprop --schedule cosine --warmup 1 --accumulate 2 --clip-norm 0.1",
            {
                "optimizer": regrad.RMSprop(regrad.Cosine(0.1, 4, warmup=1)),
                "accumulate": 2,
                "clip_norm": 0.1,
            },
        ),
        (
            "--optimizer adam --lora 2 --precision bfloat16",
            {"optimizer": regrad.Adam(0.1), "lora": regrad.LoRA(2, 4), "precision": "bfloat16"},
        ),
        (
            "--optimizer-precision int8",
            {"optimizer": regrad.AdamW(0.1), "optimizer_precision": "int8"},
        ),
        ("--lora", {"optimizer": regrad.AdamW(0.1), "lora": regrad.LoRA(8, 16)}),
        (
            "--seed 7 --device reference",
            {"optimizer": regrad.AdamW(0.1), "seed": 7, "device": "reference"},
        ),
    ],
)
def test_flags_mean_what_the_python_arguments_mean(
    command, tmp_path, classifier, labelled_rows, flags, options
):
    common = ["--lr", 0.1, "--epochs", 2, "--batch-size", 30, "--threads", 1, "--json"]
    summary = json.loads(command(*TRAIN_ON_ROWS, *common, *flags.split()).stdout)
    trainer = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"), **options)
    history = trainer.fit(labelled_rows, epochs=2, batch_size=30)
    assert (summary["epochs"], summary["loss"]) == (history, history[-1]["loss"])
    assert summary["steps"] == 8
    assert (tmp_path / "tuned.onnx").read_bytes() == trainer.model().to_bytes()


@pytest.mark.parametrize(
    "flags",
    [
        "--data x.npy --data target.npy",
        "--data labels=target.npy --data pixels=x.npy",
        "--data x=x.npy --data y=target.npy --target y",
        "--data renamed.npz",
        "--data extra.npz --target label",
        "--data floats.npz --loss CrossEntropy",
        "--data lr=0.1.npz",
        "--data x.npy --data one_hot.npy",
        "--data words.csv --target Label --ignore id",
    ],
)
def test_the_same_rows_in_other_forms(command, tmp_path, labelled_rows, flags):
    x, labels = labelled_rows.values()
    np.savez(tmp_path / "renamed.npz", labels.astype(np.uint8)[:, None], x.astype(np.float64))
    np.savez(tmp_path / "extra.npz", x=x, label=labels, id=np.arange(100))
    np.savez(tmp_path / "floats.npz", x=x, target=labels.astype(np.float32))
    np.savez(tmp_path / "lr=0.1.npz", **labelled_rows)
    np.save(tmp_path / "one_hot.npy", np.eye(3, dtype=int)[labels])
    write_table(tmp_path / "words.csv", labelled_rows)
    assert final_loss(command(*TRAIN, *flags.split())) == final_loss(command(*TRAIN_ON_ROWS))


def test_dropout_can_be_turned_off(command, classifier, tmp_path):
    plain = final_loss(command(*TRAIN_ON_ROWS))
    classifier.graph.node[0].output[0] = "whole"
    classifier.graph.node.insert(1, onnx.helper.make_node("Dropout", ["whole"], ["h"]))
    onnx.save(classifier, tmp_path / "model.onnx")
    assert final_loss(command(*TRAIN_ON_ROWS, "--no-dropout")) == plain
    assert final_loss(command(*TRAIN_ON_ROWS)) != plain


def test_a_floating_target_chooses_mse(command, tmp_path, labelled_rows):
    x = labelled_rows["x"]
    np.save(tmp_path / "values.npy", x[:, 1:].astype(np.float64))
    result = command(*TRAIN, "--data", "x.npy", "--data", "values.npy", "--lr", 0)
    want = np.mean((predict(tmp_path / "model.onnx", x) - x[:, 1:]) ** 2)
    assert final_loss(result) == pytest.approx(want, rel=1e-4)


def test_an_output_as_the_loss(command, tmp_path, labelled_rows):
    result = command(*TRAIN, "--data", "x.npy", "--loss", "y", "--lr", 0)
    want = predict(tmp_path / "model.onnx", labelled_rows["x"]).mean()
    assert final_loss(result) == pytest.approx(want, rel=1e-4)


def test_the_bar_is_live_on_a_terminal(command_path, tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    arguments = [command_path, *TRAIN_ON_ROWS]
    subprocess.run(arguments, cwd=tmp_path, stderr=theirs, env=environment, check=True)
    os.close(theirs)
    shown = b""
    while shown.count(b"\n") < 3:  # the loss, what trains, and the epoch
        shown += os.read(ours, 4096)
    os.close(ours)
    assert shown.count(b"\r\x1b[K") >= 2


def test_ctrl_c_saves(command, command_path, tmp_path):
    arguments = [command_path, *TRAIN_ON_ROWS, "--epochs", "1000000000", "--json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            for _ in range(3):  # the loss, what trains, and the first epoch
                process.stderr.readline()
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, json.loads(out)["interrupted"]) == (1, True)
    assert "interrupted" in err
    before, after = (weights_in(tmp_path / name)["w"] for name in ("model.onnx", "tuned.onnx"))
    assert np.all(before != after)

    epochs = len(json.loads(out)["epochs"]) + 2
    command(*TRAIN_ON_ROWS, "--epochs", epochs, "--resume")
    resumed = (tmp_path / "tuned.onnx").read_bytes()
    command(*TRAIN_ON_ROWS, "--epochs", epochs)
    assert resumed == (tmp_path / "tuned.onnx").read_bytes()


@pytest.mark.parametrize(
    "flags", ["--checkpoint c --resume", "--resume c", "--resume c --checkpoint d"]
)
def test_a_resumed_run_ends_with_the_same_bits(command, tmp_path, flags):
    whole = final_loss(command(*TRAIN_ON_ROWS, "--epochs", 3))
    want = (tmp_path / "tuned.onnx").read_bytes()
    command(*TRAIN_ON_ROWS, "--checkpoint", "c", "--resume")
    result = command(*TRAIN_ON_ROWS, "--epochs", 3, *flags.split())
    assert "after 8 steps" in result.stdout
    assert (final_loss(result), (tmp_path / "tuned.onnx").read_bytes()) == (whole, want)


def test_validation_has_the_columns_and_classes_of_the_data(command, tmp_path, labelled_rows):
    write_table(tmp_path / "t.csv", labelled_rows)
    cats = {name: rows[labelled_rows["target"] == 2] for name, rows in labelled_rows.items()}
    write_table(tmp_path / "v.csv", cats, order=slice(None, None, -1))
    flags = "--data t.csv --validation v.csv --ignore id --lr 0.1 --log log --plot plot.svg"
    command(*TRAIN, *flags.split())
    accuracy = np.mean(predict(tmp_path / "tuned.onnx", cats["x"]).argmax(axis=1) == 2)
    assert json.loads((tmp_path / "log").read_text())["val_accuracy"] == pytest.approx(accuracy)
    assert regrad.load(tmp_path / "tuned.onnx").metadata()["classes"] == "ant\nbee\ncat"
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_a_share_is_held_out_and_training_stops_early(command):
    flags = "--validation 0.4 --batch-size 20 --epochs 50 --patience 2 --lr 0 --json"
    summary = json.loads(command(*TRAIN_ON_ROWS, *flags.split()).stdout)
    assert (len(summary["epochs"]), summary["steps"]) == (3, 9)
    last, whole = summary["epochs"][-1], final_loss(command(*TRAIN_ON_ROWS, "--lr", 0))
    assert 0.6 * last["loss"] + 0.4 * last["val_loss"] == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize("flags", ["--classes 2", "--classes 1", "--classes 2 --lora 1"])
def test_a_new_head_learns_a_folder_of_images(command, tmp_path, flags):
    for i in range(8):
        folder = tmp_path / "photos" / ["dark", "light"][i % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 7), (i + i % 2 * 200,) * 3).save(folder / f"{i}.jpg")
    recipe = "--data photos --image-size 2 --mean 0.4 --flip --lr 0.3 --epochs 10"
    assert final_loss(command(*TRAIN, *recipe.split(), *flags.split())) < 0.1
    light, dark = predict(tmp_path / "tuned.onnx", np.float32([[0.4] * 4, [-0.4] * 4]))[:, -1]
    assert light > 0 > dark


def test_a_damaged_image_is_named_and_the_steps_before_it_are_kept(command, tmp_path):
    (tmp_path / "photos/a").mkdir(parents=True)
    for i in range(99):
        Image.new("L", (2, 2), i).save(tmp_path / f"photos/a/{i}.png")
    (tmp_path / "photos/a/7.png").write_bytes(b"\x89PNG")
    arguments = [*TRAIN, "--data", "photos", "--image-size", 2, "--batch-size", 1]
    assert "photos/a/7.png" in command(*arguments, status=1).stderr
    Image.new("L", (2, 2), 7).save(tmp_path / "photos/a/7.png")
    assert final_loss(command(*arguments, "--resume")) == final_loss(command(*arguments))


def test_run_shows_strings_and_sequences(command, tmp_path):
    model = parse("""g (string[2] s, float[2] x) => (string[2] t, seq(float[2]) q) {
        t = Identity(s) \n n = Neg(x) \n q = SequenceConstruct(x, n) }""")
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", s=["a b", "größe"], x=np.float32([1, 2]))
    run = ["run", "m.onnx", "-i", "in.npz"]
    lines = [" ".join(line.split()) for line in command(*run).stdout.splitlines()]
    assert {'t string [2] "a b" "größe"', "q sequence of 2", "q[1] float32 [2] -1 -2"} < set(lines)
    t, q = json.loads(command(*run, "--json").stdout)["outputs"]
    assert (t["values"], q["items"][1]["values"]) == (["a b", "größe"], [-1, -2])
    command(*run, "-o", "out.npz")
    written = {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()}
    assert written == {"t": ["a b", "größe"], "q[0]": [1, 2], "q[1]": [-1, -2]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "check, profile, graph or patterns"),
        (["trian"], "trian"),
        (["info"], "MODEL"),
        (TRAIN, "--data"),
        ([*TRAIN_ON_ROWS, "--epochs", "0"], "--epochs"),
        ([*TRAIN_ON_ROWS, "--epochs", "1.5"], "--epochs"),
        ([*TRAIN_ON_ROWS, "--lr", "nan"], "--lr"),
        ([*TRAIN_ON_ROWS, "--seed", "-1"], "--seed"),
        ([*TRAIN_ON_ROWS, "--scale", "1/0"], "--scale"),
        ([*TRAIN_ON_ROWS, "--optimizer", "lion"], "adamw"),
        ([*TRAIN_ON_ROWS, "--momentum", "0.9"], "--optimizer sgd"),
        ([*TRAIN_ON_ROWS, "--loss", "hinge"], "cross_entropy, mse"),
        (["run", "model.onnx", "-i", "x="], "NAME=FILE"),
        (["run", "model.onnx", "--anchor", "h", "-o", "y.npy"], "name an npz"),
    ],
)
def test_wrong_calls(command, arguments, message):
    result = command(*arguments, status=2)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        ("trian model.onnx", "train"),
        ("pattern", "patterns"),
        ("--verison", "--version"),
        ("train model.onnx --data rows.npz -o tuned.onnx --epoch 3", "--epochs"),
        ("train model.onnx --batch_size=3", "--batch-size"),
        ("run model.onnx --ouput y.npy", "--output"),
        ("run model.onnx --quickly", None),
        ("fly", None),
    ],
)
def test_suggestion(command, call, meant):
    printed = command(*call.split(), status=2).stderr
    assert f"did you mean '{meant}'?" in printed if meant else "did you mean" not in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "absent.onnx"], "absent.onnx"),
        (["info", "rows.npz"], "rows.npz"),
        (["run", "model.onnx"], "--input x=FILE"),
        (["run", "model.onnx", "-i", "z=x.npy"], "gives 'z'"),
        (["run", "model.onnx", "-i", "x.npy", "-i", "z=x.npy"], "names 'z'"),
        ([*TRAIN, "--data", "table.csv"], "1 columns would feed it"),
        ([*TRAIN_ON_ROWS, "--data", "x.npy"], "two arrays named 'x'"),
        ([*TRAIN_ON_ROWS, "--resume", "absent"], "no checkpoint 'absent'"),
        ([*TRAIN_ON_ROWS, "--flip"], "folder of images"),
        ([*TRAIN_ON_ROWS, "--target", "label"], "has 'target', 'x'"),
        ([*TRAIN, "--data", "a=x.npy", "--data", "b=x.npy"], "--target"),
        ([*TRAIN, "--data", "x.npy", "--data", "beyond.npy"], "7"),
        ([*TRAIN_ON_ROWS, "--freeze", "conv*"], "conv*"),
    ],
)
def test_failures(command, tmp_path, labelled_rows, arguments, message):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    np.save(tmp_path / "beyond.npy", np.full(100, 7))
    before = set(tmp_path.iterdir())
    result = command(*arguments, status=1)
    assert message in result.stderr.partition("error: ")[2]
    assert (result.stdout, set(tmp_path.iterdir())) == ("", before)


def test_a_table_in_another_encoding(command, tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c,d,label\n1,2,3,4,thé\n4,3,2,1,café\n", "cp1252")
    assert "--encoding" in command(*TRAIN, "--data", "t.csv", status=1).stderr
    command(*TRAIN, "--data", "t.csv", "--validation", "t.csv", "--encoding", "cp1252")
    assert regrad.load(tmp_path / "tuned.onnx").metadata()["classes"] == "café\nthé"


@pytest.mark.parametrize("output", ["absent/tuned.onnx", ".", "x.npy/tuned.onnx"])
def test_an_unwritable_output_is_found_before_training(command, output):
    result = command("train", "model.onnx", "--data", "rows.npz", "-o", output, status=1)
    assert result.stderr.startswith(f"error: cannot write '{output}'")


def test_train_takes_a_model_fixed_at_batch_1_and_a_memory_limit(command, tmp_path):
    model = parse(
        "g (float[1, 4] x) => (float[1, 3] y) { f = Reshape(x, row) y = MatMul(f, w) }",
        row=np.array([1, 4]),
        w=np.zeros((4, 3), np.float32),
    )
    onnx.save(model, tmp_path / "fixed.onnx")
    flags = ["fixed.onnx", "--data", "rows.npz", "--epochs", 20, "--lr", 0.05, "-o", "tuned.onnx"]
    assert float(command("train", *flags, "--memory-limit", "1MB").stdout.split()[-1]) < 0.5
    assert (
        "memory_limit is 64 bytes"
        in command("train", *flags, "--memory-limit", 64, status=1).stderr
    )
