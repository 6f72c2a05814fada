"""Times data-parallel training beside PyTorch's DistributedDataParallel, and estimates 64 machines.

    $(bench/peers) bench/distributed.py [WORKLOAD ...]

Every rank has one thread, a core of its own and the workload's whole batch. The systems take turns.
"apart" is as many Regrad processes that do not speak: what the machine itself allows.
"% of ideal" is the throughput over that of one process times the ranks.
PyTorch runs as "torch-tuned" does in measure.py, over Gloo on the loopback interface.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from runners import regrad_trainer

Step = Callable[[], float]
SYSTEMS = ["regrad alone", "regrad apart", "regrad", "regrad sharded", "torch alone", "torch DDP"]
MACHINES = 64
NETWORKS_GBIT = [1, 10, 100]
# Assumed, not measured: what one small message costs its sender over TCP.
MESSAGE_SECONDS = 20e-6
VOTES = 3  # in a step: the counts of the loss, the gradients' check, and the update


def regrad_step(system: str, folder: Path) -> Step:
    spec = json.loads((folder / "spec.json").read_text())
    feed = {name: np.load(folder / f"{name}.npy") for name in ("x", "target")}
    trainer = regrad_trainer(
        spec,
        folder,
        threads=1,
        distributed=system in ("regrad", "regrad sharded"),
        shard_optimizer=system == "regrad sharded",
    )
    return lambda: float(trainer.step(feed)["loss"])


def torch_step(system: str, folder: Path, rank: int, talk: Path) -> Step:
    import torch

    import catalog

    torch.set_num_threads(1)
    w = catalog.build(json.loads((folder / "spec.json").read_text())["name"])
    model, x = w.model.train(), w.x
    if x.dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    if system == "torch DDP":
        size = int(os.environ["OMPI_COMM_WORLD_SIZE"])
        torch.distributed.init_process_group("gloo", f"file://{talk}/store", None, size, rank)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = w.torch_optimizer()

    def step() -> float:
        optimizer.zero_grad()
        loss = w.torch_loss(model(x))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def serve(system: str, folder: Path, talk: Path) -> None:
    """One rank. It times as many steps as each line of its pipe asks for."""
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    is_ours = system.startswith("regrad")
    step = regrad_step(system, folder) if is_ours else torch_step(system, folder, rank, talk)

    def say(numbers: list[float]) -> None:
        if rank == 0:
            print("@" + json.dumps(numbers), flush=True)

    say([step() for _ in range(2)])
    with (talk / str(rank)).open() as orders:
        for line in orders:
            times = []
            for _ in range(int(line)):
                began = time.perf_counter()
                step()
                times.append(time.perf_counter() - began)
            say(times)


class Job:
    """One system under mpirun, which waits between its turns."""

    def __init__(self, system: str, folder: Path, talk: Path, args: argparse.Namespace) -> None:
        import measure

        self.system, self.ranks = system, 1 if "alone" in system else args.ranks
        talk.mkdir()
        for rank in range(self.ranks):
            os.mkfifo(talk / str(rank))
        is_ours = system.startswith("regrad")
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        launcher += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
        launcher += ["--mca", "pml", "ob1", "-n", str(self.ranks)]
        program = [args.python if is_ours else sys.executable, "-B", __file__, "--serve", system]
        self.process = subprocess.Popen(
            [*launcher, *program, str(folder), str(talk)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            env=measure.environment("regrad" if is_ours else "torch-tuned")
            | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        )
        self.losses = self.reply()
        self.orders = [(talk / str(rank)).open("w") for rank in range(self.ranks)]
        self.times: list[float] = []

    def reply(self) -> list[float]:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("@"):
                numbers: list[float] = json.loads(line[1:])
                return numbers
        raise RuntimeError(f"{self.system} stopped; its error is above")

    def take_turn(self, steps: int) -> None:
        for pipe in self.orders:
            print(steps, file=pipe, flush=True)
        self.times += self.reply()

    def close(self) -> None:
        for pipe in self.orders:
            pipe.close()
        self.process.communicate()


def estimate(alone: float, overhead: float, size: int, gbit: int) -> float:
    """The seconds of a step on MACHINES machines; docs/distributed.md explains the formula."""
    wire = 2 * size * (MACHINES - 1) / MACHINES / (gbit * 1e9 / 8)
    return alone + overhead + wire + VOTES * (MACHINES - 1) * MESSAGE_SECONDS


def time_systems(folder: Path, args: argparse.Namespace) -> dict[str, float]:
    import measure

    with tempfile.TemporaryDirectory() as talk:
        jobs = {s: Job(s, folder, Path(talk, str(i)), args) for i, s in enumerate(SYSTEMS)}
        for system, job in jobs.items():
            if not np.allclose(job.losses, jobs["torch alone"].losses, rtol=5e-3):
                raise RuntimeError(f"{system} disagrees with PyTorch: {job.losses}")
        for _ in range(args.rounds):
            for job in jobs.values():
                time.sleep(measure.SETTLE_SECONDS)
                job.take_turn(args.steps)
        for job in jobs.values():
            job.close()
    return {system: statistics.median(job.times) for system, job in jobs.items()}


def report(name: str, folder: Path, seconds: dict[str, float], ranks: int) -> None:
    import onnx

    spec: dict[str, Any] = json.loads((folder / "spec.json").read_text())
    tensors = onnx.load(folder / "model.onnx").graph.initializer
    size = sum(4 * int(np.prod(t.dims)) for t in tensors if t.name in spec["weights"])
    rows = len(np.load(folder / "x.npy"))
    for system, step in seconds.items():
        count = 1 if "alone" in system else ranks
        share = seconds[system.split()[0] + " alone"] / step
        print(
            f"{name:10}{system:16}{count:5}{step * 1e3:9.1f}{count * rows / step:9.1f}{share:11.0%}"
        )
    alone, overhead = seconds["regrad alone"], max(seconds["regrad"] - seconds["regrad apart"], 0)
    print(f"{name:10}{seconds['torch DDP'] / seconds['regrad']:.2f}x DistributedDataParallel")
    print(
        f"{name:10}T = {alone * 1e3:.1f} ms, H = {overhead * 1e3:.1f} ms, G = {size / 1e6:.1f} MB"
    )
    shares = (
        f"{alone / estimate(alone, overhead, size, g):.0%} at {g} Gbit/s" for g in NETWORKS_GBIT
    )
    print(f"{name:10}estimate for {MACHINES} machines: {', '.join(shares)}", flush=True)


def main() -> None:
    import measure

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["resnet18", "bert"])
    parser.add_argument("--python", default=measure.VENV_PYTHON, help="the Python that has regrad")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--steps", type=int, default=3, help="in each turn")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "yardstick")
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    if not 2 <= args.ranks <= cores:
        parser.error(f"--ranks must be from 2 to the {cores} cores that there are")
    warnings.simplefilter("ignore")  # the exporters' own

    print("workload  system          ranks  step ms   rows/s % of ideal")
    for name in args.workloads:
        folder = measure.prepare(name, True, cores, args.cache)
        report(name, folder, time_systems(folder, args), args.ranks)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
    else:
        main()
