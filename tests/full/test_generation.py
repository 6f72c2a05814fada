"""Greedy generation gives the tokens of `transformers`, from what real exporters write."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

import regrad

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "regrad-decoders"
# Bloom joins its heads with the batch, and the plain export has no cache.
IN_PLACE = {
    "torch-llama-cached": True,
    "torch-gpt2-cached": True,
    "torch-gpt2-plain": False,
    "optimum-llama": True,
    "optimum-mistral": True,
    "optimum-gpt2": True,
    "optimum-bloom": False,
    "optimum-t5": True,
    "optimum-bart": True,
    "genai-smol": True,
}


def folder_of(name):
    exporter = name.split("-")[0]
    if not (done := CACHE / f"{exporter}.done").exists():
        python = subprocess.check_output([HERE / "decoder_exporters", exporter], text=True).strip()
        subprocess.run([python, "-B", HERE / "decoder_exports.py", exporter, CACHE], check=True)
        done.touch()
    return CACHE / name


def assert_generates(generator, folder):
    want = json.loads((folder / "want.json").read_text())
    assert generator.generate(want["prompt"], len(want["tokens"]), stop=[]) == want["tokens"]


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_tokens_are_those_of_transformers(name):
    generator = regrad.Generator(folder_of(name), chunk=32)
    assert_generates(generator, folder_of(name))
    assert generator.stats().in_place == IN_PLACE[name]
    if IN_PLACE[name]:
        assert generator.stats().plans <= 3  # a whole chunk, the rest of the prompt, and a token


@pytest.mark.parametrize("file", ["decoder_with_past_model.onnx", "decoder_model.onnx"])
@pytest.mark.parametrize("name", ["optimum-t5", "optimum-bart"])
def test_decoders_that_are_not_merged(name, file):
    assert_generates(regrad.Generator(folder_of(name) / file), folder_of(name))
