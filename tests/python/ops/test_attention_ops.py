"""What single nodes cannot show of the ops of attention: decoding, norms and scores."""

import numpy as np
from onnx import helper

import regrad
from support.graphs import normal, parse, run_onnxruntime
from support.sessions import run


def test_decoding_token_by_token_equals_one_prompt():
    """The cache starts empty, and its length follows from the mask, as in exported decoders."""
    model = parse(
        """g (float[1, S, 64] x, float[1, 2, P, 8] k, float[1, 2, P, 8] v, int64[T] mask)
            => (float[1, S, 32] y, float[1, 2, T, 8] k2, float[1, 2, T, 8] v2) <int32 one = {1}> {
            size = Size(mask)
            total = Cast<to = 6>(size)
            sum = ReduceSum(mask)
            seen = Cast<to = 6>(sum)
            last = Sub(seen, one)
            y, k2, v2 = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1> (x, , , k, v, last, total, c, s)
        }""",
        c=np.cos(normal(9, 4)),
        s=np.sin(normal(9, 4)),
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    session = regrad.InferenceSession(model, threads=1)
    x, k, v = normal(1, 5, 64), normal(1, 2, 0, 8), normal(1, 2, 0, 8)
    whole = session.run({"x": x, "k": k, "v": v, "mask": np.ones(5, np.int64)})["y"]
    for t in range(5):
        feed = {"x": x[:, t : t + 1], "k": k, "v": v, "mask": np.ones(t + 1, np.int64)}
        y, k, v = session.run(None, feed)
        np.testing.assert_allclose(y[:, 0], whole[:, t], atol=1e-6)


def test_grouped_attention_normalises_each_head_before_it_turns_it():
    def model(inputs, body=""):
        whole = parse(
            f"""g (float[1, 3, 64] q, float[1, 3, 32] k, float[1, 3, 32] v) => (float[1, 3, 64] y)
                <int32[1] last = {{2}}, int32 total = {{3}}, int64[4] heads = {{1, 3, -1, 16}},
                 int64[3] rows = {{1, 3, -1}}> {{
                {body}
                y, k2, v2 = com.microsoft.GroupQueryAttention
                    <num_heads = 4, kv_num_heads = 2, do_rotary = 1{inputs} }}""",
            c=np.cos(normal(9, 8)),
            s=np.sin(normal(9, 8)),
            qw=normal(16, seed=1),
            kw=normal(16, seed=2),
        )
        whole.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return whole

    norm = """{0}h = Reshape({0}, heads)
        {0}s = SimplifiedLayerNormalization<epsilon = {1}>({0}h, {0}w)  {0}n = Reshape({0}s, rows)
    """
    apart = model(
        "> (qn, kn, v, , , last, total, c, s)", norm.format("q", 0.1) + norm.format("k", 0.3)
    )
    fused = model(
        ", qk_norm_epsilon = 0.1, k_norm_epsilon = 0.3>"
        "(q, k, v, , , last, total, c, s, , , , , , qw, kw)"
    )
    feed = {"q": normal(1, 3, 64), "k": normal(1, 3, 32, seed=3), "v": normal(1, 3, 32, seed=4)}
    np.testing.assert_allclose(run(fused, feed)["y"], run_onnxruntime(apart, feed)["y"], atol=1e-5)


def test_multi_head_attention_gives_its_scores():
    model = parse(
        """g (float[2, 2, 4] q, float[2, 3, 4] k, float[2, 2, 2, 3] bias)
            => (float[2, 2, 4] y, float[2, 2, 3, 2] k2, float[2, 2, 3, 2] v2,
                float[2, 2, 2, 3] qk) {
            y, k2, v2, qk = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, k, , , bias) }"""
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    feed = {"q": normal(2, 2, 4), "k": normal(2, 3, 4, seed=1), "bias": normal(2, 2, 2, 3)}
    np.testing.assert_allclose(
        run(model, feed)["qk"], run_onnxruntime(model, feed)["qk"], atol=1e-6
    )


def test_the_earlier_meaning_of_attention_s_output_mode_1_is_kept():
    model = parse(
        """g (float[1, 1, 1, 1] q, float[1, 1] mask) => (float[] y, float[] scores) {
          y, k, v, scores = Attention<qk_matmul_output_mode=1>(q, q, q, mask)
        }""",
        23,
    )
    feed = {"q": np.full((1, 1, 1, 1), 3, np.float32), "mask": np.full((1, 1), -2, np.float32)}
    assert regrad.InferenceSession(model).run(feed)["scores"] == 7
