"""Weights and running statistics, on their way from one session to another."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime

GRAPH = """g (float[N, 2, 4, 4] x) => (float[N, 3, 2, 2] y) {
    c = Conv(x, w) y = BatchNormalization(c, scale, bias, mean, var) }"""
FEED = {"x": normal(5, 2, 4, 4)}


@pytest.fixture
def model():
    vectors = {
        name: 2 + normal(3, seed=i) / 4 for i, name in enumerate(["scale", "bias", "mean", "var"])
    }
    return parse(GRAPH, w=normal(3, 2, 3, 3), **vectors)


def trained(model, steps, **options):
    trainer = regrad.TrainingSession(
        model, regrad.MSE("y"), regrad.SGD(0.1), batch_norm="train", **options
    )
    for _ in range(steps):
        trainer.step(FEED | {"target": normal(5, 3, 2, 2)})
    return trainer


@pytest.mark.parametrize("average", [None, regrad.Average()])
def test_the_state_is_all_that_inference_uses(model, average):
    first, second = trained(model, 3), trained(model, 1, average=average)
    assert list(first.state()) == ["w", "scale", "bias", "mean", "var"]
    second.load_state(first.state())
    assert second.model().to_bytes() == first.model().to_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"var": None}, "lacks 'var'"),
        ({"var": normal(4)}, r"'var' is float32\[3\]"),
        ({"variance": normal(3)}, "'variance' is not"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(model, change, message):
    trainer, state = trained(model, 0), trained(model, 1).state() | change
    with pytest.raises(regrad.Error, match=message):
        trainer.load_state({name: array for name, array in state.items() if array is not None})
    assert_all_close(trainer.state(), trained(model, 0).state(), 0)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_an_inference_session_follows_training(model, device, tmp_path):
    session, graphs = regrad.InferenceSession(model, 1, device), set()
    session.run(FEED)
    for steps in (1, 2, 3):
        trainer = trained(model, steps)
        session.set_weights(state := trainer.state())
        state["w"][:] = 0
        trainer.save(tmp_path / "m.onnx")
        with ThreadPoolExecutor(2) as pool:
            for results in pool.map(session.run, [FEED] * 8):
                assert_all_close(results, run_onnxruntime(tmp_path / "m.onnx", FEED))
        graphs.add(session.report().graph)
    assert len(graphs) == 1


def test_weights_that_are_set_stay_when_others_join_them(model):
    session, trainer = regrad.InferenceSession(model), trained(model, 2)
    for name, array in trainer.state().items():
        session.set_weights({name: np.float64(array)})
    for wrong, message in [({"b": normal(3)}, "not a weight"), ({"w": normal(3)}, "is float32")]:
        with pytest.raises(regrad.Error, match=message):
            session.set_weights({"bias": normal(3)} | wrong)
    assert_all_close(session.run(FEED), trainer.run(FEED))
