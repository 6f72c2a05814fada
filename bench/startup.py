"""Times `import regrad` after NumPy's import, and the whole of `regrad run` on a small model.

Usage: startup.py [PYTHON [COMMAND]]. By default, this Python and the command beside it.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

RUNS = 41
IMPORT = """
import numpy, time
start = time.perf_counter()
import regrad
print(time.perf_counter() - start)
"""


def report(name: str, measure: Callable[[], float]) -> None:
    seconds = [measure() for _ in range(RUNS)]
    print(
        f"{name}: median {statistics.median(seconds) * 1e3:.1f} ms, least {min(seconds) * 1e3:.1f}"
    )


def seconds_of(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    python = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    command = sys.argv[2] if len(sys.argv) > 2 else Path(python).with_name("regrad")
    report("import regrad", lambda: float(subprocess.check_output([python, "-c", IMPORT])))
    with tempfile.TemporaryDirectory() as folder:
        model, x = Path(folder, "model.onnx"), Path(folder, "x.npy")
        writer = Path(__file__).parents[1] / "examples/small_model.py"
        subprocess.run([sys.executable, writer, model], check=True)
        np.save(x, np.ones((8, 6), np.float32))
        report("regrad run", lambda: seconds_of(command, "run", model, "--input", x))


if __name__ == "__main__":
    main()
