"""The program that checks a real GPU, here on the double."""

import os
import runpy
import subprocess
import sys
import time

from support.fake_gpu import environment
from support.paths import PYTHONPATH, ROOT

CHECK = ROOT / "tests/gpu/check"


def finished(arguments, variables, folder):
    env = os.environ | environment(folder) | variables
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([sys.executable, *arguments], env=env, cwd=folder, **options)


def test_each_probe_has_a_verdict_of_its_own(double, tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "first/libcudnn.so.9").write_text("no library")
    result = finished(
        [CHECK, "smoke"], {"REGRAD_CUDA_PATH": f"{tmp_path}/first:{tmp_path}/lib"}, tmp_path
    )
    verdicts = dict(
        line.split()[:2] for line in result.stdout.split("summary")[-1].splitlines()[1:]
    )
    passed = dict.fromkeys(["driver", "nvrtc", "cublas", "graphs", "training"], "passed")
    assert verdicts == passed | {"cudnn": "FAILED", "attention": "FAILED"}
    assert "cannot load libcudnn.so.9" in result.stdout
    assert result.returncode == 1


def test_a_fault_that_sticks_fails_one_test(double, tmp_path):
    (tmp_path / "test_faults.py").write_text("""
from support import fake_gpu, on_a_gpu
def test_faults():
    fake_gpu.Double()["broken"] = 1
    assert on_a_gpu.gpu_works(), "the first fault"
def test_later():
    assert on_a_gpu.gpu_works()
""")
    arguments = ["-m", "pytest", "-q", "--no-summary", "-p", "support.on_a_gpu", "-n", "1"]
    output = finished(arguments, {"PYTHONPATH": PYTHONPATH}, tmp_path).stdout
    assert "AssertionError: the first fault" in output
    assert "1 passed" in output


def test_a_part_that_hangs_is_stopped_at_its_deadline(double):
    code = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes) as process:
        process.stdout.readline()
        verdict = runpy.run_path(str(CHECK))["verdict_of"](process, time.monotonic())
        assert (verdict, process.wait()) == ("STOPPED, out of time", -9)
