import functools

import pytest

from tests.trust.nodes import nodes_of


@pytest.fixture
def swarm_of(tmp_path, monkeypatch):
    return functools.partial(nodes_of, tmp_path, monkeypatch)
