"""Models and options pickle and deep-copy, and what cannot says so."""

import copy
import inspect
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import assert_all_close, initial_weights, normal
from support.sessions import run


def pickled(value):
    return pickle.loads(pickle.dumps(value))


each_way = pytest.mark.parametrize("copied", [pickled, copy.deepcopy])


def halving(step):
    return 0.1 / 2**step


class Named(regrad.MSE):
    def __init__(self, name):
        super().__init__("y", reduction="sum")
        self.name = name


def options():
    weighted = regrad.CrossEntropy("y", weight=np.float32([0.1, 2, 3]), label_smoothing=0.1)
    return {
        "loss": 0.3 * (weighted + 0.1 * regrad.Loss("h")) + "y",
        "optimizer": regrad.Adam(regrad.Warmup(regrad.Cosine(0.1, 5), 2), betas=(0.5, 0.9)),
        "lora": regrad.LoRA(2, targets=["w"]),
        "train": ["b"],
        "patterns": regrad.Patterns(disable=["FuseElementwise"]),
        "groups": [regrad.WeightGroup("b", lr=regrad.Warmup(halving, 2))],
        "average": regrad.Average(0.5),
    }


def trained(model, rows, settings):
    trainer = regrad.TrainingSession(model, threads=1, **settings)
    trainer.steps([rows] * 4)
    assert "FuseElementwise" not in trainer.report().patterns
    return trainer.model()


@each_way
def test_copied_options_train_alike(copied, classifier, labelled_rows):
    settings = copied(options())
    assert repr(settings) == repr(options())
    ours, theirs = (trained(classifier, labelled_rows, s) for s in (settings, options()))
    assert ours.to_bytes() == theirs.to_bytes()


def test_a_new_process_trains_and_returns_the_model(
    classifier, labelled_rows, monkeypatch, request
):
    monkeypatch.syspath_prepend(request.path.parent)
    job = (regrad.load(classifier), labelled_rows, options())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(trained, *job).result().to_bytes() == trained(*job).to_bytes()


def kinds_of(base):
    return [k for k in vars(regrad).values() if isinstance(k, type) and base in k.__mro__[1:]]


@pytest.mark.parametrize("kind", kinds_of(regrad.Loss) + kinds_of(regrad.Optimizer))
def test_every_loss_and_optimizer(kind):
    needed = [p.name for p in inspect.signature(kind).parameters.values() if p.default is p.empty]
    value = kind(*needed)
    assert (type(pickled(value)), repr(pickled(value))) == (kind, repr(value))


@pytest.mark.parametrize("kind", kinds_of(regrad.Schedule))
def test_every_schedule(kind):
    rates = [list(map(schedule, range(12))) for schedule in (kind(0.1, 9), pickled(kind(0.1, 9)))]
    assert rates[0] == rates[1]


@each_way
def test_a_subclass_keeps_its_type_and_attributes(copied, classifier):
    loss, feed = copied(Named("mine")), {"x": normal(5, 4), "target": normal(5, 3)}
    assert (type(loss), loss.name) == (Named, "mine")
    error = run(classifier, x=feed["x"])["y"] - feed["target"]
    assert regrad.TrainingSession(classifier, loss).step(feed)["loss"] == pytest.approx(
        (error**2).sum()
    )


def test_a_pickle_holds_external_data(classifier, tmp_path):
    weights = initial_weights(classifier)
    onnx.save(classifier, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    contents = pickle.dumps(regrad.load(tmp_path / "m.onnx"))
    for path in list(tmp_path.iterdir()):
        path.unlink()
    assert_all_close(pickle.loads(contents).weights(), weights, 0)


@each_way
def test_a_model_with_derivatives_stays_as_it_is(copied, classifier):
    model, x = regrad.grad(regrad.grad(classifier, "y", "x"), "x.grad", "w"), normal(2, 4)
    twin = copied(model)
    assert (twin.op_counts(), twin.to_bytes()) == (model.op_counts(), model.to_bytes())
    assert_all_close(run(twin, x=x), run(model, x=x), 0)


def test_buffers_out_of_band(classifier):
    buffers = []
    contents = pickle.dumps(regrad.load(classifier), 5, buffer_callback=buffers.append)
    twin = pickle.loads(contents, buffers=[bytes(buffer) for buffer in buffers])
    assert_array_equal(twin.weights()["w"], initial_weights(classifier)["w"])


@each_way
def test_what_cannot_be_copied_says_so(copied, classifier, labelled_rows, tmp_path):
    np.savez(tmp_path / "rows.npz", **labelled_rows)
    trainer = regrad.TrainingSession(classifier, "y")
    for value in [
        trainer,
        trainer.forward({"x": normal(2, 4)}),
        regrad.InferenceSession(classifier),
        regrad.open_dataset(tmp_path / "rows.npz"),
        regrad.Builder(),
    ]:
        with pytest.raises(regrad.Error, match=f"{type(value).__name__} cannot be pickled"):
            copied(value)


def test_a_lambda_deep_copies_and_is_named_by_pickle():
    schedule = regrad.Warmup(lambda step: 0.5, 2)
    assert copy.deepcopy(schedule)(9) == 0.5
    with pytest.raises((pickle.PicklingError, AttributeError), match="<lambda>"):
        pickle.dumps(regrad.SGD(schedule))
