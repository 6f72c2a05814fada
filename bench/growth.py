"""Takes each size that a user can grow to ten times the usual, and checks what that costs.

growth.py [NAME...]

Each size runs in a process of its own, on one thread. The time is the CPU's, and the memory is the
peak beyond what the model's file and the data took. It exits with 1 if either grows too fast.
"""

import ctypes
import multiprocessing
import os
import re
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from growth_cases import CASES

FACTOR = 10
# Caches and noise move a ratio this much. One order too many moves it by FACTOR.
SLACK = 2.5
# Less than these counts as these: seconds and MiB.
LEAST_TIME, LEAST_MEMORY = 0.01, 4.0


def status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, size: int) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        work = CASES[name].prepare(size)
        ctypes.CDLL(None).malloc_trim(0)  # or the work would reuse what preparing has freed
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, start = status_mib("VmRSS"), time.process_time()
        work()
        return time.process_time() - start, status_mib("VmHWM") - before


def measure_apart(name: str, size: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(measure, name, size).result()


def main(names: list[str]) -> int:
    if unknown := set(names) - CASES.keys():
        sys.exit(f"there is no {sorted(unknown)}; the sizes are {list(CASES)}")
    print(
        f"{'':24}{'usual':>9}{'s':>7}{'10x, s':>8}{'ratio':>7}{'order':>6}"
        f"{'MiB':>7}{'10x, MiB':>9}{'ratio':>7}{'order':>6}"
    )
    failures = 0
    for name in names or CASES:
        case = CASES[name]
        (t0, m0), (t1, m1) = (measure_apart(name, case.usual * k) for k in (1, FACTOR))
        slower, larger = t1 / max(t0, LEAST_TIME), m1 / max(m0, LEAST_MEMORY)
        holds = slower <= SLACK * FACTOR**case.time and larger <= SLACK * FACTOR**case.memory
        failures += not holds
        print(
            f"{name:24}{case.usual:9}{t0:7.2f}{t1:8.2f}{slower:7.1f}{case.time:6}"
            f"{m0:7.0f}{m1:9.0f}{larger:7.1f}{case.memory:6}",
            "" if holds else " OUT OF PROPORTION",
            flush=True,
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
