"""Times ops that whole models hide: short rows and GridSample beside ONNX Runtime, and a training
step of one attention layer beside the same layer without the fused kernel.

    .venv/bin/python bench/single_ops.py [--threads N]
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

import regrad

ELEMENTS, TOKENS, HEADS = 1 << 20, 1024, 12
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def seconds(run: Callable[[], object]) -> float:
    time.sleep(0.1)  # for the threads of the other system to stop spinning
    times: list[float] = []
    while sum(times) < 0.15 or len(times) < 3:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def compare(what: str, ours: Callable[[], object], peer: Callable[[], object]) -> None:
    turns = [(seconds(ours), seconds(peer)) for _ in range(3)]
    speed_up = statistics.median(theirs / own for own, theirs in turns)
    print(f"{what:44}{min(turns)[0] * 1e3:8.2f} ms{speed_up:7.2f}x", flush=True)


def beside_onnxruntime(op: str, feed: dict[str, Any], threads: int, *constants: Any) -> None:
    b = regrad.Builder()
    inputs = (b.input(name, "float32", array.shape) for name, array in feed.items())
    b.output("y", getattr(b.op, op)(*inputs, *constants))
    model, options = b.build(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    ours = regrad.InferenceSession(model, threads=threads)
    peer = onnxruntime.InferenceSession(model.to_bytes(), options)
    np.testing.assert_allclose(ours.run(feed)["y"], peer.run(None, feed)[0], atol=1e-3)
    compare(f"{op} of {feed['x'].shape}", lambda: ours.run(feed), lambda: peer.run(None, feed))


def attention_layer(shape: tuple[int, ...], dropout: float) -> regrad.Model:
    b, size = regrad.Builder(), shape[2] * shape[3]
    x = b.input("x", "float32", [*shape[:2], size])

    def project(name: str, rows: Any) -> Any:
        return b.op.MatMul(rows, b.weight(name, normal(size, size) / size**0.5))

    def heads(name: str, perm: list[int]) -> Any:
        return b.op.Transpose(b.op.Reshape(project(name, x), np.array(shape)), perm=perm)

    scores = b.op.MatMul(heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]))
    weights = b.op.Softmax(scores * np.float32(shape[3] ** -0.5))
    if dropout:
        weights = b.op.Dropout(weights, np.float32(dropout), np.array(True))
    mixed = b.op.Transpose(b.op.MatMul(weights, heads("v", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = project("o", b.op.Reshape(mixed, np.array([*shape[:2], size])))
    b.output("squares", y * y)
    return b.build()


def beside_unfused(length: int, width: int, dropout: float, threads: int) -> None:
    model = attention_layer((TOKENS // length, length, HEADS, width), dropout)
    feed = {"x": normal(TOKENS // length, length, HEADS * width)}
    fused, unfused = (
        regrad.TrainingSession(
            model,
            "squares",
            regrad.SGD(1e-3),
            threads=threads,
            patterns=regrad.Patterns(disable=off),
        )
        for off in ([], ["RecogniseAttention"])
    )
    what = f"attention of {length} x {width}, dropout {dropout}"
    compare(what, lambda: fused.step(feed), lambda: unfused.step(feed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    threads = parser.parse_args().threads
    for length in (3, 10, 32, 64):
        feed = {"x": normal(ELEMENTS // length, length)}
        beside_onnxruntime("ReduceSum", feed, threads, np.array([1]))
        beside_onnxruntime("ReduceMax", feed, threads, np.array([1]))
        beside_onnxruntime("Softmax", feed, threads)
    for channels, side in ((3, 128), (32, 64), (256, 32)):
        grid = RANDOM.uniform(-1, 1, (4, side, side, 2)).astype(np.float32)
        beside_onnxruntime("GridSample", {"x": normal(4, channels, side, side), "g": grid}, threads)
    for length in (16, 32, 64, 128, 512):
        for width, dropout in ((32, 0), (32, 0.1), (64, 0.1)):
            beside_unfused(length, width, dropout, threads)


if __name__ == "__main__":
    main()
