"""Draft a text task's [data] table. Nothing of the text goes into it, only the form that it has."""

from pathlib import Path

from peerd.data.text.corpus import Corpus
from peerd.data.text.records import form_of


def holds_records(path: Path) -> bool:
    return path.is_file() and form_of(path, {}) == "JSON"


def draft_text(path: Path, template: str, encoding: str | None) -> str:
    """The template's own table, once all of the data has been read without a fault."""
    form = Corpus(path, encoding).survey().notes[0]
    settings = template.partition("\n[data]\n")[2].partition("\n[model]")[0]
    return f"[data]\n# {form}\n{settings}"
