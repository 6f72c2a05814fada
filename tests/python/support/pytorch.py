"""The environment in which tests/full runs PyTorch."""

import functools
import os
import subprocess

import nanobind

from support.paths import ROOT


def torch_python():
    """Its interpreter. The environment is made if it is missing."""
    return subprocess.check_output([ROOT / "bench/peers"], text=True).strip()


@functools.cache
def package_for(python):
    """PyTorch's Python is of another version, so the package is built once more, for it."""
    build = ROOT / "build/peers"
    settings = [f"-DPython_EXECUTABLE={python}", f"-Dnanobind_DIR={nanobind.cmake_dir()}"]
    subprocess.run(["cmake", "--preset", "release", "-B", build, *settings], cwd=ROOT, check=True)
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run(["cmake", "--build", build, "-j", jobs, "-t", "regrad_python"], check=True)
    return build / "python"


def run_beside_pytorch(script, *arguments, launcher=()):
    """Runs a script of tests/full, which can import both PyTorch and Regrad."""
    python = torch_python()
    command = [*launcher, python, "-B", ROOT / "tests/full" / script, *arguments]
    environment = os.environ | {"PYTHONPATH": str(package_for(python)), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=environment, check=True, timeout=300)
