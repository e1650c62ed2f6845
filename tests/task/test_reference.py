import re
from pathlib import Path

from msgspec import inspect

from peerd.task.diagnose import tables_of
from peerd.task.parse import parse_task
from peerd.task.schema import Task

PAGE = (Path(__file__).parents[2] / "docs/tasks.md").read_text("utf-8")


def test_the_reference_names_every_key():
    named = set(re.findall(r"[`\[](\w+)", PAGE))
    tables = tables_of(inspect.type_info(Task), "")
    assert {field.name for _, table in tables for field in table.fields} - named == set()


def test_its_example_loads():
    assert parse_task(re.search("```toml\n(.*?)```", PAGE, re.S)[1], "example").name == "ward"
