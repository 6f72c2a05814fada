"""`fit` takes PyTorch's DataLoaders."""

import pytest

from support.pytorch import run_beside_pytorch


@pytest.mark.parametrize("case", ["shuffled", "workers", "no_length", "dicts"])
def test_fit_follows_pytorch(case):
    run_beside_pytorch("torch_loaders.py", case)


def test_two_ranks_take_a_distributed_sampler():
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", "--mca", "pml", "ob1"]
    mpirun += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    run_beside_pytorch("torch_loaders.py", "ranks", launcher=mpirun)
