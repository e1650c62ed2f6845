from tests.support.commands import no_node_of_this_machine

__all__ = ["no_node_of_this_machine"]
