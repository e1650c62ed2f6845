from tests.support.commands import no_node_of_this_machine
from tests.support.daemons import make_swarm
from tests.support.nodes import swarm_of

__all__ = ["make_swarm", "no_node_of_this_machine", "swarm_of"]
