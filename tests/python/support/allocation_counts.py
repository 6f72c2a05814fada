"""Prints, as JSON, how often calls from C allocate. count_allocations.c must be preloaded.

Each case makes several calls in turn, for three rounds. It gives the counts of the first round and
of the others, and compares the results with those of Python.
"""

import ctypes
import json
from ctypes import byref, c_double

import numpy as np
import onnx
from numpy.testing import assert_array_equal

import regrad
from support.batch_models import batch_model
from support.c_library import Library, in_c
from support.derivatives import LAYER, W
from support.graphs import normal, parse

c = Library()
LONG_NAME = "a_name_that_is_too_long_to_lie_inside_its_string"


def allocations_in(name, *arguments):
    flat = [part for argument in arguments for part in in_c(argument)]
    function = getattr(c.raw, "regrad_" + name)
    count = ctypes.CDLL(None).allocations_in(function, *flat, *[None] * (6 - len(flat)))
    assert count >= 0, name
    return count


def in_rounds(call, feeds):
    counts = [[call(feed) for feed in feeds] for _ in range(3)]
    return {"first": sum(counts[0]), "later": counts[1] + counts[2]}


def running(model, feeds, threads):
    session = c.new("inference_create", c.model(model), [("threads", threads)])
    python = regrad.InferenceSession(model, threads=1)

    def call(feed, some):
        expected = dict(list(python.run(feed).items())[some])
        buffers = {name: np.zeros_like(array) for name, array in expected.items()}
        count = allocations_in("inference_run_into", session, feed, buffers)
        for name, array in expected.items():
            assert_array_equal(buffers[name], array)
        return count

    return in_rounds(lambda feed: call(feed, slice(None)) + call(feed, slice(1)), feeds)


def training(model, feeds, threads, target="labels"):
    options = [("threads", threads), ("loss", "MSE"), ("loss.tensor", "y"), ("loss.target", target)]
    session = c.new("training_create", c.model(model), [*options, ("clip_norm", 1)])
    python = regrad.TrainingSession(model, regrad.MSE("y", target=target), clip_norm=1, threads=1)

    def call(feed):
        loss, (value, expected) = c_double(), python.value_and_gradients(feed)
        buffers = {name: np.zeros_like(array) for name, array in expected.items()}
        count = allocations_in("training_gradients_into", session, feed, byref(loss), buffers)
        assert loss.value == value
        for name, array in expected.items():
            assert_array_equal(buffers[name], array)
        count += allocations_in("training_step", session, feed, byref(loss), None)
        assert loss.value == python.step(feed)["loss"]
        return count

    return in_rounds(call, [feed | {target: np.ones_like(python.run(feed)["y"])} for feed in feeds])


def models():
    """Each with feeds of several shapes, or that take several ways through it."""
    for name in ["padded", "transposed", "images of any size", "embedding and attention", "LSTM"]:
        model, feed = batch_model(name, is_fixed=False)
        larger = {key: np.concatenate([array] * 300) for key, array in feed.items()}
        yield name, model, [feed, larger]
    layer, rows = parse(LAYER, w=W), [{"x": normal(n, 3)} for n in (1, 5)]
    jacobian = regrad.jacobian(layer, "y", {"x": LONG_NAME}, batch_axis=0)
    yield "a saved Jacobian", onnx.load_from_string(jacobian.to_bytes()), rows
    doubles = parse(LAYER.replace("float", "double"), w=W.astype(float))
    yield "float64", doubles, [{"x": feed["x"].astype(float)} for feed in rows]
    wide = parse(LAYER.replace("3]", "256]").replace("2]", "256]"), w=normal(256, 256))
    yield "a wide layer", wide, [{"x": normal(n, 256)} for n in (512, 3)]
    branches = """g (float[N, 3] x, bool up) => (float[N, 2] y) { h = MatMul(x, w)
        y = If(up) <then_branch = a () => (float[N, 2] s) { s = Sin(h) },
                    else_branch = b () => (float[N, 2] t) { t = Cos(h) }> }"""
    yield "a branch", parse(branches, w=W), [rows[1] | {"up": np.array(b)} for b in (True, False)]
    loop = """g (float[N, 3] x, int64 n) => (float[N, 3] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[N, 3] h) => (bool on, float[N, 3] t) {
            on = Identity(go) \n p = MatMul(h, w) \n t = Tanh(p) }> }"""
    yield "a loop", parse(loop, w=normal(3, 3)), [rows[1] | {"n": np.array(n)} for n in (3, 40)]


if __name__ == "__main__":
    counts = {
        f"{use.__name__} {name} on {threads}": use(model, feeds, threads)
        for name, model, feeds in models()
        for use in (running, training)
        for threads in (1, 3)
    }
    print(json.dumps(counts))
