"""A model may call its tensors anything, also what Regrad calls its own."""

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, floats, normal

OURS = ["state:key", "state:lr", "state:finite", "state:steps", "weight:w", "exp_avg:w", "stage:0"]
OURS += ["sample:x", "input:x", "user:y", "item:0:x", "state:tally", "Grad(nothing)"]


def trained(x, w, h):
    """All that a session gives for a model whose input, weight and inner tensor have these names.
    It declares a batch of 1."""
    b = regrad.Builder()
    inner = b.input(x, "float32", [1, 3]) * b.weight(w, floats(1, 2, 3))
    b.output(h, inner)
    b.output("y", b.op.Tanh(inner))
    trainer = regrad.TrainingSession(b.build(), regrad.MSE("y"), anchors=[h, regrad.Grad(w)])
    feed = {x: normal(2, 3), "target": normal(2, 3, seed=1)}
    gradient, step = trainer.gradients(feed)[w], trainer.step(feed)
    return {
        "gradient": gradient,
        "anchor": step[h],
        "anchored gradient": step[regrad.Grad(w)],
        "weight": trainer.weights()[w],
        "y": trainer.run(feed)["y"],
        "loss": np.float32(trainer.fit(feed, progress=False)[0]["loss"]),
    }


@pytest.mark.parametrize("role", ["x", "w", "h"])
@pytest.mark.parametrize("name", OURS)
def test_a_name_changes_nothing(name, role):
    plain = {"x": "x", "w": "w", "h": "h"}
    assert_all_close(trained(**plain | {role: name}), trained(**plain), 0)


@pytest.mark.parametrize("name", OURS)
def test_an_input_beside_a_size_that_depends_on_data(name):
    b = regrad.Builder()
    x = b.input(name, "int64", [2])
    b.output("y", b.op.NonZero(x + x) + x)
    assert regrad.InferenceSession(b.build()).run({name: np.array([3, 4])})["y"].tolist() == [
        [3, 5]
    ]


def with_own_loss():
    b = regrad.Builder()
    y = b.input("x", "float32", [2]) * b.weight("w", floats(1, 1))
    b.output("y", y)
    b.output("loss", b.op.ReduceSum(y, keepdims=0))
    b.output("Grad(y)", y + y)
    return b.build()


def test_an_anchor_with_two_meanings_is_refused():
    feed = {"x": floats(1, 2), "target": floats(0, 0)}
    with pytest.raises(regrad.Error, match="its own loss under that name"):
        regrad.TrainingSession(with_own_loss(), regrad.MSE("y"), anchors=["loss"]).step(feed)
    with pytest.raises(regrad.Error, match="or the gradient of 'y'"):
        regrad.TrainingSession(with_own_loss(), regrad.MSE("y"), anchors=[regrad.Grad("y")])


def test_the_tensor_that_is_the_loss_may_be_an_anchor():
    trainer = regrad.TrainingSession(with_own_loss(), "loss", anchors=["loss"])
    assert trainer.step({"x": floats(1, 2)}) == {"loss": 3}
