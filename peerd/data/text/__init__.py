"""Text and conversations as windows of tokens."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from peerd.data.examples import Examples, Site
    from peerd.task.schema import Task


def open_text(task: "Task", path: Path, site: "Site") -> "Examples":
    # Imported late: this needs torch, and making a tokenizer does not.
    from peerd.data.text.windows import open_windows

    return open_windows(task, path, site)
