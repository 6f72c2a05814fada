"""Times one model file, such as a quantised one, beside ONNX Runtime.

    .venv/bin/python bench/quantized.py MODEL SIZE...

The sizes are the shape of each input. Floats are random, and integers are ones.
"""

import argparse
import os
import statistics
import time
import timeit

import numpy as np
import onnxruntime

import regrad


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("shape", type=int, nargs="+", metavar="SIZE")
    options = parser.parse_args()
    model = regrad.load(options.model)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    ours = regrad.InferenceSession(model)
    theirs = onnxruntime.InferenceSession(options.model, settings)
    values = 1 + np.random.default_rng(0).random(options.shape)
    feed = {each.name: values.astype(each.dtype) for each in model.inputs}
    turns = []
    for _ in range(7):
        for run in (lambda: ours.run(feed), lambda: theirs.run(None, feed)):
            time.sleep(0.25)  # until the other's threads stop spinning
            turns.append(statistics.median(timeit.repeat(run, number=1, repeat=15)))
    speed_up = statistics.median(np.divide(turns[1::2], turns[::2]))
    print(f"{1e3 * statistics.median(turns[::2]):.2f} ms, {speed_up:.2f}x ONNX Runtime's speed")


if __name__ == "__main__":
    main()
