"""What Python adds to training: results by key, sums of losses, callables, progress and Ctrl-C."""

import gc
import io
import os
import signal
import sys
import threading
import weakref

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import MATRIX, initial_weights


def cross_entropy(logits, labels):
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels])


@pytest.fixture
def trainer(classifier):
    return regrad.TrainingSession(classifier, regrad.CrossEntropy("y"), regrad.SGD(lr=0.5))


def test_a_step_is_gradient_descent(classifier, labelled_rows):
    trainer = regrad.TrainingSession(
        classifier, regrad.CrossEntropy("y"), regrad.SGD(0.5), anchors=["h", regrad.Grad("y")]
    )
    (x, labels), (w, b) = labelled_rows.values(), initial_weights(classifier).values()
    odds = np.exp(x @ w + b)
    dy = (odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[labels]) / len(x)

    assert_allclose(trainer.gradients(labelled_rows)["w"], x.T @ dy, atol=1e-6)
    results = trainer.step(labelled_rows)
    assert list(results) == ["loss", "h", regrad.Grad("y")]
    assert float(results["loss"]) == pytest.approx(cross_entropy(x @ w + b, labels), rel=1e-5)
    assert_allclose(results[regrad.Grad("y")], dy, atol=1e-7)
    assert_allclose(trainer.weights()["w"], w - 0.5 * x.T @ dy, atol=1e-6)


def test_losses_add_and_scale(classifier, labelled_rows):
    terms = [regrad.MSE("h", target="t") * 2, np.float32(0.5) * regrad.CrossEntropy("y")]
    trainer = regrad.TrainingSession(classifier, "y" + sum(terms))
    (x, labels), (w, b) = labelled_rows.values(), initial_weights(classifier).values()
    h, t = x @ w, x[:, 1:]
    want = np.mean(h + b) + 2 * np.mean((h - t) ** 2) + 0.5 * cross_entropy(h + b, labels)
    assert trainer.step(labelled_rows | {"t": t})["loss"] == pytest.approx(want, rel=1e-5)


def test_set_weights_run_and_save(trainer, tmp_path):
    weights = {"w": MATRIX.T, "b": np.zeros(3, np.float32)}
    trainer.set_weights(weights)
    trainer.save(tmp_path / "tuned.onnx")
    assert_array_equal(trainer.run({"x": MATRIX})["y"], MATRIX @ MATRIX.T)
    assert_array_equal(initial_weights(onnx.load(tmp_path / "tuned.onnx"))["w"], MATRIX.T)
    assert_array_equal(trainer.model().weights()["w"], MATRIX.T)


def test_lr_is_a_number_or_a_schedule(trainer, labelled_rows):
    assert trainer.lr == 0.5
    trainer.lr = lambda step: 1 / (step + 2)
    gc.collect()
    trainer.step(labelled_rows)
    assert trainer.lr == pytest.approx(1 / 3)

    trainer.lr, before = 0, trainer.weights()
    trainer.step(labelled_rows)
    assert_array_equal(trainer.weights()["w"], before["w"])


def test_what_a_schedule_raises_reaches_the_caller(trainer, labelled_rows):
    trainer.lr = lambda step: [0.1][step]
    trainer.step(labelled_rows)
    before = trainer.weights()
    with pytest.raises(IndexError):
        trainer.step(labelled_rows)
    assert_array_equal(trainer.weights()["w"], before["w"])


def test_a_schedule_that_holds_its_trainer_is_collected(classifier):
    trainer = regrad.TrainingSession(classifier, "y")
    trainer.lr = lambda step, held=trainer: 0.1
    alive = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert alive() is None


def test_fit_on_a_file(trainer, labelled_rows, tmp_path, capsys):
    np.savez(tmp_path / "rows.npz", **labelled_rows)
    history = trainer.fit(tmp_path / "rows.npz", epochs=5, validation=labelled_rows)
    assert history[-1]["loss"] < history[0]["loss"]
    accuracy = np.mean(trainer.run(labelled_rows)["y"].argmax(axis=1) == labelled_rows["target"])
    assert history[-1]["val_accuracy"] == pytest.approx(accuracy)
    assert trainer.evaluate(str(tmp_path / "rows.npz"))["accuracy"] == pytest.approx(accuracy)

    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n"), printed.err.count("\r")) == ("", 5, 0)
    trainer.fit(labelled_rows, progress=False)
    assert capsys.readouterr().err == ""


def test_the_bar_is_live_on_a_terminal(trainer, labelled_rows, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    trainer.fit(labelled_rows, epochs=2)
    assert sys.stderr.getvalue().count("\r") > sys.stderr.getvalue().count("\n") == 2


def test_a_callback_sees_the_trainer_and_ends_fit(trainer, labelled_rows):
    seen = []

    def callback(progress):
        seen.append((progress, trainer.lr))
        return None if progress.batch < 3 else False

    trainer.fit(labelled_rows, epochs=9, batch_size=10, callback=callback)
    assert [(progress.rows, lr) for progress, lr in seen] == [(10, 0.5), (20, 0.5), (30, 0.5)]


def test_fit_lets_other_threads_run_and_ctrl_c_stops_it(trainer, labelled_rows):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            trainer.fit(labelled_rows, epochs=10**9, progress=False)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert np.isfinite(trainer.step(labelled_rows)["loss"])


def test_threads_share_a_trainer_with_a_schedule(trainer, labelled_rows):
    trainer.lr = lambda step: 1e-6 * step

    def work():
        for _ in range(200):
            trainer.step(labelled_rows)
            trainer.report()

    threads = [threading.Thread(target=work, daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()
    assert trainer.lr == pytest.approx(600e-6)
