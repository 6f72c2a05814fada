"""Kills, full disks and long runs. `scripts/soak kills` runs more of each."""

import ctypes
import gc
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import regrad
from support.graphs import normal, parse

KILLS, STEPS, SESSIONS = (200, 100_000, 1000) if "REGRAD_SOAK" in os.environ else (8, 10_000, 100)
DATA = {"x": normal(50, 6), "target": np.arange(50) % 3}
MODEL = parse(
    """g (float[N, 6] x) => (float[N, 3] y) {
      h = MatMul(x, a) n = BatchNormalization(h, scale, shift, mean, var)
      r = Relu(n) d = Dropout(r) y = MatMul(d, b) }""",
    a=normal(6, 16),
    b=normal(16, 3),
    **{name: 1 + normal(16, seed=len(name)) ** 2 for name in ("scale", "shift", "mean", "var")},
)


def make_trainer(threads=1, **options):
    loss, optimizer = regrad.CrossEntropy("y"), regrad.AdamW(regrad.Cosine(0.01, 100))
    return regrad.TrainingSession(
        MODEL, loss, optimizer, batch_norm="train", threads=threads, **options
    )


def train(checkpoint, callback=None):
    trainer = make_trainer(accumulate=2)
    history = trainer.fit(
        DATA, 4, 8, validation=DATA, checkpoint=checkpoint, checkpoint_every=1, resume=True,
        callback=callback, progress=False,
    )  # fmt: skip
    return history, checkpoint.read_bytes()


@pytest.mark.filterwarnings("ignore:there is no run to resume")
def test_a_killed_run_resumes_to_the_same_bits(tmp_path):
    start = time.monotonic()
    whole = train(tmp_path / "whole")
    seconds = time.monotonic() - start
    random, kills = np.random.default_rng(0), 0
    while kills < KILLS:
        (folder := tmp_path / "killed").mkdir()
        # The moment is a random time after a random step, whatever the speed of the machine.
        step, delay = random.integers(1, 28), random.uniform(1e-6, seconds / 14)
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends it as SIGKILL does

                def arm(progress, step=step, delay=delay):
                    if progress.steps == step and progress.metrics is None:
                        signal.setitimer(signal.ITIMER_REAL, delay)

                train(folder / "checkpoint", arm)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGALRM)
        kills += status != 0
        assert train(folder / "checkpoint") == whole
        shutil.rmtree(folder)


@pytest.mark.parametrize("method", ["save", "save_checkpoint"])
def test_a_full_disk_leaves_the_earlier_file_whole(method, tmp_path):
    trainer, path = make_trainer(), tmp_path / "file"
    getattr(trainer, method)(path)
    before = path.read_bytes()
    trainer.step(DATA)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(regrad.Error, match=r"cannot write .*file"):
            getattr(trainer, method)(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def holdings():
    """The bytes that malloc has handed out, which unlike resident memory shows a small leak."""

    class Info(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    mapped, in_use = (mallinfo().fields[i] for i in (4, 7))
    return mapped + in_use, len(list(Path("/proc/self/fd").iterdir()))


def assert_flat(action, times):
    for _ in range(times // 10):
        action()
    memory, files = holdings()
    for _ in range(times):
        action()
    after = holdings()
    print(f"{after[0] - memory} bytes more after {times} times")
    assert after[0] - memory < 64_000
    assert after[1] == files


def test_steps_leave_memory_flat():
    trainer = make_trainer()
    assert_flat(lambda: trainer.step(DATA), STEPS)


def test_sessions_leave_memory_flat():
    def use():
        trainer = make_trainer(threads=2)
        trainer.step(DATA)
        regrad.InferenceSession(trainer.model(), threads=2).run({"x": DATA["x"]})

    assert_flat(use, SESSIONS)
