"""Masks that the graph builds from positions reach attention as a rule, and keep their type."""

import numpy as np
import pytest

import regrad
from support.attention import LOWEST
from support.graphs import assert_all_close, normal, parse, run_onnxruntime

NUMBERS = {
    "zero": np.float32(0),
    "lowest": LOWEST,
    "hidden": np.float32(-np.inf),
    "i0": 0,
    "i1": 1,
    "i40": 40,
    "first": [0],
    "second": [1],
    "middle": [1, 2],
    "outer": [1, 3],
}
POSITIONS = """
  sizes = Shape<start=2, end=3>(x) n = Squeeze(sizes) all = Range(i0, n, i1)
  keys = Unsqueeze(all, first) queries = Unsqueeze(all, second) """
PADDING = "open = Unsqueeze(valid, middle) "
MASKS = {
    "triangle": "square = Concat<axis=0>(sizes, sizes) "
    "full = ConstantOfShape<value=float[1] {-1e38}>(square) mask = Trilu(full, i1)",
    "causal": "seen = LessOrEqual(keys, queries) mask = Where(seen, zero, hidden)",
    "backward": "seen = GreaterOrEqual(keys, queries) mask = Where(seen, zero, lowest)",
    "window": "d = Sub(queries, keys) near = Less(d, i40) later = Greater(keys, queries) "
    "before = Not(later) seen = And(near, before) mask = Where(seen, zero, lowest)",
    "padded": PADDING + "before = LessOrEqual(keys, queries) seen = And(before, open) "
    "mask = Where(seen, zero, lowest)",
    "padded both ways": PADDING + "asks = Unsqueeze(valid, outer) seen = And(asks, open) "
    "mask = Where(seen, zero, lowest)",
    "summed": PADDING + "seen = LessOrEqual(keys, queries) causal = Where(seen, zero, lowest) "
    "own = Where(open, zero, hidden) mask = Add(causal, own)",
}


def attention(name, length="T"):
    nodes = POSITIONS + MASKS[name]
    return parse(
        f"""g (float[B, 2, {length}, 8] x, bool[B, {length}] valid) => (float[] y) {{ {nodes}
          t = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(x, t) a = Add(s, mask) p = Softmax(a)
          o = MatMul(p, x) y = Sin(o)
        }}""",
        **{key: value for key, value in NUMBERS.items() if key in nodes},
    )


