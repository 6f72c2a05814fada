"""Times the gradients for each sample of a batch, beside torch.func.vmap.

    .venv/bin/python bench/per_sample.py [NETWORK ...] [--samples 32 128 512] [--threads N]

The batch axis is dynamic. PyTorch runs in the environment of `bench/peers pypi`, or in the Python
that --peer names, with an allocator that keeps freed memory. Its gradients must agree with ours.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from derivatives import HERE, measure
from process import KEEP_PAGES

# The shape of a sample, and each layer's weight and stride. A matrix has no stride.
NETWORKS: dict[str, tuple[tuple[int, ...], list[tuple[tuple[int, ...], int]]]] = {
    "digits": ((1, 28, 28), [((16, 1, 5, 5), 2), ((32, 16, 5, 5), 2)]),
    "photos": ((3, 32, 32), [((32, 3, 3, 3), 1), ((64, 32, 3, 3), 2), ((64, 64, 3, 3), 1)]),
    "depthwise": ((32, 16, 16), [((32, 1, 3, 3), 1), ((64, 32, 1, 1), 1), ((64, 1, 3, 3), 2)]),
    "dense": ((784,), [((784, 128), 0), ((128, 10), 0)]),
}


def arrays(name: str, samples: int) -> tuple[np.ndarray, list[np.ndarray]]:
    random, (shape, layers) = np.random.default_rng(0), NETWORKS[name]
    weights = [random.standard_normal(size, np.float32) / 20 for size, _ in layers]
    return random.standard_normal((samples, *shape), np.float32), weights


def digest(gradients: Any) -> float:
    return sum(float(abs(each[-1]).sum()) for each in gradients)


def in_regrad(name: str, samples: int, threads: int) -> Callable[[], float]:
    import regrad

    (x, weights), b = arrays(name, samples), regrad.Builder()
    h, channels = b.input("x", "float32", ["N", *x.shape[1:]]), x.shape[1]
    for i, (values, (shape, stride)) in enumerate(zip(weights, NETWORKS[name][1], strict=True)):
        w = b.weight(f"w{i}", values)
        h = b.op.Conv(h, w, strides=[stride] * 2, group=channels // shape[1]) if stride else h @ w
        h, channels = b.op.Tanh(h), shape[0]
    b.output("loss", b.op.ReduceSum(h, list(range(1, x.ndim)), keepdims=0))
    names = [f"w{i}" for i in range(len(weights))]
    model = regrad.jacobian(b.build(), "loss", names, batch_axis=0)
    session = regrad.InferenceSession(model, threads)
    return lambda: digest(list(session.run({"x": x}).values())[1:])


def in_torch(name: str, samples: int, threads: int) -> Callable[[], float]:
    import torch

    def loss(weights: list[Any], h: Any) -> Any:
        for w, (shape, stride) in zip(weights, NETWORKS[name][1], strict=True):
            groups = h.shape[1] // shape[1]
            h = (torch.conv2d(h, w, stride=stride, groups=groups) if stride else h @ w).tanh()
        return h.sum()

    torch.set_num_threads(threads)
    x, weights = arrays(name, samples)
    each = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))
    operands = [torch.from_numpy(w) for w in weights], torch.from_numpy(x[:, None])
    return lambda: digest(each(*operands))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", help=", ".join(NETWORKS))
    parser.add_argument("--samples", type=int, nargs="+", default=[32, 128, 512])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument("--peer", help="a Python that has PyTorch")
    parser.add_argument("--torch", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = [(name, count) for name in options.networks or NETWORKS for count in options.samples]
    system = in_torch if options.torch else in_regrad
    timings = [measure(system(*case, options.threads), options.seconds) for case in cases]
    if options.torch:
        print(json.dumps(timings))
        return
    python = options.peer or subprocess.check_output([HERE / "peers", "pypi"], text=True).strip()
    call = [python, "-B", __file__, *sys.argv[1:], "--torch"]
    peers = json.loads(subprocess.check_output(call, env=os.environ | KEEP_PAGES))
    for (name, count), (found, ours), (expected, theirs) in zip(cases, timings, peers, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3)
        times = f"regrad {ours * 1e3:8.2f} ms   torch {theirs * 1e3:8.2f} ms"
        print(f"{name:10}{count:5} samples   {times}   {theirs / ours:5.2f}x")


if __name__ == "__main__":
    main()
