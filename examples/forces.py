"""Fits the energy of small clusters to their forces alone, and runs the forces in ONNX Runtime.

The data come from a Morse potential. The saved model takes any number of atoms.
"""

import argparse
import sys
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import regrad

CENTRES = np.linspace(0.5, 3, 16, dtype=np.float32)
STEPS, CLUSTERS = 1500, 16
REQUIRED_ERROR = 0.05


def network(width: int, random: np.random.Generator) -> regrad.Model:
    """The energy is a sum over pairs of atoms, and the forces are minus its gradient."""
    b = regrad.Builder()

    def weight(name: str, inputs: int, outputs: int) -> regrad.Expression:
        values = random.normal(scale=inputs**-0.5, size=(inputs, outputs))
        return b.weight(name, values.astype(np.float32))

    positions = b.input("positions", "float32", ["clusters", "atoms", 3])
    gaps = b.op.Unsqueeze(positions, [2]) - b.op.Unsqueeze(positions, [1])
    # An atom's distance to itself must not be 0, where the root has no slope.
    distances = b.op.Sqrt(b.op.ReduceSumSquare(gaps, [3]) + 1e-6)
    features = b.op.Exp(-12 * (distances - CENTRES) ** 2)
    pairs = b.op.Tanh(features @ weight("w0", len(CENTRES), width)) @ weight("w1", width, 1)
    energy = b.op.ReduceSum(pairs, [1, 2, 3], keepdims=0)
    b.output("energy", energy)
    b.output("forces", -b.grad(energy, [positions])[0])
    return b.build()


def clusters(count: int, atoms: int, random: np.random.Generator) -> dict[str, NDArray[Any]]:
    """Atoms near the corners of a cube, and their forces."""
    corners = np.mgrid[:2, :2, :2].reshape(3, -1).T[:atoms]
    positions = 1.2 * corners + random.uniform(-0.2, 0.2, (count, atoms, 3))
    gaps = positions[:, :, None] - positions[:, None]
    distances = np.linalg.norm(gaps, axis=3, keepdims=True) + np.eye(atoms)[:, :, None]
    decay = np.exp(1.2 - distances)
    forces = (2 * decay * (decay - 1) * gaps / distances).sum(axis=2)
    return {"positions": positions.astype(np.float32), "target": forces.astype(np.float32)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", default="forces.onnx")
    output = parser.parse_args().output

    random = np.random.default_rng(0)
    trainer = regrad.TrainingSession(network(32, random), regrad.MSE("forces"), regrad.Adam())
    for step in range(STEPS):
        trainer.lr = 1e-2 * (1 - step / STEPS)
        loss = trainer.step(clusters(CLUSTERS, 5, random))["loss"]
        if step % 500 == 0:
            print(f"step {step:4}: mean squared error {loss:.2e}")
    trainer.save(output)

    larger = clusters(100, 8, random)
    session = onnxruntime.InferenceSession(output)
    (forces,) = session.run(["forces"], {"positions": larger["positions"]})
    error = np.linalg.norm(forces - larger["target"]) / np.linalg.norm(larger["target"])
    print(f"{output} in ONNX Runtime, on 8 atoms after training on 5: relative error {error:.2%}")
    if not error < REQUIRED_ERROR:
        sys.exit(f"that is not within {REQUIRED_ERROR:.0%}")


if __name__ == "__main__":
    main()
