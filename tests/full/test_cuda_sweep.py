"""The GPU's tests on the whole op table."""

import os
import subprocess
import sys

from support.paths import TESTS


def test_the_whole_op_table():
    files = [TESTS / f"cuda/test_cuda_{part}.py" for part in ("kernels", "toolkit", "distributed")]
    env = os.environ | {"REGRAD_TEST_SWEEP": "1"}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files], env=env, check=True)
