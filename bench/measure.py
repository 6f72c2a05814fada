"""Times Regrad beside its peers, in turns, and prints the ratios.

    bench/run train [WORKLOAD ...]     forward, backward and optimizer step
    bench/run infer [WORKLOAD ...]     forward only

A workload is one of workloads.py or other_workloads.py, `others` for all of the latter,
or NAME@N for a batch of N.
Regrad runs in .venv, or in the Python that --python names.
"torch" is eager PyTorch with a fused optimizer on a BLAS that uses the CPU's widest
vectors; "torch-tuned" also keeps freed memory, on huge pages, and uses channels-last;
"torch.compile" compiles the tuned one. "pypi-tuned" and "pypi.compile" are those two
on PyPI's current build. A system is timed only if its first results
agree with eager PyTorch's.
"% of peak" is the matrix and convolution arithmetic of the direct algorithms
over the machine's multiply-add ceiling, so Winograd can take it past 100.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count

import catalog
import workloads
from process import KEEP_PAGES

HERE = Path(__file__).resolve().parent
VENV_PYTHON = str(HERE.parent / ".venv/bin/python")
BENCH_MATMUL = HERE.parent / "build/release/bench/bench_matmul"
PEERS = {
    "train": ["torch", "torch-tuned", "torch.compile", "pypi-tuned", "pypi.compile"],
    "infer": ["torch", "torch-tuned", "pypi-tuned", "onnxruntime", "openvino"],
}
TUNED = {
    **KEEP_PAGES,
    "CXX": f"{sys.prefix}/bin/g++",  # g++ 12 makes torch.compile's kernels up to 3x slower
}
SETTLE_SECONDS = 0.25  # lets the previous system's threads stop spinning


@dataclass
class Run:
    system: str
    process: subprocess.Popen[str]
    first_s: float = 0.0
    peak_mib: float = 0.0
    steps_s: list[float] = field(default_factory=list)

    def reply(self) -> dict[str, float]:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("@"):
                figures: dict[str, float] = json.loads(line[1:])
                return figures
        raise RuntimeError(f"{self.system} stopped; its error is above")

    def burst(self) -> None:
        print(file=self.process.stdin, flush=True)
        reply = self.reply()
        self.steps_s.append(reply["step_s"])
        self.peak_mib = reply["peak_mib"]


def peak_flops(threads: int) -> float:
    """The ceiling that the kernels' benchmark measures, from its times and its shares of it."""
    if not BENCH_MATMUL.exists():
        sys.exit(f"{BENCH_MATMUL} is missing: run scripts/build")
    n = 1024
    sizes = [f"{n}x{n}x{n}"] * 4  # a shared core may be away for all of one
    table = subprocess.check_output([BENCH_MATMUL, str(threads), *sizes], text=True)
    timings = re.findall(r"([\d.]+) us +(\d+)%", table)
    return max(2 * n**3 / (1e-6 * float(us)) / (int(percent) / 100) for us, percent in timings)


def count_flops(w: workloads.Workload, training: bool) -> int:
    def conv_backward(grad: Any, x: Any, weight: Any, *rest: Any, out_shape: Any = None) -> int:
        """PyTorch's own count ignores groups."""
        return int(conv_flop_count(x, weight, grad) * sum(rest[-1][:2]))

    mapping = {torch.ops.aten.convolution_backward: conv_backward}
    counter = FlopCounterMode(display=False, custom_mapping=mapping)
    with torch.backends.mkldnn.flags(enabled=False), sdpa_kernel(SDPBackend.MATH), counter:
        y = w.model.train(training)(w.x)
        if training:
            w.torch_loss(y).backward()
    return int(counter.get_total_flops())


