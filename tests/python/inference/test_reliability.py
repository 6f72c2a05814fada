"""The promises of docs/reliability.md that no other file tests."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, floats, normal, parse
from support.paths import FIXTURES, ROOT, TESTS


@pytest.mark.parametrize(
    ("nodes", "x", "message"),
    [
        ("h = Mul(x, w) l = Log(h) y = Tanh(l)", [-1, 1], "NaN arose in Log node .*'l'"),
        ("h = Mul(x, w) e = Exp(h) y = Sub(e, e)", [99, 1], "infinity arose in Exp node .*'e'"),
        ("h = Mul(x, w) y = Tanh(h)", [np.nan, 1], "input 'x' holds NaN, and Mul node .*'h'"),
        ("h = Mul(x, w) r = Sqrt(h) y = Sin(r)", [0, 1], "in the gradient of Sqrt node .*'r'"),
        # The mask's infinity comes earlier, and does no harm.
        ("m = Add(w, mask) p = Softmax(m) d = Sub(p, x) y = Sqrt(d)", [2, 2], "in Sqrt node .*'y'"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_the_node_that_first_gave_no_finite_value_is_named(nodes, x, message, device):
    graph = f"g (float[N] x) => (float[N] y) {{ {nodes} }}"
    model = parse(graph, w=floats(1, 2), mask=floats(0, -np.inf))
    trainer = regrad.TrainingSession(model, "y", train=["w"], device=device, threads=1)
    with pytest.raises(regrad.Error, match=f"nothing was changed.*{message}"):
        trainer.step({"x": floats(*x)})
    assert_all_close(trainer.weights(), {"w": floats(1, 2)}, 0)


class Alarm(Exception):
    pass


@contextlib.contextmanager
def alarm(handle=lambda: None):
    """Runs `handle` in a signal handler soon, and then raises as Ctrl-C does."""

    def handler(*_):
        handle()
        raise Alarm

    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


# Counts x down to 0, which a negative x never reaches. A trip reads so many numbers that
# this is not foreseen, and the loop runs on.
COUNTDOWN = parse(
    """g (float x) => (float y) {
      y = Loop("", yes, x) <body = b (int64 i, bool c, float s) => (bool more, float t) {
        all = Sub(s, ones) t = ReduceMax<keepdims=0>(all)
        done = Equal(t, zero) more = Not(done) }> }""",
    yes=True,
    ones=np.ones(2000, np.float32),
    zero=np.float32(0),
)
ENDLESS, SHORT = {"x": np.float32(-1)}, {"x": np.float32(3)}


def test_an_endless_loop_can_be_interrupted():
    session, start = regrad.InferenceSession(COUNTDOWN), time.process_time()
    with pytest.raises(Alarm), alarm():
        session.run(ENDLESS)
    assert time.process_time() - start < 2
    assert session.run(SHORT)["y"] == 0


def test_a_signal_handler_that_calls_the_busy_session_gets_an_error():
    session = regrad.InferenceSession(COUNTDOWN)
    with pytest.raises(regrad.Error, match="its own calls"), alarm(lambda: session.run(SHORT)):
        session.run(ENDLESS)


def test_evaluate_can_be_interrupted():
    graph = "g (float[N, 1] x) => (float[N, 1] y) { h = Mul(x, w) y = ReduceMean<axes=[1]>(h) }"
    trainer = regrad.TrainingSession(parse(graph, w=normal(10**6)), "y", threads=1)
    start = time.process_time()
    with pytest.raises(Alarm), alarm():
        trainer.evaluate({"x": normal(10**6, 1)}, batch_size=1)
    assert time.process_time() - start < 2


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core takes one run at a time")
def test_a_run_does_not_wait_for_that_of_another_thread():
    session, results = regrad.InferenceSession(COUNTDOWN, threads=1), []

    def run_beside():
        thread = threading.Thread(target=lambda: results.append(session.run(SHORT)["y"]))
        thread.start()
        thread.join(20)
        assert results == [0]

    with pytest.raises(Alarm), alarm(run_beside):
        session.run(ENDLESS)


def in_child(check):
    """Whether `check` holds in a child process, which a new thread forks."""
    statuses = []

    def fork():
        if (child := os.fork()) == 0:
            try:
                signal.alarm(20)
                os._exit(0 if check() else 1)
            finally:
                os._exit(1)
        statuses.append(os.waitpid(child, 0)[1])

    thread = threading.Thread(target=fork)
    thread.start()
    thread.join()
    return statuses == [0]


def test_a_session_works_after_a_fork_in_the_middle_of_a_run():
    session = regrad.InferenceSession(COUNTDOWN)

    def fork():
        assert in_child(lambda: session.run(SHORT)["y"] == 0)

    with pytest.raises(Alarm), alarm(fork):
        session.run(ENDLESS)


def test_any_damaged_byte_of_a_checkpoint_is_refused_or_harmless(
    classifier, labelled_rows, tmp_path
):
    trainer = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"), regrad.Adam())
    trainer.step(labelled_rows)
    good, bad, after = (tmp_path / name for name in ("good", "bad", "after"))
    trainer.save_checkpoint(good)
    whole, accepted = good.read_bytes(), []
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1
        bad.write_bytes(damaged)
        with contextlib.suppress(regrad.Error):
            trainer.load_checkpoint(bad)
            accepted.append(position)
    name = whole.index(b"crc32")
    assert accepted == list(range(name, name + 5))
    trainer.save_checkpoint(after)
    assert after.read_bytes() == whole


def two_layers(activation="Tanh", seed=0):
    graph = f"""g (float[N, 6] x) => (float[N, 3] y) {{
      h = MatMul(x, a) t = {activation}(h) y = MatMul(t, b) }}"""
    return parse(graph, a=normal(6, 4, seed=seed), b=normal(4, 3, seed=seed))


def test_a_checkpoint_that_release_0_1_wrote_opens():
    """The fixture is from three of these steps. Never write it anew: add another."""
    feed = {"x": normal(2, 6)}
    straight, resumed = (regrad.TrainingSession(two_layers(), "y", regrad.Adam(0.1)) for _ in "ab")
    straight.steps([feed] * 5)
    resumed.load_checkpoint(FIXTURES / "checkpoint_v1.safetensors")
    resumed.steps([feed] * 2)
    assert_all_close(resumed.weights(), straight.weights())


def test_a_run_and_an_adapter_that_release_0_1_wrote_open():
    """The fixtures are from the first four steps of this run. Never write them anew."""

    def start(model=None):
        lora = regrad.LoRA(2, targets=["b"])
        return regrad.TrainingSession(model or two_layers(), "y", regrad.Adam(0.1), lora=lora)

    def fit(trainer, **options):
        return trainer.fit({"x": normal(6, 6)}, 3, 2, progress=False, **options)

    straight, adapted, resumed = start(), start(), start()
    fit(straight, callback=lambda progress: progress.steps < 4)
    adapted.load_adapter(FIXTURES / "adapter_v1.safetensors")
    assert_all_close(adapted.weights(), straight.weights())
    resumed.load_checkpoint(FIXTURES / "run_v1.safetensors")
    assert fit(resumed, resume=True) == [pytest.approx(epoch, 1e-4) for epoch in fit(straight)]
    assert_all_close(resumed.weights(), straight.weights())
    for other in (two_layers("Relu"), two_layers(seed=1)):
        with pytest.raises(regrad.Error, match="another model"):
            start(other).load_checkpoint(FIXTURES / "run_v1.safetensors")


@pytest.mark.parametrize("cap", ["avx2", "portable"])
def test_graphs_are_right_with_a_lesser_instruction_set(cap):
    call = [sys.executable, "-B", "-m", "support.random_graphs", "25", "--first", "1000"]
    subprocess.run(call, cwd=TESTS, env=os.environ | {"REGRAD_ISA": cap}, check=True)


def test_the_cap_changes_the_kernels_and_a_wrong_one_is_named(command_path, tmp_path):
    graph = "g () => (float[40] y) { h = RandomUniform<shape=[40, 99]>() y = MatMul(h, w) }"
    (tmp_path / "m.onnx").write_bytes(parse(graph, w=normal(99)).SerializeToString())

    def run(cap):
        call = [command_path, "run", tmp_path / "m.onnx", "--json"]
        return subprocess.run(call, env=os.environ | {"REGRAD_ISA": cap}, capture_output=True)

    assert b"must be avx512, avx2, neon or portable" in run("sse9").stderr
    if re.search(r"\b(avx2|asimd)\b", Path("/proc/cpuinfo").read_text()):
        assert b"" != run("portable").stdout != run("").stdout  # it does not fuse multiply and add


CAPPED_PRODUCTS = """
import sys, numpy as np, regrad
floats, codes = sys.argv[1:]
feed = {"x": np.random.default_rng(0).standard_normal((40, 99), np.float32)}
def product():
    return regrad.InferenceSession(floats).run(feed)["y"].tobytes()
