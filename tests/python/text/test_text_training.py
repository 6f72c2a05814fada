"""The five tasks, from their first loss to the folder that ONNX Runtime runs."""

import csv
import io
import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import regrad
from support import text_models as tiny
from support.decoders import Network
from support.graphs import run_onnxruntime
from support.text_models import chat, cross_entropies, decoder_logits, ids, reviews, write_lines

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")

ANSWERS = {"red": "one cat", "green is good": "two dog dog", "blue " * 9: "three"}
CHATS = [chat(question, answer) for question, answer in ANSWERS.items()]
PAIRS = [{"anchor": f"w{i} the", "positive": f"w{i + 14}" + " is" * (i % 5)} for i in range(14)]
COMPLETIONS = [{"prompt": question, "completion": answer} for question, answer in ANSWERS.items()]


def chat_loss(path):
    losses = []
    for question, answer in ANSWERS.items():
        prompt, reply = ids(f"<turn> user {question} </s> <turn> assistant"), ids(f"{answer} </s>")
        losses += cross_entropies(decoder_logits(path, prompt + reply)[len(prompt) - 1 : -1], reply)
    return np.mean(losses)


DECODERS = {
    "grouped": lambda: Network().model("grouped"),
    "pieces": lambda: Network().model("pieces"),
    "no cache": lambda: Network().model("pieces", cached=False),
    "fixed length": lambda: Network().model("pieces", cached=False, length=24),
    "added mask": lambda: tiny.SquareMasked("added").square(),
    "boolean mask": lambda: tiny.SquareMasked("bool").square(),
    "mask of ones": lambda: tiny.SquareMasked("ones").square(length=40),
}


@pytest.mark.parametrize("form", DECODERS)
def test_the_first_loss_is_that_of_each_row_alone(tmp_path, form):
    want = chat_loss(tiny.decoder(tmp_path / "plain") / "model.onnx")
    folder = tiny.decoder(tmp_path / "model", DECODERS[form]())
    assert regrad.evaluate(folder, CHATS)["loss"] == pytest.approx(want, rel=1e-5)
    [epoch] = regrad.TrainingSession(folder).fit(CHATS, epochs=1, progress=False)
    assert epoch["loss"] == pytest.approx(want, rel=1e-5)
    assert len(regrad.open_dataset(CHATS, folder).read()["input_ids"]) == (
        1 if "mask" in form else 3
    )


def test_rows_are_batched_by_length_and_each_is_taken_once(tmp_path):
    rows = [{"text": f"w{i % 20} " + "the " * (30 * (i % 2)), "label": i % 2} for i in range(36)]
    folder = tiny.encoder(tmp_path, tiny.encoder_model("logits"))
    trainer = regrad.TrainingSession(folder, optimizer=regrad.SGD(lr=0))
    seen = []

    def note(progress):
        if progress.metrics is None:
            seen.append(trainer.report().arena_bytes)

    [epoch] = trainer.fit(rows, epochs=1, batch_size=6, callback=note, progress=False)
    assert sorted(seen) == [min(seen)] * 3 + [max(seen)] * 3 != seen
    assert min(seen) < max(seen) / 2
    logits = [
        run_onnxruntime(folder / "onnx/model.onnx", tiny.encoder_feed(row["text"]))["logits"][0]
        for row in rows
    ]
    assert epoch["loss"] == pytest.approx(np.mean(cross_entropies(logits, [0, 1] * 18)), rel=1e-5)


@pytest.mark.parametrize("flags", [[], ["--lora", "--lr", "0.01", "--epochs", "30"]])
def test_a_chat_model_learns_in_one_command(tmp_path, command, flags):
    tiny.decoder(tmp_path / "source")
    write_lines(tmp_path / "chats.jsonl", CHATS * 16)
    (tmp_path / "source/secrets.json").write_text("{}")
    command("train", "source", "--data", "chats.jsonl", *flags, "-o", "tuned")
    saved = {file.name for file in (tmp_path / "tuned").iterdir()}
    assert saved == {"model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json"}
    assert command("generate", "tuned", "--prompt", "green is good").stdout == "two dog dog\n"
    assert command("predict", "tuned", "chats.jsonl").stdout.splitlines()[:4] == [
        "completion",
        *ANSWERS.values(),
    ]
    result = json.loads(
        command(
            "evaluate", "tuned", "--data", "chats.jsonl", "--metrics", "perplexity", "--json"
        ).stdout
    )
    assert result["loss"] == pytest.approx(chat_loss(tmp_path / "tuned/model.onnx"), rel=1e-3)
    assert result["perplexity"] == pytest.approx(np.exp(result["loss"]))


