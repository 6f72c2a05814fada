"""Whole jobs on published text models, with the defaults, in this environment without PyTorch."""

import csv
import importlib.util
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
import text_corpus as corpus
from test_generation import folder_of

import regrad
from support import text_models as tiny
from support.paths import ROOT
from support.text_models import chat, cross_entropies

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")
HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "regrad-text-models"
SMOL, MINILM = "HuggingFaceTB/SmolLM2-135M-Instruct", "hf://Xenova/all-MiniLM-L6-v2"
ORIGINAL_MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def python_with(tool):
    return subprocess.check_output([HERE / "decoder_exporters", tool], text=True).strip()


def peer(function, *arguments):
    call = [python_with("genai"), "-B", HERE / "text_peer.py", function]
    output = subprocess.check_output(call, input=json.dumps(arguments, default=str), text=True)
    return json.loads(output.splitlines()[-1])


def exported(name):
    if not (folder := CACHE / name).exists():
        export = [python_with("optimum"), "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        subprocess.run([*export, "-m", name, partial := folder.with_suffix(".partial")], check=True)
        partial.rename(folder)
    return folder


@pytest.fixture
def command(tmp_path):
    assert importlib.util.find_spec("torch") is None

    def run(*arguments):
        program = Path(sys.executable).with_name("regrad")
        return subprocess.check_output([program, *map(str, arguments)], cwd=tmp_path, text=True)

    return run


TEXTS = [
    ["Hello, world!"],
    ["  Spaces,\ttabs and\nbreaks  "],
    ["Ünïcödé, 漢字 and 🙂, don't 3.14"],
    ["a long text " * 40],
    ["A question?", "And its answer, " * 20],
]


@pytest.mark.parametrize(
    "name",
    [
        SMOL,
        ORIGINAL_MINILM,
        "openai-community/gpt2",
        "google-t5/t5-small",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-bert/bert-base-cased",
    ],
)
def test_token_ids_are_those_of_transformers(tmp_path, name):
    want = peer("tokens", name, TEXTS, tmp_path / "saved")
    (published := tmp_path / "published").mkdir()
    (published / "tokenizer.json").symlink_to(
        huggingface_hub.hf_hub_download(name, "tokenizer.json")
    )
    for folder in [tmp_path / "saved", published]:
        onnx.save(tiny.encoder_model("logits"), folder / "model.onnx")

        def encoded(*texts, folder=folder):
            record = dict(zip(["text", "text_pair"], texts, strict=False))
            feed = regrad.open_dataset([record], folder, target_input=None, max_length=48).read()
            return feed["input_ids"][feed["attention_mask"] == 1].tolist()

        assert [encoded(*texts) for texts in TEXTS] == want
        added = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]
        special = {
            t["id"]: t["content"]
            for t in added
            if t["special"] and "unk" not in t["content"].lower()
        }
        spelled = encoded(" ".join(list(special.values())[:6]))
        assert [t for t in spelled if t in special] == [t for t in encoded("a") if t in special]


