"""Draft a task's [data] table from a site's own table or images, for the owner to review."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from peerd.data.files import problem, reading
from peerd.data.images.draft import draft_images
from peerd.data.images.read import find_layout
from peerd.data.profile import toml
from peerd.data.tables.draft import Wishes, draft_table
from peerd.data.tables.parts import parts_in

NOTICE = "# Drafted from one site's data. Every member sees these names and values: review them."


def draft_data(
    path: Path | str,
    label: str | None = None,
    kind: str | None = None,
    wishes: Wishes | None = None,
) -> str:
    """TOML for the table or the images at `path`. `label` names the column to predict.

    `kind` is the template's, and helps to tell a table of samples from one that lists images.
    """
    path, wishes = Path(path), wishes or Wishes()
    if label is not None:
        wishes = replace(wishes, labels=[label])
    with reading(path):
        images = None if parts_in(path) else draft_images(path, kind, wishes)
        lines = (
            _as_wished(path, images, wishes)
            if images
            else draft_table(find_layout(path)[1], wishes)
        )
    return "\n".join(["[data]", NOTICE, *lines, ""])


def _as_wished(path: Path, images: list[str], wishes: Wishes) -> list[str]:
    """A list of images can have a group or survival, as a table can."""
    if wishes.text is not None:
        raise problem(path, "holds images, and no text to classify; leave --text out")
    keys: dict[str, Sequence[str]] = {}
    if wishes.time is not None or wishes.event is not None:
        if not (wishes.time and wishes.event):
            raise problem(path, "holds images; name its columns with both --time and --event")
        keys = {"time": wishes.time, "event": wishes.event}
    replaced = ("classes ", "label ", "labels ", "missing ", "# No classes") * bool(keys)
    if wishes.group:
        keys["group"], replaced = wishes.group, (*replaced, "group ", "split ")
    first, *rest = (line for line in images if not line.startswith(replaced))
    return [first, *(f"{key} = {toml(value)}" for key, value in keys.items()), *rest]
