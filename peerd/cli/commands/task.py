"""`peerd task`: write a task file, and move a swarm to its next one."""

import re
import tomllib
from pathlib import Path

import click

from peerd.cli.commands import publish
from peerd.cli.terminal import table


@click.group("task")
def command() -> None:
    """Write a task file, or publish the swarm's next one.

    \b
    Example:
      peerd task new mnist > task.toml
    """


command.add_command(publish.command, "publish")


@command.command("list")
def list_templates() -> None:
    """List the templates.

    \b
    Example:
      peerd task list
    """
    from peerd.task.catalogue import template, template_names

    rows = [[name, tomllib.loads(template(name)).get("summary", "")] for name in template_names()]
    click.echo("\n".join(table(["template", "summary"], rows)))


@command.command("new")
@click.argument("name", required=False)
@click.option(
    "--from",
    "source",
    type=click.Path(path_type=Path),
    help="Draft the columns and classes from this table or these images.",
)
@click.option("--label", metavar="COLUMN", help="With --from: the column to predict.")
def new(name: str | None, source: Path | None, label: str | None) -> None:
    """Print a commented task file from the template NAME, or from your data.

    With both, the template gives the model and the training, and your data gives the rest.

    \b
    Examples:
      peerd task new mnist > task.toml
      peerd task new --from patients.csv --label diagnosis > task.toml
    """
    from peerd.task.catalogue import template

    if source is not None:
        click.echo(draft(name, source, label), nl=False)
    elif label is not None:
        raise click.UsageError("--label needs --from PATH.")
    elif name is None:
        raise click.UsageError("Give a template from `peerd task list`, or --from PATH.")
    else:
        click.echo(template(name), nl=False)


def draft(name: str | None, source: Path, label: str | None) -> str:
    from peerd.data.draft import draft_data
    from peerd.task.catalogue import template, with_data
    from peerd.task.parse import parse_task

    wanted = tomllib.loads(template(name)).get("data", {}).get("kind") if name else None
    data = draft_data(source, label, wanted)
    kind = tomllib.loads(data)["data"]["kind"]
    base = template(name or kind)
    if name and wanted != kind:
        raise click.UsageError(f"The template {name} is not for {kind} data; leave its name out.")
    stem = source.resolve().name.split(".")[0].lower()
    text = with_data(base, "-".join(re.findall("[a-z0-9]+", stem))[:40] or kind, data)
    parse_task(text, f"the draft from {source}")
    return text
