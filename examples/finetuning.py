"""What the fine-tuning examples share.

Each keeps its model and data in a folder. Making those takes PyTorch, to export and to tokenise,
and so does --pytorch. Once they are there, the run with Regrad does not.
"""

import argparse
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

FORTUNES = Path("/usr/share/games/fortunes")  # Debian's package fortunes

Rows = dict[str, NDArray[Any]]


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("folder", type=Path, help="where the model and the data are kept")
    flags.add_argument("--pytorch", action="store_true", help="run the same recipe in PyTorch")
    flags.add_argument("--threads", type=int, help="by default, all cores")
    return flags


def prepare_once(folder: Path, prepare: Callable[[Path], None]) -> None:
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        prepare(folder)
        (folder / "ready").touch()


def fortunes(topic: str) -> list[str]:
    """The sayings on one topic, each on one line."""
    text = (FORTUNES / topic).read_text(errors="replace")
    return [" ".join(saying.split()) for saying in re.split(r"^%$", text, flags=re.M)[:-1]]


def batches(rows: Rows, size: int) -> Iterator[Rows]:
    for start in range(0, len(rows["target"]), size):
        yield {name: array[start : start + size] for name, array in rows.items()}


def score(logits_of: Callable[[Rows], NDArray[Any]], data: Iterable[Rows]) -> dict[str, float]:
    """Cross-entropy and accuracy, with the classes on the last axis."""
    losses, hits = [], []
    for batch in data:
        target = batch.pop("target").ravel()
        logits = logits_of(batch).reshape(len(target), -1)
        logits = logits - logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[range(len(target)), target])
        hits.append(logits.argmax(axis=1) == target)
    return {"loss": np.concatenate(losses).mean(), "accuracy": np.concatenate(hits).mean()}


def report(stage: str, metrics: dict[str, float]) -> None:
    print(f"{stage:26} loss {metrics['loss']:.4f}  accuracy {metrics['accuracy']:.3f}", flush=True)


def report_saved(path: Path, data: Iterable[Rows], threads: int | None) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, options)
    report("saved, in ONNX Runtime", score(lambda feed: session.run(["logits"], feed)[0], data))


def fit_in_pytorch(
    logits_of: Callable[..., Any],
    weights: Iterable[Any],
    rate: float,
    training: Iterable[Rows],
    validation: list[Rows],
    threads: int | None,
) -> None:
    """AdamW on the cross-entropy, with a report before and after."""
    import torch

    if threads:
        torch.set_num_threads(threads)

    def forward(feed: Rows) -> Any:
        return logits_of(**{name: torch.as_tensor(array) for name, array in feed.items()})

    def evaluate(stage: str) -> None:
        with torch.no_grad():
            report(stage, score(lambda feed: forward(feed).numpy(), map(dict, validation)))

    optimizer = torch.optim.AdamW(weights, lr=rate)
    evaluate("before")
    for batch in training:
        target = torch.as_tensor(batch.pop("target")).ravel()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(batch).flatten(0, -2), target).backward()
        optimizer.step()
    evaluate("after")
