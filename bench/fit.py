"""What `fit` on arrays adds to the time of its steps.

fit.py [ROWS]
"""

import statistics
import sys
import time
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

import regrad

WIDTHS = (784, 512, 512, 10)
BATCH_SIZE = 128
ROUNDS = 21


def perceptron(random: np.random.Generator) -> regrad.Model:
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        g (float[N, 784] x) => (float[N, 10] y) {
          a = MatMul(x, w0)  b = Relu(a)  c = MatMul(b, w1)  d = Relu(c)  y = MatMul(d, w2) }"""
    )
    for i, shape in enumerate(pairwise(WIDTHS)):
        weight = random.normal(scale=shape[0] ** -0.5, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return regrad.load(model)


def main(rows: int) -> None:
    random = np.random.default_rng(0)
    data: dict[str, NDArray[Any]] = {
        "x": random.random((rows, WIDTHS[0]), np.float32),
        "target": np.arange(rows) % 10,
    }
    cuts = [slice(i, i + BATCH_SIZE) for i in range(0, rows, BATCH_SIZE)]
    feeds = [{name: data[name][cut] for name in data} for cut in cuts]
    trainer = regrad.TrainingSession(perceptron(random), regrad.CrossEntropy("y"))

    stepping, fitting = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for feed in feeds:
            trainer.step(feed)
        middle = time.perf_counter()
        trainer.fit(data, batch_size=BATCH_SIZE, progress=False)
        stepping.append(middle - start)
        fitting.append(time.perf_counter() - middle)
    added = statistics.median(b / a for a, b in zip(stepping, fitting, strict=True)) - 1
    print(f"{len(feeds)} steps take {min(stepping):.3f} s, and a shuffled epoch {added:+.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 25600)
