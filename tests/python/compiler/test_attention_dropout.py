"""Attention with dropout on its weights, whose fused kernels drop what the separate ops drop."""

import numpy as np
import onnx
import pytest

import regrad
from support.attention import LOWEST, causal, heads
from support.graphs import assert_all_close, normal, parse, run_onnxruntime

UNFUSED = regrad.Patterns("default", disable=["RecogniseAttention"])
PLAIN = {"device": "reference", "patterns": regrad.Patterns("minimal")}
DROP = "d = Dropout(p, ratio, on)"


def attention(middle=DROP, inputs="", outputs="", rank=4, mask="float[]", **constants):
    """All sizes are dynamic, and none is known to equal another."""
    declared = {name: ", ".join(f"{name}{axis}" for axis in range(rank)) for name in "qkv"}
    order = [*range(rank - 2), rank - 1, rank - 2]
    constants = {"ratio": np.float32(0.3), "on": np.True_, "zero": np.float32(0)} | constants
    return parse(
        f"""g ({", ".join(f"float[{axes}] {name}" for name, axes in declared.items())},
               {mask} mask {inputs}) => (float[] wave {outputs}) {{
          own = Mul(q, gain) t = Transpose<perm={order}>(k) s = MatMul(own, t)
          small = Div(s, three) masked = Add(small, mask) p = Softmax(masked) {middle}
          y = MatMul(d, v) wave = Sin(y)
        }}""",
        gain=np.ones(1, np.float32),
        three=np.float32(3),
        **{name: value for name, value in constants.items() if value is not None},
    )


def masked_heads(queries, keys, *widths, **options):
    return heads(queries, keys, *widths, **options) | {"mask": normal(queries, keys, seed=3)}


def trainer(model, wrt="qkv", **options):
    anchors = ["wave", *map(regrad.Grad, wrt), *options.pop("anchors", [])]
    options = {"train": ["gain"], "seed": 2**40 + 5, "threads": 1} | options
    return regrad.TrainingSession(model, "wave", regrad.SGD(0.1), anchors=anchors, **options)


def steps(session, feeds):
    results = {}
    for i, feed in enumerate(feeds):
        results |= {f"{name} {i}": np.asarray(x) for name, x in session.step(feed).items()}
    return results | session.weights()


def agree(got, want, tolerance):
    """The gradients of a mean are small, so each tensor is measured by its own magnitude."""
    scales = {name: np.abs(x).max() or 1 for name, x in want.items()}
    got, want = ({name: x / scales[name] for name, x in each.items()} for each in (got, want))
    assert_all_close(got, want, tolerance)


def check(model, *feeds, **options):
    """Steps against the separate ops and the definition, and bits across threads."""
    feeds = feeds * 2
    fused = trainer(model, **options)
    results = steps(fused, feeds)
    assert "dropout_attention_grad(" in fused.report().graph
    for other in (PLAIN, {"device": "reference"}, {"patterns": UNFUSED}):
        agree(results, steps(trainer(model, **options | other), feeds), 2e-5)
    agree(results, steps(trainer(model, **options, threads=3), feeds), 0)
    return fused


