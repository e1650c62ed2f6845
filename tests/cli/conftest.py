from tests.support.commands import no_node_of_this_machine
from tests.support.trained_homes import home
from tests.support.ward_table import table

__all__ = ["home", "no_node_of_this_machine", "table"]
