"""Times training steps on losses that contain derivatives.

    .venv/bin/python bench/derivatives.py [--scale 1] [--threads N]

The losses are those of examples/heat_equation.py and examples/forces.py. PyTorch starts from the
same weights, in the environment of bench/peers, with a fused optimizer and an allocator that keeps
freed memory on huge pages. It is timed only if its first losses agree.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from process import KEEP_PAGES

HERE = Path(__file__).resolve().parent
RATE = 1e-3
Arrays = dict[str, Any]


def measure(step: Callable[[], float], seconds: float) -> tuple[list[float], float]:
    """The first results, and the median time of the later calls."""
    first = [step() for _ in range(3)]
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return first, statistics.median(times)


def torch_main(name: str, path: str, threads: int, seconds: float) -> None:
    import torch

    torch.set_num_threads(threads)
    v = {key: torch.from_numpy(array) for key, array in np.load(path).items()}
    weights = [tensor.requires_grad_() for key, tensor in v.items() if key[-1].isdigit()]

    def slope(y: Any, x: Any) -> Any:
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

    def physics() -> Any:
        h = points = v["points"].detach().requires_grad_()
        for i in range(len(weights) // 2):
            h = torch.addmm(v[f"b{i}"], h.tanh() if i > 0 else h, v[f"w{i}"])
        x, t = points[:, :1], points[:, 1:]
        first = slope(torch.sin(torch.pi * x) + t * x * (1 - x) * h, points)
        return (first[:, 1] - v["diffusivity"] * slope(first[:, 0], points)[:, 0]).square().mean()

    def forces() -> Any:
        positions = v["positions"].detach().requires_grad_()
        gaps = positions[:, :, None] - positions[:, None]
        distances = (gaps.square().sum(3, keepdim=True) + 1e-6).sqrt()
        features = (-12 * (distances - v["centres"]).square()).exp()
        energy = (features @ v["w0"]).tanh() @ v["w1"]
        return torch.nn.functional.mse_loss(-slope(energy, positions), v["target"])

    optimizer = torch.optim.Adam(weights, RATE, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = physics() if name == "physics" else forces()
        loss.backward(inputs=weights)
        optimizer.step()
        return float(loss.item())

    print(json.dumps(measure(step, seconds)))


def compare(name: str, trainer: Any, feed: Arrays, more: Arrays, options: Any) -> None:
    python = subprocess.check_output([HERE / "peers"], text=True).strip()
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **trainer.weights(), **feed, **more)
        call = [python, "-B", __file__, *sys.argv[1:], "--torch", name, file.name]
        reply = subprocess.check_output(call, env=os.environ | KEEP_PAGES)
    expected, theirs = json.loads(reply)
    losses, ours = measure(lambda: float(trainer.step(feed)["loss"]), options.scale)
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    times = f"regrad {ours * 1e3:8.3f} ms   torch-tuned {theirs * 1e3:8.3f} ms"
    print(f"{name:8} {times}   {theirs / ours:5.2f}x")


def time_losses(options: Any) -> None:
    import regrad

    sys.path.insert(0, str(HERE.parent / "examples"))
    heat, atoms = map(importlib.import_module, ("heat_equation", "forces"))
    random = np.random.default_rng(0)

    def trainer(model: regrad.Model, loss: Any) -> regrad.TrainingSession:
        return regrad.TrainingSession(model, loss, regrad.Adam(lr=RATE), threads=options.threads)

    points = {"points": random.random((max(1, round(4096 * options.scale)), 2), np.float32)}
    physics = trainer(heat.network([2, 32, 32, 32, 1], random), "loss")
    compare("physics", physics, points, {"diffusivity": np.float32(heat.DIFFUSIVITY)}, options)
    clusters = atoms.clusters(max(1, round(128 * options.scale)), 8, random)
    forces = trainer(atoms.network(32, random), regrad.MSE("forces"))
    compare("forces", forces, clusters, {"centres": atoms.CENTRES}, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="of the sizes and the timing")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--torch", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.torch:
        torch_main(options.torch[0], options.torch[1], options.threads, options.scale)
    else:
        time_losses(options)


if __name__ == "__main__":
    main()
