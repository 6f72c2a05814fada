"""Ranks on GPUs, under mpirun. The double has two GPUs, and its NCCL trades through files."""

import sys
import textwrap

import pytest

from support import ranks
from support.cuda_cases import IS_WHOLE
from support.fake_gpu import LIBRARIES, environment
from support.mpirun import check, launch, reports

# The other two look for what only the CPU's plans have.
UNSUITED = ("shard_optimizer", "the_report_shows_the_collectives", "recomputation")
SCENARIOS = [name for name in ranks.SCENARIOS if not any(word in name for word in UNSUITED)]
if not IS_WHOLE:
    SCENARIOS = [
        "a_rank_with_no_batch",
        "gradients_apart",
        "a_bad_batch_changes_nothing_on_any_rank",
    ]


@pytest.mark.parametrize("count", [2, 3], ids=["nccl", "a shared GPU"])
def test_ranks_follow_one_process_on_the_cpu(double, tmp_path, count):
    variables = environment(tmp_path) | {"REGRAD_TEST_DEVICE": "cuda"}
    by_rank = reports(count, tmp_path, SCENARIOS, **variables)
    for name in SCENARIOS:
        check(by_rank, name)
    assert (tmp_path / "links").exists() == (count == 2)


def on_two_ranks(folder, body, libraries=LIBRARIES, **variables):
    start = """
        import sys, time, warnings
        import pytest, regrad
        from support import fake_gpu, ranks
        double, feed = fake_gpu.Double(), ranks.own(ranks.rows(11))
    """
    end = """
        trainer = None
        assert double["violations"] == double["allocated"] == 0
    """
    program = "".join(map(textwrap.dedent, (start, body, end)))
    variables |= environment(folder, libraries)
    result = launch(2, sys.executable, "-c", program, folder=folder, **variables)
    assert result.returncode == 0, result.stderr
    return result


def test_the_gradients_stay_on_the_gpus(double, tmp_path):
    body = """
        warnings.simplefilter("error", regrad.Warning)
        trainer = ranks.session(device="cuda")
        trainer.step(feed), trainer.step(feed)
        names = "launches", "reduced", "uploaded", "downloaded"
        launches, reduced, up, down = double.counts(lambda: trainer.step(feed), *names)
        assert launches == 0
        assert reduced >= sum(w.nbytes for w in trainer.weights().values()) > 1600
        assert up - sum(x.nbytes for x in feed.values()) < 100 and down < 200, (up, down)
    """
    on_two_ranks(tmp_path, body)


@pytest.mark.parametrize(
    ("device", "reason"),
    [
        ("'cuda'", "rank 0: cannot load libnccl"),
        ("['cuda+generated', 'cpu'][regrad.rank()]", "gene"),
    ],
)
def test_without_nccl_the_host_sums_and_says_so(double, tmp_path, device, reason):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libnccl.so.2").write_text("no library")
    body = f"ranks.steps(device={device})\n"
    stderr = on_two_ranks(tmp_path, body, LIBRARIES[:-1]).stderr
    assert "summed through the host" in stderr and reason in stderr


def test_a_sum_that_fails_on_one_rank_ends_the_call_on_all(double, tmp_path):
    body = """
        trainer = ranks.session(device="cuda")
        trainer.step(feed)
        before = trainer.weights()
        double["cut links"] = regrad.rank()
        for _ in range(2):
            with pytest.raises(regrad.Error, match="rank 1: ncclAllReduce failed"):
                trainer.step(feed)
        ranks.assert_all_close(trainer.weights(), before, 0)
    """
    on_two_ranks(tmp_path, body, OMPI_MCA_orte_allowed_exit_without_sync="1")
