"""`fit` takes PyTorch's DataLoaders."""

import os
import subprocess
from pathlib import Path

import nanobind
import pytest

from support.paths import ROOT
from support.pytorch import torch_python

HERE = Path(__file__).resolve().parent


@pytest.fixture(scope="module")
def run_beside_pytorch():
    """PyTorch's Python is of another version, so the package is built once more, for it."""
    python = torch_python()
    build = ROOT / "build/peers"
    settings = [f"-DPython_EXECUTABLE={python}", f"-Dnanobind_DIR={nanobind.cmake_dir()}"]
    subprocess.run(["cmake", "--preset", "release", "-B", build, *settings], cwd=ROOT, check=True)
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run(["cmake", "--build", build, "-j", jobs, "-t", "regrad_python"], check=True)

    def run(case, launcher=()):
        command = [*launcher, python, "-B", HERE / "torch_loaders.py", case]
        environment = os.environ | {"PYTHONPATH": str(build / "python"), "OMP_NUM_THREADS": "1"}
        subprocess.run(command, env=environment, check=True, timeout=300)

    return run


@pytest.mark.parametrize("case", ["shuffled", "workers", "no_length", "dicts"])
def test_fit_follows_pytorch(run_beside_pytorch, case):
    run_beside_pytorch(case)


def test_two_ranks_take_a_distributed_sampler(run_beside_pytorch):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", "--mca", "pml", "ob1"]
    mpirun += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    run_beside_pytorch("ranks", mpirun)
