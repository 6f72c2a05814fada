"""What trains in a real export is the source framework's parameters, and no constant.

Each model is exported as it starts, and again with every parameter moved: what stays the same is a
constant. The exports are kept in REGRAD_ZOO, or else in regrad-zoo among the temporary files.
Delete a case's folder there to export it again.
"""

import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from zoo import keras_models, pytorch_models, sklearn_models

import regrad
from support.graphs import run_onnxruntime

HERE = Path(__file__).parent
ZOO = Path(os.environ.get("REGRAD_ZOO", Path(tempfile.gettempdir(), "regrad-zoo")))
LEAST_SHARE = 0.999
VIEWS = {"Identity", "Transpose", "Reshape", "Unsqueeze", "Squeeze", "Cast", "Expand"}

# The script that exports each group of cases, and the one that makes its environment.
SCRIPTS = [
    (pytorch_models.CASES, "export_pytorch.py", "exporters"),
    (keras_models.CASES, "keras_models.py", "keras"),
    (sklearn_models.CASES, "sklearn_models.py", "exporters"),
]

NETWORKS = pytorch_models.CASES + keras_models.CASES

# Fresh models whose file does not show all their parameters.
UNDECIDABLE = dict.fromkeys(keras_models.CASES, "tf2onnx drops biases of 0 and scales of 1")
for exporter in pytorch_models.EXPORTERS:
    UNDECIDABLE[f"transformers.distilbert_sinusoidal-{exporter}"] = (
        "its positions start as the table that Marian and Whisper keep frozen"
    )
UNDECIDABLE["transformers.rwkv-dynamo"] = "whole expressions of equal parameters became one"
UNDECIDABLE["transformers.rwkv-torchscript"] = "some start as a ramp, as a linspace buffer would"

pytestmark = pytest.mark.filterwarnings("error::regrad.Warning")


@pytest.fixture(scope="module", autouse=True)
def exports(request):
    """Exports the selected cases that are missing, with one start of each framework."""
    items = [item for item in request.session.items if item.module is request.module]
    wanted = {item.callspec.params["case"] for item in items}
    for cases, script, environment in SCRIPTS:
        missing = [c for c in cases if c in wanted and not (ZOO / c / "feed.npz").exists()]
        if missing:
            python = subprocess.check_output([HERE / environment], text=True).strip()
            subprocess.run([python, HERE / "zoo" / script, ZOO, *missing], check=True)


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def floating_tensors(model):
    """Those that the file stores, wherever they are."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in nodes_of(model.graph):
        for attribute in node.attribute:
            stored |= {tensor.name: tensor for tensor in attribute.g.initializer}
            if node.op_type == "Constant" and attribute.name == "value":
                stored[node.output[0]] = attribute.t
    arrays = {name: numpy_helper.to_array(tensor) for name, tensor in stored.items()}
    return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}


def fingerprint(array):
    """The same however the values are ordered or repeated."""
    return np.unique(array).tobytes()


def places(model, weights):
    """For each weight, its size and the inputs of ops at which it arrives."""
    sources, readers = {name: name for name in weights}, {name: [] for name in weights}
    for node in nodes_of(model.graph):
        for i, name in enumerate(node.input):
            if name not in sources or node.op_type == "Shape":
                continue
            if node.op_type in VIEWS:
                sources[node.output[0]] = sources[name]
            else:
                readers[sources[name]].append((node.op_type, i))
    return {name: (weights[name].size, *sorted(set(readers[name]))) for name in weights}


class Export:
    """A file, once it is seen to take a step and to be saved with the results that it had."""

    def __init__(self, case, state):
        path = ZOO / case / f"{state}.onnx"
        given, arrays = onnx.load(path), np.load(ZOO / case / "feed.npz")
        feed = {info.name: arrays[info.name] for info in given.graph.input}
        self.stored = floating_tensors(given)
        # A ZipMap only puts the labels to what it is given.
        scores = [node.input[0] for node in given.graph.node if node.op_type == "ZipMap"]
        output = (scores or [given.graph.output[-1].name])[0]
        trainer = regrad.TrainingSession(path, output, regrad.SGD(1e-3), threads=1)
        self.weights = trainer.weights()
        self.count = sum(weight.size for weight in self.weights.values())
        saved = onnx.load_from_string(trainer.model().to_bytes())
        self.places = places(saved, self.weights)
        want = run_onnxruntime(given, feed)
        for name, got in run_onnxruntime(saved, feed).items():
            np.testing.assert_allclose(as_array(got), as_array(want[name]), 1e-4, 1e-5)
        trainer.step(feed)


def as_array(result):
    return [list(row.values()) for row in result] if isinstance(result, list) else result


def expecting(shortfalls, cases):
    def marks(case):
        reason = shortfalls.get(case)
        return [pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)] * bool(reason)

    return [pytest.param(case, marks=marks(case)) for case in cases]


def assert_trains_no_other_tensor(fresh, moved):
    """A fresh model's ones and zeros may be parameters or constants, so their places must tell."""
    extra = Counter(fresh.places.values()) - Counter(moved.places.values())
    assert {name: place for name, place in fresh.places.items() if place in extra} == {}


def assert_trains_as_much(fresh, moved):
    lacking = Counter(moved.places.values()) - Counter(fresh.places.values())
    names = {name: place for name, place in moved.places.items() if place in lacking}
    assert fresh.count >= LEAST_SHARE * moved.count, names


@pytest.mark.parametrize("case", NETWORKS)
def test_a_trained_model_trains_its_parameters_alone(case):
    moved = Export(case, "moved")
    fresh = floating_tensors(onnx.load(ZOO / case / "fresh.onnx"))
    constants = {fingerprint(array) for array in fresh.values()}
    trained = {name: fingerprint(weight) for name, weight in moved.weights.items()}
    assert [name for name in trained if trained[name] in constants] == []

    known = constants | set(trained.values())
    frozen = {name: x.size for name, x in moved.stored.items() if fingerprint(x) not in known}
    assert moved.count >= LEAST_SHARE * (moved.count + sum(frozen.values())), frozen

    copies = Counter(trained.values())
    assert [name for name in trained if copies[trained[name]] > 1] == [], "these were one"


@pytest.mark.parametrize("case", NETWORKS)
def test_a_fresh_model_trains_no_constant(case):
    assert_trains_no_other_tensor(Export(case, "fresh"), Export(case, "moved"))


@pytest.mark.parametrize("case", expecting(UNDECIDABLE, NETWORKS))
def test_a_fresh_model_trains_all_its_parameters(case):
    assert_trains_as_much(Export(case, "fresh"), Export(case, "moved"))


@pytest.mark.parametrize("case", keras_models.CASES)
def test_the_equal_biases_that_keras_merges_train_apart(case):
    even, moved = Export(case, "even"), Export(case, "moved")
    assert_trains_no_other_tensor(even, moved)
    assert_trains_as_much(even, moved)


@pytest.mark.parametrize("case", sklearn_models.CASES)
def test_an_estimator_trains_its_coefficients_alone(case):
    fitted, moved = Export(case, "fresh"), Export(case, "moved")
    assert [name for name, x in fitted.weights.items() if np.any(x == moved.weights[name])] == []
    count = int((ZOO / case / "parameters.txt").read_text())
    assert fitted.count == count
