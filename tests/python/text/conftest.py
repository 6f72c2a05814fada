import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def command_path():
    """The program beside this Python, to which it hands text over."""
    return Path(sys.executable).with_name("regrad")
