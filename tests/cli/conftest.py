from tests.support.commands import no_node_of_this_machine, peerd
from tests.support.opening import opened
from tests.support.trained_homes import home

__all__ = ["home", "no_node_of_this_machine", "opened", "peerd"]
