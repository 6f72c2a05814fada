"""Simulates how well the work of a training step divides among many cores.

    .venv/bin/python bench/cores.py [WORKLOAD ...] [--cores 8 16 64] [--kernels 10]

Each task is timed on one core, and given to the first free one of the simulated cores. A job
costs 2 microseconds more. Memory bandwidth and traffic between caches are left out, so the result
is a bound. It reads the files that `bench/run train` has exported.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from scaling import Stepper, exported

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = ROOT / "build/release/bench/cores"
STEPS = 4


def kernel_times(name: str, cores: int) -> Counter[str]:
    """The microseconds of each kind and shape of kernel."""
    stepper = Stepper(exported(name), threads=cores, profile=True)
    for _ in range(STEPS):
        stepper.seconds()
    times: Counter[str] = Counter()
    for kernel in stepper.trainer.report().kernels:
        times[kernel.kernel] += round(kernel.seconds * 1e6)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["resnet18", "mobilenet_v2", "bert"])
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 16, 64])
    parser.add_argument("--kernels", type=int, default=0, help="lists the slowest, on most cores")
    options = parser.parse_args()
    if os.environ.get("LD_LIBRARY_PATH") != str(LIBRARY):
        subprocess.run([ROOT / "scripts/build", "bench_cores"], check=True, stdout=sys.stderr)
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_LIBRARY_PATH": str(LIBRARY)})
    for name in options.workloads:
        alone = kernel_times(name, 1).total()
        times = {cores: kernel_times(name, cores) for cores in options.cores}
        bounds = (f"{alone / each.total():5.1f}x on {cores}" for cores, each in times.items())
        print(f"{name:13}", *bounds, sep="  ", flush=True)
        slowest = times[max(times)]
        for kernel, time in slowest.most_common(options.kernels):
            print(f"    {time / slowest.total():4.0%}  {kernel[:120]}")


if __name__ == "__main__":
    main()
