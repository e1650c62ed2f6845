import pytest

from tests.webrtc.lanes import Lanes


@pytest.fixture
async def lanes():
    made = Lanes()
    yield made
    await made.close()
