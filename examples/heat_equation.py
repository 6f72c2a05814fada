"""Solves the heat equation with a physics-informed network, which sees no sample of the solution.

On the unit square, u_t = k u_xx with u(x, 0) = sin(pi x) and u(0, t) = u(1, t) = 0. The solution is
sin(pi x) exp(-k pi^2 t). Adam comes near it, and L-BFGS finishes, both in float64.
"""

import itertools
import math
import sys

import numpy as np

import regrad

DIFFUSIVITY = 0.2
WIDTHS = [2, 32, 32, 1]
ADAM_STEPS, LBFGS_STEPS, POINTS = 300, 10, 256
REQUIRED_ERROR = 3e-4


def network(widths: list[int], random: np.random.Generator, dtype: str = "float32") -> regrad.Model:
    """From the points (x, t), the temperature "u" and the equation's squared residual "loss"."""
    b = regrad.Builder()
    h = points = b.input("points", dtype, ["N", 2])
    for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        matrix = random.normal(scale=inputs**-0.5, size=(inputs, outputs)).astype(dtype)
        h = b.op.Tanh(h) if i > 0 else h
        h = h @ b.weight(f"w{i}", matrix) + b.weight(f"b{i}", np.zeros(outputs, dtype))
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
    trainer = regrad.TrainingSession(network(WIDTHS, random, "float64"), "loss", regrad.Adam(1e-2))
    for _ in range(ADAM_STEPS):
        loss = trainer.step({"points": random.random((POINTS, 2))})["loss"]
    print(f"mean squared residual after Adam:   {loss:.2e}")

    # L-BFGS needs the same points throughout. The default tolerances are for larger losses.
    lbfgs = regrad.LBFGS(max_iter=50, tolerance_change=1e-14, line_search_fn="strong_wolfe")
    trainer = regrad.TrainingSession(trainer.model(), "loss", lbfgs)
    points = {"points": random.random((POINTS, 2))}
    for _ in range(LBFGS_STEPS):
        trainer.step(points)
    print(f"mean squared residual after L-BFGS: {trainer.run(points)['loss'].mean():.2e}")

    grid = np.mgrid[0:1:51j, 0:1:51j].reshape(2, -1).T
    exact = np.sin(np.pi * grid[:, :1]) * np.exp(-DIFFUSIVITY * np.pi**2 * grid[:, 1:])
    error = np.linalg.norm(trainer.run({"points": grid})["u"] - exact) / np.linalg.norm(exact)
    print(f"relative error against the exact solution: {error:.1e}")
    if not error < REQUIRED_ERROR:
        sys.exit(f"that is not within {REQUIRED_ERROR:.0e}")


if __name__ == "__main__":
    main()