def test_the_command_and_python_have_the_same_defaults(tmp_path, command):
    tiny.encoder(tmp_path / "source")
    write_lines(tmp_path / "rows.jsonl", reviews())
    command("train", "source", "--data", "rows.jsonl", "--lora", "--validation", "0.25", "-o", "a/")
    trainer = regrad.TrainingSession(tmp_path / "source", lora=regrad.LoRA())
    trainer.fit(tmp_path / "rows.jsonl", validation=0.25, progress=False)
    assert list(trainer.weights()) == [
        "classifier.weight",
        "classifier.bias",
        "mix.lora_A",
        "mix.lora_B",
    ]
    np.testing.assert_equal(trainer.model().weights(), regrad.load(tmp_path / "a").weights())


TRUNKS = {
    "states": tiny.encoder_model,
    "old opset": lambda: tiny.encoder_model(opset=11),
    "embedding": lambda: tiny.encoder_model("embedding"),
    "masked words": lambda: tiny.encoder_model("token_logits"),
    "other classes": lambda: tiny.encoder_model("logits", 5),
}


@pytest.mark.parametrize("trunk", TRUNKS)
def test_a_classifier_from_a_csv(tmp_path, command, trunk):
    tiny.encoder(tmp_path / "source", TRUNKS[trunk]())
    rows = reviews(160)
    (tmp_path / "rows.csv").write_text(
        "text,label\n" + "".join(f"{r['text']},{r['label']}\n" for r in rows)
    )
    command("train", "source", "--data", "rows.csv", "-o", "tuned/")
    texts = ["w1 w2 good w3 w4 w5 w6 w7 w8", "bad w3", "=good"]
    (tmp_path / "new.csv").write_text(
        "id,text\n" + "".join(f"0{i},{t}\n" for i, t in enumerate(texts))
    )
    table = list(
        csv.DictReader(
            io.StringIO(command("predict", "tuned", "new.csv", "--keep", "id,text").stdout)
        )
    )
    assert [(row["id"], row["label"]) for row in table[:2]] == [("00", "happy"), ("01", "sad")]
    assert table[2]["text"] == "'=good"
    for text, row in zip(texts[:2], table, strict=False):
        [(name, logits)] = run_onnxruntime(
            tmp_path / "tuned/onnx/model.onnx", tiny.encoder_feed(text)
        ).items()
        assert name == "logits"
        assert float(row["probability"]) == pytest.approx(
            np.exp(logits).max() / np.exp(logits).sum(), rel=1e-4
        )
    assert json.loads((tmp_path / "tuned/config.json").read_text())["id2label"] == {
        "0": "happy",
        "1": "sad",
    }


def test_a_decoder_classifies_by_its_last_token(tmp_path):
    trainer = regrad.TrainingSession(tiny.decoder(tmp_path / "source"))
    trainer.fit(
        [
            {"text": "red " * i + word, "label": word}
            for i in range(1, 12)
            for word in ["cat", "dog"]
        ]
        * 4,
        progress=False,
    )
    trainer.save(tmp_path / "tuned")
    found = regrad.predict(tmp_path / "tuned", ["red dog", "red red red cat"])
    assert found["label"].tolist() == ["dog", "cat"]
    tokens = np.array([ids("red dog")])
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "position_ids": [[0, 1]]}
    assert_allclose(
        run_onnxruntime(tmp_path / "tuned/model.onnx", feed)["logits"],
        found["logits"][:1],
        atol=1e-5,
    )


def test_a_head_with_the_datas_classes_stays(tmp_path):
    names = {"0": "SAD", "1": "HAPPY"}
    folder = tiny.encoder(tmp_path, tiny.encoder_model("logits"), id2label=names)
    rows = reviews(9)
    logits = np.concatenate(
        [
            run_onnxruntime(folder / "onnx/model.onnx", tiny.encoder_feed(r["text"]))["logits"]
            for r in rows
        ]
    )
    want = np.mean(cross_entropies(logits, [int(row["label"] == "happy") for row in rows]))
    for data in [rows, [row | {"label": int(row["label"] == "happy")} for row in rows]]:
        assert regrad.evaluate(folder, data)["loss"] == pytest.approx(want, rel=1e-5)
        assert regrad.TrainingSession(folder).fit(data, 1, progress=False)[0][
            "loss"
        ] == pytest.approx(want, rel=1e-5)
    assert regrad.predict(folder, rows)["label"].tolist() == [
        names[str(k)] for k in logits.argmax(1)
    ]
    with pytest.raises(regrad.Error, match="row 9: 'hapy' is none of the classes"):
        regrad.TrainingSession(folder).fit([*rows, {"text": "red", "label": "hapy"}])
    others = [row | {"label": row["label"][0]} for row in rows]
    with pytest.raises(regrad.Error, match="'h' is none of the classes"):
        regrad.evaluate(folder, others)
    (trainer := regrad.TrainingSession(folder)).fit(others, progress=False)
    assert trainer.model().metadata()["classes"] == "h\ns"


