"""What halving the arena with `memory_limit` adds to the time of a step.

    .venv/bin/python bench/memory_limit.py [WORKLOAD ...]

It reads the files that `bench/run train` has exported.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import regrad
from runners import regrad_trainer

ROUNDS = 11


def compare(name: str) -> None:
    folder = next(Path(tempfile.gettempdir(), "yardstick").glob(f"{name}-train-*"), None)
    if folder is None:
        sys.exit(f"{name} has not been exported: run bench/run train {name}")
    spec = json.loads((folder / "spec.json").read_text())
    feed = {key: np.load(folder / f"{key}.npy") for key in ("x", "target")}

    def seconds(trainer: regrad.TrainingSession) -> float:
        began = time.perf_counter()
        trainer.step(feed)
        return time.perf_counter() - began

    free = regrad_trainer(spec, folder)
    seconds(free)
    limited = regrad_trainer(spec, folder, memory_limit=free.report().arena_bytes // 2)
    seconds(limited)
    more = statistics.median(seconds(limited) / seconds(free) for _ in range(ROUNDS)) - 1
    before, after = (trainer.report().arena_bytes / 2**20 for trainer in (free, limited))
    print(f"{name:13}{before:4.0f} MiB to {after:3.0f}: {more:+.0%}", flush=True)


if __name__ == "__main__":
    for workload in sys.argv[1:] or ["bert", "resnet18"]:
        compare(workload)
