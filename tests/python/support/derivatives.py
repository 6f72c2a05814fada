"""A small layer, and checks of derivatives against finite differences and ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import regrad
from support.graphs import assert_all_close, normal, run_onnxruntime
from support.sessions import run

W = normal(3, 2)
LAYER = "g (float[N, 3] x) => (float[N, 2] y) { h = MatMul(x, w) \n y = Sin(h) }"


def assert_matches_differences(model, of, wrt, feed):
    """Compares each gradient of sum(`of`) with central differences along a random direction."""
    step = 1e-6
    names = {name: f"{name}.checked" for name in wrt}
    session = regrad.InferenceSession(regrad.grad(model, of, names), device="reference", threads=1)
    results = session.run(feed)
    random = np.random.default_rng(2)
    for name in wrt:
        direction = random.normal(size=feed[name].shape)
        ahead, behind = (
            session.run({**feed, name: np.asarray(feed[name] + distance * direction)})[of].sum()
            for distance in (step, -step)
        )
        assert results[names[name]].shape == feed[name].shape
        slope = (results[names[name]] * direction).sum()
        assert slope == pytest.approx((ahead - behind) / (2 * step), rel=1e-6, abs=1e-6), name


def saved(model, opset=None, full_check=True):
    """The model as a file has it, which must be valid and of ONNX's own domain alone."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "saved.onnx"), opset)
        proto = onnx.load(Path(folder, "saved.onnx"))
    onnx.checker.check_model(proto, full_check)
    assert [entry.domain for entry in proto.opset_import] == [""]
    return proto


def in_both_runtimes(model, feed):
    """The results of a session, which those of the saved model in ONNX Runtime must equal."""
    results = run(model, feed)
    assert_all_close(run_onnxruntime(saved(model), feed), results, 2e-5)
    return results
