"""The Windows command beside the Linux one. scripts/windows builds both, and runs this."""

import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image

ROOT = Path(__file__).parents[2]
LINUX = [ROOT / "build/release/bin/regrad"]
WINDOWS = ["wine", ROOT / "build/windows/regrad/bin/regrad.exe"]
TRAIN = ["train", "模型.onnx", "--data", "données.csv", "--target", "label", "--threads", "2"]


def run(system, *arguments, status=0):
    result = subprocess.run([*system, *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stderr
    return result


def weights(path):
    return {w.name: numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer}


def assert_same_weights(path, other, tolerance=0):
    expected = weights(other)
    assert weights(path).keys() == expected.keys()
    for name, values in weights(path).items():
        np.testing.assert_allclose(values, expected[name], rtol=0, atol=tolerance)


def output_of(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run([sys.executable, ROOT / "examples/small_model.py"], "模型.onnx", "données.csv")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_job_that_is_stopped_resumes_to_the_same_model(stop):
    job = [*TRAIN, "--epochs", "40", "--checkpoint", "state"]
    with subprocess.Popen([*WINDOWS, *job, "-o", "resumed.onnx"]) as process:
        while not Path("state").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(stop)
    assert Path("resumed.onnx").exists() == (stop == signal.SIGINT)
    stopped = Path("state").read_bytes()
    run(WINDOWS, *job, "--resume", "-o", "resumed.onnx")
    assert Path("state").read_bytes() != stopped
    run(WINDOWS, *TRAIN, "--epochs", "40", "-o", "whole.onnx")
    assert_same_weights("resumed.onnx", "whole.onnx")

    x = np.random.default_rng(1).normal(size=(9, 6)).astype(np.float32)
    np.save("x.npy", x)
    run(WINDOWS, "run", "resumed.onnx", "--input", "x=x.npy", "-o", "y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"], output_of("resumed.onnx", x=x), atol=1e-4)


@pytest.mark.parametrize(("first", "second"), [(LINUX, WINDOWS), (WINDOWS, LINUX)])
def test_a_checkpoint_and_a_model_go_from_one_system_to_the_other(first, second):
    run(first, *TRAIN, "--epochs", "2", "--checkpoint", "state", "-o", "half.onnx")
    run(second, *TRAIN, "--epochs", "4", "--resume", "state", "-o", "both.onnx")
    run(first, *TRAIN, "--epochs", "4", "-o", "one.onnx")
    assert_same_weights("both.onnx", "one.onnx", tolerance=1e-5)

    for name, system in [("first.csv", first), ("second.csv", second)]:
        run(system, "predict", "both.onnx", "données.csv", "-o", name)
    assert Path("first.csv").read_bytes() == Path("second.csv").read_bytes()


def test_a_mapped_checkpoint_can_be_replaced_by_the_job_that_resumed_from_it():
    model = onnx.load("模型.onnx")
    for weight, shape in zip(model.graph.initializer, [(6, 700_000), (700_000, 3)], strict=True):
        weight.CopyFrom(numpy_helper.from_array(np.full(shape, 1e-3, np.float32), weight.name))
    onnx.save(model, "模型.onnx")
    Path("données.csv").write_text("a,b,c,d,e,f,label\n1,2,3,4,5,6,0\n6,5,4,3,2,1,2\n")
    run(WINDOWS, *TRAIN, "--checkpoint", "state", "-o", "out.onnx")
    assert Path("state").stat().st_size > 64 << 20
    run(WINDOWS, *TRAIN, "--epochs", "2", "--checkpoint", "state", "--resume", "-o", "out.onnx")


@pytest.mark.parametrize(
    "outputs",
    [["-o", "DONNÉES.CSV"], ["-o", "link"], ["-o", "new.onnx", "--checkpoint", ".\\NEW.onnx"]],
)
def test_no_spelling_of_a_name_overwrites_another_file_of_the_job(outputs):
    os.link("données.csv", "link")
    before = Path("données.csv").read_bytes()
    assert "choose another name" in run(WINDOWS, *TRAIN, *outputs, status=1).stderr
    assert Path("données.csv").read_bytes() == before


@pytest.mark.parametrize("location", ["/weights", "\\weights", "C:weights", "..\\weights"])
def test_external_data_stays_in_the_folder_of_the_model(location):
    onnx.save(onnx.load("模型.onnx"), "m.onnx", save_as_external_data=True, size_threshold=0)
    run(WINDOWS, "info", "m.onnx")
    model = onnx.load("m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert "must be a relative path" in run(WINDOWS, "info", "m.onnx", status=1).stderr


@pytest.mark.parametrize("name", ["图.png", "图.jpg"])
def test_images_are_read_as_on_linux(name):
    demo = runpy.run_path(str(ROOT / "examples/fashion_mnist.py"))
    onnx.save(demo["make_model"](0), "cnn.onnx")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(28, 28), dtype=np.uint8)).save(
        name
    )
    for output, system in [("linux.npy", LINUX), ("windows.npy", WINDOWS)]:
        run(system, "run", "cnn.onnx", "--input", name, "-o", output)
    np.testing.assert_allclose(np.load("windows.npy"), np.load("linux.npy"), atol=1e-5)

    Path(name).write_bytes(Path(name).read_bytes()[:200])
    result = run(WINDOWS, "run", "cnn.onnx", "--input", name, status=1)
    assert f"cannot read '{name}'" in result.stderr


def test_the_demo_reaches_its_accuracy():
    demo = runpy.run_path(str(ROOT / "examples/fashion_mnist.py"))
    onnx.save(demo["make_model"](0), "cnn.onnx")

    def data(split):
        files = {"image": "images-idx3", "target": "labels-idx1"}
        paths = [f"{name}={demo['DEBIAN_DATA']}/{split}-{files[name]}-ubyte.gz" for name in files]
        return ["--data", paths[0], "--data", paths[1], "--scale", "1/255"]

    rates = ["--lr", "4e-3", "--schedule", "linear", "--warmup", "234", "--weight-decay", "0.05"]
    length = ["--epochs", "5", "--batch-size", "128"]
    run(WINDOWS, "train", "cnn.onnx", *data("train"), *rates, *length, "-o", "out.onnx")
    result = json.loads(run(LINUX, "evaluate", "out.onnx", *data("t10k"), "--json").stdout)
    assert result["accuracy"] >= demo["REQUIRED_ACCURACY"]
