"""Gradients where a step of an exported formula overflows or divides by zero, and the whole does
not. The formulas are those that PyTorch's exporters write."""

import numpy as np
import onnx
import pytest

import regrad
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime

NUMBERS = {
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "one": np.float32(1),
    "two": np.float32(2),
    "three": np.float32(3),
    "third": np.float32(1 / 3),
    "floor": np.float32(-100),
    "last": [-1],
    "first": [0],
    "second": [1],
    "end": [2],
}
POINTS = [[0, 0], [3, 4]]
FAR = [[-200, -95], [30, 200]]
ROWS = "a = Slice(x, first, second) b = Slice(x, second, end) "

# The nodes, the point, and the gradient of the sum of y.
CASES = {
    "distances within a set": (
        "a = Unsqueeze(x, second) b = Unsqueeze(x, first) d = Sub(a, b) p = Pow(d, two) "
        "s = ReduceSum(p, last) y = Pow(s, half)",
        POINTS,
        [[-1.2, -1.6], [1.2, 1.6]],
    ),
    "a clamped square of a distance": (
        "p = Mul(x, x) s = ReduceSum(p, last) c = Max(s, zero) y = Sqrt(c)",
        POINTS,
        [[0, 0], [0.6, 0.8]],
    ),
    "deviation": (
        "m = ReduceMean<axes=[1]>(x) d = Sub(x, m) p = Mul(d, d) v = ReduceMean<axes=[1]>(p) "
        "u = Mul(v, two) y = Sqrt(u)",
        [[1, 1], [1, 2]],
        [[0, 0], [-(0.5**0.5), 0.5**0.5]],
    ),
    "3-norm": (
        "a = Abs(x) p = Pow(a, three) s = ReduceSum(p, last) y = Pow(s, third)",
        [[0, 0], [0, -2]],
        [[0, 0], [0, -1]],
    ),
    "log-sigmoid": ("s = Sigmoid(x) y = Log(s)", FAR, [[1, 1], [0, 0]]),
    "its complement": ("s = Sigmoid(x) c = Sub(one, s) y = Log(c)", FAR, [[0, 0], [-1, -1]]),
    "the square of a log-sigmoid": (
        "s = Sigmoid(x) l = Log(s) y = Mul(l, l)",
        FAR,
        [[-400, -190], [0, 0]],
    ),
    "log of a softmax": ("s = Softmax<axis=0>(x) y = Log(s)", FAR, [[1, 1], [-1, -1]]),
    "logaddexp": (
        ROWS + "e = Exp(a) f = Exp(b) s = Add(e, f) y = Log(s)",
        [[-200, 300], [-200, 200]],
        [[0.5, 1], [0.5, 0]],
    ),
    "softplus": ("e = Exp(x) s = Add(e, one) y = Log(s)", FAR, [[0, 0], [1, 1]]),
    "atan2": (
        ROWS + "q = Div(a, b) y = Atan(q)",
        [[1, 0, 2, 1], [0, 0, -1, -0.0]],
        [[0, 0, -0.2, 0], [-1, 0, -0.4, -1]],
    ),
    "sinc": (
        "s = Sin(x) q = Div(s, x) at = Equal(x, zero) y = Where(at, one, q)",
        [[0, np.pi]],
        [[0, -1 / np.pi]],
    ),
    "a bounded logarithm": ("l = Log(x) y = Max(l, floor)", [[0, 2]], [[0, 0.5]]),
    "x log x": (
        "l = Log(x) p = Mul(x, l) at = Greater(x, zero) y = Where(at, p, zero)",
        [[0, -1, 1]],
        [[0, 0, 1]],
    ),
}


def run(model, feed, way):
    if way == "saved":
        return run_onnxruntime(onnx.load_from_string(model.to_bytes()), feed)
    plain = {"device": "reference", "patterns": regrad.Patterns("minimal")}
    return regrad.InferenceSession(model, **(plain if way == "unfused" else {})).run(feed)