def test_fractions_as_labels_are_values_to_predict(tmp_path):
    rows = [row | {"label": 0.5 + (row["label"] == "sad")} for row in reviews(160)]
    trainer = regrad.TrainingSession(tiny.encoder(tmp_path))
    trainer.fit(rows, progress=False)
    assert regrad.evaluate(trainer.model(), rows, ["r2"])["r2"] > 0.8
    assert list(regrad.predict(trainer.model(), ["good"])) == ["logits"]


def embeddings_of(path, texts, pool=lambda states: states.mean(0)):
    rows = np.array(
        [pool(run_onnxruntime(path, tiny.encoder_feed(t))["last_hidden_state"][0]) for t in texts]
    )
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("first", [False, True])
def test_an_embedder_from_pairs(tmp_path, command, first):
    folder = tiny.encoder(tmp_path / "source")
    tiny.write_json(folder / "1_Pooling/config.json", {"pooling_mode_cls_token": first})
    pool = (lambda states: states[0]) if first else (lambda states: states.mean(0))
    anchors, positives = (
        embeddings_of(folder / "onnx/model.onnx", [p[k] for p in PAIRS], pool) for k in PAIRS[0]
    )
    before = regrad.evaluate(folder, PAIRS)
    assert before["loss"] == pytest.approx(
        np.mean(cross_entropies(20 * anchors @ positives.T, range(14))), rel=1e-4
    )
    assert_allclose(regrad.predict(folder, PAIRS)["sentence_embedding"], anchors, atol=1e-5)

    write_lines(tmp_path / "pairs.jsonl", PAIRS * 20)
    command("train", "source", "--data", "pairs.jsonl", "-o", "tuned/")
    assert regrad.evaluate(tmp_path / "tuned", PAIRS)["accuracy"] == 1 > before["accuracy"]
    texts = [pair["positive"] + " red" * (i % 11) for i, pair in enumerate(PAIRS * 10)]
    write_lines(tmp_path / "texts.jsonl", [{"text": text} for text in texts])
    command("predict", "tuned", "texts.jsonl", "--batch-size", "2", "-o", "vectors.npy")
    want = embeddings_of(tuned := tmp_path / "tuned/onnx/model.onnx", texts, pool)
    assert_allclose(np.load(tmp_path / "vectors.npy"), want, atol=1e-5)
    assert_allclose(
        run_onnxruntime(tuned, tiny.encoder_feed(texts[0]))["sentence_embedding"],
        want[:1],
        atol=1e-5,
    )


def seq2seq_logits(folder, file, question, tokens):
    prompt = np.array([ids(f"{question} </s>")])
    states = run_onnxruntime(
        folder / "encoder_model.onnx", {"input_ids": prompt, "attention_mask": np.ones_like(prompt)}
    )["states"]
    return decoder_logits(folder / f"{file}.onnx", tokens, encoder_hidden_states=states)


def seq2seq_loss(folder, file):
    losses = []
    for question, answer in ANSWERS.items():
        losses += cross_entropies(
            seq2seq_logits(folder, file, question, ids(f"<s> {answer}")), ids(f"{answer} </s>")
        )
    return np.mean(losses)


