"""Starting ranks under mpirun, and reading what they report of the scenarios in ranks.py.

REGRAD_TEST_MPI chooses the launcher: openmpi, mpich, or intel, whose mpiexec must be on the PATH.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from support.paths import PYTHONPATH


@dataclass(frozen=True)
class Launcher:
    command: str
    library: str
    on_this_host: str  # flags that keep the ranks off the network
    over_the_wire: str  # flags for TCP on the interface `wire`, with {agent} in place of ssh
    uncounted: str  # what leaves the number of ranks out of their environment, where anything can
    killed: str  # what it says of rank 1 when that is killed, as a regular expression


HYDRA_HERE = "-launcher fork -hosts 127.0.0.1 -iface lo"
HYDRA_WIRE = "-launcher rsh -launcher-exec {agent} -hosts 10.0.0.1,10.0.0.2 -ppn 1 -iface wire"
LAUNCHERS = {
    "openmpi": Launcher(
        "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --timeout 200"
        " --mca pml ob1 --mca odls_base_sigkill_timeout 0",
        "libmpi.so.40",
        "--mca btl self,vader --mca oob_tcp_if_include lo --mca plm isolated",
        "--host 10.0.0.1,10.0.0.2 --mca plm_rsh_agent {agent} --mca btl self,tcp"
        " --mca btl_tcp_if_include wire --mca oob_tcp_if_include wire --mca rtc ^hwloc",
        "env -u OMPI_COMM_WORLD_SIZE",
        "process rank 1 with PID",
    ),
    "mpich": Launcher(
        "env MPIEXEC_TIMEOUT=200 mpirun.mpich",
        "libmpich.so.12",
        f"{HYDRA_HERE} -genv UCX_TLS self,sm",
        f"{HYDRA_WIRE} -genv UCX_TLS self,tcp -genv UCX_NET_DEVICES wire",
        "-pmi-port",
        r"BAD TERMINATION(?s:.*)Killed",
    ),
    "intel": Launcher(
        "env I_MPI_JOB_TIMEOUT=200 I_MPI_PIN=0 mpiexec",
        "libmpi.so.12",
        f"{HYDRA_HERE} -genv I_MPI_FABRICS shm",
        f"{HYDRA_WIRE} -genv FI_PROVIDER tcp -genv FI_TCP_IFACE wire",
        "",
        r"RANK 1 PID.*\n.*Killed",
    ),
}
LAUNCHER = LAUNCHERS[os.environ.get("REGRAD_TEST_MPI", "openmpi")]


def launch(count, *command, folder, launcher=LAUNCHER, flags=None, before=(), **environment):
    shared = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": PYTHONPATH}
    mpirun = f"{launcher.command} {flags or launcher.on_this_host} -n {count}".split()
    return subprocess.run(
        [*before, *mpirun, *map(str, command)],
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
    assert result.returncode == 0, result.stdout + result.stderr
    return [json.loads((folder / f"report{rank}.json").read_text()) for rank in range(count)]


def check(by_rank, name):
    for report in by_rank:
        assert "error" not in report[name], report[name]["error"]
    assert len({report[name]["bits"] for report in by_rank}) == 1
