"""No call destroys a file that it reads, and none is misled by a file that changes under it."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import regrad
from support.graphs import assert_all_close, parse


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, classifier, labelled_rows):
    monkeypatch.chdir(tmp_path)
    model = onnx.load_from_string(classifier.SerializeToString())
    onnx.save(model, "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for name in ("rows.npz", "held.npz"):
        np.savez(name, **labelled_rows)
    np.save("x.npy", labelled_rows["x"])
    for name in ("a", "b"):
        os.makedirs(f"photos/{name}")
        Image.new("L", (2, 2), 7).save(f"photos/{name}/1.png")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def spelled(path, way):
    if way == "dots":
        return f"photos/a/../../{path}"
    if way == "folder link":
        os.symlink(".", "here")
        return f"here/{path}"
    (os.symlink if way == "symbolic link" else os.link)(path, "link")
    return "link"


def trainer(model="model.onnx"):
    return regrad.TrainingSession(model, regrad.CrossEntropy("y"), lora=regrad.LoRA(1), threads=1)


WAYS = ["dots", "folder link", "symbolic link", "hard link"]
REFUSAL = "cannot write .* that file is"


@pytest.mark.filterwarnings("ignore::regrad.Warning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("victim", ["model.onnx", "w.bin", "rows.npz", "photos/b/1.png"])
def test_the_library_writes_over_nothing_that_it_reads(tmp_path, victim, way):
    path, session = spelled(victim, way), trainer(regrad.load("model.onnx").with_head(3))
    photos = regrad.open_dataset("photos", "model.onnx", size=2)
    before, weights = contents(tmp_path), session.weights()
    for option in ("checkpoint", "log", "plot"):
        with pytest.raises(regrad.Error, match=REFUSAL):
            session.fit("rows.npz", validation=photos, **{option: path})
    saves = [session.save_checkpoint, session.save_adapter]
    if victim != "model.onnx":
        saves.append(session.save)
    if victim == "w.bin":
        saves.append(regrad.grad("model.onnx", "y", ["x"]).save)
    for save in saves:
        with pytest.raises(regrad.Error, match=REFUSAL):
            save(path)
    assert contents(tmp_path) == before
    assert_all_close(session.weights(), weights, 0)


@pytest.mark.parametrize("way", WAYS[:3])
def test_fit_writes_no_two_things_to_one_new_file(labelled_rows, way):
    with pytest.raises(regrad.Error, match=r"the log to .* also to hold the checkpoint"):
        trainer().fit(labelled_rows, checkpoint="new", log=spelled("new", way))
    assert not os.path.exists("new")
    trainer().fit(labelled_rows, checkpoint=os.devnull, log=os.devnull, plot="photos/curves.svg")
    assert os.path.exists("photos/curves.svg")


TRAIN = "train model.onnx --data rows.npz"


@pytest.mark.parametrize(
    "line",
    [
        f"{TRAIN} -o ./rows.npz",
        f"{TRAIN} -o w.bin",
        f"{TRAIN} -o out --log model.onnx",
        f"{TRAIN} -o model.onnx --checkpoint model.onnx",
        f"{TRAIN} -o out --validation held.npz --plot held.npz",
        f"{TRAIN} -o out --lora 1 --adapter out",
        f"{TRAIN} -o out --log out.checkpoint",
        f"{TRAIN} -o out --resume x.npy --checkpoint c --log x.npy",
        f"{TRAIN} -o x.npy --resume x.npy",
        "train model.onnx --data taken.checkpoint -o taken",
        "train model.onnx --data x=x.npy --data held.npz -o x.npy",
        "train model.onnx --data photos --image-size 2 -o photos/a/1.png",
        "run model.onnx -i x.npy -o model.onnx",
        "run model.onnx -i x=x.npy -o x.npy",
        "grad model.onnx -o model.onnx",
        "grad model.onnx -o w.bin",
        "profile model.onnx -i x.npy --trace x.npy",
    ],
)
def test_the_command_writes_over_nothing_that_it_uses(command, tmp_path, line):
    shutil.copy("rows.npz", "taken.checkpoint")
    before = contents(tmp_path)
    error = command(*line.split(), status=1).stderr
    assert error.startswith("error: cannot write") and "that file is" in error
    assert contents(tmp_path) == before


def test_a_save_spares_the_external_data_of_another_model(tmp_path):
    count = 2**29 + 1
    model = parse("g (int64 i) => (float y) { y = Gather(w, i) }")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[count], data_location=1)
    weight.external_data.add(key="location", value="old.onnx.data")
    (tmp_path / "copy.onnx").write_bytes(model.SerializeToString())
    with open("old.onnx.data", "wb") as sparse:
        sparse.truncate(4 * count)
    with pytest.raises(regrad.Error, match=r"old\.onnx\.data.* is the model's external data"):
        regrad.load("copy.onnx").save("old.onnx")


def interrupted(command_path, line, end, **options):
    """The exit status of a command that `end` is called on, after its first epoch."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}
    with subprocess.Popen([command_path, *line.split()], **pipes, **options) as process:
        try:
            assert any(text.startswith(b"epoch") for text in process.stderr)
            end(process)
            if not process.stderr.closed:
                process.stderr.read()
            return process.wait(60)
        finally:
            process.kill()


def sending(number):
    return lambda process: process.send_signal(number)


# Its lines of progress fill a pipe, so it cannot end before somebody reads them.
LONG = f"{TRAIN} --epochs 250 --batch-size 100 --threads 1"


