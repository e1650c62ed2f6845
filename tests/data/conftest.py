from tests.support.opening import opened, refused
from tests.support.ward_table import table

__all__ = ["opened", "refused", "table"]
