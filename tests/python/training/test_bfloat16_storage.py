"""What waits for the backward pass or the update is held in 16 bits."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import normal

NAME = "HoldInBfloat16"
ROWS, WIDTH, DEPTH = 2048, 128, 16
FEED = {"x": normal(ROWS, WIDTH), "target": normal(ROWS, WIDTH, seed=1)}


def rounded(array):
    return np.float32(array).astype(ml_dtypes.bfloat16).astype(np.float64)


def stack(layer, depth=DEPTH):
    b = regrad.Builder()
    h = b.input("x", "float32", ["N", WIDTH])
    for i in range(depth):
        h = layer(b, h, b.weight(f"w{i}", normal(WIDTH, WIDTH, seed=i) / np.float32(WIDTH**0.5)))
    b.output("y", h)
    return b.build()


def relu(b, h, w):
    return b.op.Relu(h @ w)


def tanh(b, h, w):
    return b.op.Tanh(h @ w)


def session(model, holds=True, **options):
    options.setdefault("precision", "bfloat16")
    patterns = regrad.Patterns(disable=[] if holds else [NAME])
    return regrad.TrainingSession(model, regrad.MSE("y"), patterns=patterns, **options)


@pytest.mark.parametrize("layer", [relu, tanh])
def test_the_arena_shrinks(layer):
    narrow, wide = session(stack(layer, 48)), session(stack(layer, 48), precision="float32")
    narrow.step(FEED), wide.step(FEED)
    assert narrow.report().patterns[NAME] >= 46
    assert narrow.report().arena_bytes < 2 / 3 * wide.report().arena_bytes


def test_a_tensor_that_products_round_anyway_loses_nothing():
    held, plain = (session(stack(relu), holds) for holds in (True, False))
    got, want = held.gradients(FEED), plain.gradients(FEED)
    assert NAME in held.report().patterns and NAME not in plain.report().patterns
    for name, gradient in want.items():
        assert_allclose(got[name], gradient, rtol=0, atol=1e-5 * np.abs(gradient).max())


def test_the_forward_pass_reads_the_rounded_result_too():
    model, anchors = stack(tanh), ["y"]
    h = FEED["x"]
    for i in range(DEPTH):
        h = np.tanh(rounded(rounded(h) @ rounded(model.weights()[f"w{i}"])))
    errors = [
        np.median(np.abs(session(model, holds, anchors=anchors).step(FEED)["y"] - h))
        for holds in (True, False)
    ]
    assert errors[0] < errors[1] / 2


def test_gradients_stay_near_those_of_wide_storage():
    held, plain = (session(stack(tanh), holds) for holds in (True, False))
    got, want = held.gradients(FEED), plain.gradients(FEED)
    assert NAME in held.report().patterns
    for name, gradient in want.items():
        assert np.linalg.norm(got[name] - gradient) < 0.03 * np.linalg.norm(gradient)


def test_a_gradient_finds_the_maximum_that_the_forward_pass_took():
    def layer(b, h, w):
        z = h @ w
        return b.op.Tanh(z - b.op.ReduceMax(z, [1]) + 2)

    trainer = session(stack(layer))
    gradients = trainer.gradients(FEED)
    assert NAME in trainer.report().patterns
    # Adding one number to a whole row of z changes nothing.
    for gradient in gradients.values():
        assert np.abs(gradient.sum(1)).max() < 0.01 * np.abs(gradient).sum(1).max()


def test_threads_and_a_memory_limit_change_no_bit():
    model = stack(tanh)
    first = session(model, threads=1)
    first.step(FEED)
    for options in ({"threads": 3}, {"memory_limit": first.report().arena_bytes - 2**20}):
        other = session(model, **options)
        other.step(FEED)
        for name, weight in first.weights().items():
            assert_array_equal(other.weights()[name], weight)


def test_a_held_gradient_that_overflows_changes_no_weight():
    b = regrad.Builder()
    h = b.input("x", "float32", [1, 1501]) @ b.weight("w", np.zeros((1501, 1501), np.float32))
    b.output("loss", b.op.ReduceSum(h * b.input("scale", "float32", [1, 1501])))
    trainer = regrad.TrainingSession(b.build(), "loss", precision="bfloat16")
    ones = np.ones((1, 1501), np.float32)
    trainer.step({"x": ones, "scale": 0 * ones})
    assert NAME in trainer.report().patterns
    for place in (0, 1500):
        large = ones.copy()
        large[0, place] = 1e30
        with pytest.raises(regrad.Error, match="'w'"):
            trainer.step({"x": large, "scale": large})
    assert not trainer.weights()["w"].any()


def test_a_small_step_is_left_alone():
    trainer = session(stack(tanh))
    trainer.step({name: rows[:64] for name, rows in FEED.items()})
    assert NAME not in trainer.report().patterns
