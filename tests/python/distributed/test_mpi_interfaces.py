"""The two binary interfaces of MPI, and the choice between them.

tests/full/test_other_mpis.py runs all of test_distributed.py under MPICH and Intel MPI.
"""

import shutil
import sys

import pytest

from support.installed import run
from support.mpi_headers import compare_with_header
from support.mpirun import LAUNCHERS, check, launch, reports

MPICH = LAUNCHERS["mpich"]
COUNT = "import regrad; print(regrad.world_size(), open('/proc/self/maps').read())"


def flags_of(package):
    return run(".", "pkg-config", "--cflags", "--libs", package).split()


@pytest.mark.parametrize(("abi", "package"), [("OpenMpiAbi", "ompi-c"), ("MpichAbi", "mpich")])
def test_the_declarations_are_those_of_the_header(tmp_path, abi, package):
    compare_with_header(tmp_path, abi, *flags_of(package))


def test_ranks_train_under_mpich(tmp_path):
    names = ["several_buckets-shard_optimizer", "a_bad_batch_changes_nothing_on_any_rank"]
    by_rank = reports(3, tmp_path, names, launcher=MPICH)
    for name in names:
        check(by_rank, name)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("openmpi", "PMI_RANK=0"),  # as inside another launcher's job
        ("mpich", "PMIX_RANK=0"),
        ("openmpi", "-u OMPI_COMM_WORLD_RANK"),  # PMIx alone, as srun --mpi=pmix leaves
        ("mpich", "-u MPI_LOCALRANKID"),  # PMI alone
    ],
)
def test_the_library_is_the_launchers(tmp_path, name, changes):
    words = [
        "env",
        *changes.split(),
        sys.executable,
        "-c",
        f"{COUNT}; assert regrad.world_size() == 2",
    ]
    result = launch(2, *words, folder=tmp_path, launcher=LAUNCHERS[name])
    assert result.returncode == 0, result.stderr
    assert [key for key, each in LAUNCHERS.items() if each.library in result.stdout] == [name]


def test_a_launcher_that_leaves_only_a_port_is_asked_for_the_count(tmp_path):
    words = [sys.executable, "-c", "import regrad; assert regrad.world_size() == 2"]
    flags = f"{MPICH.on_this_host} -pmi-port"
    result = launch(2, *words, folder=tmp_path, launcher=MPICH, flags=flags)
    assert result.returncode == 0, result.stderr


def test_a_library_is_found_beside_the_launcher(tmp_path):
    for folder in ["bin", "lib"]:
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/mpiexec").touch()
    library = run(".", "c++", f"-print-file-name={MPICH.library}").strip()
    shutil.copy(library, tmp_path / "lib/libmpi.so.12")
    words = ["env", f"PATH={tmp_path}/bin", sys.executable, "-c", COUNT]
    result = launch(2, *words, folder=tmp_path, launcher=MPICH)
    assert result.returncode == 0, result.stderr
    assert f"{tmp_path}/lib/libmpi.so.12" in result.stdout


def test_a_library_that_joins_no_ranks_is_refused(tmp_path):
    words = ["env", "UCX_TLS=self,sm", f"REGRAD_MPI_LIBRARY={MPICH.library}", sys.executable]
    result = launch(2, *words, "-c", COUNT, folder=tmp_path, launcher=LAUNCHERS["openmpi"])
    assert result.returncode != 0
    assert f"2 processes were launched, but '{MPICH.library}' joined 1" in result.stderr
