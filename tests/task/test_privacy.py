"""The [privacy] settings that a task may not combine."""

import pytest

from peerd.errors import ConfigError
from tests.support.privacy_tasks import MLP, make_task

SITE = 'unit = "site"\nradius = 1.0\nepsilon = 3.0\n'
RECORD = SITE.replace("site", "record")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"privacy": 'unit = "site"\nradius = 1.0'}, "how much noise"),
        ({"privacy": SITE + "noise_multiplier = 1.0"}, "no effect"),
        ({"privacy": SITE + "delta = nan"}, "delta"),
        ({"privacy": SITE + "honest_members = 4"}, "above min_peers"),
        ({"privacy": SITE + "honest_members = 2", "aggregation": 'kind = "mean"'}, "secure"),
        ({"privacy": SITE + "honest_members = 2", "aggregation": "max_update = 1"}, "max_update"),
        ({"privacy": SITE, "aggregation": "bits = 16"}, "precision"),
        ({"privacy": RECORD}, "script of your own"),
        ({"privacy": RECORD + "honest_members = 2", "model": MLP}, "no effect"),
        ({"privacy": RECORD, "model": MLP + '\nnorm = "batch"'}, "BatchNorm"),
        ({"privacy": RECORD, "model": MLP, "training": "rounds = 1\nround_seconds = 5"}, "step"),
    ],
)
def test_privacy_that_would_not_hold_is_an_error_in_the_task(settings, said):
    with pytest.raises(ConfigError, match=said):
        make_task(**settings)