@pytest.mark.parametrize(
    ("files", "source", "flags"),
    [
        (["decoder_model", "decoder_with_past_model", "decoder_model_merged"], "source", []),
        (
            ["decoder_model", "decoder_with_past_model"],
            "source/decoder_model.onnx",
            ["--lora", "--lr", "0.01", "--schedule", "linear"],
        ),
        (["decoder_model_merged"], "source", ["--lora", "--lr", "0.01", "--schedule", "linear"]),
    ],
)
def test_an_encoder_and_its_decoder_are_saved_as_the_files_that_they_came_as(
    tmp_path, command, files, source, flags
):
    folder = tiny.encoder_and_decoder(tmp_path / "source", files)
    before = regrad.evaluate(tmp_path / source, COMPLETIONS)["loss"]
    assert before == pytest.approx(seq2seq_loss(folder, files[0]), rel=1e-5)
    write_lines(tmp_path / "rows.jsonl", COMPLETIONS * 16)
    command("train", source, "--data", "rows.jsonl", *flags, "--epochs", 25, "-o", "tuned/")
    tuned = tmp_path / "tuned"
    assert {file.name for file in tuned.iterdir()} == {file.name for file in folder.iterdir()}
    after = regrad.evaluate(tuned, COMPLETIONS)["loss"]
    for file in files:
        assert seq2seq_loss(tuned, file) == pytest.approx(after, rel=1e-3)
        old, new = (onnx.load(place / f"{file}.onnx").graph for place in (folder, tuned))
        assert (new.node, new.input, new.output) == (old.node, old.input, old.output)
    assert regrad.predict(tuned, COMPLETIONS)["completion"].tolist() == list(ANSWERS.values())
    assert regrad.Generator(tuned).generate("red") == "one cat"
    shared = regrad.load(tuned / "encoder_model.onnx").weights()["shared"]
    np.testing.assert_array_equal(
        shared, regrad.load(tuned / f"{files[0]}.onnx").weights()["table"]
    )


@pytest.mark.parametrize("task", ["classifier", "embedder", "chat"])
@pytest.mark.parametrize("lora", [None, regrad.LoRA()])
def test_a_run_resumes_in_a_new_session_of_the_source(tmp_path, task, lora):
    folder = (tiny.decoder if task == "chat" else tiny.encoder)(tmp_path / "source")
    data = {"classifier": reviews(), "embedder": PAIRS, "chat": CHATS * 4}[task]
    whole, cut, resumed, loaded = (regrad.TrainingSession(folder, lora=lora) for _ in range(4))
    options = {"epochs": 2, "batch_size": 4, "progress": False}
    whole.fit(data, **options)
    cut.fit(data, checkpoint=tmp_path / "run", callback=lambda now: now.steps < 2, **options)
    resumed.fit(data, checkpoint=tmp_path / "run", resume=True, **options)
    np.testing.assert_equal(resumed.weights(), whole.weights())
    if lora:
        whole.save_adapter(tmp_path / "adapter")
        loaded.load_adapter(tmp_path / "adapter")
    else:
        loaded.load_checkpoint(tmp_path / "run")
    assert loaded.evaluate(data) == whole.evaluate(data)
    assert loaded.model().to_bytes() == whole.model().to_bytes()


def test_one_session_goes_from_task_to_task_with_its_weights(tmp_path):
    trainer = regrad.TrainingSession(tiny.encoder(tmp_path))
    assert trainer.evaluate(PAIRS)["accuracy"] < 1
    trainer.fit(PAIRS, progress=False)
    table = trainer.weights()["table"]
    assert trainer.evaluate(reviews())["loss"] > 0.5
    np.testing.assert_array_equal(trainer.weights()["table"], table)
    trainer.fit([*reviews(160), {"text": "red", "label": "other"}], progress=False)
    assert trainer.evaluate(reviews())["accuracy"] > 0.9
    assert trainer.run(tiny.encoder_feed("good"))["logits"].shape == (1, 3)


def test_the_default_rate_falls_over_each_run(tmp_path):
    trainer = regrad.TrainingSession(tiny.decoder(tmp_path), lora=regrad.LoRA(), accumulate=2)
    for run in range(2):
        trainer.fit(CHATS, 2, 1, log=tmp_path / f"{run}.log", log_every=1, progress=False)
        lines = map(json.loads, (tmp_path / f"{run}.log").read_text().splitlines())
        assert [1e3 * line["lr"] for line in lines if "lr" in line] == pytest.approx(
            [1, 1, 0.75, 0.5, 0.5, 0.25]
        )
    assert trainer.lr == pytest.approx(1e-3)


def test_a_given_rate_and_the_weights_of_rows_count(tmp_path):
    folder = tiny.decoder(tmp_path)
    by_hand = regrad.TrainingSession(folder)
    by_hand.lr = 0.125
    for trainer in [regrad.TrainingSession(folder, optimizer=regrad.AdamW(lr=0.125)), by_hand]:
        trainer.fit(CHATS, 1, progress=False)
        assert trainer.lr == 0.125
    weighed = [row | {"w": weight} for row, weight in zip(CHATS, [2, 1, 0], strict=True)]
    assert regrad.evaluate(folder, weighed, sample_weight="w") == pytest.approx(
        regrad.evaluate(folder, [CHATS[0], *CHATS[:2]])
    )
