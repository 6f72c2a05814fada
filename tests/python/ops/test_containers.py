"""Sequences, optionals, maps and strings: inside a model, and as its inputs and outputs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.container_cases import PROGRAMS
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime
from support.sessions import each_device, run


@pytest.mark.parametrize(("nodes", "gradient"), PROGRAMS.items())
def test_results_and_gradients(nodes, gradient):
    model = parse(f"g (float[N, 3] x) => (float[] y) {{ {nodes} }}", 18, last=-1, two=2)
    x = normal(4, 3)
    assert_all_close(run(model, x=x), run_onnxruntime(model, {"x": x}))
    dx = run(regrad.grad(model, "y", ["x"]), x=x)["x.grad"]
    assert_array_equal(dx, np.broadcast_to(gradient, x.shape))


def test_a_sequence_is_a_list_of_any_length():
    model = parse(
        "g (seq(float[N]) s, float[M] x) => (seq(float[K]) t) { t = SequenceInsert(s, x) }"
    )
    session = regrad.InferenceSession(model)
    for given in ([], [floats(1, 2)], [floats(3), floats(4, 5, 6)], [floats(7, 8)]):
        got = session.run({"s": given, "x": floats(9)})["t"]
        assert [member.tolist() for member in got] == [*(member.tolist() for member in given), [9]]


def test_an_optional_may_be_none_or_left_out():
    model = parse("g (optional(float[2]) o) => (bool h) { h = OptionalHasElement(o) }", 18)
    session = regrad.InferenceSession(model)
    feeds = [{"o": floats(1, 2)}, {"o": None}, {}]
    assert [session.run(feed)["h"] for feed in feeds] == [True, False, False]


@each_device
def test_moved_strings_outlive_the_feed(device):
    model = parse(
        """g (string[2, N] s) => (string[] y) {
          t = Transpose(s) both = Concat<axis=1>(t, t) y = Gather(both, rows)
        }""",
        rows=[1, 0],
    )
    session = regrad.InferenceSession(model, device=device)
    y = session.run({"s": np.array([["a", "é" * 99], ["", "d"]])})["y"]
    session.run({"s": np.array([[b"w", b"x"], [b"y", b"z"]])})
    assert y.tolist() == [["é" * 99, "d"] * 2, ["a", ""] * 2]


@pytest.mark.parametrize(
    ("graph", "feed", "message"),
    [
        ("(seq(float[1]) s) => (float y) { y = Neg(s) }", [floats(1)], "wrong kind: sequence"),
        ("(float[1] s) => (int64 y) { y = SequenceLength(s) }", floats(1), "wrong kind: tensor"),
        (
            "(seq(float[1]) s) => (int64 y) { y = SequenceLength(s) }",
            floats(1),
            "a sequence is exp",
        ),
        ("(seq(float[1]) s) => (float y) { y = SequenceAt(s, two) }", [floats(1)], "position 2"),
        (
            "(optional(float[1]) s) => (float y) { y = OptionalGetElement(s) }",
            None,
            "holds nothing",
        ),
    ],
)
def test_a_misused_container_is_an_error(graph, feed, message):
    with pytest.raises(regrad.Error, match=message):
        run(parse(f"g {graph}", 18, two=2), s=feed)