def feed_of(length, left=0):
    positions = np.arange(length)
    valid = np.stack([positions >= left, positions < length // 2])
    return {"x": normal(2, 2, length, 8, scale=0.5), "valid": valid}


@pytest.mark.parametrize("length", ["T", 261])
@pytest.mark.parametrize("name", MASKS)
def test_a_rule_gives_what_its_square_does(name, length):
    model = attention(name, length)
    feed = feed_of(261)
    assert_all_close(regrad.InferenceSession(model).run(feed), run_onnxruntime(model, feed))

    model = regrad.grad(model, "y", ["x"])
    ruled = regrad.InferenceSession(model)
    stored = regrad.InferenceSession(model, patterns=regrad.Patterns(disable=["MaskAsRule"]))
    feed = feed_of(261, left=70)
    assert_all_close(ruled.run(feed), stored.run(feed), 0)
    assert ruled.report().patterns["MaskAsRule"] == 2
    assert "261, 261]" not in ruled.report().graph and "261, 261]" in stored.report().graph


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("masked", [False, True])
def test_a_causal_attention_op_holds_no_square(masked, dtype):
    kind, mask = np.dtype(dtype).name.replace("32", ""), ", m" if masked else ""
    model = parse(
        f"""g ({kind}[1, 2, T, 8] x, bool[1, 1, 1, T] m) => ({kind}[] y) {{
          y = Attention<is_causal=1>(x, x, x{mask})
        }}""",
        23,
    )
    x, keys = normal(1, 2, 300, 8).astype(dtype), np.arange(300)
    session = regrad.InferenceSession(model)
    got = session.run({"x": x, "m": (keys % 3 != 1).reshape(1, 1, 1, -1)})
    assert "300, 300]" not in session.report().graph

    x = x.astype(np.float64)
    seen = (keys <= keys[:, None]) & ((keys % 3 != 1) | (not masked))
    e = np.exp(x @ x.swapaxes(2, 3) / 8**0.5) * seen
    assert_all_close(got, {"y": e / e.sum(-1, keepdims=True) @ x}, 5 * np.finfo(dtype).resolution)


@pytest.mark.parametrize(
    "nodes",
    [
        "k = Gather<axis=1>(x, first) y = Attention<is_causal=1>(x, k, k)",
        POSITIONS + "later = Greater(keys, queries) t = Transpose<perm=[0, 1, 3, 2]>(x) "
        "s = MatMul(x, t) a = Where(later, hidden, s) p = Softmax(a) y = MatMul(p, x)",
    ],
    ids=["grouped heads", "masked_fill"],
)
def test_other_spellings_hold_no_square(nodes):
    used = {key: value for key, value in NUMBERS.items() if key in nodes}
    model = parse(f"g (float[1, 2, T, 8] x) => (float[] y) {{ {nodes} }}", 23, **used)
    session, feed = regrad.InferenceSession(model), {"x": normal(1, 2, 300, 8)}
    assert_all_close(session.run(feed), run_onnxruntime(model, feed))
    assert "300, 300]" not in session.report().graph


def test_dropout_and_a_rule_go_together():
    nodes = POSITIONS + MASKS["causal"]
    model = parse(
        f"""g (float[B, 2, T, 8] x) => (float[] y) {{ {nodes} q = Mul(x, w)
          t = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(q, t) a = Add(s, mask) p = Softmax(a)
          kept = Dropout(p) y = MatMul(kept, x)
        }}""",
        w=normal(8),
        **{key: value for key, value in NUMBERS.items() if key in nodes},
    )
    ruled, plain = (
        regrad.TrainingSession(model, "y", patterns=regrad.Patterns(level))
        for level in ("default", "minimal")
    )
    feed = {"x": normal(1, 2, 260, 8)}
    assert_all_close(ruled.gradients(feed), plain.gradients(feed))
    assert "dropout_attention_grad(" in ruled.report().graph
    assert "260, 260] " not in ruled.report().graph.replace("dims=[1, 2, 260, 260]", "")


def test_no_plan_keeps_a_large_table_that_follows_from_its_sizes():
    """A slice of a stored square is read where it lies, and a built one is built in the arena."""
    model = parse(
        """g (float[T, T] x) => (float[] y) {
          sizes = Shape(x) part = Slice(stored, origin, sizes) full = ConstantOfShape(sizes)
          e = Exp(full) upper = Trilu(e) y = Sum(x, part, upper)
        }""",
        stored=normal(400, 400),
        origin=[0, 0],
    )
    session, feed = regrad.InferenceSession(model), {"x": normal(300, 300)}
    assert_all_close(session.run(feed), run_onnxruntime(model, feed))
    constants = [line for line in session.report().graph.splitlines() if "constant()" in line]
    assert any("[400, 400]" in line for line in constants)
    assert not any("[300, 300]" in line for line in constants)


@pytest.mark.parametrize("patterns", ["default", "minimal"])
@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 1e-2), ("float16", 2e-3)])
@pytest.mark.parametrize("slope", [0.7071, 300])
def test_mixed_precision_neither_rounds_nor_clamps_a_bias(slope, precision, tolerance, patterns):
    model = parse(
        """g (float[1, 1, T, 16] x, float[T, T] bias) => (float[] y) {
          q = MatMul(x, w) t = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(q, t) a = Add(s, bias)
          p = Softmax(a) y = MatMul(p, x)
        }""",
        w=normal(16, 16, scale=0.06),
    )
    keys = np.arange(256)
    bias = np.where(keys <= keys[:, None], slope * keys, LOWEST).astype(np.float32)
    feed = {"x": normal(1, 1, 256, 16), "bias": bias}
    trainer = regrad.TrainingSession(
        model, "y", anchors=["y"], precision=precision, patterns=regrad.Patterns(patterns)
    )
    assert_all_close({"y": trainer.step(feed)["y"]}, run_onnxruntime(model, feed), tolerance)
