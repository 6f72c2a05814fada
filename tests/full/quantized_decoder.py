"""Builds SmolLM2-135M in 4 bits with GenAI's model builder, and tokenizes some English for it.

quantized_decoder.py FOLDER writes FOLDER/model/model.onnx and FOLDER/tokens.npy.
"""

import runpy
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx  # noqa: F401  (loaded before the libraries of the builder)
import torch
import transformers as hf

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build(folder):
    source = folder / "source"
    hf.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).save_pretrained(source)
    tokenizer = hf.AutoTokenizer.from_pretrained(NAME)
    tokenizer.save_pretrained(source)
    flags = ["-i", source, "-o", folder / "model", "-c", folder / "builder"]
    sys.argv[1:] = [
        *map(str, flags),
        "-p",
        "int4",
        "-e",
        "cpu",
        "--extra_options",
        "hf_token=false",
    ]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
    chapters = ["execmodel", "objects", "import", "try"]  # of Python's own manual
    np.save(folder / "tokens.npy", [tokenizer.encode(topics[name])[:512] for name in chapters])


if __name__ == "__main__":
    build(Path(sys.argv[1]))
