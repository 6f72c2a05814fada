"""InferenceSession: feeds, options, memory and the life of results."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import floats, normal, parse


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "lacks the input 'x'"),
        ({"X": normal(2, 4)}, "'X' is not an input.*did you mean 'x'"),
        ({"x": np.zeros((2, 4))}, "'x' has type float64, but float32"),
        ({"x": normal(2, 5)}, r"'x' has shape \[2, 5\], but \[N, 4\]"),
        ({"x": normal(4)}, r"'x' has shape \[4\]"),
    ],
)
def test_a_bad_feed_is_named_and_harms_nothing(classifier, feed, message):
    session = regrad.InferenceSession(classifier)
    good = {"x": normal(2, 4)}
    before = session.run(good)
    with pytest.raises(regrad.Error, match=message):
        session.run(feed)
    assert_array_equal(session.run(good)["y"], before["y"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"threads": 0}, "threads must be"),
        ({"anchors": ["hh"]}, "anchor names 'hh'.*did you mean 'h'"),
    ],
)
def test_bad_options(classifier, options, message):
    with pytest.raises(regrad.Error, match=message):
        regrad.InferenceSession(classifier, **options)


def test_results_belong_to_the_caller():
    model = parse(
        "g (float[3] x) => (float[3] a, float[3] b, float[3] c) "
        "{ a = Identity(x) b = Identity(k) c = Identity(a) }",
        k=floats(7, 8, 9),
    )
    session = regrad.InferenceSession(model)
    x = floats(1, 2, 3)
    first = session.run({"x": x})
    first["a"][:] = first["b"][:] = 0
    assert_array_equal(session.run({"x": x * 2})["b"], [7, 8, 9])
    assert_array_equal(first["c"], [1, 2, 3])
    assert_array_equal(x, [1, 2, 3])


def test_a_chain_reuses_its_memory():
    nodes = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(40))
    model = parse(f"g (float[4096, 64] h0) => (float[] h40) {{ {nodes} }}", w=normal(64, 64))
    assert regrad.InferenceSession(model, threads=1).report().arena_bytes < 3 * 4096 * 64 * 4
