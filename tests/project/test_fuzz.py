"""A quick, seeded version of benchmarks/fuzz.py."""

import pytest

from peerd.errors import ConfigError
from tests.support.fuzzing import outcomes, targets
from tests.support.privacy_tasks import make_task

TARGETS = targets()


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_refused_without_a_crash(name):
    # Some must get through, or the damage would only ever reach the parser's first check.
    assert set(outcomes(TARGETS[name], 500 if name == "task" else 2000, seed=0)) == {
        "accepted",
        "refused",
    }


def test_a_number_too_long_to_print_gets_a_sentence():
    with pytest.raises(ConfigError, match="thousands of digits"):
        make_task(aggregation="bits = 0x" + "f" * 5000)
