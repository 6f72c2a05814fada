"""All tests of distributed training, under the launchers that have MPICH's binary interface."""

import os
import platform
import sys

import pytest

from support.installed import run
from support.mpi_headers import compare_with_header
from support.paths import ROOT, TESTS


def run_distributed_tests(**variables):
    tests = TESTS / "distributed/test_distributed.py"
    run(ROOT, sys.executable, "-m", "pytest", "-q", tests, **variables)


def test_mpich():
    run_distributed_tests(REGRAD_TEST_MPI="mpich")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Intel MPI is for x86-64 alone")
def test_intel_mpi(tmp_path):
    run(tmp_path, sys.executable, "-m", "venv", "intel")
    run(tmp_path, "intel/bin/pip", "install", "impi-rt>=2021,<2022", "impi-devel>=2021,<2022")
    prefix = tmp_path / "intel"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    compare_with_header(tmp_path, "MpichAbi", *flags)
    path = f"{prefix}/bin:{os.environ['PATH']}"
    run_distributed_tests(REGRAD_TEST_MPI="intel", PATH=path, LD_LIBRARY_PATH=prefix / "lib")
