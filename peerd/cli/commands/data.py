"""`peerd data`."""

import json
from pathlib import Path

import click

from peerd.cli.options import pass_home
from peerd.config.home import Home


@click.group("data")
def command() -> None:
    """Check this site's data against a task.

    \b
    Example:
      peerd data check --task task.toml --data patients.csv
    """


@command.command()
@click.option("--task", "task_file", metavar="FILE", help="Default: the node's current task.")
@click.option(
    "--data",
    type=click.Path(path_type=Path, readable=False),
    metavar="PATH",
    help="Default: the node's own data.",
)
@click.option("--allow", multiple=True, metavar="FACTORY", help="Let the trial import this model.")
@click.option("--no-trial", is_flag=True, help="Only read the data; build no model.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_home
def check(
    home: Home,
    task_file: str | None,
    data: Path | None,
    allow: tuple[str, ...],
    no_trial: bool,
    as_json: bool,
) -> None:
    """Read all of the data as training would, and try one batch.

    Reports the samples used and skipped, the classes, the missing values, and a fingerprint that
    is the same however the data was saved. The data is not sent anywhere.

    \b
    Example:
      peerd data check --task task.toml --data patients.csv
    """
    from peerd.cli import data_check

    with data_check.subject(home, task_file, data, allow) as subject:
        summary, trial, failure = data_check.examine(subject, trial=not no_trial)
    if as_json:
        click.echo(json.dumps(data_check.as_json(summary, trial), indent=2))
    else:
        click.echo("\n".join(data_check.as_lines(summary, trial)))
    if failure:
        raise failure
