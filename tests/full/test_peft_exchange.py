"""PEFT gives our logits from our adapter, and we give PEFT's from its own, on real exports.

PEFT_PYTHON may name a Python that has PEFT and ONNX Runtime GenAI.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import regrad
from support.exported_block import randomize
from support.graphs import assert_close, normal

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "regrad-peft-models"
ALL = {"target_modules": "all-linear"}
QV = {"target_modules": ["q_proj", "v_proj"]}
PATTERNS = {"rank_pattern": {r"0\.self_attn.v_proj": 3}, "alpha_pattern": {"q_proj": 5}}
BUILT = ["mistral", "qwen2", "qwen3", "gemma", "gemma2", "granite", "smollm3"]
# The file, our targets and other trained weights, and PEFT's settings.
JOBS = {
    "llama": ("llama/model.onnx", ["q_proj", "v_proj"], None, QV | PATTERNS | {"use_rslora": True}),
    "head": ("llama/model.onnx", None, None, {"target_modules": ["lm_head", "up_proj"]}),
    "saved": (
        "llama/model.onnx",
        "q_proj",
        ["model.norm.weight", "/lm_head/*"],
        QV | {"modules_to_save": ["embed_tokens", "lm_head"]},
    ),
    "gpt2": ("gpt2/model.onnx", "all-linear", None, ALL | {"bias": "all"}),
    "bloom": ("bloom/model.onnx", "all-linear", None, ALL),
    "bert": ("bert/model.onnx", "all-linear", None, ALL),
    "fused": ("bert/fused.onnx", "all-linear", None, {"target_modules": ["query", "value"]}),
    "classifier": (
        "classifier/model.onnx",
        "all-linear",
        ["classifier.*"],
        ALL | {"task_type": "SEQ_CLS"},
    ),
    "dynamo": ("dynamo/model.onnx", "all-linear", None, QV),
    "quantized": ("dynamo/quantized.onnx", "all-linear", None, ALL),
    "genai": ("genai-llama/model.onnx", ["q_proj", "v_proj"], None, QV | PATTERNS),
    "joined": ("genai-llama/model.onnx", None, None, ALL),
    "split": ("genai-phi3/model.onnx", None, None, {"target_modules": ["gate_up_proj"]}),
}
for kind in [*BUILT, "phi", "phi3"]:
    JOBS[kind] = (f"genai-{kind}/model.onnx", "all-linear", None, ALL)
for kind in ("t5", "bart"):
    for part in ("encoder", "decoder"):
        JOBS[f"{kind}-{part}"] = (f"{kind}/{part}_model.onnx", "all-linear", None, ALL)


def peer(step, exporter):
    python = os.environ.get("PEFT_PYTHON") if exporter == "peft" else None
    python = python or subprocess.check_output([HERE / "decoder_exporters", exporter], text=True)
    subprocess.run([python.strip(), "-B", HERE / "peft_peer.py", step, CACHE], check=True)


def feed_for(session):
    ids, feed = np.arange(7)[None] * 11 + 5, {}
    for info in session.get_inputs():
        if info.name.startswith("past"):  # GenAI's, which is room for a whole window
            width = info.shape[3] if isinstance(info.shape[3], int) else 32
            feed[info.name] = np.zeros((1, info.shape[1], 4096, width), np.float32)
        elif info.name == "encoder_hidden_states":
            feed[info.name] = normal(1, 7, info.shape[2])
        else:
            others = {"input_ids": ids, "position_ids": ids // 11, "token_type_ids": 0 * ids}
            feed[info.name] = others.get(info.name, np.ones_like(ids))
    return feed


def first_result(session, feed):
    return session.run(feed)[session.get_outputs()[0].name]


@pytest.fixture(scope="module")
def jobs():
    for step, exporter in (("optimum", "optimum"), ("others", "peft")):
        if not (done := CACHE / f"{step}.done").exists():
            peer(step, exporter)
            done.touch()
    shutil.rmtree(CACHE / "jobs", ignore_errors=True)
    for name, (file, targets, train, config) in JOBS.items():
        (job := CACHE / "jobs" / name).mkdir(parents=True)
        trainer = regrad.TrainingSession(CACHE / file, lora=regrad.LoRA(4, 2, targets), train=train)
        feed = feed_for(trainer)
        before = first_result(trainer, feed)
        randomize(trainer)
        trainer.save_adapter(job / "ours", format="peft")
        np.savez(job / "feed.npz", **feed)
        np.savez(job / "ours.npz", before=before, after=first_result(trainer, feed))
        spec = {"model": str(CACHE / file), "config": config, "bfloat16": name == "genai"}
        (job / "job.json").write_text(json.dumps(spec))
    peer("adapt", "peft")
    return CACHE / "jobs"


def assert_same_logits(got, want, name, before):
    tolerance = 0.05 if name == "quantized" else 1e-4  # PEFT has the weights before their rounding
    assert np.abs(before - want).max() > 3 * tolerance * np.abs(want).max()
    assert_close(got, want, tolerance)


@pytest.mark.parametrize("name", JOBS)
def test_peft_gives_our_logits_from_our_adapter(jobs, name):
    results, ours = np.load(jobs / name / "results.npz"), np.load(jobs / name / "ours.npz")
    assert results["odd"].tolist() == []
    assert_same_logits(ours["after"], results["ours"], name, ours["before"])


@pytest.mark.filterwarnings("ignore:the adapters of .*(pooler|coder).* are left out")
@pytest.mark.parametrize("name", JOBS)
def test_we_give_pefts_logits_from_its_adapter(jobs, name):
    trainer = regrad.TrainingSession(CACHE / JOBS[name][0], lora=regrad.LoRA())
    trainer.load_adapter(jobs / name / "theirs")
    want, before = (
        np.load(jobs / name / "results.npz")["theirs"],
        np.load(jobs / name / "ours.npz")["before"],
    )
    for session in (trainer, regrad.InferenceSession(trainer.model())):
        assert_same_logits(first_result(session, feed_for(trainer)), want, name, before)
