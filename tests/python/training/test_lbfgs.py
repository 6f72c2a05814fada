"""L-BFGS against the dense BFGS formula and the Wolfe conditions. tests/full has PyTorch."""

import pickle

import numpy as np
import onnx
import pytest

import regrad
from support.curve_fit import WEIGHTS, curve, curve_trainer
from support.graphs import assert_all_close, normal, parse, weights_in

MODEL, FEED = curve()
WOLFE = {"line_search_fn": "strong_wolfe"}


def at(trainer):
    """The weights, the loss and the gradient, as vectors."""
    loss, gradients = trainer.value_and_gradients(FEED)
    return trainer.flatten(trainer.weights()), loss, trainer.flatten(gradients)


def inverse_hessian(pairs):
    s, y = pairs[-1]
    matrix = np.eye(len(s)) * (s @ y) / (y @ y)
    for s, y in pairs:
        projection = np.eye(len(s)) - np.outer(s, y) / (s @ y)
        matrix = projection @ matrix @ projection.T + np.outer(s, s) / (s @ y)
    return matrix


@pytest.mark.parametrize("max_iter", [1, 4])
def test_it_follows_the_dense_formula(max_iter):
    lr, probe, pairs = 0.3, curve_trainer(regrad.SGD()), []
    x, _, g = at(probe)
    move = -g * min(1, 1 / np.abs(g).sum()) * lr
    for _ in range(12):
        probe.set_weights(x + move)
        x, _, next_g = at(probe)
        if move @ (next_g - g) > 1e-10:
            pairs.append((move, next_g - g))
        g = next_g
        move = -lr * inverse_hessian(pairs[-3:]) @ g
    trainer = curve_trainer(regrad.LBFGS(lr, max_iter, history_size=3))
    for _ in range(12 // max_iter):
        trainer.step(FEED)
    np.testing.assert_allclose(at(trainer)[0], x, atol=1e-9)


@pytest.mark.parametrize("lr", [1e-3, 1, 100])
def test_each_move_meets_the_strong_wolfe_conditions(lr):
    trainer = curve_trainer(regrad.LBFGS(lr, max_iter=1, max_eval=25, **WOLFE))
    for _ in range(10):
        x, loss, g = at(trainer)
        assert trainer.step(FEED)["loss"] == pytest.approx(loss, rel=1e-12)
        next_x, next_loss, next_g = at(trainer)
        assert next_loss <= loss + 1e-4 * g @ (next_x - x)
        assert abs(next_g @ (next_x - x)) <= 0.9 * abs(g @ (next_x - x))


@pytest.mark.parametrize(("dtype", "reached"), [(np.float32, 1e-4), (np.float64, 1e-5)])
def test_fit_takes_all_rows_as_one_batch(dtype, reached):
    trainer, batches = curve_trainer(regrad.LBFGS(**WOLFE), dtype), set()
    feed = curve(dtype)[1]
    trainer.fit(feed, epochs=15, progress=False, callback=lambda now: batches.add(now.batches))
    assert batches == {1}
    assert trainer.evaluate(feed, progress=False)["loss"] < reached


def test_it_finds_the_filter_of_least_squares_and_leaves_frozen_weights():
    text = "g (float[N, 2, 9] x) => (float[N, 3, 7] y) { y = Conv(x, w, b) }"
    x, w, b = normal(20, 2, 9), normal(3, 2, 3), normal(3)
    target = regrad.InferenceSession(parse(text, w=w, b=b)).run({"x": x})["y"]
    model, optimizer = parse(text, w=0.1 + 0 * w, b=b), regrad.LBFGS(**WOLFE)
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), optimizer, train="w")
    trainer.step({"x": x, "target": target})
    assert_all_close(trainer.model().weights(), {"w": w, "b": b}, 1e-3)
    np.testing.assert_array_equal(trainer.model().weights()["b"], b)


