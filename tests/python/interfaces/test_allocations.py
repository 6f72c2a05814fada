"""Calls from C for control loops allocate nothing, once they have met their shapes."""

import json
import os
import subprocess
import sys

import pytest

from support.paths import PYTHONPATH, TESTS


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer has its own malloc")
def test_later_calls_allocate_nothing(tmp_path):
    counter = tmp_path / "counter.so"
    source = TESTS / "support/count_allocations.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", counter, source], check=True)
    printed = subprocess.check_output(
        [sys.executable, "-m", "support.allocation_counts"],
        env=os.environ | {"LD_PRELOAD": str(counter), "PYTHONPATH": PYTHONPATH},
    )
    counts = json.loads(printed)
    assert min(case["first"] for case in counts.values()) > 0
    assert {name: case["later"] for name, case in counts.items() if any(case["later"])} == {}
