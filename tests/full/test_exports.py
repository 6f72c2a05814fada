"""A step on what either of PyTorch's exporters leaves of a model is PyTorch's own step."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import regrad
from support.pytorch import torch_python

HERE = Path(__file__).parent
ARCHITECTURES = [
    "bert",
    "gpt2",
    "llama",
    "gpt_neox",
    "albert",
    "vit",
    "convnext",
    "encoder",
    "norms",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    python = torch_python()
    for script in ("fresh_exports.py", "architectures.py"):
        subprocess.run([python, HERE / script, folder], check=True)
    return folder


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ["convolutional", "language", *ARCHITECTURES])
def test_a_step_equals_pytorchs(folder, name, exporter):
    want = np.load(folder / f"{name}.npz")
    model = regrad.load(folder / f"{name}-{exporter}.onnx")
    if name not in ARCHITECTURES:  # whose exports leave out the rows that a fixed shape never reads
        assert sum(weight.size for weight in model.weights().values()) == want["values"]
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), regrad.SGD(float(want["rate"])))
    trainer.step({"x": want["x"], "target": want["target"]})
    got = regrad.InferenceSession(trainer.model()).run({"x": want["x"]})["y"]
    np.testing.assert_allclose(got, want["y"], atol=1e-5 * np.abs(want["y"]).max())
