from tests.support.meshes import fast_ticks, network
from tests.support.netns import internet

__all__ = ["fast_ticks", "internet", "network"]
