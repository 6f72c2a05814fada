"""The nine benchmark workloads infer, differentiate and train as PyTorch does.

NVRTC compiles every kernel that they need on a GPU.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import regrad
from support.fake_gpu import double, gpu, written_kernels  # noqa: F401
from support.nvrtc import assert_compiles, needs_toolkit
from support.pytorch import torch_python

HERE = Path(__file__).parent
NAMES = ["mlp", "field", "cnn", "resnet18", "mobilenet_v2", "unet", "lstm", "bert", "llama"]


def oracle(*arguments):
    python = torch_python()
    subprocess.run([python, "-B", HERE / "torch_oracle.py", *arguments], check=True)


@pytest.fixture(scope="module", params=NAMES)
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param)
    oracle("export", request.param, path)
    return path


def trainer_in(folder, file="train.onnx", **options):
    spec = json.loads((folder / "spec.json").read_text())
    loss = regrad.MSE("y") if spec["loss"] == "mse" else regrad.CrossEntropy("y")
    sgd = spec["optimizer"] == "sgd"
    optimizer = regrad.SGD(spec["lr"], momentum=0.9) if sgd else regrad.AdamW(spec["lr"])
    trainer = regrad.TrainingSession(folder / file, loss=loss, optimizer=optimizer, **options)
    return trainer, dict(np.load(folder / "feed.npz")), spec


def relative_error(got, want):
    return np.abs(got - want).max() / np.abs(want).max()


def assert_gradients_agree(got, exact):
    norm = np.linalg.norm
    # Some gradients are zero but for rounding, as that of a bias before a normalisation is.
    floor = 1e-6 * max(norm(gradient) for gradient in exact.values())
    for name, gradient in got.items():
        allowed = 1e-4 * norm(exact[name]) + floor
        assert norm(gradient - exact[name]) < allowed, name


def test_inference(folder):
    session = regrad.InferenceSession(folder / "infer.onnx")
    y = session.run({"x": np.load(folder / "feed.npz")["x"]})["y"]
    assert relative_error(y, np.load(folder / "y.npy")) < 1e-4


def test_every_gradient(folder):
    nodes = onnx.load(folder / "train.onnx").graph.node
    kinks = [node.input[0] for node in nodes if node.op_type in ("Relu", "Clip", "MaxPool")]
    weights = json.loads((folder / "spec.json").read_text())["weights"]
    # Both come from one run: another plan may sum in another order, and so flip a kink.
    trainer, feed, spec = trainer_in(folder, anchors=[*kinks, *map(regrad.Grad, weights)])
    assert trainer.gradients(feed).keys() == set(weights)
    anchored = trainer.step(feed)
    got = {name: anchored[regrad.Grad(name)] for name in weights}
    np.savez(folder / "kinks.npz", *(anchored[name] for name in kinks))
    oracle("gradients", spec["name"], folder)
    exact = dict(np.load(folder / "gradients.npz"))
    assert_gradients_agree(got, exact)


def test_slabs_change_no_gradient(folder):
    """With no anchor to hold a tensor back, and smooth functions in place of the kinks."""
    model = onnx.load(folder / "train.onnx")
    for node in model.graph.node:
        if node.op_type in ("Relu", "Clip"):
            node.op_type = "Softplus"
            del node.input[1:]
        elif node.op_type == "MaxPool":
            node.op_type = "AveragePool"
            kept = [attribute for attribute in node.attribute if attribute.name != "dilations"]
            del node.attribute[:]
            node.attribute.extend(kept)
    onnx.save(model, folder / "smooth.onnx")
    trainer, feed, _ = trainer_in(folder, "smooth.onnx")
    whole = regrad.Patterns("default", disable=["RunInSlabs"])
    expected = trainer_in(folder, "smooth.onnx", patterns=whole)[0].gradients(feed)
    assert_gradients_agree(trainer.gradients(feed), expected)


def test_training_and_saving(folder):
    trainer, feed, spec = trainer_in(folder)
    losses = [trainer.step(feed)["loss"] for _ in spec["losses"]]
    np.testing.assert_allclose(losses[0], spec["losses"][0], rtol=1e-5)
    np.testing.assert_allclose(losses, spec["losses"], rtol=5e-3)
    trainer.save(folder / "tuned.onnx")
    (y,) = onnxruntime.InferenceSession(folder / "tuned.onnx").run(["y"], {"x": feed["x"]})
    assert relative_error(trainer.run(feed)["y"], y) < 1e-4


@needs_toolkit
def test_the_kernels_of_a_workload_compile(double, folder):  # noqa: F811
    double["dry"], double["memory"] = 1, 2**32
    known = set(written_kernels())
    for precision in ("float32", "bfloat16"):
        trainer, feed, _ = trainer_in(folder, device="cuda", precision=precision)
        trainer.step(feed)
        trainer.step(feed)
        # Two graphs in all, so no op ran on the host.
        assert double.counts(lambda: trainer.step(feed), "graph launches", "launches") == [2, 0]  # noqa: B023
    for architecture in ("sm_80", "sm_90"):
        assert_compiles(sorted(set(written_kernels()) - known), architecture)