def prepare(name: str, training: bool, threads: int, cache: Path) -> Path:
    folder = cache / f"{name}-{'train' if training else 'infer'}-{threads}-{torch.__version__}"
    if not all((folder / file).exists() for file in ("spec.json", "state.pt")):
        folder.mkdir(parents=True, exist_ok=True)
        catalog.build(name).export(folder / "model.onnx", training)
        w = catalog.build(name)
        torch.save(w.model.state_dict(), folder / "state.pt")
        np.save(folder / "x.npy", w.x.numpy())
        np.save(folder / "target.npy", w.target.numpy())
        spec = {
            "name": name,
            "training": training,
            "threads": threads,
            "loss": w.loss,
            "optimizer": w.optimizer,
            "lr": w.lr,
            "weights": workloads.exported_weights(w, folder / "model.onnx"),
            "flops": count_flops(w, training),
        }
        (folder / "spec.json").write_text(json.dumps(spec))
    return folder


def environment(system: str) -> dict[str, str]:
    env = dict(os.environ)
    if "avx512f" in Path("/proc/cpuinfo").read_text():
        env.setdefault("OPENBLAS_CORETYPE", "SkylakeX")  # it takes newer AMD cores for Haswell
    if system.endswith(("-tuned", ".compile")):
        env |= TUNED
    return env


def start(system: str, python: str, folder: Path, precision: str) -> Run:
    command = [python, "-B", str(HERE / "runners.py"), system, str(folder), precision]
    pipe, env = subprocess.PIPE, environment(system)
    run = Run(system, subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env))
    run.first_s = run.reply()["first_s"]
    got, want = np.load(folder / f"{system}.npy"), np.load(folder / "torch.npy")
    error = np.abs(got - want).max() / np.abs(want).max()
    if not error < 5e-3:
        raise RuntimeError(f"{system} disagrees with PyTorch on {folder.name}: {error:.1e}")
    return run


def measure(folder: Path, pythons: dict[str, str], rounds: int, precision: str) -> dict[str, Run]:
    runs = {system: start(system, python, folder, precision) for system, python in pythons.items()}
    for _ in range(rounds):
        for run in runs.values():
            time.sleep(SETTLE_SECONDS)
            run.burst()
    for run in runs.values():
        run.process.communicate()
    return runs


def speedup(ours: Run, theirs: Run) -> float:
    return statistics.median(t / o for o, t in zip(ours.steps_s, theirs.steps_s, strict=True))


def interpreter(system: str, python: str) -> str:
    if system == "regrad":
        return python
    if system.startswith("torch"):
        return sys.executable
    return subprocess.check_output([HERE / "peers", "pypi"], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=PEERS)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--python", default=VENV_PYTHON, help="the Python that has regrad")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip", nargs="*", default=[], help="peers to leave out (not torch)")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "yardstick")
    parser.add_argument(
        "--precision",
        choices=["float32", "bfloat16"],
        default="float32",
        help="of training; PyTorch then runs under autocast",
    )
    args = parser.parse_args()
    if args.mode == "infer" and args.precision != "float32":
        parser.error("--precision is for training")
    warnings.simplefilter("ignore")  # the exporters' own

    peak = peak_flops(args.threads)
    wanted = [s for s in (*PEERS[args.mode], "regrad") if s not in args.skip]
    pythons = {system: interpreter(system, args.python) for system in wanted}
    print(f"{args.threads} threads, peak {peak / 1e9:.0f} GFLOP/s, torch {torch.__version__}")
    print("workload       system          step ms % of peak  first s peak MiB")
    ratios = []
    for name in catalog.expand(args.workloads):
        folder = prepare(name, args.mode == "train", args.threads, args.cache)
        spec = json.loads((folder / "spec.json").read_text())
        runs = measure(folder, pythons, args.rounds, args.precision)
        for system, run in runs.items():
            step = statistics.median(run.steps_s)
            print(
                f"{name:15}{system:14}{step * 1e3:9.2f}{100 * spec['flops'] / peak / step:10.0f}"
                f"{run.first_s:9.2f}{run.peak_mib:9.0f}",
                flush=True,
            )
        if ours := runs.pop("regrad", None):
            ratios.append(min(speedup(ours, peer) for peer in runs.values()))
            print(f"{name:15}{ratios[-1]:.2f}x the fastest peer", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"geometric mean {mean:.2f}x the fastest peer, lowest {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
