"""Published and exported models give ONNX Runtime's results, at several sizes in one session."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import regrad

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "regrad-real-models"
NAMES = [
    "minilm",
    "minilm_optimised",
    "minilm_int8",
    "minilm_4bit",
    "piper",
    "kokoro",
    "resnet18",
    "resnet18_dynamo",
    "vit",
    "detr",
    "whisper",
    "t5",
    "distilgpt2",
    "flax_convnet",
    "sklearn_ensemble",
]


def folder_of(name):
    folder = CACHE / name
    if not (folder / "feed1.npz").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        python = subprocess.check_output([HERE / "exporters"], text=True).strip()
        subprocess.run([python, "-B", HERE / "real_models.py", name, folder], check=True)
    return folder


def as_array(result):
    """A list of maps, as a classifier of scikit-learn gives, becomes their keys and values."""
    return np.array([sorted(row.items()) for row in result]) if isinstance(result, list) else result


@pytest.mark.parametrize("name", NAMES)
def test_results_are_those_of_onnxruntime(name):
    folder = folder_of(name)
    session = regrad.InferenceSession(folder / "model.onnx")
    oracle = onnxruntime.InferenceSession(folder / "model.onnx")
    for path in sorted(folder.glob("feed*.npz")):
        feed = dict(np.load(path))
        for got, want in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            got, want = as_array(got), as_array(want)
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert np.abs(got - want).max() <= 1e-3 * np.abs(want).max()
