"""Counts the nodes of the CUDA graphs of a training step. It needs no GPU, and times nothing.

    PYTHONPATH=build/release/python:tests/python python bench/gpu_count.py [WORKLOAD ...]

The Python needs PyTorch, to export the workloads, and pytest. The step is captured on the mock of
tests/cpp/fake_cuda, which counts a call to cuBLASLt or cuDNN as one node.
"""

import importlib
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import regrad
from gpu_workloads import trainer_of

COUNTERS = ["graph nodes", "launches", "products", "convolutions", "attentions", "waits"]


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")  # the exporters' own
    warnings.simplefilter("always", regrad.Warning)
    mock = importlib.import_module("support.fake_gpu").installed()
    mock["dry"], mock["memory"] = 1, 80 << 30
    print(" " * 14, *(f"{name:>12}" for name in COUNTERS))
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            trainer, feed = trainer_of(name, Path(folder), device="cuda")
            trainer.step(feed)
            counts = mock.counts(partial(trainer.step, feed), *COUNTERS)
        print(f"{name:14}", *(f"{count:12}" for count in counts), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["gpt2", "bert_bf16"])
