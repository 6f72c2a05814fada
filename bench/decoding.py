"""Times decoding with a key-value cache beside ONNX Runtime, in float32 and from 4-bit weights.

    .venv/bin/python bench/decoding.py [--threads N]

The model is a Llama of SmolLM2-135M's shape with random weights, as PyTorch exports it. Each token
has a cache of a length that neither runtime has seen, so Regrad's time includes planning.
"""

import argparse
import logging
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
LAYERS, HEADS, HEAD_WIDTH = 30, 3, 64
PROMPT, TURNS, TOKENS_A_TURN = 32, 8, 12
CACHE = [f"past{i}" for i in range(2 * LAYERS)]


def export(folder: Path) -> None:
    import onnx
    import torch
    import transformers
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    class Decoder(transformers.LlamaForCausalLM):  # type: ignore[misc]
        def forward(self, ids: Any, mask: Any, *past: Any) -> tuple[Any, ...]:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = super().forward(ids, attention_mask=mask, past_key_values=cache).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    logging.disable(logging.INFO)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=9 * HEAD_WIDTH,
        intermediate_size=1536,
        num_hidden_layers=LAYERS,
        num_attention_heads=9,
        num_key_value_heads=HEADS,
    )
    past = [torch.randn(1, HEADS, 5, HEAD_WIDTH) for _ in CACHE]
    sample = (torch.ones(1, 3, dtype=torch.long), torch.ones(1, 8, dtype=torch.long), *past)
    free = torch.export.Dim.AUTO
    torch.onnx.export(
        Decoder(config).eval(),
        sample,
        folder / "float32.onnx",
        input_names=["ids", "mask", *CACHE],
        dynamic_shapes=({1: free}, {1: free}, tuple({2: free} for _ in CACHE)),
        verbose=False,
    )
    quantizer = MatMulNBitsQuantizer(onnx.load(folder / "float32.onnx"), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "4-bit.onnx"), True)


def decoder(session: Any) -> Callable[[list[int]], Any]:
    """Each call takes more tokens, and gives the logits of the last."""
    cache = [np.zeros((1, HEADS, 0, HEAD_WIDTH), np.float32) for _ in CACHE]

    def decode(tokens: list[int]) -> Any:
        mask = np.ones((1, cache[0].shape[2] + len(tokens)), np.int64)
        feed = {"ids": np.array([tokens]), "mask": mask} | dict(zip(CACHE, cache, strict=True))
        logits, *cache[:] = session.run(None, feed)
        return logits[0, -1]

    return decode


def compare(path: Path, threads: int) -> None:
    import onnxruntime

    import regrad

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    ours = decoder(regrad.InferenceSession(path, threads=threads))
    theirs = decoder(onnxruntime.InferenceSession(str(path), options))
    prompt = list(range(PROMPT))
    np.testing.assert_allclose(ours(prompt), theirs(prompt), atol=1e-3)

    def turn(decode: Callable[[list[int]], Any]) -> float:
        time.sleep(0.25)  # lets the other's threads stop spinning
        times = []
        for token in range(TOKENS_A_TURN):
            began = time.perf_counter()
            decode([token])
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    turns = [(turn(ours), turn(theirs)) for _ in range(TURNS)]
    mine, other = 1e3 * np.median(turns, axis=0)
    ratio = statistics.median(b / a for a, b in turns)
    print(f"{path.stem:8} regrad {mine:6.2f} ms   onnxruntime {other:6.2f} ms   {ratio:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--export", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder = Path(tempfile.gettempdir()) / "yardstick" / "decoder"
    if options.export:
        folder.mkdir(parents=True, exist_ok=True)
        export(folder)
        return
    if not (folder / "4-bit.onnx").exists():
        python = subprocess.check_output([HERE / "peers"], text=True).strip()
        subprocess.run([python, "-B", __file__, "--export"], check=True, stdout=subprocess.DEVNULL)
    for name in ("float32", "4-bit"):
        compare(folder / f"{name}.onnx", options.threads)


if __name__ == "__main__":
    main()
