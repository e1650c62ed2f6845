"""The record of what this site has revealed its seed for."""

from peerd.config.home import Home
from peerd.protocol.spent import Spent
from peerd.store.files import sync
from peerd.store.records import Damaged, read_record


def read_spent(home: Home, task_version: int) -> tuple[Spent | None, bool]:
    """The record, and whether it was found damaged during this task.

    A damaged one is kept under a name with the task's version, so that a restart does not forget.
    """
    aside = home.spent.with_name(f"{home.spent.name}.damaged-{task_version}")
    try:
        return read_record(home.spent, Spent), aside.exists()
    except FileNotFoundError:
        return None, aside.exists()
    except Damaged:
        home.spent.replace(aside)
        sync(home.path)
        return None, True
