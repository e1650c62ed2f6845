"""A quick, seeded version of benchmarks/fuzz.py."""

import pytest

from tests.trust.fuzzing import outcomes, targets

TARGETS = targets()


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_refused_without_a_crash(name):
    # Some must get through, or the damage would only ever reach the parser's first check.
    assert set(outcomes(TARGETS[name], 500 if name == "task" else 2000, seed=0)) == {
        "accepted",
        "refused",
    }
