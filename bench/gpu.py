"""Times training steps on a GPU beside PyTorch's, and prints the ratios.

    python bench/gpu.py [WORKLOAD ...] [--device cuda]

It needs one Python that has both regrad and a PyTorch for the device. The peers are eager PyTorch
with a fused optimizer, and torch.compile(mode="reduce-overhead"). Both keep images channels-last,
and give attention no mask, so that it can use its fastest kernel.
No system uses TF32 unless the device ends in +tf32. Every step takes its batch from the host and
returns its loss there. A system is timed only if its first losses agree with eager PyTorch's.
"""

import argparse
import contextlib
import fcntl
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch

import regrad
from gpu_workloads import BFLOAT16, DROPOUT, WORKLOADS, build, drop_masks, trainer_of

Step = Callable[[], float]
BEGAN = time.monotonic()


def torch_step(name: str, device: str, compiled: bool) -> Step:
    w = build(name)
    drop_masks(w)
    x, target = w.x, w.target
    w.model.train().to(device)
    if x.dim() == 4:
        w.model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    w.x, w.target = x.to(device, copy=True), target.to(device, copy=True)
    optimizer = w.torch_optimizer()

    def loss_of(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=name in BFLOAT16):
            return w.torch_loss(w.model(x))

    forward = torch.compile(loss_of, mode="reduce-overhead") if compiled else loss_of

    def step() -> float:
        w.x.copy_(x)
        w.target.copy_(target)
        optimizer.zero_grad()
        loss = forward(w.x)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def regrad_step(name: str, device: str, folder: Path, profile: bool) -> Step:
    trainer, feed = trainer_of(name, folder, device=device, profile=profile)
    if profile:
        for _ in range(3):
            trainer.step(feed)
        for kernel in sorted(trainer.report().kernels, key=lambda kernel: -kernel.seconds)[:25]:
            print(f"{kernel.seconds * 1e6:10.1f} us  {kernel.phase:9}{kernel.kernel[:100]}")
    return lambda: float(trainer.step(feed)["loss"])


def burst(step: Step, seconds: float) -> float:
    """The mean time of a step. A step may return before its update ends, so the next one pays."""
    step()
    count, began = 0, time.perf_counter()
    while count < 2 or time.perf_counter() - began < seconds:
        step()
        count += 1
    return (time.perf_counter() - began) / count


@contextlib.contextmanager
def alone(folder: Path) -> Iterator[None]:
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def prepared(name: str, args: argparse.Namespace, folder: Path) -> dict[str, Step]:
    """Each system's step, once it has compiled and its losses agree. Regrad's is the last."""
    device = args.device.split("+")[0]
    makers: dict[str, Callable[[], Step]] = {
        "torch": lambda: torch_step(name, device, compiled=False),
        "regrad": lambda: regrad_step(name, args.device, folder, profile=False),
    }
    if not args.eager:
        makers["torch.compile"] = lambda: torch_step(name, device, compiled=True)
    # With dropout, each system draws other numbers.
    tolerance = 0.1 if name in DROPOUT else 2e-2 if name in BFLOAT16 else 5e-3
    steps, losses = {}, {}
    for system, make in makers.items():
        step = steps[system] = make()
        # cuDNN times its algorithms in PyTorch's first steps.
        with alone(folder) if system == "torch" else contextlib.nullcontext():
            losses[system] = [step() for _ in range(4)]
        if not np.allclose(losses[system], losses["torch"], rtol=tolerance):
            raise RuntimeError(f"the losses of {name} differ: {losses}")
        with alone(folder):
            seconds = burst(step, args.seconds)
        print(
            f"{name:14}{system:14}{seconds * 1e3:9.3f} ms while others compile",
            flush=True,
        )
    steps["regrad"] = steps.pop("regrad")
    return steps


def set_up(args: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")  # the exporters' own
    warnings.simplefilter("always", regrad.Warning)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = "+tf32" in args.device
    torch.backends.cudnn.benchmark = True


def work(name: str, args: argparse.Namespace, folder: Path, parent: Connection) -> None:
    """Says when it is ready, waits for its turn, and sends its ratio."""
    set_up(args)
    steps = prepared(name, args, folder)
    parent.send(None)
    parent.recv()
    rounds = [[burst(step, args.seconds) for step in steps.values()] for _ in range(args.rounds)]
    *peers, ours = medians = np.median(rounds, axis=0)
    for system, seconds in zip(steps, medians, strict=True):
        print(f"{name:14}{system:14}{seconds * 1e3:9.3f} ms")
    print(f"{name:14}{min(peers) / ours:.2f}x the fastest peer", flush=True)
    parent.send(float(min(peers) / ours))


def ratios_of(names: list[str], args: argparse.Namespace, folder: Path) -> list[float]:
    """The workloads compile side by side, and are timed in turn. One that fails is left out."""
    context = multiprocessing.get_context("spawn")
    workers = {}
    for name in names:
        ours, theirs = context.Pipe()
        process = context.Process(target=work, args=(name, args, folder, theirs))
        process.start()
        theirs.close()
        workers[name] = process, ours
    for name, (process, worker) in workers.items():
        if not worker.poll(args.within and max(BEGAN + args.within - time.monotonic(), 0)):
            print(f"{name:14}did not compile in time", flush=True)
            process.kill()
    ratios = []
    for name, (_, worker) in workers.items():
        try:
            worker.recv()
            worker.send(None)
            ratios.append(worker.recv())
        except (EOFError, OSError):
            print(f"{name:14}failed", flush=True)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each system in each round")
    parser.add_argument("--jobs", type=int, default=1, help="workloads that compile side by side")
    parser.add_argument(
        "--within", type=float, help="the seconds after which compiling is given up"
    )
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--profile", action="store_true", help="list Regrad's slowest kernels")
    args = parser.parse_args()
    ratios: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        if args.profile:
            set_up(args)
            for name in args.workloads:
                regrad_step(name, args.device, Path(folder), profile=True)
            return 0
        for first in range(0, len(args.workloads), args.jobs):
            ratios += ratios_of(args.workloads[first : first + args.jobs], args, Path(folder))
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"geometric mean of {len(ratios)}: {mean:.2f}x, lowest {min(ratios):.2f}x")
    return 0 if len(ratios) == len(args.workloads) else 1


if __name__ == "__main__":
    sys.exit(main())
