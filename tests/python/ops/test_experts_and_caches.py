"""What the table of ops cannot show of mixtures of experts and of caches: training, and states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import assert_all_close, normal, run_onnxruntime
from support.op_case import case, fed, real
from support.op_tables.experts import SWIGLU
from support.op_tables.quantized import codes, scales


def run(row):
    return regrad.InferenceSession(row.model(), threads=1).run(None, row.feed())


def test_only_the_chosen_experts_train(tmp_path):
    routes = fed([[2, 0, 0, 1], [0, 0, 1, 2]] * 9, np.float32)
    routes.array[:, 1] = -1
    weights = normal(4, 6, 5), normal(4, 6), normal(4, 5, 3)
    row = case("com.microsoft.MoE", real(18, 5), routes, *weights, k=2, **SWIGLU)
    trainer = regrad.TrainingSession(row.model(), regrad.MSE("y0"), regrad.Adam(0.01))
    feed = row.feed() | {"target": normal(18, 5)}
    before = trainer.weights()
    losses = [trainer.step(feed)["loss"] for _ in range(30)]
    assert losses[-1] < losses[0] / 2
    assert before.keys() == {"x2", "x3", "x4"}
    for name, after in trainer.weights().items():
        assert [(a != b).any() for a, b in zip(after, before[name], strict=True)] == [1, 0, 1, 1]
    trainer.save(tmp_path / "trained.onnx")
    y = run_onnxruntime(tmp_path / "trained.onnx", row.feed())["y0"]
    assert np.mean((y - feed["target"]) ** 2) == pytest.approx(trainer.step(feed)["loss"], rel=1e-4)


def test_an_expert_that_no_token_chooses_is_never_read():
    first, second = normal(3, 4, 5), normal(3, 5, 4)
    inputs = real(6, 5), fed([[1, 0, 2]] * 6, np.float32)
    expected = case("com.microsoft.MoE", *inputs, first, None, second, k=2).expected()
    first[1] = second[1] = np.nan
    assert_allclose(
        run(case("com.microsoft.MoE", *inputs, first, None, second, k=2)), expected, 1e-4
    )


def test_the_scales_of_experts_are_no_weights():
    layers = codes(2, 16, 8), scales(2, 16), normal(2, 16), codes(2, 16, 8), scales(2, 16)
    model = case("com.microsoft.QMoE", real(3, 16), real(3, 2), *layers).model()
    assert regrad.TrainingSession(model, "y0").weights().keys() == {"x4"}


@pytest.mark.parametrize("length", [2, 4])
@pytest.mark.parametrize("op", ["LinearAttention", "CausalConvWithState"])
def test_a_window_of_states_has_those_after_the_last_tokens(op, length):
    """ONNX Runtime has the window on CUDA alone, so it gives each state from a shorter input."""
    x, past = (
        normal(2, 4, 4),
        normal(3, 2, 2, 2, 2) if op == "LinearAttention" else normal(3, 2, 4, 2),
    )

    def row(tokens, state, **more):
        if op == "LinearAttention":
            inputs = [x[:, :tokens]] * 3
            more |= {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
        else:
            inputs = [x[..., :tokens], normal(4, 1, 3), None]
        return case(f"com.microsoft.{op}", *inputs, fed(state), outputs=2, **more)

    _, states = run(row(length, past, state_window=3))
    for slot, tokens in enumerate(range(length - 2, length + 1)):
        want = row(tokens, past[-1]).expected()[1] if tokens > 0 else 0 * past[0]
        assert_all_close({"state": states[slot]}, {"state": want})


def test_a_windowed_cache_decodes_like_a_whole_one():
    tokens = normal(2, 12, 24)

    def attend(x, cache, total, **more):
        lengths = fed([total - 1] * 2, np.int32), fed(total, np.int32)
        more |= {"num_heads": 1, "kv_num_heads": 1, "local_window_size": 3, "outputs": 3}
        return run(
            case("com.microsoft.GroupQueryAttention", fed(x), None, None, *cache, *lengths, **more)
        )

    whole = attend(tokens, [None, None], 12)[0]
    cache, start = np.zeros((2, 2, 1, 5, 8), np.float32), 0
    for end in [2, 3, 9, 10, 11, 12]:
        y, *cache = attend(tokens[:, start:end], cache, end, sliding_window_cache=1)
        assert_allclose(y, whole[:, start:end], atol=1e-5)
        start = end


def test_a_padded_chunk_takes_its_place_from_query_seqlens():
    past = [real(2, 1, 6, 8)] * 2
    lengths = [fed([4, 2], np.int32), fed(6, np.int32), *[None] * 9, fed([3, 1], np.int32)]
    row = case(
        "com.microsoft.GroupQueryAttention",
        *(real(2, 3, 24), None, None, *past, *lengths),
        **{"num_heads": 1, "kv_num_heads": 1, "outputs": 3},
    )
    (y, keys, _), (want, cache, _) = run(row), row.expected()
    for sample, (valid, total) in enumerate([(3, 5), (1, 3)]):
        assert_allclose(y[sample, :valid], want[sample, :valid], atol=1e-5)
        assert_array_equal(keys[sample, :, :total], cache[sample, :, :total])
