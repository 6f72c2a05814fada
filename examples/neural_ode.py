"""Learns the vector field of a damped pendulum from its paths, through an ONNX Loop of RK4 steps.

The number of steps is an input. Training starts with short paths, and the test is on longer ones.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import regrad

DT, WIDTH, PATHS = 0.1, 32, 32
STEPS, LONGEST = 3000, 20
REQUIRED_ERROR = 0.05


def rk4(f: Callable[[Any], Any], y: Any) -> Any:
    k1 = f(y)
    k2 = f(y + DT / 2 * k1)
    k3 = f(y + DT / 2 * k2)
    return y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + f(y + DT * k3))


def pendulum(y: np.ndarray) -> np.ndarray:
    return np.stack([y[:, 1], -np.sin(y[:, 0]) - 0.2 * y[:, 1]], axis=1)


def paths(trips: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    states = [random.uniform(-1.2, 1.2, (PATHS, 2)).astype(np.float32)]
    for _ in range(trips):
        states.append(rk4(pendulum, states[-1]))
    return {"start": states[0], "trips": np.array(trips), "target": np.stack(states[1:])}


def solver(random: np.random.Generator) -> regrad.Model:
    """From the states "start", the "path" [trips, N, 2] along a field that is a network."""
    b = regrad.Builder()
    w0, b0, w1 = (
        b.weight(name, random.normal(scale=0.3, size=shape).astype(np.float32))
        for name, shape in {"w0": (2, WIDTH), "b0": (WIDTH,), "w1": (WIDTH, 2)}.items()
    )
    start, trips = b.input("start", "float32", ["N", 2]), b.input("trips", "int64", [])
    body = b.subgraph()
    body.input("trip", "int64", [])
    body.output("again", body.input("going", "bool", []))
    after = rk4(lambda y: body.op.Tanh(y @ w0 + b0) @ w1, body.input("state", "float32", ["N", 2]))
    body.output("next", after)
    body.output("kept", after)
    _, path = b.op.Loop(trips, None, start, body=body)
    b.output("path", path)
    return b.build()


def main() -> None:
    random = np.random.default_rng(0)
    optimizer = regrad.Adam(regrad.Cosine(2e-2, STEPS))
    trainer = regrad.TrainingSession(solver(random), regrad.MSE("path"), optimizer)
    for step in range(STEPS):
        loss = trainer.step(paths(1 + step * LONGEST // STEPS, random))["loss"]
        if step % 1000 == 0:
            print(f"step {step:3}: mean squared error {loss:.2e}")

    test = paths(3 * LONGEST, random)
    error = np.linalg.norm(trainer.run(test)["path"] - test["target"]) / np.linalg.norm(
        test["target"]
    )
    print(f"relative error on paths three times as long: {error:.2%}")
    if not error < REQUIRED_ERROR:
        sys.exit(f"that is not within {REQUIRED_ERROR:.0%}")


if __name__ == "__main__":
    main()
