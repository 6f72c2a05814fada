"""Times the training of a neural ODE, whose number of RK4 steps is new in each step.

    .venv/bin/python bench/loops.py [--trips 300 3000] [--width 64] [--threads N]

JAX cannot differentiate a count that changes, so its scan has the mean count. It runs in the
environment of `bench/peers pypi`, or in the Python that --peer names.
Its first losses must agree with Regrad's.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from derivatives import RATE, Arrays, measure
from float64 import layers, network, peer

BATCH, STATE = 32, 4


def rk4(w: Arrays, y: Any, tanh: Callable[[Any], Any], h: float = 0.01) -> Any:
    k1 = network(w, y, tanh)
    k2 = network(w, y + h / 2 * k1, tanh)
    k3 = network(w, y + h / 2 * k2, tanh)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + network(w, y + h * k3, tanh))


def arrays(dtype: str, width: int) -> tuple[Arrays, Any]:
    """The weights, and the first state."""
    weights = {k: v.astype(dtype) for k, v in layers([STATE, width, width, STATE]).items()}
    return weights, np.random.default_rng(0).normal(size=(BATCH, STATE)).astype(dtype)


def in_regrad(dtype: str, trips: int, options: Any) -> Callable[[], float]:
    import regrad

    (weights, start), b = arrays(dtype, options.width), regrad.Builder()
    w, body = {name: b.weight(name, value) for name, value in weights.items()}, b.subgraph()
    body.input("trip", "int64", [])
    body.output("again", body.input("going", "bool", []))
    after = rk4(w, body.input("state", dtype, start.shape), body.op.Tanh)
    body.output("next", after)
    body.output("kept", body.op.Identity(after))
    inputs = b.input("trips", "int64", []), None, b.input("start", dtype, start.shape)
    path = b.op.Loop(*inputs, body=body)[1]
    b.output("squares", path * path)
    optimizer = regrad.SGD(RATE)
    trainer = regrad.TrainingSession(b.build(), "squares", optimizer, threads=options.threads)
    others = np.random.default_rng(0).integers(trips * 5 // 6, trips * 7 // 6 + 1, 1000)
    counts = itertools.chain([trips] * 3, itertools.cycle(others))
    return lambda: float(trainer.step({"start": start, "trips": np.array(next(counts))})["loss"])


def in_jax(dtype: str, trips: int, options: Any) -> Callable[[], float]:
    import jax

    jax.config.update("jax_enable_x64", True)
    weights, start = jax.device_put(arrays(dtype, options.width))

    def loss(w: Arrays) -> Any:
        path = jax.lax.scan(lambda y, _: (rk4(w, y, jax.numpy.tanh),) * 2, start, None, trips)[1]
        return (path * path).mean()

    def update(w: Arrays) -> tuple[Any, Arrays]:
        value, gradient = jax.value_and_grad(loss)(w)
        return value, jax.tree.map(lambda a, g: a - RATE * g, w, gradient)

    compiled = jax.jit(update)

    def step() -> float:
        nonlocal weights
        value, weights = jax.block_until_ready(compiled(weights))
        return float(value)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trips", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--width", type=int, default=64, help="of the hidden layers")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    parser.add_argument("--peer", help="a Python that has JAX")
    parser.add_argument("--jax", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = [(dtype, int(trips)) for dtype in ("float32", "float64") for trips in options.trips]
    system = in_jax if options.jax else in_regrad
    timings = [measure(system(*case, options), options.seconds) for case in cases]
    if options.jax:
        print(json.dumps(timings))
        return
    call = [options.peer or peer("pypi"), "-B", __file__, *sys.argv[1:], "--jax"]
    peers = json.loads(subprocess.check_output(call, env=os.environ | {"JAX_PLATFORMS": "cpu"}))
    for case, (found, ours), (expected, theirs) in zip(cases, timings, peers, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3)
        times = f"regrad {ours * 1e3:8.2f} ms   jax {theirs * 1e3:8.2f} ms"
        print(f"{case[0]}{case[1]:6} trips   {times}   {theirs / ours:5.2f}x")


if __name__ == "__main__":
    main()
