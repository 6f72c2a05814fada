"""Fixtures that several test files use."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.fake_gpu import double, gpu  # noqa: F401
from support.graphs import parse
from support.paths import BUILD


@pytest.fixture(scope="session")
def command_path():
    """The `regrad` program that belongs to the imported package, in a build folder or installed."""
    built = BUILD / "bin/regrad"
    return built if built.exists() else Path(sys.executable).with_name("regrad")


@pytest.fixture
def command(command_path, tmp_path):
    """Runs `regrad` in the test's folder, and checks its exit status."""

    def run(*arguments, status=0):
        result = subprocess.run(
            [command_path, *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def parse_model():
    return parse


@pytest.fixture
def classifier():
    """y = x w + b, from 4 features to 3 classes."""
    random = np.random.default_rng(0)
    return parse(
        "g (float[N, 4] x) => (float[N, 3] y) { h = MatMul(x, w) \n y = Add(h, b) }",
        w=random.normal(scale=0.1, size=(4, 3)).astype(np.float32),
        b=random.normal(scale=0.1, size=3).astype(np.float32),
    )


@pytest.fixture
def labelled_rows():
    """100 rows that `classifier` can learn: the class is the largest of the first 3 features."""
    x = np.random.default_rng(1).normal(size=(100, 4)).astype(np.float32)
    return {"x": x, "target": x[:, :3].argmax(axis=1)}
