"""A session under signals, threads and forks."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import normal, parse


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


def test_threads_share_a_session(classifier):
    session = regrad.InferenceSession(classifier, threads=2)
    feeds = [{"x": normal(1 + i % 7, 4, seed=i)} for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for feed, got in zip(feeds, pool.map(session.run, feeds), strict=True):
            assert_array_equal(got["y"], session.run(feed)["y"])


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


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_works_after_fork():
    model = parse("g (float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, x) }")
    session = regrad.InferenceSession(model, threads=2)
    feed = {"x": normal(256, 256)}
    want = session.run(feed)["y"]
    if (child := os.fork()) == 0:
        same = np.array_equal(session.run(feed)["y"], want)
        del session
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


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
