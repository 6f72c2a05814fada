"""The fused kernels of attention and recurrence, at sizes that reach each of their paths."""

import numpy as np
import pytest

import regrad
from support.attention import LOWEST, causal, heads
from support.graphs import assert_all_close, normal, parse, run_onnxruntime


def check(model, feed, wrt, kernel):
    """Results against ONNX Runtime, gradients against the definition, and bits across threads."""
    assert_all_close(regrad.InferenceSession(model).run(feed), run_onnxruntime(model, feed))
    model = regrad.grad(model, "wave", wrt)
    plain = regrad.InferenceSession(model, device="reference", patterns=regrad.Patterns("minimal"))
    sessions = [regrad.InferenceSession(model, threads=threads) for threads in (1, 3)]
    results = [session.run(feed) for session in sessions]
    assert f"{kernel}_grad(" in sessions[0].report().graph
    assert_all_close(results[0], plain.run(feed), 2e-5)
    assert_all_close(results[0], results[1], 0)


def attention(ending="y = MatMul(p, v)", **weights):
    return parse(
        f"""g (float[B, H, Q, D] q, float[B, H, K, D] k, float[B, H, K, E] v, float[] mask)
              => (float[] wave) {{
          t = Transpose<perm=[0, 1, 3, 2]>(k) scaled = Mul(q, half) s = MatMul(scaled, t)
          small = Div(s, three) masked = Add(mask, small) p = Softmax(masked) {ending}
          wave = Sin(y)
        }}""",
        half=np.float32(0.5),
        three=np.float32(3),
        zero=np.float32(0),
        **weights,
    )


@pytest.mark.parametrize(
    "sizes",
    [(5, 1), (1, 37, 32, 32), (3, 9, 5, 7), (7, 19, 3, 21), (101, 70, 32, 16), (60, 130, 65, 5)],
)
@pytest.mark.parametrize("kind", ["number", "dense", "causal", "padding"])
def test_attention(sizes, kind):
    queries, keys = sizes[:2]
    mask = {
        "number": np.zeros((), np.float32),
        "dense": normal(3, queries, keys),
        "causal": causal(queries, keys),
        # The second sample has no key open, and so weighs all alike.
        "padding": np.where(np.arange(keys) < [[[[keys // 2 + 1]]], [[[0]]]], 0, LOWEST),
    }[kind]
    check(attention(), heads(*sizes) | {"mask": mask}, ["q", "k", "v", "mask"], "attention")


def test_rows_that_see_no_key_give_zeros_where_the_model_says_so():
    model = attention("bad = IsNaN(p) safe = Where(bad, zero, p) y = MatMul(safe, v)")
    feed = heads(9, 20) | {"mask": np.triu(np.full((9, 20), -np.inf, np.float32), -2)}
    results = regrad.InferenceSession(regrad.grad(model, "wave", ["q", "k"])).run(feed)
    assert_all_close({"wave": results["wave"]}, run_onnxruntime(model, feed))
    assert not results["q.grad"][:, :, :3].any() and results["q.grad"][:, :, 4:].all()
    assert np.isfinite(results["k.grad"]).all()


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 3e-2), ("float16", 4e-3)])
def test_attention_in_mixed_precision(precision, tolerance):
    """The second sample has no key open, so its mask must not round to minus infinity."""
    model = attention("own = Mul(v, gain) y = MatMul(p, own)", gain=1 + normal(8, scale=0.1))
    padding = np.where(np.arange(20) < [[[[11]]], [[[0]]]], 0, LOWEST).astype(np.float32)
    feed = heads(9, 20) | {"mask": padding, "target": normal(2, 3, 9, 8, seed=3)}
    feed["q"][1] = 0
    loss = regrad.MSE("wave", reduction="sum")
    options = {"train": ["gain"], "anchors": ["wave"], "threads": 1}
    mixed = regrad.TrainingSession(model, loss, regrad.SGD(0.01), precision=precision, **options)
    exact = regrad.TrainingSession(model, loss, regrad.SGD(0.01), device="reference", **options)
    assert_all_close(mixed.step(feed), exact.step(feed), tolerance)
    assert_all_close(mixed.weights(), exact.weights(), tolerance)
    graph = mixed.report().graph
    assert "attention_grad(" in graph and "softmax" not in graph


def test_attention_of_16_bits_with_a_softmax_of_32():
    model = parse(
        """g (float16[B, H, Q, D] q, float16[B, H, K, D] k, float16[B, H, K, E] v)
              => (float16[] y) {
          t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) small = Mul(s, half)
          wide = Cast<to=1>(small) p = Softmax(wide) narrow = Cast<to=10>(p) y = MatMul(narrow, v)
        }""",
        half=np.float16(0.5),
    )
    feed = {name: x.astype(np.float16) for name, x in heads(9, 20).items()}
    session = regrad.InferenceSession(model)
    assert_all_close(session.run(feed), run_onnxruntime(model, feed), 2e-3)
    assert "attention(" in session.report().graph


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
@pytest.mark.parametrize(("steps", "batch", "hidden"), [(1, 1, 1), (6, 31, 19), (3, 2, 290)])
def test_recurrence(op, steps, batch, hidden):
    gates, extra, c = (4, "", ", c") if op == "LSTM" else (3, ", linear_before_reset=1", "")
    model = parse(
        f"""g (float[T, N, 3] x, float[] w, float[] r, float[] b, float[] h{c and ", float[] c"})
              => (float[] wave) {{
          y, last{c and ", cell"} = {op}<hidden_size={hidden}, direction="bidirectional"{extra}>(
            x, w, r, b, , h{c})
          all = Sum(y, last{c and ", cell"}) wave = Sin(all)
        }}"""
    )
    feed = {
        "x": normal(steps, batch, 3),
        "w": normal(2, gates * hidden, 3),
        "r": normal(2, gates * hidden, hidden, scale=hidden**-0.5),
        "b": normal(2, 2 * gates * hidden),
        "h": normal(2, batch, hidden),
    } | ({"c": normal(2, batch, hidden, seed=1)} if c else {})
    check(model, feed, list(feed), "recurrence")


def test_recurrent_weights_of_the_wrong_size_are_refused():
    model = parse(
        """g (float[2, 1, 3] x, float[1, 20, 3] w, float[1, G, H] r) => (float[] y) {
          y = LSTM<hidden_size=5>(x, w, r)
        }"""
    )
    feed = {"x": normal(2, 1, 3), "w": normal(1, 20, 3), "r": normal(1, 20, 1)}
    with pytest.raises(regrad.Error, match=r"LSTM node.*R has shape \[1, 20, 1\]"):
        regrad.InferenceSession(model).run(feed)
