"""REGRAD_ISA caps the instruction set of the kernels."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.graphs import normal, parse
from support.paths import TESTS


@pytest.mark.parametrize("cap", ["avx2", "portable"])
def test_graphs_are_right_with_a_lesser_instruction_set(cap):
    call = [sys.executable, "-B", "-m", "support.random_graphs", "25", "--first", "1000"]
    subprocess.run(call, cwd=TESTS, env=os.environ | {"REGRAD_ISA": cap}, check=True)


def test_the_cap_changes_the_kernels_and_a_wrong_one_is_named(command_path, tmp_path):
    graph = "g () => (float[40] y) { h = RandomUniform<shape=[40, 99]>() y = MatMul(h, w) }"
    (tmp_path / "m.onnx").write_bytes(parse(graph, w=normal(99)).SerializeToString())

    def run(cap):
        call = [command_path, "run", tmp_path / "m.onnx", "--json"]
        return subprocess.run(call, env=os.environ | {"REGRAD_ISA": cap}, capture_output=True)

    assert b"must be avx512, avx2, neon or portable" in run("sse9").stderr
    if re.search(r"\b(avx2|asimd)\b", Path("/proc/cpuinfo").read_text()):
        assert b"" != run("portable").stdout != run("").stdout  # it does not fuse multiply and add


CAPPED_PRODUCTS = """
import sys, numpy as np, regrad
floats, codes = sys.argv[1:]
feed = {"x": np.random.default_rng(0).standard_normal((40, 99), np.float32)}
def product():
    return regrad.InferenceSession(floats).run(feed)["y"].tobytes()
first = product()
regrad.TrainingSession(floats, "y", precision="bfloat16").step(feed)
assert product() == first, "after a training step"
regrad.InferenceSession(codes).run({"x": np.ones((8, 64), np.uint8)})
assert product() == first, "after a product of bytes"
"""


def test_the_cap_holds_after_kernels_that_ask_for_avx512(tmp_path):
    floats = "g (float[40, 99] x) => (float[40] y) { y = MatMul(x, w) }"
    codes = "g (uint8[8, 64] x) => (int32[8, 64] y) { y = MatMulInteger(x, w) }"
    models = {
        tmp_path / "floats.onnx": parse(floats, w=normal(99)),
        tmp_path / "codes.onnx": parse(codes, w=np.ones((64, 64), np.int8)),
    }
    for path, model in models.items():
        path.write_bytes(model.SerializeToString())
    call = [sys.executable, "-c", CAPPED_PRODUCTS, *models]
    subprocess.run(call, env=os.environ | {"REGRAD_ISA": "portable"}, check=True)