def test_a_run_resumes_to_the_same_bits(tmp_path):
    optimizer = regrad.LBFGS(max_iter=4, history_size=5, **WOLFE)
    whole, first, second = (curve_trainer(pickle.loads(pickle.dumps(optimizer))) for _ in range(3))
    history = whole.fit(FEED, epochs=5, progress=False)
    first.fit(FEED, epochs=2, progress=False, checkpoint=tmp_path / "run")
    assert history == second.fit(FEED, 5, progress=False, checkpoint=tmp_path / "run", resume=True)
    assert_all_close(second.weights(), whole.weights(), 0)
    with pytest.raises(regrad.Error, match="lbfgs:"):
        curve_trainer(regrad.SGD()).load_checkpoint(tmp_path / "run")


def barrier(**settings):
    """w - log(w) is least at 1, and not finite below 0."""
    text = "g (double x) => (double y) { l = Log(w) \n d = Sub(w, l) \n y = Mul(d, x) }"
    model = parse(text, w=np.array([3.0]))
    return regrad.TrainingSession(model, "y", regrad.LBFGS(10, **settings), train="w")


def test_a_line_search_backs_away_from_nan():
    trainer = barrier(**WOLFE)
    for _ in range(3):
        trainer.step({"x": np.array(1.0)})
    assert trainer.weights()["w"] == pytest.approx(1, abs=1e-4)


def test_a_step_that_diverges_changes_nothing():
    trainer, fresh, feed = barrier(), barrier(), {"x": np.array(1.0)}
    with pytest.raises(regrad.Error, match=r"not finite.*strong_wolfe"):
        trainer.step(feed)
    with pytest.raises(regrad.Error, match="the loss is not finite"):
        trainer.step({"x": np.array(np.nan)})
    for each in (trainer, fresh):
        each.lr = 0.1
        each.step(feed)
    assert trainer.weights()["w"] == fresh.weights()["w"] != 3


@pytest.mark.parametrize(
    "options",
    [
        {"accumulate": 2},
        {"clip_norm": 1},
        {"precision": "bfloat16"},
        {"optimizer_precision": "int8"},
        {"average": regrad.Average()},
        {"distributed": True},
        {"groups": [regrad.WeightGroup("w", lr_scale=2)]},
    ],
)
def test_options_that_cannot_go_with_it(options):
    with pytest.raises(regrad.Error, match=f"LBFGS cannot go with .*{next(iter(options))}"):
        curve_trainer(regrad.LBFGS(), **options)


@pytest.mark.parametrize(
    "settings",
    [{"max_iter": 0}, {"max_eval": 0}, {"history_size": 0}, {"line_search_fn": "armijo"}],
)
def test_settings_that_make_no_sense(settings):
    with pytest.raises(regrad.Error, match=f"{next(iter(settings))} must be"):
        curve_trainer(regrad.LBFGS(**settings))


def test_it_takes_neither_a_group_nor_given_gradients():
    with pytest.raises(regrad.Error, match="LBFGS cannot go with groups"):
        curve_trainer(regrad.SGD(), groups=[regrad.WeightGroup("w", optimizer=regrad.LBFGS())])
    with pytest.raises(regrad.Error, match="cannot take given gradients"):
        curve_trainer(regrad.LBFGS()).apply_gradients(WEIGHTS)


@pytest.mark.parametrize(("flags", "settings"), [([], WOLFE), (["--line-search", "none"], {})])
def test_the_command_trains_as_python_does(command, tmp_path, flags, settings):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.savez(tmp_path / "d.npz", **FEED)
    call = ["train", "m.onnx", "--data", "d.npz", "--loss", "mse", "--lr", 0.3, "-o", "out.onnx"]
    command(*call, "--optimizer", "lbfgs", *flags)
    trainer = curve_trainer(regrad.LBFGS(0.3, **settings))
    trainer.fit(FEED, progress=False)
    assert_all_close(weights_in(tmp_path / "out.onnx"), trainer.weights(), 1e-9)
    assert "needs --optimizer lbfgs" in command(*call, "--line-search", "none", status=2).stderr
