"""What several test files share. No test file imports another."""

import pytest

# A failed assertion in these shows its values, as one in a test file does.
pytest.register_assert_rewrite(
    "support.derivatives", "support.graphs", "support.mpirun", "support.number_types"
)
