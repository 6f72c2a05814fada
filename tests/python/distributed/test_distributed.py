"""Training under mpirun. The ranks speak through shared memory, or in namespaces made here."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time

import numpy as np
import onnx
import pytest

import regrad
from support import ranks
from support.graphs import assert_all_close, weights_in
from support.mpirun import LAUNCHER, check, launch, reports


@pytest.fixture(scope="module")
def all_scenarios(tmp_path_factory):
    return functools.cache(
        lambda count: reports(count, tmp_path_factory.mktemp("ranks"), ranks.SCENARIOS)
    )


@pytest.mark.parametrize("name", ranks.SCENARIOS)
@pytest.mark.parametrize("count", [2, 3])
def test_ranks_follow_one_process(all_scenarios, count, name):
    check(all_scenarios(count), name)


@pytest.fixture
def two_namespaces():
    """Their names. A cable named `wire` joins them, as 10.0.0.1 and 10.0.0.2, to nothing else."""
    names = [f"regrad-test-{os.getpid()}-{i}" for i in (1, 2)]

    def ip(line, check=True):
        return subprocess.run(["ip", *line.split()], check=check, capture_output=True, timeout=30)

    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    try:
        try:
            for name in names:
                ip(f"netns add {name}")
            ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        except subprocess.CalledProcessError:
            pytest.skip("this user may not create network namespaces")
        for i, name in enumerate(names, start=1):
            ip(f"-n {name} address add 10.0.0.{i}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        # The kernel reports a carrier up to a second later, and UCX ignores a device without one.
        deadline = time.monotonic() + 30
        while not all(b"state UP" in ip(f"-n {name} link show wire").stdout for name in names):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}", check=False)


def test_ranks_in_two_network_namespaces_speak_tcp(two_namespaces, tmp_path):
    first, second = two_namespaces
    agent = tmp_path / "agent"  # in place of ssh
    agent.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {second} unshare --uts sh -c "hostname second; $*"\n'
    )
    agent.chmod(0o755)
    flags = LAUNCHER.over_the_wire.format(agent=agent)
    names = ["several_buckets", "several_buckets-shard_optimizer", "synchronised_statistics"]
    inside = ["ip", "netns", "exec", first]
    by_rank = reports(2, tmp_path, names, flags=flags, before=inside)
    for name in names:
        check(by_rank, name)
    link = subprocess.check_output(["ip", "-n", first, "-json", "-s", "link", "show", "wire"])
    four_steps = 4 * sum(
        w.nbytes for w in regrad.load(ranks.mlp(hidden=200_003)).weights().values()
    )
    assert json.loads(link)[0]["stats64"]["rx"]["bytes"] > four_steps


@pytest.fixture
def files(tmp_path):
    onnx.save(ranks.mlp(), tmp_path / "model.onnx")
    data = ranks.rows(50)
    np.savez(tmp_path / "data.npz", x=data["x"], target=np.abs(data["target"]) % 3)
    return tmp_path


def script(folder, body, count=2, **environment):
    """Runs `body` on each rank, after a step and a checkpoint."""
    start = """
        import os, signal, sys, time, numpy, regrad
        loss, feed = regrad.CrossEntropy("y"), dict(numpy.load("data.npz"))
        trainer = regrad.TrainingSession("model.onnx", loss, distributed=True)
        trainer.step(feed)
        trainer.save_checkpoint("checkpoint")
    """
    program = textwrap.dedent(start) + textwrap.dedent(body)
    return launch(count, sys.executable, "-c", program, folder=folder, **environment)


@pytest.mark.parametrize(
    ("deed", "message"),
    [
        ("sys.exit(0)", "rank 1 has left the job, while"),
        ("raise ValueError", "rank 1 has left the job with exit status 1"),
        ("os.kill(os.getpid(), signal.SIGKILL)", LAUNCHER.killed),
        ("trainer.evaluate(feed)", "rank 1 is at the opening of data, but rank 0 is at step"),
    ],
)
def test_a_rank_that_drops_out_ends_the_job_and_is_named(files, deed, message):
    body = f"""
        if regrad.rank() == 1: {deed}
        try:
            trainer.step(feed)
        finally:
            trainer.save_checkpoint("checkpoint")
    """
    result = script(files, body, count=3)
    assert result.returncode != 0 and re.search(message, result.stdout + result.stderr), result
    one = regrad.TrainingSession(files / "model.onnx", ranks.CLASSES)
    one.step(dict(np.load(files / "data.npz")))
    kept = regrad.TrainingSession(files / "model.onnx", ranks.CLASSES)
    kept.load_checkpoint(files / "checkpoint")
    assert_all_close(kept.weights(), one.weights(), 1e-4)


def test_a_silent_rank_is_given_up_on(files):
    body = """
        if regrad.rank() == 1: time.sleep(150)
        trainer.step(feed)
    """
    result = script(files, body, REGRAD_MPI_TIMEOUT="3")
    assert result.returncode != 0, result.stderr
    assert "rank 1 has not answered rank 0 for 3 seconds" in result.stderr


def test_an_application_may_own_mpi(files):
    program = f"""
        import ctypes, numpy, regrad
        mpi, level = ctypes.CDLL("{LAUNCHER.library}", ctypes.RTLD_GLOBAL), ctypes.c_int()
        mpi.MPI_Init_thread(None, None, 3, ctypes.byref(level))
        trainer = regrad.TrainingSession("model.onnx", regrad.CrossEntropy("y"), distributed=True)
        try:
            for _ in range(2 - regrad.rank()):
                trainer.step(dict(numpy.load("data.npz")))
        except regrad.Error as error:
            print(error)
        mpi.MPI_Finalize()
    """
    result = launch(2, sys.executable, "-c", textwrap.dedent(program), folder=files)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("rank 1 has left the job")


TRAIN = ["train", "model.onnx", "--data", "data.npz", "--batch-size", "8", "--validation", "0.2"]


def test_the_command_resumes_on_another_number_of_ranks(files, command, command_path):
    alone = command(*TRAIN, "--epochs", 3, "-o", "alone.onnx", "--json")
    flags = ["--checkpoint", "c", "--resume", "--log", "log", "-o", "many.onnx", "--json"]
    for count, more in [(3, ["--epochs", 1, "--shard-optimizer"]), (2, ["--epochs", 3])]:
        many = launch(count, command_path, *TRAIN, *flags, *more, folder=files)
        assert many.returncode == 0, many.stderr
        assert many.stderr.count("the loss is") == many.stderr.count(f"with {count} ranks") == 1
    got, want = (json.loads(result.stdout)["epochs"] for result in (many, alone))
    assert got == [pytest.approx(epoch, rel=1e-4) for epoch in want]
    assert_all_close(weights_in(files / "many.onnx"), weights_in(files / "alone.onnx"), 1e-4)
    assert len((files / "log").read_text().splitlines()) == 3


def test_commands_with_outputs_of_their_own_are_not_joined(files, command_path):
    def sweep(*flags):
        first, second = ([command_path, *TRAIN, *flags, "-o", name] for name in "ab")
        return launch(1, *first, ":", "-n", 1, *second, folder=files)

    result = sweep()
    assert result.returncode != 0 and "rank 1 is to write --output" in result.stderr
    assert not (files / "a").exists()
    assert sweep("--no-distributed").returncode == 0
    assert (files / "a").read_bytes() == (files / "b").read_bytes()


@pytest.mark.parametrize("stale", [[], ["SLURM_STEP_NUM_TASKS=1"], ["SLURM_STEP_NUM_TASKS=5"]])
def test_mpi_counts_the_ranks(tmp_path, stale):
    program = "import regrad; assert regrad.world_size() == 2"
    words = [*LAUNCHER.uncounted.split(), "env", *stale, sys.executable, "-c", program]
    result = launch(2, *words, folder=tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_command_names_a_rank_that_cannot_read_its_data(files, command_path):
    other = [str(word).replace("data.npz", "absent.npz") for word in TRAIN]
    words = [command_path, *TRAIN, "-o", "out", ":", "-n", 1, command_path, *other, "-o", "out"]
    result = launch(1, *words, folder=files)
    assert result.returncode != 0 and not (files / "out").exists()
    assert "rank 1: " in result.stderr and "absent.npz" in result.stderr


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("absent.so", "needs Open MPI or MPICH, but 'absent.so'"),
        ("libm.so.6", "neither Open MPI nor MPICH"),
    ],
)
def test_a_missing_mpi_is_a_clear_error(files, command, monkeypatch, library, message):
    monkeypatch.setenv("REGRAD_MPI_LIBRARY", library)
    command(*TRAIN, "-o", "out")
    assert message in command(*TRAIN, "-o", "out", "--distributed", status=1).stderr


def test_without_a_launcher_there_is_one_rank():
    assert (regrad.rank(), regrad.world_size()) == (0, 1)
    options = {"shard_optimizer": True, "sync_batch_norm": True}
    ranks.follow(*ranks.both(**options), ranks.batches(), split=dict, tolerance=0)


def test_ranks_on_one_host_share_its_cores(files):
    body = """
        import onnx
        from onnx.numpy_helper import from_array
        model = onnx.load("model.onnx")
        for tensor in model.graph.initializer:
            shape = [4000 if size == 40 else size for size in tensor.dims]
            tensor.CopyFrom(from_array(numpy.zeros(shape, "float32"), tensor.name))
        def threads_of(**options):
            before = len(os.listdir("/proc/self/task"))
            wide = regrad.TrainingSession(model, loss, **options)
            wide.run({"x": feed["x"]})
            return len(os.listdir("/proc/self/task")) - before + 1
        assert threads_of(distributed=True) == max(threads_of() // 2, 1)
    """
    result = script(files, body)
    assert result.returncode == 0, result.stderr
