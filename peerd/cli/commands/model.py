"""`peerd model`: the working model and its saved versions."""

import json
import re
import time
from typing import Any

import click

from peerd.cli.options import home_option, json_option, pass_home
from peerd.cli.terminal import say, table
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, printable


@click.group("model")
@home_option
def command() -> None:
    """Save versions of the model, and choose the one to use.

    The working model is the swarm's newest round. None of these commands changes it.

    \b
    Example:
      peerd model save before-retraining
    """


@command.command("list")
@json_option
@pass_home
def list_models(home: Home, as_json: bool) -> None:
    """List the models. A star marks the one in use.

    \b
    Example:
      peerd model list
    """
    models = describe_models(home)
    if as_json:
        click.echo(json.dumps(models, indent=2))
    elif models:
        header = ["", "name", "task", "round", "digest", "saved"]
        click.echo("\n".join(table(header, [row_of(model) for model in models])))
        if best := models[0].get("best_round"):
            saved = any(model["name"] == "best" for model in models)
            how = f"peerd model save --round {best}" if saved else "--model best"
            click.echo(f"The best round is {best}, by its held-out loss; `{how}` takes it.")
    else:
        say("There is no model yet; let `peerd run` commit a round.")


def describe_models(home: Home) -> list[dict[str, Any]]:
    from peerd.store import versions
    from peerd.store.checkpoints import best_of_task
    from peerd.store.files import Unreadable

    found: dict[str, tuple[Any, ...]] = {}
    try:
        working = versions.open_version(home, versions.WORKING).stored
        best = best_of_task(home, working.task_version)
        facts = working.task.name, working.round, working.model_digest, None, best and best.round
        found[versions.WORKING] = facts
    except (ConfigError, Unreadable):
        raise
    except PeerdError:
        pass  # no round is committed yet
    for name, saved in versions.saved(home).items():
        found[name] = (saved.task, saved.round, saved.model_digest, saved.time) if saved else ()
    chosen = versions.chosen(home)
    return [
        {"name": name, "in_use": name == chosen, "damaged": not known}
        | dict(zip(("task", "round", "model_digest", "saved", "best_round"), known, strict=False))
        for name, known in found.items()
    ]


def row_of(model: dict[str, Any]) -> list[str]:
    start = ["*" if model["in_use"] else "", printable(model["name"])]
    if model["damaged"]:
        return [*start, "(damaged)", "", "", ""]
    when = model["saved"] and time.strftime("%Y-%m-%d %H:%M", time.localtime(model["saved"]))
    digest = printable(model["model_digest"][:12])
    return [*start, printable(model["task"]), str(model["round"]), digest, when or ""]


@command.command("save")
@click.argument("name", required=False)
@click.option(
    "--round", "number", type=click.IntRange(1), help="A kept round. Default: the newest."
)
@click.option(
    "--task", "task_version", type=int, metavar="N", help="Take this task's best round instead."
)
@pass_home
def save(home: Home, name: str | None, number: int | None, task_version: int | None) -> None:
    """Keep a copy of the working model, and print its name.

    \b
    Example:
      peerd model save best --round 12
    """
    from peerd.store import versions

    if task_version is None:
        version = versions.open_version(home, versions.WORKING, number)
    else:
        version = versions.of_task(home, task_version, number)
    stored = version.stored
    if name is None:
        task = "-".join(re.findall("[A-Za-z0-9]+", stored.task.name))[:40] or "model"
        name = f"{task}-v{stored.task_version}-r{stored.round}"
    versions.save(home, name, version)
    click.echo(name)


@command.command("load")
@click.argument("name")
@pass_home
def load(home: Home, name: str) -> None:
    """Make evaluate, predict, generate and export use this version.

    The name `working` goes back to the swarm's newest model, and `best` follows its best round.
    Training is not affected.

    \b
    Example:
      peerd model load best
    """
    from peerd.store import versions

    stored = versions.choose(home, name).stored
    say(f"Now using {name}: round {stored.round} of {printable(stored.task.name)}.")


@command.command("delete")
@click.argument("name")
@pass_home
def delete(home: Home, name: str) -> None:
    """Delete a saved version.

    \b
    Example:
      peerd model delete best
    """
    from peerd.store import versions

    versions.delete(home, name)
    say(f"Deleted {name}. The model in use is {versions.chosen(home)}.")
