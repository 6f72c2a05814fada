"""CasADi differentiates the saved files as it does the same formula, and IPOPT solves with them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import regrad
from support.graphs import normal, parse

SCRIPT = """
import casadi as ca, numpy as np
w, f = np.load("w.npy"), ca.GraphBuilder("f.onnx").create("f")
z = ca.MX.sym("z", 8)
x, u = z[:6].reshape((2, 3)), z[6:]
y = ca.sin(x @ w) * ca.repmat(u.T, 2, 1)

def results(y, total):
    cost = ca.sumsqr(y - 0.3) + ca.sumsqr(z - 0.5)
    derivatives = ca.Function("d", [z], [y, ca.jacobian(y, z), ca.hessian(cost + total**2, z)[0]])
    solver = ca.nlpsol("s", "ipopt", {"x": z, "f": cost, "g": total}, {"ipopt.print_level": 0})
    best = solver(x0=0.1, lbg=1, ubg=1)["x"]
    assert solver.stats()["success"]
    return [*derivatives(np.arange(8) / 5), best]

for ours, theirs in zip(results(*f(x, u)), results(y, ca.sum(y)), strict=True):
    np.testing.assert_allclose(ours.full(), theirs.full(), atol=1e-8)
"""


def test_casadi_finds_the_derivatives(tmp_path):
    text = """g (double[2, 3] x, double[2] u) => (double[2, 2] y, double total) {
        h = MatMul(x, w) \n s = Sin(h) \n y = Mul(s, u) \n total = ReduceSum <keepdims = 0> (y) }"""
    w = normal(3, 2).astype(float)
    np.save(tmp_path / "w.npy", w)
    regrad.save_for_casadi(parse(text, w=w), tmp_path / "f.onnx")
    install = ["install", "-q", "--no-deps", "--target", tmp_path / "packages", "casadi>=3.8.2"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    more = {"PYTHONPATH": str(tmp_path / "packages"), "CASADI_ONNXRUNTIME_LIB": str(runtime)}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=os.environ | more, check=True)
