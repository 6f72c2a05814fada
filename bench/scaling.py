"""How the time of a training step answers to threads, `memory_limit`, bfloat16 and the batch.

    .venv/bin/python bench/scaling.py [WORKLOAD ...]

It reads the files that `bench/run train` has exported, and compares with each NAME@N among them.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import regrad
from runners import regrad_trainer

EXPORTS = Path(tempfile.gettempdir(), "yardstick")
ROUNDS = 5


class Stepper:
    def __init__(self, folder: Path, **options: int | str) -> None:
        spec = json.loads((folder / "spec.json").read_text())
        self.feed = {key: np.load(folder / f"{key}.npy") for key in ("x", "target")}
        self.trainer = regrad_trainer(spec, folder, **options)
        self.seconds()

    def seconds(self) -> float:
        began = time.perf_counter()
        self.trainer.step(self.feed)
        return time.perf_counter() - began


def exported(name: str) -> Path:
    folder = next(EXPORTS.glob(f"{name}-train-*"), None)
    if folder is None:
        sys.exit(f"{name} has not been exported: run bench/run train {name}")
    return folder


def compare(name: str) -> None:
    folder = exported(name)
    usual = Stepper(folder)

    def show(what: str, other: Stepper) -> None:
        ratio = statistics.median(other.seconds() / usual.seconds() for _ in range(ROUNDS))
        print(f"{name:13}{what:34}{ratio:5.2f}x the time", flush=True)

    show("one thread", Stepper(folder, threads=1))
    show("four threads a core", Stepper(folder, threads=4 * len(os.sched_getaffinity(0))))
    arena = usual.trainer.report().arena_bytes
    try:
        show(f"half of an arena of {arena >> 20} MiB", Stepper(folder, memory_limit=arena // 2))
    except regrad.Error as error:
        print(f"{name:13}{error}")
    narrow = Stepper(folder, precision="bfloat16")
    show(f"bfloat16, in {narrow.trainer.report().arena_bytes / arena:.2f} of the arena", narrow)
    for other in EXPORTS.glob(f"{name}@*-train-*"):
        larger = Stepper(other)
        show(f"{len(larger.feed['x']) / len(usual.feed['x']):g} times the batch", larger)


if __name__ == "__main__":
    for workload in sys.argv[1:] or ["resnet18", "bert"]:
        compare(workload)
