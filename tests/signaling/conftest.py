from tests.support.meshes import network
from tests.support.netns import internet

__all__ = ["internet", "network"]