@pytest.mark.parametrize("flags", ["", "--lora 2", "--classes 4"])
def test_a_run_in_place_that_is_cut_short_resumes(command, command_path, tmp_path, flags):
    command(*f"{LONG} {flags} -o whole.onnx".split())
    line, before = f"{LONG} {flags} -o ./model.onnx", (tmp_path / "model.onnx").read_bytes()
    assert interrupted(command_path, line, sending(signal.SIGTERM)) == 1
    assert (tmp_path / "model.onnx").read_bytes() == before
    command(*line.split(), "--resume")
    assert (tmp_path / "model.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_the_base_of_a_lora_run_stays_until_the_run_ends(labelled_rows):
    cut = trainer()
    cut.fit(labelled_rows, checkpoint="c", callback=lambda progress: False)
    with pytest.raises(regrad.Error, match="its checkpoint needs that model"):
        cut.save("./model.onnx")
    cut.save("other.onnx")
    resumed = trainer()
    assert resumed.fit(labelled_rows, checkpoint="c", resume=True) == trainer().fit(labelled_rows)
    resumed.save("model.onnx")
    assert_all_close(regrad.load("model.onnx").weights(), resumed.model().weights(), 0)


@pytest.mark.parametrize("how", ["hang-up", "nohup", "stderr", "stdout", "never open"])
def test_a_lost_terminal_loses_no_run(command, command_path, tmp_path, how):
    command(*f"{LONG} -o whole.onnx".split())
    line = f"{LONG} -o out.onnx"
    if how in ("hang-up", "nohup"):
        action = signal.SIG_IGN if how == "nohup" else signal.SIG_DFL
        start = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, action)}
        status = interrupted(command_path, line, sending(signal.SIGHUP), **start)
        assert status == (how == "hang-up")
        if status:
            command(*line.split(), "--resume")
    elif how == "never open":
        subprocess.run(["sh", "-c", f'"$0" {line} --log log 2>&-', command_path], check=True)
        assert {text[0] for text in (tmp_path / "log").read_text().splitlines()} == {"{"}
    else:
        interrupted(command_path, line, lambda process: getattr(process, how).close())
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


@pytest.mark.parametrize("closed", ["reader", "stream"])
def test_fit_goes_on_where_its_progress_cannot_be_shown(labelled_rows, monkeypatch, closed):
    reader, writer = os.pipe()
    os.close(reader)
    stream = os.fdopen(writer, "w")
    if closed == "stream":
        stream.close()
    monkeypatch.setattr(sys, "stderr", stream)
    assert len(trainer().fit(labelled_rows, 3)) == 3
    if closed == "reader":
        with pytest.raises(BrokenPipeError):
            stream.close()


ROWS = 1 << 22  # of 16 bytes, which makes a file large enough to be mapped
FEED = {"i": np.array([ROWS - 1])}


def write_large(external):
    """Returns the name of the large file."""
    graph = "g (int64[N] i) => (float[N, 4] y) { h = Gather(e, i) y = Mul(h, w) }"
    model = parse(graph, w=np.ones(4, np.float32), e=np.ones((ROWS, 4), np.float32))
    onnx.save(model, "large.onnx", save_as_external_data=external, location="large.bin")
    return "large.bin" if external else "large.onnx"


def change(path, how):
    before = os.stat(path)
    with open(path, "r+b") as file:
        if how == "cut":
            file.truncate(100)
        else:
            file.seek(1 << 20)
            file.write(bytes(1 << 21))
    if how == "backdated":
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("how", ["cut", "written", "backdated"])
@pytest.mark.parametrize("external", [False, True])
def test_a_large_model_that_changes_is_refused_and_its_run_resumes(external, how):
    def start():
        return regrad.TrainingSession("large.onnx", "y", train=["w"], threads=1)

    large = write_large(external)
    shutil.copy(large, "spare")
    model, whole, cut = regrad.load("large.onnx"), start(), start()
    session = regrad.InferenceSession(model, threads=1)
    session.run(FEED)
    history = whole.fit([FEED] * 3, progress=False)

    def rewrite(progress):
        if progress.steps == 2:
            change(large, how)

    for call in (
        lambda: cut.fit([FEED] * 3, checkpoint="c", callback=rewrite, progress=False),
        lambda: cut.run(FEED),
        lambda: cut.evaluate(FEED),
        lambda: cut.save("out"),
        lambda: session.run(FEED),
        lambda: regrad.InferenceSession(model),
        lambda: model.with_metadata({"a": "b"}),
        lambda: model.save("out"),
        model.to_bytes,
        model.weights,
    ):
        with pytest.raises(regrad.Error, match=f"{large}' has changed"):
            call()
    assert not os.path.exists("out")
    os.replace("spare", large)
    resumed = start()
    assert resumed.fit([FEED] * 3, checkpoint="c", resume=True, progress=False) == history
    assert_all_close(resumed.weights(), whole.weights(), 0)


def test_a_large_file_may_be_renamed_linked_and_deleted():
    large = write_large(external=True)
    session = regrad.InferenceSession("large.onnx", threads=1)
    for deed in (
        lambda: os.chmod(large, 0o400),
        lambda: os.link(large, "second"),
        lambda: os.replace("x.npy", large),
        lambda: os.remove("second"),
    ):
        deed()
        assert session.run(FEED)["y"].tolist() == [[1] * 4]


@pytest.mark.parametrize("how", ["cut", "written"])
def test_large_data_that_changes_is_refused(how):
    np.save("large.npy", np.ones((ROWS, 4), np.float32))
    data = regrad.open_dataset("large.npy")
    assert data.read([ROWS - 1])["large"].tolist() == [[1] * 4]
    change("large.npy", how)
    with pytest.raises(regrad.Error, match=r"large\.npy' has changed"):
        data.read([ROWS - 1])