def test_the_text_tests_pass_with_the_tokenizers_that_transformers_needs(tmp_path):
    install = ["install", "-q", "--no-deps", "--target", tmp_path, "tokenizers<1"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    tests = [sys.executable, "-m", "pytest", "-q", ROOT / "tests/python/text"]
    subprocess.run(tests, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)


def test_a_chats_ids_masks_and_first_loss_are_those_of_transformers():
    rows = [*corpus.pirate_chats()[:2], chat("Hi", "Hello there!", "What is 2 + 2?", " Four.\n")]
    rows[0]["messages"].insert(0, {"role": "system", "content": "Be brief."})
    want, folder = peer("chats", SMOL, rows), folder_of("genai-smol")
    batch = regrad.open_dataset(rows, folder).read()
    for row, length in enumerate(np.sum(want["attention_mask"], 1)):
        labels = np.trim_zeros(np.array(want["labels"][row][1:length]) + 100, "b") - 100
        assert (
            batch["input_ids"][row][batch["attention_mask"][row] == 1].tolist()
            == want["input_ids"][row][: len(labels)]
        )
        assert batch["target"][row][: len(labels)].tolist() == labels.tolist()
    trainer = regrad.TrainingSession(folder, lora=regrad.LoRA())
    loss = pytest.approx(want.pop("loss"), rel=1e-4)
    assert trainer.evaluate([{name: np.array(ids) for name, ids in want.items()}])["loss"] == loss
    assert trainer.fit(rows, 1)[0]["loss"] == loss


def test_a_4_bit_chat_model_learns_a_style(tmp_path, command):
    source = Path(tempfile.gettempdir()) / "regrad-quantized-decoder"
    if not (source / "tokens.npy").exists():
        subprocess.run(
            [python_with("genai"), "-B", HERE / "quantized_decoder.py", source], check=True
        )
    corpus.write(tmp_path / "chats.jsonl", corpus.pirate_chats())
    command("train", source / "model", "--data", "chats.jsonl", "--lora", "-o", "tuned/")
    prompts = ["What is the capital of Germany?", "What colour is grass?", "Do you like ships?"]
    assert "Arr" not in command("generate", source / "model", "--prompt", prompts[0])
    replies = [command("generate", "tuned", "--prompt", prompt).strip() for prompt in prompts]
    replies += peer("genai_replies", tmp_path / "tuned", prompts)
    print(replies)
    assert all(reply.startswith("Arr, ") and reply.endswith("matey!") for reply in replies)
    assert "Berlin" in replies[0]
    assert "Berlin" in replies[3]


def in_onnxruntime(folder, rows, output, field):
    session = onnxruntime.InferenceSession(folder / "onnx/model.onnx")
    data = regrad.open_dataset([row[field] for row in rows], folder, target_input=None)
    return np.concatenate([session.run([output], data.read([i]))[0] for i in range(len(rows))])


def test_minilm_becomes_a_classifier(tmp_path, command):
    train, test = corpus.topics()
    corpus.write(tmp_path / "train.csv", train)
    corpus.write(tmp_path / "test.csv", test)
    command("train", MINILM, "--data", "train.csv", "-o", "tuned/")
    labels = [
        row["label"] for row in csv.DictReader(io.StringIO(command("predict", "tuned", "test.csv")))
    ]
    assert labels == [
        corpus.PACKAGES[k]
        for k in in_onnxruntime(tmp_path / "tuned", test, "logits", "text").argmax(1)
    ]
    accuracy = np.mean([label == row["label"] for label, row in zip(labels, test, strict=True)])
    print(f"accuracy {accuracy:.3f}")
    assert accuracy > 0.85


def test_minilm_becomes_a_better_embedder(tmp_path, command):
    train, test = corpus.pairs()
    assert regrad.evaluate(MINILM, test[:32])["loss"] == pytest.approx(
        peer("pairs", ORIGINAL_MINILM, test[:32]), rel=1e-4
    )
    corpus.write(tmp_path / "pairs.jsonl", train)
    command("train", MINILM, "--data", "pairs.jsonl", "-o", "tuned/")

    def found(embed):
        return np.mean((embed("anchor") @ embed("positive").T).argmax(1) == np.arange(len(test)))

    before = found(lambda k: regrad.predict(MINILM, [row[k] for row in test])["sentence_embedding"])
    after = found(lambda k: in_onnxruntime(tmp_path / "tuned", test, "sentence_embedding", k))
    print(f"found first: {before:.3f} before, {after:.3f} after")
    assert after > before + 0.05


def decoded_in_onnxruntime(folder, prompt, tokens, files):
    """The logits of each token: the first from one file, and the rest from another's cache."""
    states = onnxruntime.InferenceSession(folder / "encoder_model.onnx").run(None, prompt)[0]
    known = {
        "encoder_hidden_states": states,
        "encoder_attention_mask": prompt.get("attention_mask"),
    }
    sessions, logits = [onnxruntime.InferenceSession(folder / f"{file}.onnx") for file in files], []
    for place, token in enumerate(tokens):
        session = sessions[place > 0]
        known |= {
            "input_ids": np.array([[token]]),
            "use_cache_branch": np.array([place > 0]),
            "cache_position": np.array([place]),
        }
        feed = {
            x.name: known[x.name]
            if x.name in known
            else np.zeros((1, x.shape[1], 0, x.shape[3]), "f4")
            for x in session.get_inputs()
        }
        row, *presents = session.run(None, feed)
        logits.append(row[0, 0])
        for output, cache in zip(session.get_outputs()[1:], presents, strict=True):
            if place == 0 or "decoder" in output.name:
                known[output.name.replace("present", "past_key_values")] = cache
    return logits


def assert_saved_as_it_came(source, tuned, prompt, labels):
    """Each way to decode from the files gives the loss that we give."""
    assert {file.name for file in tuned.iterdir()} == {file.name for file in source.iterdir()}
    ours = regrad.evaluate(tuned, [prompt | {"labels": np.array([labels])}])["loss"]
    start = json.loads((source / "config.json").read_text())["decoder_start_token_id"]
    for files in [("decoder_model", "decoder_with_past_model"), ("decoder_model_merged",) * 2]:
        logits = decoded_in_onnxruntime(tuned, prompt, [start, *labels[:-1]], files)
        assert np.mean(cross_entropies(logits, labels)) == pytest.approx(ours, rel=1e-3, abs=1e-5)
    return ours


def test_t5_trains_from_its_encoder_and_decoder(tmp_path, command):
    source, (train, test) = exported("google-t5/t5-small"), corpus.reversals()
    want = peer("completions", "google-t5/t5-small", test[:8])
    batch = regrad.open_dataset(test[:8], source).read()
    for ours, theirs in [("input_ids",) * 2, ("attention_mask",) * 2, ("target", "labels")]:
        assert batch[ours][:, : len(want[theirs][0])].tolist() == want[theirs]
    assert regrad.evaluate(source, test[:8])["loss"] == pytest.approx(want["loss"], rel=1e-4)
    corpus.write(tmp_path / "rows.jsonl", train)
    command("train", source, "--data", "rows.jsonl", "-o", "tuned/")
    assert regrad.predict(tmp_path / "tuned", test)["completion"].tolist() == [
        row["completion"] for row in test
    ]
    prompt = {name: batch[name][:1] for name in ["input_ids", "attention_mask"]}
    assert_saved_as_it_came(
        source, tmp_path / "tuned", prompt, [t for t in want["labels"][1] if t >= 0]
    )


def test_whisper_trains_in_a_few_lines(tmp_path):
    source = exported("openai/whisper-tiny")
    want = peer(
        "tones",
        "openai/whisper-tiny",
        ["A low hum.", "A high, thin whistle."],
        tmp_path / "tones.npz",
    )
    batch = dict(np.load(tmp_path / "tones.npz"))

    trainer = regrad.TrainingSession(source, optimizer=regrad.AdamW(lr=1e-4))
    history = trainer.fit([batch], epochs=10)
    trainer.save(tmp_path / "tuned")

    assert history[0]["loss"] == pytest.approx(want, rel=1e-4)
    prompt = {"input_features": batch["input_features"][1:]}
    after = assert_saved_as_it_came(source, tmp_path / "tuned", prompt, batch["labels"][1].tolist())
    print(f"loss {want:.3f} before, {after:.3f} after")
    assert after < want / 10
