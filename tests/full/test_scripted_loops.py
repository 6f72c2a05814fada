"""TorchScript's loops stay loops, and give PyTorch's results and gradients."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close
from support.pytorch import torch_python


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, script = tmp_path_factory.mktemp("loops"), Path(__file__).with_name("scripted_loops.py")
    subprocess.run([torch_python(), "-B", script, path], check=True)
    return path


@pytest.mark.parametrize("name", ["Appends", "Fills", "Settles", "Branches", "Packed"])
def test_a_scripted_loop(folder, name):
    arrays, sizes = np.load(folder / f"{name}.npz"), set()
    session = regrad.InferenceSession(regrad.grad(folder / f"{name}.onnx", "y", ["x"]))
    for length in (20, 50):
        want = {"y": arrays[f"y{length}"], "x.grad": arrays[f"dx{length}"]}
        assert_all_close(session.run({"x": arrays[f"x{length}"]}), want)
        sizes.add(session.report().graph.count("\n"))
    assert len(sizes) == 1
