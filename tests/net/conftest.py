import pytest

from tests.net.harness import Network


@pytest.fixture
async def network():
    network = Network()
    yield network
    await network.close()
