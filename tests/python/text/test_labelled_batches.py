"""A decoder's default inputs, and batches as transformers takes them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import regrad
from support import text_models as tiny
from support.decoders import Network, tokens
from support.graphs import run_onnxruntime
from support.text_models import cross_entropies, decoder_logits

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")
IDS = np.array([tokens(7, seed) for seed in range(4)])


@pytest.mark.parametrize("style", ["grouped", "attention", "pieces", "merged"])
def test_caches_positions_and_mask_may_be_left_out(style):
    network = Network()
    model = network.merged() if style == "merged" else network.model(style)
    session = regrad.InferenceSession(model)
    logits, *presents = session.run({"input_ids": IDS[:, :-1]}).values()
    assert_allclose(logits[:, -1], [network.logits(row[:-1]) for row in IDS], atol=1e-4)
    caches = {f"past_{name}": cache for name, cache in zip(network.caches(), presents, strict=True)}
    logits, *_ = session.run({"input_ids": IDS[:, -1:], **caches}).values()
    assert_allclose(logits[:, -1], [network.logits(row) for row in IDS], atol=1e-4)
    with pytest.raises(regrad.Error, match="lacks the input 'past_v0'; give all of the caches"):
        session.run({"input_ids": IDS, "past_k0": presents[0]})
    with pytest.raises(regrad.Error, match="lacks the input 'input_ids'"):
        session.run({})


def test_positions_follow_a_mask_with_padding_on_the_left(parse_model):
    model = parse_model(
        """g (int64[B, T] input_ids, int64[B, T] attention_mask, int32[B, T] position_ids)
        => (float[B, T, 1] logits) { logits = Gather(places, position_ids) }""",
        places=np.float32([[0], [1], [2], [3]]),
    )
    mask = np.array([[0, 0, 1, 1], [1, 1, 1, 0]])
    logits = regrad.InferenceSession(model).run({"input_ids": mask, "attention_mask": mask})[
        "logits"
    ]
    assert logits[..., 0].tolist() == [[0, 0, 0, 1], [0, 1, 2, 0]]


def test_an_encoder_still_needs_its_mask():
    with pytest.raises(regrad.Error, match="lacks the inputs 'attention_mask'"):
        regrad.InferenceSession(tiny.encoder_model()).run({"input_ids": IDS})


def test_a_called_decoder_needs_only_its_tokens(tmp_path):
    b = regrad.Builder()
    b.output(
        "y",
        b.call(Network().model("pieces"), {"input_ids": b.input("x", "int64", ["N", "T"])})[
            "logits"
        ],
    )
    b.build().save(tmp_path / "whole.onnx")
    y = run_onnxruntime(tmp_path / "whole.onnx", {"x": IDS})["y"]
    assert_allclose(y[:, -1], [Network().logits(row) for row in IDS], atol=1e-4)


def loss_of(folder, labels):
    rows = [
        cross_entropies(decoder_logits(folder / "model.onnx", x), y)
        for x, y in zip(IDS, labels, strict=True)
    ]
    return pytest.approx(np.concatenate(rows).mean(), rel=1e-5)


def shifted(labels):
    return np.pad(labels[:, 1:], [(0, 0), (0, 1)], constant_values=-100)


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize(
    "loss", [None, regrad.CrossEntropy("logits"), regrad.CrossEntropy("logits", "labels")]
)
def test_labels_are_shifted_and_other_keys_pass(tmp_path, cached, loss):
    folder = tiny.decoder(tmp_path, Network().model("pieces", cached))
    labels = np.where(np.arange(7) < 3, -100, IDS)
    want = loss_of(folder, shifted(labels))
    arrays = {"input_ids": IDS, "labels": labels, "length": np.full(4, 7)}
    batch = arrays | {"text": ["a", "b", "c", "d"], "num_items_in_batch": 16}
    np.savez(tmp_path / "rows.npz", input_ids=IDS, labels=labels)
    assert regrad.TrainingSession(folder, loss).step(batch)["loss"] == want
    for data in [
        [batch],
        iter([batch]),
        arrays,
        tmp_path / "rows.npz",
        arrays | {"labels": shifted(labels)},
    ]:
        assert regrad.TrainingSession(folder, loss).fit(data, progress=False)[0]["loss"] == want
    assert regrad.evaluate(folder, [batch], loss=loss)["loss"] == want


def test_labels_that_are_not_the_tokens_are_shifted_unless_the_user_names_them(tmp_path):
    folder = tiny.decoder(tmp_path)
    batch = {"input_ids": IDS, "labels": (labels := IDS[::-1].copy())}
    assert regrad.TrainingSession(folder).step(batch)["loss"] == loss_of(folder, shifted(labels))
    named = regrad.TrainingSession(folder, regrad.CrossEntropy("logits", "labels"))
    assert named.step(batch)["loss"] == loss_of(folder, labels)


def test_a_model_that_looks_ahead_keeps_its_labels_in_place():
    model, feed = tiny.encoder_model("token_logits"), tiny.encoder_feed("red one cat")
    want = np.mean(
        cross_entropies(run_onnxruntime(model, feed)["token_logits"][0], feed["input_ids"][0])
    )
    assert regrad.TrainingSession(model).step(feed | {"labels": feed["input_ids"]})[
        "loss"
    ] == pytest.approx(want, rel=1e-5)


def test_a_mistyped_mask_does_not_pass():
    with pytest.raises(regrad.Error, match="did you mean 'attention_mask'"):
        regrad.TrainingSession(Network().model("pieces")).step(
            {"input_ids": IDS, "labels": IDS, "atention_mask": IDS}
        )


def test_labels_stand_for_the_input_of_a_decoder_after_an_encoder(tmp_path):
    folder = tiny.encoder_and_decoder(tmp_path)
    labels = np.array([[9, 8, 2], [7, 2, -100]])
    prompt = {"input_ids": IDS[:2], "attention_mask": np.ones_like(IDS[:2])}
    want = regrad.TrainingSession(folder).gradients(
        prompt | {"decoder_input_ids": np.array([[1, 9, 8], [1, 7, 2]]), "target": labels}
    )
    np.testing.assert_equal(
        regrad.TrainingSession(folder).gradients(prompt | {"labels": labels}), want
    )
    np.savez(tmp_path / "rows.npz", labels=labels, **prompt)
    assert regrad.evaluate(folder, tmp_path / "rows.npz") == regrad.evaluate(
        folder, [prompt | {"labels": labels}]
    )