def model_of(nodes):
    used = {name: value for name, value in NUMBERS.items() if name in nodes}
    return parse(f"g (float[N, C] x) => (float[] y) {{ {nodes} }}", **used)


WAYS = ["fused", "unfused", "saved"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_finite(name, way):
    nodes, x, want = CASES[name]
    got = run(regrad.grad(model_of(nodes), "y", ["x"]), {"x": np.float32(x)}, way)
    np.testing.assert_allclose(got["x.grad"], want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_the_second_derivative_is_finite(name):
    nodes, x, _ = CASES[name]
    session = regrad.InferenceSession(regrad.hessian(model_of(nodes), "y", "x"))
    assert all(np.isfinite(value).all() for value in session.run({"x": np.float32(x)}).values())


@pytest.mark.parametrize("way", WAYS)
def test_the_phase_of_silence_is_0(way):
    """A transform gives exact zeros, and one NaN would spoil all of a vocoder's sound."""
    model = regrad.grad(model_of(CASES["atan2"][0]), "y", ["x"])
    got = run(model, {"x": floats([0, 1, np.nan], [0, -1, 1])}, way)["y"]
    np.testing.assert_allclose(got, [[0, -np.pi / 4, np.nan]], rtol=1e-6)


def test_a_slope_that_is_infinite_stays_so():
    for nodes in ("y = Sqrt(x)", "y = Pow(x, half)", "y = Log(x)"):
        model = regrad.grad(model_of(nodes), "y", ["x"])
        assert regrad.InferenceSession(model).run({"x": floats([0])})["x.grad"] == np.inf


def test_a_value_that_two_branches_share_keeps_its_gradient():
    nodes = "l = Log(x) at = Greater(x, one) m = Mul(l, two) y = Where(at, l, m)"
    model = regrad.grad(model_of(nodes), "y", ["x"])
    got = regrad.InferenceSession(model).run({"x": floats([0.5, 4])})["x.grad"]
    np.testing.assert_allclose(got, [[4, 0.25]])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("guard", ["bad = IsNaN(p) w = Where(bad, zero, p)", "w = Identity(p)"])
@pytest.mark.parametrize("batch", [(2,), (2, 3), (2, 1, 3)])
def test_a_query_that_sees_no_key(batch, guard, way):
    rank = len(batch) + 2
    perm = [*range(rank - 2), rank - 1, rank - 2]
    shape = ", ".join(map(str, batch))
    model = parse(
        f"""g (float[{shape}, Q, 8] q, float[{shape}, 4, 8] k, float[Q, 4] mask) => (float[] y) {{
          t = Transpose<perm={perm}>(k) s = MatMul(q, t) a = Add(s, mask) p = Softmax(a) {guard}
          o = MatMul(w, k) y = Sin(o)
        }}""",
        zero=np.float32(0),
    )
    mask = np.where(np.tri(4, 4, -1), normal(4, 4), -np.inf).astype(np.float32)
    feed = {"q": normal(*batch, 4, 8), "k": normal(*batch, 4, 8, seed=1), "mask": mask}
    model = regrad.grad(model, "y", list(feed))
    got = run(model, feed, way)

    # The first query sees nothing, and so counts for nothing.
    want = run(model, feed | {"q": feed["q"][..., 1:, :], "mask": mask[1:]}, "saved")
    for name in ("y", "q.grad", "mask.grad"):
        assert not got[name][..., 0, :].any()
        got[name] = got[name][..., 1:, :]
    assert_all_close(got, want)


def test_a_nan_among_the_queries_is_not_taken_for_a_mask():
    model = parse(
        """g (float[1, 5, 8] q, float[1, 8, 5] k, float[5, 5] mask) => (float[] y) {
          s = MatMul(q, k) a = Add(s, mask) p = Softmax(a) y = MatMul(p, q)
        }"""
    )
    feed = {"q": normal(1, 5, 8), "k": normal(1, 8, 5), "mask": normal(5, 5)}
    feed["k"][0, 0, 0] = np.nan
    for way in ("fused", "unfused"):
        assert np.isnan(run(model, feed, way)["y"]).all()
