"""Jacobians for each sample with respect to weights, and the direction of a Jacobian."""

import numpy as np
import pytest

import regrad
from support.batch_models import MODELS, ROWS, batch_model
from support.derivatives import in_both_runtimes
from support.graphs import assert_all_close, normal, parse
from support.sessions import run


def row_by_row(model, weights, feed):
    """One ordinary backward pass for each element of the result."""
    session = regrad.InferenceSession(regrad.vjp(model, "y", weights), threads=1)
    shape = run(model, feed)["y"].shape
    units = np.eye(np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    rows = [session.run(feed | {"y.grad": unit}) for unit in units]
    stacks = {name: np.stack([row[f"{name}.grad"] for row in rows]) for name in weights}
    return {f"{w}.jacobian": s.reshape(shape + s.shape[1:]) for w, s in stacks.items()}


def assert_exact(model, feed):
    weights = list(regrad.load(model).weights())
    results = in_both_runtimes(regrad.jacobian(model, "y", weights, batch_axis=0), feed)
    del results["y"]
    assert_all_close(results, row_by_row(model, weights, feed), 2e-5)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_each_sample_has_its_own_jacobian(name, is_fixed):
    assert_exact(*batch_model(name, is_fixed))


@pytest.mark.parametrize("name", MODELS)
def test_memory_is_linear_in_the_batch(name):
    model, feed = batch_model(name, is_fixed=False)
    derived = regrad.jacobian(model, "y", list(regrad.load(model).weights()), batch_axis=0)
    session = regrad.InferenceSession(derived, threads=1)

    def bytes_for(copies):
        session.run({k: np.concatenate([v] * copies) if k != "t" else v for k, v in feed.items()})
        return session.report().arena_bytes

    assert bytes_for(64) <= 10 * bytes_for(8)


@pytest.mark.parametrize("rows", [0, 1])
def test_a_batch_may_be_tiny(rows):
    model, feed = batch_model("padded", is_fixed=False)
    derived = regrad.jacobian(model, "y", "w", batch_axis=0)
    some, whole = (run(derived, {"x": x})["w.jacobian"] for x in (feed["x"][:rows], feed["x"]))
    assert_all_close({"w": some}, {"w": whole[:rows]})


def after_a_layer(nodes, size="N", **more):
    text = f"g (float[{size}, 3] x) => (float[?, ?] y) {{ h = MatMul(x, w) \n {nodes} }}"
    return parse(text, w=normal(3, 4), **more)


@pytest.mark.parametrize("wrt", ["w", "x"])
@pytest.mark.parametrize("size", ["N", ROWS])
@pytest.mark.parametrize(
    ("nodes", "culprit"),
    [
        ("m = ReduceMean <axes = [0]> (h) \n y = Sub(h, m)", "ReduceMean"),
        ("y = Softmax <axis = 0> (h)", "Softmax"),
        ("y = CumSum(h, zero)", "CumSum"),
        ("t = Transpose(h) \n y = MatMul(h, t)", "Transpose"),
        ("y, a, b = BatchNormalization <training_mode = 1> (h, v, v, v, v)", "Batch.*frozen"),
    ],
)
def test_samples_that_affect_each_other_are_refused(nodes, culprit, size, wrt):
    model = after_a_layer(nodes, size, zero=0, v=np.ones(4, np.float32))
    derived = regrad.jacobian(model, "y", wrt, batch_axis=0)
    for attempt in (lambda: run(derived, {"x": normal(ROWS, 3)}), derived.to_bytes):
        with pytest.raises(regrad.Error, match=culprit) as error:
            attempt()
        assert "not independent" in str(error.value)


def test_rows_that_data_chooses_are_exact_and_warned_of():
    model = after_a_layer("g = Gather(h, order) \n y = Sin(g)", order=[2, 0, 3, 1])
    with pytest.warns(regrad.Warning, match="Gather.*may mix the samples"):
        assert_exact(model, {"x": normal(ROWS, 3)})


def test_a_weight_may_have_a_row_for_each_sample():
    model = after_a_layer("s = Mul(h, own) \n y = Sin(s)", ROWS, own=normal(ROWS, 4, seed=1))
    assert_exact(model, {"x": normal(ROWS, 3)})


def test_a_jacobian_picks_its_direction_for_each_size():
    model = parse("""g (float[N] x, float[M] t) => (float[M] y) {
        s = Sin(x) \n total = ReduceSum(s) \n h = Mul(t, total) \n y = Sin(h) }""")
    session = regrad.InferenceSession(regrad.jacobian(model, "y", "x"), threads=1)
    for inputs, outputs in [(2, 3000), (3000, 2), (3, 2000)]:
        x, t = normal(inputs, scale=0.1), normal(outputs, seed=1)
        expected = np.outer(np.cos(t * np.sin(x.astype(float)).sum()) * t, np.cos(x))
        assert_all_close({"j": session.run({"x": x, "t": t})["x.jacobian"]}, {"j": expected}, 1e-4)
        assert session.report().arena_bytes < 20 * 4 * inputs * outputs
