"""A 4-bit language model predicts real text as well as it does in ONNX Runtime."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import regrad

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "regrad-quantized-decoder"


@pytest.fixture(scope="module")
def texts():
    if not (CACHE / "tokens.npy").exists():
        python = subprocess.check_output([HERE / "decoder_exporters", "genai"], text=True).strip()
        subprocess.run([python, "-B", HERE / "quantized_decoder.py", CACHE], check=True)
    return np.load(CACHE / "tokens.npy")


def perplexity(session, texts, chunk):
    """Each text is fed `chunk` tokens at a time."""
    names = [f"past_key_values.{i}.{part}" for i in range(30) for part in ("key", "value")]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in names)]
    surprises = []
    for text in texts:
        cache = [np.zeros((1, 3, 0, 64), np.float32)] * len(names)
        for start in range(0, len(text) - 1, chunk):
            end = min(start + chunk, len(text) - 1)
            feed = {"input_ids": text[None, start:end], "attention_mask": np.ones((1, end), int)}
            (logits,), *cache = session.run(outputs, feed | dict(zip(names, cache, strict=True)))
            logits = logits - logits.max(1, keepdims=True)
            chosen = logits[np.arange(end - start), text[start + 1 : end + 1]]
            surprises.extend(np.log(np.exp(logits).sum(1)) - chosen)
    return np.exp(np.mean(surprises))


@pytest.mark.parametrize(("chunk", "length"), [(512, 512), (1, 128)], ids=["prompt", "decoding"])
def test_perplexity_is_within_a_hundredth_of_onnxruntimes(texts, chunk, length):
    path = CACHE / "model/model.onnx"
    session = regrad.InferenceSession(path)
    ours = perplexity(session, texts[:, :length], chunk)
    theirs = perplexity(onnxruntime.InferenceSession(path), texts[:, :length], chunk)
    print(f"perplexity {ours:.3f}, and {theirs:.3f} in ONNX Runtime")
    assert "RoundActivations" in session.report().patterns
    assert theirs < 50
    assert ours == pytest.approx(theirs, rel=0.01)
