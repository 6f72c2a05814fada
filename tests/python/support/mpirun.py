"""Starting ranks under mpirun, and reading what they report of the scenarios in ranks.py."""

import json
import os
import subprocess
import sys

from support.paths import PYTHONPATH

MPIRUN = [
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "pml", "ob1", "--mca", "odls_base_sigkill_timeout", "0"),
    *("--timeout", "200"),
]
ON_THIS_HOST = [
    *("--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
    *("--mca", "plm", "isolated"),
]


def launch(count, *command, folder, flags=ON_THIS_HOST, before=(), **environment):
    shared = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": PYTHONPATH}
    return subprocess.run(
        [*before, *MPIRUN, *flags, "-n", str(count), *map(str, command)],
        cwd=folder,
        env=os.environ | shared | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=220,
    )


def reports(count, folder, names, **options):
    call = [sys.executable, "-m", "support.ranks", folder, *names]
    result = launch(count, *call, folder=folder, **options)
    assert result.returncode == 0, result.stderr
    return [json.loads((folder / f"report{rank}.json").read_text()) for rank in range(count)]


def check(by_rank, name):
    for report in by_rank:
        assert "error" not in report[name], report[name]["error"]
    assert len({report[name]["bits"] for report in by_rank}) == 1
