from tests.support.nodes import swarm_of

__all__ = ["swarm_of"]
