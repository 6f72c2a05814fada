"""Times jobs in float64 beside their peers, after checking that the results agree.

    .venv/bin/python bench/float64.py [heat] [potential] [control] [--width 64] [--threads N]

heat       a training step on the residual u_t - u_xx of a tanh network, beside PyTorch
potential  a training step of an interatomic potential on energies and forces, beside PyTorch; each
           step has other numbers of atoms and neighbours, so no plan is used twice
control    the Jacobian and the Hessian of a tanh network at batch 1, beside ONNX Runtime on the
           saved derivative, and CasADi's generated C if casadi is installed

PyTorch runs as in bench/derivatives.py, in both of its builds, and the faster counts.
"""

import argparse
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from derivatives import HERE, RATE, Arrays, measure
from process import KEEP_PAGES

CUTOFF = 5.0
CENTRES = np.linspace(0, CUTOFF, 16)


def layers(sizes: list[int], prefix: str = "") -> Arrays:
    random, weights = np.random.default_rng([len(prefix), *sizes]), {}
    for i, (m, n) in enumerate(itertools.pairwise(sizes)):
        weights[f"{prefix}w{i}"] = random.normal(0, m**-0.5, (m, n))
        weights[f"{prefix}b{i}"] = random.normal(0, 0.1, n)
    return weights


def network(w: Arrays, x: Any, tanh: Callable[[Any], Any], prefix: str = "") -> Any:
    for i in itertools.takewhile(lambda i: f"{prefix}w{i}" in w, itertools.count()):
        x = (tanh(x) if i else x) @ w[f"{prefix}w{i}"] + w[f"{prefix}b{i}"]
    return x


# Each job is written once, over the functions in `f`, which the Builder and PyTorch both have.


def heat_loss(f: Any, w: Arrays, feed: Arrays) -> Any:
    first = f.slope(network(w, feed["x"], f.tanh), feed["x"])
    residual = first[:, 1] - f.slope(first[:, 0], feed["x"])[:, 0]
    return f.mean(residual * residual)


def potential_loss(f: Any, w: Arrays, feed: Arrays) -> Any:
    """Two rounds of continuous-filter convolution, as in SchNet."""
    x, centre, neighbour = feed["x"], feed["centre"], feed["neighbour"]
    gap = f.rows(x, neighbour) - f.rows(x, centre)
    r = f.sqrt(f.sum(gap * gap, 1))
    offset = r - f.constant(CENTRES)
    basis, envelope = f.exp(offset * offset * -4.0), f.cos(r * (np.pi / CUTOFF)) * 0.05 + 0.05
    h = f.rows(w["species"], feed["kind"])
    for name in ("a", "bb"):
        messages = f.rows(h, neighbour) * network(w, basis, f.tanh, f"{name}.filter.") * envelope
        h = h + network(w, f.added_up(messages, centre, h), f.tanh, f"{name}.update.")
    energy = f.sum(network(w, h, f.tanh, "out."), 0)
    misses = energy - feed["energy"], f.slope(energy, x) + feed["forces"]
    return f.mean(misses[0] * misses[0]) * 1e-3 + f.mean(misses[1] * misses[1])


def cluster(atoms: int, random: np.random.Generator) -> Arrays:
    x = random.random((atoms, 3)) * (atoms * 20) ** (1 / 3)
    near = np.linalg.norm(x[:, None] - x, axis=2) + np.eye(atoms) * CUTOFF < CUTOFF
    centre, neighbour = map(np.ascontiguousarray, near.nonzero())
    labels = {"energy": random.normal(size=(1, 1)), "forces": random.normal(size=x.shape)}
    kind = random.integers(0, 4, atoms)
    return {"x": x, "kind": kind, "centre": centre, "neighbour": neighbour} | labels


