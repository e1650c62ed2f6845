import pytest

from tests import netns


@pytest.fixture
def network():
    if reason := netns.unavailable():
        pytest.skip(reason)
    with netns.Network() as made:
        yield made