first = product()
regrad.TrainingSession(floats, "y", precision="bfloat16").step(feed)
assert product() == first, "after a training step"
regrad.InferenceSession(codes).run({"x": np.ones((8, 64), np.uint8)})
assert product() == first, "after a product of bytes"
"""


def test_the_cap_holds_after_kernels_that_ask_for_avx512(tmp_path):
    floats = "g (float[40, 99] x) => (float[40] y) { y = MatMul(x, w) }"
    codes = "g (uint8[8, 64] x) => (int32[8, 64] y) { y = MatMulInteger(x, w) }"
    models = {
        tmp_path / "floats.onnx": parse(floats, w=normal(99)),
        tmp_path / "codes.onnx": parse(codes, w=np.ones((64, 64), np.int8)),
    }
    for path, model in models.items():
        path.write_bytes(model.SerializeToString())
    call = [sys.executable, "-c", CAPPED_PRODUCTS, *models]
    subprocess.run(call, env=os.environ | {"REGRAD_ISA": "portable"}, check=True)


def test_system_headers_stay_in_one_folder():
    system = re.compile(r"#include <(sys/|linux/|(unistd|fcntl|dlfcn|pthread|sched|fnmatch)\.h)")
    source = ROOT / "src"
    users = {path.parent for path in source.rglob("*.[ch]pp") if system.search(path.read_text())}
    assert users == {source / "base/posix"}
