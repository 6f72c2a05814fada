"""The GPU's tests on the whole op table, and every kernel of the workloads through NVRTC."""

import os
import subprocess
import sys

from test_workloads import folder, trainer_in  # noqa: F401

from support.fake_gpu import double, gpu, written_kernels  # noqa: F401
from support.nvrtc import assert_compiles, needs_toolkit
from support.paths import TESTS


def test_the_whole_op_table():
    files = [TESTS / f"test_cuda_{part}.py" for part in ("kernels", "toolkit", "distributed")]
    env = os.environ | {"REGRAD_TEST_SWEEP": "1"}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files], env=env, check=True)


@needs_toolkit
def test_the_kernels_of_a_workload_compile(double, folder):  # noqa: F811
    double["dry"], double["memory"] = 1, 2**32
    known = set(written_kernels())
    for precision in ("float32", "bfloat16"):
        trainer, feed, _ = trainer_in(folder, device="cuda", precision=precision)
        trainer.step(feed)
        trainer.step(feed)
        # Two graphs in all, so no op ran on the host.
        assert double.counts(lambda: trainer.step(feed), "graph launches", "launches") == [2, 0]  # noqa: B023
    for architecture in ("sm_80", "sm_90"):
        assert_compiles(sorted(set(written_kernels()) - known), architecture)
