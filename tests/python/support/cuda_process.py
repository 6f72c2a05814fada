"""Running code in a process that has yet to load the libraries of CUDA."""

import os
import subprocess
import sys

from support.paths import TESTS

TANH = "g (float[N] x) => (float[N] y) { y = Tanh(x) }"
PRELUDE = f"""
import os, numpy as np, regrad
from support import fake_gpu, graphs
double = fake_gpu.Double()
def run(device="cuda", text={TANH!r}, x=np.ones(3, np.float32)):
    try:
        return regrad.InferenceSession(graphs.parse(text), device=device).run({{"x": x}})["y"]
    except regrad.Error as error:
        return error
"""


def printed(code, variables):
    """What a fresh process prints, since the libraries are loaded once."""
    path = os.pathsep.join([str(TESTS), *sys.path])
    env = os.environ | {"PYTHONPATH": path} | variables
    return subprocess.check_output([sys.executable, "-c", PRELUDE + code], env=env, text=True)
