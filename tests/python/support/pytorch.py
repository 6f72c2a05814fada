"""The environment in which tests/full runs PyTorch."""

import subprocess

from support.paths import ROOT


def torch_python():
    """Its interpreter. The environment is made if it is missing."""
    return subprocess.check_output([ROOT / "bench/peers"], text=True).strip()
