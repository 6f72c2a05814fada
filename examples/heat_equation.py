"""Solves the heat equation with a physics-informed network, which sees no sample of the solution.

On the unit square, u_t = k u_xx with u(x, 0) = sin(pi x) and u(0, t) = u(1, t) = 0. The solution is
sin(pi x) exp(-k pi^2 t).
"""

import itertools
import math
import sys

import numpy as np

import regrad

DIFFUSIVITY = 0.2
WIDTHS = [2, 32, 32, 1]
STEPS, POINTS = 2000, 256
REQUIRED_ERROR = 0.01


def network(widths: list[int], random: np.random.Generator) -> regrad.Model:
    """From the points (x, t), the temperature "u" and the equation's squared residual "loss"."""
    b = regrad.Builder()
    h = points = b.input("points", "float32", ["N", 2])
    for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        matrix = random.normal(scale=inputs**-0.5, size=(inputs, outputs)).astype(np.float32)
        h = b.op.Tanh(h) if i > 0 else h
        h = h @ b.weight(f"w{i}", matrix) + b.weight(f"b{i}", np.zeros(outputs, np.float32))
    # Whatever the network gives, this meets the initial and boundary conditions.
    x, t = points[:, :1], points[:, 1:]
    u = b.op.Sin(math.pi * x) + t * x * (1 - x) * h
    (first,) = b.grad(u, [points])
    (second,) = b.grad(first[:, 0], [points])
    b.output("u", u)
    b.output("loss", (first[:, 1] - DIFFUSIVITY * second[:, 0]) ** 2)
    return b.build()


def main() -> None:
    random = np.random.default_rng(0)
    trainer = regrad.TrainingSession(network(WIDTHS, random), loss="loss", optimizer=regrad.Adam())
    for step in range(STEPS):
        trainer.lr = 1e-2 * (1 - step / STEPS)
        loss = trainer.step({"points": random.random((POINTS, 2), np.float32)})["loss"]
        if step % 500 == 0:
            print(f"step {step:4}: mean squared residual {loss:.2e}")

    grid = np.mgrid[0:1:51j, 0:1:51j].reshape(2, -1).T.astype(np.float32)
    exact = np.sin(np.pi * grid[:, :1]) * np.exp(-DIFFUSIVITY * np.pi**2 * grid[:, 1:])
    error = np.linalg.norm(trainer.run({"points": grid})["u"] - exact) / np.linalg.norm(exact)
    print(f"relative error against the exact solution: {error:.3%}")
    if not error < REQUIRED_ERROR:
        sys.exit(f"that is not within {REQUIRED_ERROR:.0%}")


if __name__ == "__main__":
    main()
