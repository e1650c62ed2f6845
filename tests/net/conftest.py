import pytest

from tests.net.harness import Network


@pytest.fixture
async def network():
    network = Network()
    yield network
    await network.close()


@pytest.fixture
def fast_ticks(monkeypatch):
    """Every limit that is counted in ticks passes five times as fast."""
    monkeypatch.setattr("peerd.net.mesh.TICK_SECONDS", 0.1)
