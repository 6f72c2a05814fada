"""The time of one update of a large weight, for each precision of the optimizer's state."""

import argparse
import statistics
import time

import numpy as np

import regrad


def seconds_of_update(optimizer: regrad.Optimizer, precision: str, count: int) -> float:
    gradient = np.random.default_rng(0).standard_normal(count, np.float32)
    builder = regrad.Builder()
    builder.output("y", builder.weight("w", gradient) * builder.input("x", np.float32, [count]))
    trainer = regrad.TrainingSession(builder.build(), "y", optimizer, optimizer_precision=precision)
    times = []
    for _ in range(25):
        start = time.perf_counter()
        trainer.apply_gradients({"w": gradient})
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=int, default=1 << 23)
    count = parser.parse_args().weights
    for optimizer in [regrad.AdamW(), regrad.SGD(momentum=0.9), regrad.RMSprop()]:
        for precision in ["float32", "bfloat16", "int8"]:
            seconds = seconds_of_update(optimizer, precision, count)
            print(f"{type(optimizer).__name__:8} {precision:9} {seconds * 1e3:7.2f} ms")


if __name__ == "__main__":
    main()
