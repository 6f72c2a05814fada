"""Masks that a graph reduces to lengths: only right padding survives that."""

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse_importing, run_onnxruntime

REFUSAL = "padding before a token.*pad on the right"


def parse(graph, **initializers):
    return parse_importing(["com.microsoft"], graph, 24, ir_version=10, **initializers)


TAKERS = {
    "GroupQueryAttention": """last = Sub(count, one) length = Shape<start = 1>(mask)
        total = Cast<to = 6>(length) y, k, v = com.microsoft.GroupQueryAttention
            <num_heads = 1, kv_num_heads = 1>(h, h, h, "", "", last, total)""",
    "Attention": "y = com.microsoft.Attention<num_heads = 1>(h, qkv, bias, count)",
    "MultiHeadAttention": 'y = com.microsoft.MultiHeadAttention<num_heads = 1>(h, h, h, "", count)',
    "EmbedLayerNormalization": """ids = Cast<to = 6>(mask) e, index =
        com.microsoft.EmbedLayerNormalization(ids, "", w, w, "", gamma, gamma, ids)
        y = com.microsoft.Attention<num_heads = 1>(e, qkv, bias, index)""",
    "standard Attention": """y = Attention<q_num_heads = 1, kv_num_heads = 1>
        (h, h, h, "", "", "", wide)""",
    "RNN": """t = Transpose<perm = [1, 0, 2]>(h) r = Unsqueeze(w, first)
        all, y = RNN<hidden_size = 8>(t, r, r, "", count)""",
    "ReverseSequence": "y = ReverseSequence<batch_axis = 0, time_axis = 1>(h, wide)",
}


@pytest.mark.parametrize("taker", TAKERS)
def test_only_right_padding_is_taken(taker):
    model = parse(
        f"""g (float[N, T, 8] x, int64[N, T] mask) => (float[A, B, C] y) {{
          h = MatMul(x, w) wide = ReduceSum<keepdims = 0>(mask, second) count = Cast<to = 6>(wide)
          {TAKERS[taker]} }}""",
        **{"w": normal(8, 8) / 3, "qkv": normal(8, 24) / 3, "bias": normal(24), "gamma": normal(8)},
        **{"first": [0], "second": [1], "one": np.int32(1)},
    )

    def feed(row):
        return {"x": normal(2, 4, 8), "mask": np.array([[1, 1, 1, 1], row])}

    session = regrad.InferenceSession(model, threads=1)
    trainer = regrad.TrainingSession(model, "y", regrad.SGD(0.1), train=["w"])
    for row in [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 1, 0]:
        for call in session.run, trainer.step:
            with pytest.raises(regrad.Error, match=REFUSAL):
                call(feed(row))
    assert_all_close(trainer.weights(), {"w": normal(8, 8) / 3}, 0)
    right = feed([1, 1, 0, 0])
    # What a padded position gives is not defined.
    got, want = session.run(right)["y"], run_onnxruntime(model, right)["y"]
    assert_all_close({"y": got[:, :2]}, {"y": want[:, :2]})
    trainer.step(right)


DECODER = parse(
    """g (float[N, S, 24] x, int64[N, T] mask, float[N, 1, P, 8] k, float[N, 1, P, 8] v)
        => (float[N, S, 8] y, float[N, 1, Q, 8] keys, float[N, 1, Q, 8] values) {
      count = ReduceSum<keepdims = 0>(mask, second) wide = Sub(count, one) last = Cast<to = 6>(wide)
      length = Shape<start = 1>(mask) total = Cast<to = 6>(length)
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>
          (x, "", "", k, v, last, total) }""",
    second=[1],
    one=1,
)


@pytest.mark.parametrize("room", [0, 8], ids=["growing", "fixed"])
def test_batched_decoding_may_keep_the_padding_of_its_prompt(room):
    session = regrad.InferenceSession(DECODER, threads=1)

    def step(x, mask, cache):
        mask = np.pad(mask, [(0, 0), (0, max(room - len(mask[0]), 0))])
        y, k, v = session.run(None, {"x": x, "mask": mask, "k": cache[0], "v": cache[1]})
        return y, (k, v)

    tokens, empty = normal(2, 6, 24), np.zeros((2, 2, 1, room, 8), np.float32)
    mask = np.array([[1, 1, 1, 1, 1, 1], [1, 0, 0, 1, 1, 1]])
    _, cache = step(tokens[:, :3], mask[:, :3], empty)
    for t in range(3, 6):
        y, cache = step(tokens[:, t : t + 1], mask[:, : t + 1], cache)
    alone, _ = step(tokens[1:, mask[1] == 1], [[1] * 4], empty[:, :1])
    assert_all_close({"y": y[1, 0]}, {"y": alone[0, -1]})
    with pytest.raises(regrad.Error, match=REFUSAL):
        step(tokens[:, :1], [[1] * 7, [0, 0, 1, 1, 1, 1, 1]], cache)


def test_a_sum_of_lengths_is_no_mask():
    model = parse(
        """g (float[2, 4] x, int64[2, 2] parts) => (float[2, 4] y) {
          n = ReduceSum<keepdims = 0>(parts, second)
          y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, n) }""",
        second=[1],
    )
    feed = {"x": normal(2, 4), "parts": np.array([[0, 1], [2, 2]])}
    assert_all_close(regrad.InferenceSession(model).run(feed), run_onnxruntime(model, feed))
