from tests.net.conftest import network

__all__ = ["network"]
