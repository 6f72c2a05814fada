"""`pip install .` into an empty environment, used from outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]

TRAIN_FROM_PYTHON = """
import pathlib, sys, regrad
package = pathlib.Path(regrad.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
trainer = regrad.TrainingSession("model.onnx", regrad.CrossEntropy("y"), regrad.AdamW(lr=0.05))
print(trainer.fit("rows.npz", epochs=20)[-1]["loss"])
"""


def run(folder, *command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the environment in env/, a model, and rows that it can learn."""
    folder = tmp_path_factory.mktemp("install")
    run(folder, sys.executable, "-m", "venv", "env")
    run(folder, "env/bin/pip", "install", ROOT)
    run(folder, sys.executable, ROOT / "examples/small_model.py", "model.onnx")
    x = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
    np.savez(folder / "rows.npz", x=x, target=x[:, :3].argmax(axis=1))
    return folder


def test_numpy_is_the_only_requirement(folder):
    installed = run(folder, "env/bin/pip", "list", "--format=freeze").split()
    assert {line.split("==")[0] for line in installed} - {"pip", "setuptools"} == {
        "numpy",
        "regrad",
    }


def test_the_package_trains(folder):
    assert float(run(folder, "env/bin/python", "-c", TRAIN_FROM_PYTHON)) < 0.2


def test_the_native_command_trains(folder):
    assert (folder / "env/bin/regrad").read_bytes().startswith(b"\x7fELF")
    flags = ["--data", "rows.npz", "--epochs", "20", "--lr", "0.05", "-o", "tuned.onnx"]
    printed = run(folder, "env/bin/regrad", "train", "model.onnx", *flags)
    assert float(printed.split()[-1]) < 0.2
