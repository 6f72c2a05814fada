"""Where the repository, the tests and the build lie."""

import os
from pathlib import Path

import regrad

TESTS = Path(__file__).resolve().parents[1]
ROOT = TESTS.parent.parent
FIXTURES = TESTS / "fixtures"
BUILD = Path(regrad.__file__).parents[2]
# With this, a child process can import `support` from any folder.
PYTHONPATH = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
