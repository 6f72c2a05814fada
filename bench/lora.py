"""Times a LoRA step of a language model beside PEFT, and reports the peak memory of each.

    .venv/bin/python bench/lora.py FOLDER [--source NAME --peers PYTHON] [--tokens N]

FOLDER is what ONNX Runtime GenAI's builder writes, and NAME the model that it was made from. PYTHON
has peft. Each system runs in a process of its own, in turns. "tuned" is PEFT with an allocator that
keeps freed memory.
"""

import argparse
import json
import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from process import KEEP_PAGES, peak_mib

TARGETS = ["o_proj", "gate_proj", "up_proj", "down_proj"]
Ids = NDArray[np.int64]


def with_regrad(options: argparse.Namespace, ids: Ids, labels: Ids) -> Callable[[], object]:
    import regrad

    model = regrad.load(options.folder / "model.onnx")
    trainer = regrad.TrainingSession(
        model,
        regrad.CrossEntropy("logits", axis=-1),
        regrad.AdamW(),
        lora=regrad.LoRA(8, 16, targets=[f"*{name}*" for name in TARGETS]),
        precision=options.precision,
        memory_limit=options.memory_limit and options.memory_limit << 20,
    )
    decoder = json.loads((options.folder / "genai_config.json").read_text())["model"]["decoder"]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    caches = {each.name: empty for each in model.inputs if each.name.startswith("past")}
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "target": labels, **caches}
    return lambda: trainer.step(feed)


def with_peft(options: argparse.Namespace, ids: Ids, labels: Ids) -> Callable[[], object]:
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(options.source, dtype=options.precision)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules=TARGETS))
    optimizer = torch.optim.AdamW(filter(lambda w: w.requires_grad, model.parameters()), fused=True)
    batch = {"input_ids": torch.tensor(ids), "labels": torch.tensor(labels), "use_cache": False}

    def step() -> None:
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()

    return step


def measure(options: argparse.Namespace) -> list[float]:
    """The ms of a step after the first, and the peak MiB. A quarter of the row is a prompt."""
    ids, labels = np.random.default_rng(0).integers(3, 30000, (2, 1, options.tokens))
    labels[:, : options.tokens // 4] = -100
    step = (with_regrad if options.system == "regrad" else with_peft)(options, ids, labels)
    seconds = np.median(timeit.repeat(step, number=1, repeat=4)[1:])
    return [1e3 * float(seconds), peak_mib()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source")
    parser.add_argument("--peers", help="without it, Regrad runs alone")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--memory-limit", type=int, help="in MiB")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--system", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.system:
        print(json.dumps(measure(options)))
        return
    if options.peers and not options.source:
        parser.error("--peers needs --source")
    pythons = {"regrad": sys.executable, "peft": options.peers, "tuned": options.peers}
    rounds: dict[str, list[list[float]]] = {name: [] for name in pythons if pythons[name]}
    for name in list(rounds) * options.rounds:
        command = [pythons[name], "-B", __file__, *sys.argv[1:], "--system", name]
        env = os.environ | (KEEP_PAGES if name == "tuned" else {})
        rounds[name].append(json.loads(subprocess.check_output(command, env=env).splitlines()[-1]))
    print(f"{'':8}{'a step, ms':>12}{'peak MiB':>10}")
    for name, figures in rounds.items():
        print("{:8}{:12.0f}{:10.0f}".format(name, *np.median(figures, axis=0)))


if __name__ == "__main__":
    main()
