"""The task templates that ship with peerd."""

import difflib
import json
import re
from pathlib import Path

from peerd.errors import ConfigError, printable

FOLDER = Path(__file__).with_name("templates")


def template_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def template(name: str) -> str:
    names = template_names()
    if name not in names:
        nearest = difflib.get_close_matches(name, names, 1)
        hint = f"use {nearest[0]}, or " if nearest else ""
        raise ConfigError(
            f"No template is named '{printable(name)}'; {hint}see `peerd task list` for all."
        )
    return (FOLDER / f"{name}.toml").read_text("utf-8")


def with_data(text: str, name: str, data_table: str) -> str:
    """A template under a new name, with `data_table` in place of its [data] and its title."""
    scheme = re.findall(r"^scheme = .*", text, re.MULTILINE)
    rest = text[text.index("\n[model]") :]
    top = "\n".join([f"name = {json.dumps(name)}", *scheme])
    return f"{top}\n\n{data_table.strip()}\n{rest}"
