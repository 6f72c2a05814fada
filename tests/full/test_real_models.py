"""Published and exported models give ONNX Runtime's results, at several sizes in one session."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import regrad

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "regrad-real-models"
NAMES = [
    "minilm",
    "minilm_optimised",
    "minilm_4bit",
    "piper",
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


def feeds_in(folder):
    return [dict(np.load(path)) for path in sorted(folder.glob("feed*.npz"))]


def assert_agree(results, expected):
    for got, want in zip(map(as_array, results), map(as_array, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.abs(got - want).max() <= 1e-3 * np.abs(want).max()


@pytest.mark.parametrize("name", NAMES)
def test_results_are_those_of_onnxruntime(name):
    folder = folder_of(name)
    session = regrad.InferenceSession(folder / "model.onnx")
    oracle = onnxruntime.InferenceSession(folder / "model.onnx")
    for feed in feeds_in(folder):
        assert_agree(session.run(None, feed), oracle.run(None, feed))


def test_int8_is_as_near_to_float32_as_in_onnxruntime():
    """One activation that rounds the other way changes all that follow, in any runtime."""
    path = folder_of("minilm_int8") / "model.onnx"
    sessions = [regrad.InferenceSession(path), onnxruntime.InferenceSession(path)]
    exact = onnxruntime.InferenceSession(folder_of("minilm") / "model.onnx")
    for feed in feeds_in(path.parent):
        want = exact.run(None, feed)[0]
        ours, theirs = (np.linalg.norm(session.run(None, feed)[0] - want) for session in sessions)
        assert ours <= 1.1 * theirs


def test_kokoro_on_either_side_of_its_phases():
    """It takes the angle of Fourier terms that are real but for rounding, which decides between pi
    and -pi. So the terms are compared, and then the rest from ONNX Runtime's angles."""
    folder, prefix = folder_of("kokoro"), "/decoder/decoder/generator/"
    terms, angles = prefix + "STFT_output_0", prefix + "Where_1_output_0"
    model = onnx.load(folder / "model.onnx")
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, [terms, angles]))
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    del model.graph.output[-1]
    model.graph.node.remove(next(node for node in model.graph.node if angles in node.output))
    model.graph.input.append(onnx.helper.make_tensor_value_info(angles, 1, [1, 11, "frames"]))
    session = regrad.InferenceSession(model)
    for feed in feeds_in(folder):
        *expected, given = oracle.run(None, feed)
        assert_agree(session.run(None, feed | {angles: given}), expected)
