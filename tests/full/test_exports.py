"""A step on what either of PyTorch's exporters leaves of a model is PyTorch's own step."""

import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

import regrad
from support.pytorch import torch_python

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    python = torch_python()
    subprocess.run([python, HERE / "fresh_exports.py", folder], check=True)
    return folder


def as_the_warnings_advise(source):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = regrad.load(source)
        regrad.TrainingSession(model, regrad.MSE("y"), regrad.SGD(0.1))
    for message in (str(warning.message) for warning in caught):
        for a, b in re.findall(r" tie\('(.*?)', '(.*?)'\)", message):
            model = model.tie(a, b)
        if "untie(" in message:
            for name in re.findall("'(.*?)'", message.partition(". Each")[0]):
                model = model.untie(name)
    return model


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ["convolutional", "language"])
def test_a_step_equals_pytorchs(folder, name, exporter):
    want = np.load(folder / f"{name}.npz")
    model = as_the_warnings_advise(folder / f"{name}-{exporter}.onnx")
    assert sum(weight.size for weight in model.weights().values()) == want["values"]
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), regrad.SGD(float(want["rate"])))
    trainer.step({"x": want["x"], "target": want["target"]})
    got = regrad.InferenceSession(trainer.model()).run({"x": want["x"]})["y"]
    np.testing.assert_allclose(got, want["y"], atol=1e-5 * np.abs(want["y"]).max())