@pytest.mark.parametrize(
    "sizes",
    [(5, 2), (1, 37, 32, 32), (3, 9, 5, 7), (7, 19, 3, 21), (101, 70, 32, 16), (60, 131, 65, 5)],
)
@pytest.mark.parametrize("kind", ["number", "dense", "causal", "padding"])
def test_results_and_gradients(sizes, kind):
    queries, keys = sizes[:2]
    mask = {
        "number": np.zeros((), np.float32),
        "dense": normal(3, queries, keys),
        "causal": causal(queries, keys, 2),
        "padding": np.where(np.arange(keys) < [[[[keys // 2 + 1]]], [[[0]]]], 0, LOWEST),
    }[kind]
    graph = check(attention(), masked_heads(*sizes) | {"mask": mask}).report().graph
    assert "random(" not in graph and "softmax" not in graph


def test_sizes_that_change_between_steps():
    check(attention(), masked_heads(9, 21), masked_heads(50, 7, lead=(1, 2)))


def test_one_head_shared_among_threads():
    check(attention(), masked_heads(150, 33, lead=(1, 1)))


def test_no_axis_of_heads():
    check(attention(rank=3), masked_heads(9, 21, lead=(3,)))


@pytest.mark.parametrize("lead", [(1, 3), (2, 1), (1, 1)])
def test_weights_that_stretch_over_the_values_share_their_draws(lead):
    check(attention(), masked_heads(9, 21, lead=lead) | {"v": normal(2, 3, 21, 8)})


@pytest.mark.parametrize("middle", ["d = Identity(p)", DROP])
@pytest.mark.parametrize("wrt", "qkv")
def test_one_gradient_alone(middle, wrt):
    model, feed = regrad.grad(attention(middle), "wave", wrt), masked_heads(60, 21)
    want = regrad.InferenceSession(model, **PLAIN).run(feed)
    assert_all_close(regrad.InferenceSession(model).run(feed), want, 2e-5)


def test_a_trained_mask():
    check(attention(), masked_heads(9, 21), wrt=["q", "mask"])


def test_rows_that_see_no_key():
    model = attention("bad = IsNaN(p) safe = Where(bad, zero, p) d = Dropout(safe, ratio, on)")
    feed = masked_heads(9, 21) | {"mask": causal(9, 21, -2)}
    results = steps(trainer(model), [feed])
    agree(results, steps(trainer(model, device="reference"), [feed]), 2e-5)
    assert not results["wave 0"][:, :, :3].any() and results["wave 0"][:, :, 3:].any()
    forward = [regrad.InferenceSession(model, **options).run(feed) for options in ({}, PLAIN)]
    assert_all_close(*forward)


def test_a_ratio_from_the_feed():
    model = attention(inputs=", float ratio", ratio=None)
    feeds = [
        masked_heads(9, 21) | {"ratio": np.array(ratio, np.float32)} for ratio in (0.5, 0, 0.9)
    ]
    session = check(model, *feeds, wrt=["q", "k", "v", "ratio"])
    with pytest.raises(regrad.Error, match=r"Dropout.*ratio 1 is not in"):
        session.step(masked_heads(9, 21) | {"ratio": np.array(1, np.float32)})


@pytest.mark.parametrize("on", [False, True])
def test_a_mode_from_the_feed(on):
    model = attention(inputs=", bool on", on=None)
    feed = masked_heads(9, 21) | {"on": np.array(on)}
    session = regrad.InferenceSession(model)
    want = regrad.InferenceSession(model, **PLAIN).run(feed) if on else run_onnxruntime(model, feed)
    assert_all_close(session.run(feed), want)
    assert "dropout_attention(" in session.report().graph


def test_nothing_is_dropped_outside_a_step():
    session, feed = trainer(attention()), masked_heads(9, 21) | {"mask": normal(2, 1, 9, 21)}
    want = run_onnxruntime(attention("d = Identity(p)"), feed)
    assert_all_close(session.run(feed), want)
    assert session.evaluate(feed)["loss"] == pytest.approx(want["wave"].mean(), abs=1e-6)


def test_the_mask_that_dropout_gives_is_the_one_applied():
    model = attention("d, kept = Dropout(p, ratio, on)", outputs=", bool[] kept")
    feed = masked_heads(9, 21) | {"v": np.tile(np.eye(21, dtype=np.float32), (2, 3, 1, 1))}
    session = trainer(model, anchors=["kept"])
    results = session.step(feed)
    assert "dropout_attention(" in session.report().graph
    np.testing.assert_array_equal(results["wave"] != 0, results["kept"])
    assert 0.6 < results["kept"].mean() < 0.8


def test_grouped_heads():
    model = parse(
        """g (float[2, 6, 9, 8] q, float[2, 2, 21, 8] k, float[2, 2, 21, 8] v) => (float[] wave) {
          k1 = Unsqueeze(k, two) k2 = Expand(k1, copies) keys = Reshape(k2, all)
          v1 = Unsqueeze(v, two) v2 = Expand(v1, copies) values = Reshape(v2, all)
          own = Mul(q, gain) t = Transpose<perm=[0, 1, 3, 2]>(keys) s = MatMul(own, t)
          p = Softmax(s) d = Dropout(p) y = MatMul(d, values) wave = Sin(y)
        }""",
        two=[2],
        copies=[2, 2, 3, 21, 8],
        all=[2, 6, 21, 8],
        gain=np.ones(1, np.float32),
    )
    feed = {"q": normal(2, 6, 9, 8), "k": normal(2, 2, 21, 8), "v": normal(2, 2, 21, 8, seed=1)}
    assert check(model, feed).report().patterns["ShareRepeatedHeads"] == 2


def self_attention(length, middle="d = Dropout(p)", batch=1, ending="wave = Sin(y)", **constants):
    return parse(
        f"""g (float[{batch}, 4, {length}, 32] x) => (float[] wave) {{
          q = MatMul(x, gain) t = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(q, t) p = Softmax(s)
          {middle} y = MatMul(d, x) {ending}
        }}""",
        gain=normal(32, 32, scale=0.03),
        **constants,
    )


def test_a_model_of_one_sample_draws_anew_for_each():
    check(self_attention(9), {"x": normal(3, 4, 9, 32)}, wrt=[])


def test_a_result_read_at_one_position():
    model = self_attention(9, ending="row = Gather<axis=2>(y, at) wave = MatMul(row, gain)", at=5)
    check(model, {"x": normal(1, 4, 9, 32)}, wrt="x")


def test_accumulated_steps():
    """Six steps end between two updates, where the report is that of a step."""
    check(
        attention(),
        masked_heads(9, 21),
        masked_heads(5, 21),
        masked_heads(7, 3),
        accumulate=4,
        wrt=[],
    )


def test_a_memory_limit_keeps_the_bits():
    layer = """q{i} = MatMul(h{i}, gain) t{i} = Transpose<perm=[0, 1, 3, 2]>(h{i})
        s{i} = MatMul(q{i}, t{i}) p{i} = Softmax(s{i}) d{i} = Dropout(p{i})
        a{i} = MatMul(d{i}, h{i}) h{j} = Tanh(a{i})"""
    layers = " ".join(layer.format(i=i, j=i + 1) for i in range(12))
    model = parse(
        f"g (float[N, 8, 16, 16] h0) => (float[] wave) {{ {layers} wave = Sin(h12) }}",
        gain=normal(16, 16, scale=0.2),
    )
    feeds = [{"h0": normal(32, 8, 16, 16)}] * 2
    free = trainer(model, [])
    results = steps(free, feeds)
    limit = free.report().arena_bytes // 2
    limited = trainer(model, [], memory_limit=limit)
    agree(steps(limited, feeds), results, 0)
    assert limited.report().arena_bytes <= limit
    assert limited.report().graph.count("dropout_attention(") >= 12


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 3e-2), ("float16", 4e-3)])
def test_mixed_precision(precision, tolerance):
    model, feeds = attention(), [masked_heads(9, 21)]
    mixed = trainer(model, precision=precision)
    results = steps(mixed, feeds)
    agree(results, steps(trainer(model, **PLAIN), feeds), tolerance)
    agree(results, steps(trainer(model, precision=precision, threads=3), feeds), 0)
    graph = mixed.report().graph
    assert "dropout_attention_grad(" in graph and "softmax" not in graph


@pytest.mark.parametrize("ratio", [0.3, 1e-4])
@pytest.mark.parametrize(
    "middle",
    [
        "narrow = Cast<to=10>(p) d = Dropout(narrow, ratio, on)",
        "dropped = Dropout(p, ratio, on) d = Cast<to=10>(dropped)",
    ],
)
def test_a_model_of_16_bits(middle, ratio):
    model = parse(
        f"""g (float16[B, H, Q, D] q, float16[B, H, K, D] k, float16[B, H, K, E] v)
              => (float16[] y) {{
          t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) small = Mul(s, quarter)
          wide = Cast<to=1>(small) p = Softmax(wide) {middle} y = MatMul(d, v)
        }}""",
        quarter=np.float16(0.25),
        ratio=np.float32(ratio),
        on=np.True_,
    )
    feed = {name: masked_heads(9, 21)[name].astype(np.float16) for name in "qkv"}
    session = regrad.InferenceSession(model)
    assert_all_close(session.run(feed), regrad.InferenceSession(model, **PLAIN).run(feed), 2e-3)
    assert "dropout_attention(" in session.report().graph


@pytest.mark.parametrize(
    "derive",
    [
        lambda model: regrad.grad(regrad.grad(model, "wave", "q"), "q.grad", ["k", "v"]),
        lambda model: regrad.jacobian(model, "wave", "q"),
    ],
    ids=["second", "jacobian"],
)
def test_other_derivatives(derive):
    model, feed = derive(attention()), masked_heads(3, 5, 2, 2)
    session = regrad.InferenceSession(model)
    assert_all_close(session.run(feed), regrad.InferenceSession(model, **PLAIN).run(feed), 2e-5)
    assert "dropout_attention(" in session.report().graph


def test_a_saved_gradient_sees_the_weights_that_were_dropped():
    feed = masked_heads(9, 21) | {"v": np.tile(np.eye(21, dtype=np.float32), (2, 3, 1, 1))}
    model = attention(outputs=", float[] y", mask="float[Q, K]")
    saved = onnx.load_from_string(regrad.grad(model, "y", "v").to_bytes())
    results = run_onnxruntime(saved, feed)
    assert 0.2 < (results["y"] == 0).mean() < 0.4
    np.testing.assert_allclose(results["v.grad"][..., 0], results["y"].sum(2), atol=1e-5)


@pytest.mark.parametrize("middle", ["d = Identity(p)", "d = Dropout(p)"])
def test_the_arena_grows_linearly(middle):
    def arena(length):
        session = trainer(self_attention(length, middle), [])
        session.step({"x": normal(1, 4, length, 32)})
        return session.report().arena_bytes

    assert arena(2048) <= 4 * arena(512)