def job(name: str, options: Any) -> tuple[Any, Arrays, list[Arrays]]:
    """Its loss, its first weights and its feeds."""
    random, n = np.random.default_rng(0), options.width
    if name == "heat":
        return heat_loss, layers([2, n, n, n, n, 1]), [{"x": random.random((options.points, 2))}]
    weights = {"species": random.normal(size=(4, n))} | layers([n, n, 1], "out.")
    for part in ("a", "bb"):
        weights |= layers([len(CENTRES), n, n], f"{part}.filter.")
        weights |= layers([n, n, n], f"{part}.update.")
    counts = random.integers(options.atoms // 2, options.atoms * 3 // 2, 200)
    return potential_loss, weights, [cluster(atoms, random) for atoms in counts]


class TorchFunctions:
    def __init__(self, torch: Any) -> None:
        self.tanh, self.exp, self.cos, self.sqrt = torch.tanh, torch.exp, torch.cos, torch.sqrt
        self.mean, self.constant = torch.mean, torch.from_numpy
        self.sum = lambda x, axis: x.sum(axis, keepdim=True)
        self.rows = lambda x, indices: x.index_select(0, indices)
        self.added_up = lambda x, indices, like: torch.zeros_like(like).index_add(0, indices, x)
        self.slope = lambda y, x: torch.autograd.grad(y.sum(), x, create_graph=True)[0]


class BuilderFunctions:
    def __init__(self, b: Any) -> None:
        op = b.op
        self.tanh, self.exp, self.cos, self.sqrt = op.Tanh, op.Exp, op.Cos, op.Sqrt
        self.mean, self.constant = partial(op.ReduceMean, keepdims=0), np.asarray
        self.sum = lambda x, axis: op.ReduceSum(x, [axis])
        self.rows = op.Gather
        self.added_up = lambda x, indices, like: op.ScatterND(
            op.Expand(np.zeros(()), op.Shape(like)), op.Unsqueeze(indices, [1]), x, reduction="add"
        )
        self.slope = lambda y, x: b.grad(y, [x])[0]


def torch_step(name: str, options: Any) -> Callable[[], float]:
    import torch

    torch.set_num_threads(options.threads)
    loss, weights, feeds = job(name, options)
    w = {key: torch.tensor(value, requires_grad=True) for key, value in weights.items()}
    optimizer = torch.optim.Adam(w.values(), RATE, fused=True)
    functions, turns = TorchFunctions(torch), itertools.cycle(feeds)

    def step() -> float:
        feed = {key: torch.from_numpy(array) for key, array in next(turns).items()}
        feed["x"].requires_grad_()
        optimizer.zero_grad()
        (value := loss(functions, w, feed)).backward(inputs=list(w.values()))
        optimizer.step()
        return float(value.item())

    return step


def regrad_step(name: str, options: Any) -> Callable[[], float]:
    import regrad

    loss, weights, feeds = job(name, options)
    b = regrad.Builder()
    inputs = {
        key: b.input(key, array.dtype, [1 if key == "energy" else None, *array.shape[1:]])
        for key, array in feeds[0].items()
    }
    w = {key: b.weight(key, value) for key, value in weights.items()}
    b.output("objective", loss(BuilderFunctions(b), w, inputs))
    optimizer, turns = regrad.Adam(RATE), itertools.cycle(feeds)
    trainer = regrad.TrainingSession(b.build(), "objective", optimizer, threads=options.threads)
    return lambda: float(trainer.step(next(turns))["loss"])


def time_training(name: str, options: Any) -> None:
    losses, ours = measure(regrad_step(name, options), options.seconds)
    times = []
    for python in options.torch_python or [peer(), peer("pypi")]:
        call = [python, "-B", __file__, *sys.argv[1:], "--torch", name]
        expected, seconds = json.loads(subprocess.check_output(call, env=os.environ | KEEP_PAGES))
        np.testing.assert_allclose(losses, expected, rtol=1e-9)
        times.append(seconds)
    report(name, ours, {"torch": min(times)})


def peer(*which: str) -> str:
    return subprocess.check_output([HERE / "peers", *which], text=True).strip()


def report(name: str, ours: float, peers: dict[str, float]) -> None:
    theirs = "".join(f"   {k} {t * 1e6:9.1f} us {t / ours:5.2f}x" for k, t in peers.items())
    print(f"{name:10} regrad {ours * 1e6:9.1f} us{theirs}", flush=True)


def casadi_call(kind: str, weights: Arrays, x: Any, folder: Path) -> Callable[[], Any]:
    """Compiled for this processor, and called through buffers, which costs under a microsecond."""
    import casadi

    symbol = casadi.MX.sym("x", 1, x.size)
    y = network({k: casadi.DM(np.atleast_2d(v)) for k, v in weights.items()}, symbol, casadi.tanh)
    derived = (
        casadi.jacobian(y, symbol)
        if kind == "jacobian"
        else casadi.hessian(casadi.sum2(y), symbol)[0]
    )
    generator = casadi.CodeGenerator(f"{kind}.c")
    generator.add(casadi.Function(kind, [symbol], [y, casadi.densify(derived)]))
    source, library = generator.generate(f"{folder}/"), folder / f"{kind}.so"
    subprocess.check_call(
        ["cc", "-O3", "-march=native", "-fPIC", "-shared", source, "-o", library, "-lm"]
    )
    buffers, evaluate = casadi.external(kind, str(library)).buffer()
    results = [np.empty(y.numel()), np.empty(derived.shape[::-1])]
    buffers.set_arg(0, x.data)
    for i, result in enumerate(results):
        buffers.set_res(i, result.data)
    matrix = results[1].T

    def call(_: Any = (buffers, results)) -> Any:
        evaluate()
        return matrix

    return call


def time_control(kind: str, options: Any, folder: Path) -> None:
    import onnxruntime

    import regrad

    weights, b = layers([8, options.width, options.width, 4]), regrad.Builder()
    w = {key: b.weight(key, value) for key, value in weights.items()}
    b.output("y", network(w, b.input("x", "float64", [1, 8]), b.op.Tanh))
    model, feed = getattr(regrad, kind)(b.build(), "y", ["x"]), {"x": np.linspace(-1, 1, 8)[None]}
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    ours = regrad.InferenceSession(model, threads=1)
    theirs = onnxruntime.InferenceSession(model.to_bytes(), settings)
    calls: dict[str, Callable[[], Any]] = {
        "regrad": lambda: ours.run(feed)[f"x.{kind}"],
        "onnxruntime": lambda: theirs.run(None, feed)[1],
    }
    if importlib.util.find_spec("casadi"):
        calls["casadi"] = casadi_call(kind, weights, feed["x"], folder)

    def time_of(call: Callable[[], Any]) -> float:
        np.testing.assert_allclose(call().squeeze(), calls["regrad"]().squeeze(), 0, 1e-13)
        return measure(lambda: len([call() for _ in range(100)]), options.seconds / 4)[1] / 100

    times = {name: time_of(call) for name, call in calls.items()}
    report(kind, times.pop("regrad"), times)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", default=["heat", "potential", "control"])
    parser.add_argument("--width", type=int, default=64, help="of the hidden layers")
    parser.add_argument("--points", type=int, default=2000, help="of heat")
    parser.add_argument("--atoms", type=int, default=64, help="of potential, on average")
    parser.add_argument("--seconds", type=float, default=2, help="for which each system is timed")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--torch-python", action="append", help="in place of those of bench/peers")
    parser.add_argument("--torch", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.torch:
        print(json.dumps(measure(torch_step(options.torch, options), options.seconds)))
        return
    for name in options.jobs:
        if name in ("heat", "potential"):
            time_training(name, options)
        elif name == "control":
            with tempfile.TemporaryDirectory() as folder:
                for kind in ("jacobian", "hessian"):
                    time_control(kind, options, Path(folder))
        else:
            parser.error(f"there is no job '{name}'")


if __name__ == "__main__":
    main()
