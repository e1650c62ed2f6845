"""`peerd task`: write a task file, and move a swarm to its next one."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from peerd.cli import setup
from peerd.cli.options import encoding_option, pass_home
from peerd.cli.terminal import say, table
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, printable

if TYPE_CHECKING:
    from peerd.task.schema import Task

# For a table, by the first of these keys that it has.
TEMPLATE_BY_KEY = {"text": "text_classifier", "time": "survival"}


@click.group("task")
def command() -> None:
    """Write a task file, or publish the swarm's next one.

    \b
    Example:
      peerd task new mnist > task.toml
    """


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
@click.option(
    "--label",
    metavar="COLUMN",
    multiple=True,
    help="The column to predict. Repeat it for several yes-or-no labels.",
)
@click.option("--time", metavar="COLUMN", help="For survival: the length of follow-up.")
@click.option("--event", metavar="COLUMN", help="For survival: whether it ended in the event.")
@click.option("--group", metavar="COLUMN", help="Such as a patient's number, to hold out by.")
@click.option("--text", metavar="COLUMN", help="Free text, for a classifier to read.")
@encoding_option
def new(name: str | None, source: Path | None, **options: Any) -> None:
    """Print a commented task file from the template NAME, or from your data.

    With both, the template gives the model and the training, and your data gives the rest.

    \b
    Examples:
      peerd task new mnist > task.toml
      peerd task new --from patients.csv --label diagnosis > task.toml
      peerd task new --from patients.sav --time days --event died > task.toml
    """
    from peerd.task.catalogue import template

    given = {option: value for option, value in options.items() if value}
    if "label" in given and given.keys() & {"time", "event"}:
        raise click.UsageError("Give either --label, or --time and --event.")
    if source is not None:
        click.echo(draft(name, source, **given), nl=False)
    elif given:
        raise click.UsageError(f"--{next(iter(given))} needs --from PATH.")
    elif name is None:
        raise click.UsageError("Give a template from `peerd task list`, or --from PATH.")
    else:
        click.echo(template(name), nl=False)


def draft(
    name: str | None,
    source: Path,
    label: str | Sequence[str] | None = None,
    encoding: str | None = None,
    **columns: str,
) -> str:
    from peerd.data.decoding import Dialect
    from peerd.data.draft import draft_data
    from peerd.data.tables.draft import Wishes
    from peerd.data.text.draft import draft_text, holds_records
    from peerd.task.catalogue import template, with_data
    from peerd.task.parse import parse_task

    if name is None and holds_records(source):
        name = "instruct"
    example = tomllib.loads(template(name)).get("data", {}) if name else {}
    wanted, labels = example.get("kind"), [label] if isinstance(label, str) else label or ()
    # A template that has such a key asks for a guess.
    guessed = {key: "" for key in TEMPLATE_BY_KEY if key in example}
    if labels:
        guessed.pop("time", None)
    if name and wanted == "text":
        if labels or columns:
            raise click.UsageError("A language model has no columns to name; give only --from.")
        data = draft_text(source, template(name), encoding)
    else:
        wishes = Wishes(labels, Dialect(encoding), **guessed | columns)
        data = draft_data(source, None, wanted, wishes)
    drafted = tomllib.loads(data)["data"]
    kind = drafted["kind"]
    special = [base for key, base in TEMPLATE_BY_KEY.items() if key in drafted and kind == "table"]
    base = template(name or next(iter(special), kind))
    if name and wanted != kind:
        raise click.UsageError(f"The template {name} is not for {kind} data; leave its name out.")
    stem = (
        "" if source.is_dir() else source.name.split(".")[0].lower()
    )  # a folder may be a patient's
    text = with_data(base, "-".join(re.findall("[a-z0-9]+", stem))[:40] or kind, data)
    parse_task(text, f"the draft from {source}")
    return text


@command.command("publish")
@click.argument("task_file", metavar="TASK", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--from-round",
    type=click.IntRange(min=0),
    metavar="N",
    help="Start from the model of this kept round.",
)
@setup.weights_option
@click.option(
    "--new-statistics",
    is_flag=True,
    help="Sum the table statistics again. The two sums reveal the totals of a site that differs.",
)
@click.option(
    "--queue", "queued", is_flag=True, help="Run it when the tasks before it have finished."
)
@pass_home
def publish(
    home: Home,
    task_file: str,
    from_round: int | None,
    weights: Path | None,
    new_statistics: bool,
    queued: bool,
) -> None:
    """Give the swarm its next task (owner only).

    Members switch to it by themselves and count rounds from 1 again. The model starts afresh
    unless --from-round or --weights is given. Without --queue, an unfinished task ends.

    \b
    Example:
      peerd task publish next.toml --from-round 12
    """
    from peerd.data.task_files import attachments, read_settings
    from peerd.store import admin, queue, statements
    from peerd.task.parse import parse_task

    if from_round is not None and weights is not None:
        raise click.UsageError("Give either --from-round or --weights.")
    text, source = read_settings(task_file)
    task = parse_task(text, source)
    if from_round is None:
        data = statements.load_config(home).data
        own = home.resolve(data) if data else None
        files = attachments(task, Path(task_file).parent, own, weights, setup.own_config(home))
    else:
        files = files_of_round(home, from_round, task, source)
    if new_statistics:
        files.pop("statistics", None)
    setup.check_model(home, task, files)
    if queued:
        place = queue.enqueue(home, text, source, files, new_statistics=new_statistics)
        say(f"'{printable(task.name)}' is number {place} in the queue.")
        say("This node's daemon publishes it when the tasks before it have finished.")
        return setup.warn_if_not_private(task)
    signed_task = admin.publish(home, text, source, files, new_statistics=new_statistics)
    say(f"Published '{printable(task.name)}' as version {signed_task.version}.")
    with suppress(PeerdError, OSError):  # it is signed, so the daemon must still be told
        warn_if_unfinished(home, signed_task.version - 1)
    if "statistics" in files:
        say(setup.INHERITED_STATISTICS)
    elif "statistics" in signed_task.files:
        say("It scales its columns by the statistics of the task before.")
    setup.warn_if_not_private(task)
    setup.announce(home)


@command.command("queue")
@click.option("--drop", type=int, metavar="N", help="Take the task in this place out.")
@pass_home
def list_queue(home: Home, drop: int | None) -> None:
    """List the tasks that wait their turn (owner only).

    \b
    Example:
      peerd task queue --drop 2
    """
    from peerd.store import queue, statements

    statements.load_credential(home)
    if drop is not None:
        queue.drop(home, drop)
    if not (names := queue.queued_names(home)):
        say("No task is queued at this site.")
    for place, name in enumerate(names, 1):
        click.echo(f"{place}  {printable(name)}")


def warn_if_unfinished(home: Home, version: int) -> None:
    from peerd.store import checkpoints, statements

    task = statements.task_of(statements.load_signed_task(home, version))
    own = [c for c in checkpoints.committed_checkpoints(home) if c.task_version == version]
    if not (own and checkpoints.has_finished(home, own[0])):
        done = own[0].round if own else 0
        say(
            f"Warning: it replaces version {version}, '{printable(task.name)}', which is unfinished"
            f" at round {done} of {task.training.rounds} here. With --queue, a task waits."
        )


def files_of_round(home: Home, number: int, task: "Task", source: str) -> dict[str, bytes]:
    """That round's weights, with the statistics, tokenizer or base that give them meaning."""
    from peerd.data.warm_start import inherited_files, origin_of
    from peerd.store.checkpoints import current_model
    from peerd.task.linear import EXACT, LinearModel
    from peerd.weights.values import overlay

    if isinstance(task.model, LinearModel):
        raise ConfigError(f"First weights have no effect {EXACT}; drop --from-round.")
    stored = current_model(home, number)
    tokenizers = {getattr(data, "tokenizer", None) for data in (task.data, stored.task.data)}
    bases = {getattr(model, "pretrained", None) for model in (task.model, stored.task.model)}
    if "base" in stored.files and len(bases) > 1:
        raise ConfigError(
            f"{source} has another model.pretrained than round {number}; "
            "keep it as it was, or drop --from-round."
        )
    if type(task.model) is not type(stored.task.model) or len(tokenizers) > 1:
        raise ConfigError(
            f"{source} has another kind of model or tokenizer than round {number}; "
            "keep both as they were, or drop --from-round."
        )
    adapters = [_adapters(model) for model in (stored.task.model, task.model)]
    if adapters[0] and adapters[0] != adapters[1]:
        raise ConfigError(
            f"{source} lacks the LoRA adapters of round {number}; keep their rank and targets, "
            "or merge them with `peerd export` and name that folder as model.pretrained."
        )
    if getattr(stored.task.model, "local", ()):
        say(f"Warning: round {number} holds no local tensors, so every site's start afresh.")
    # A round holds no frozen tensors, such as the base under LoRA: the earlier task brought those.
    layers = [stored.files["weights"]] if "weights" in stored.files else []
    files = {"weights": overlay(path.read_bytes() for path in (*layers, stored.weights))}
    kept = stored.files.keys() & {"tokenizer", "base"}
    files |= inherited_files(task, origin_of(stored), f"round {number}", "drop --from-round")
    return files | {role: stored.files[role].read_bytes() for role in kept}


def _adapters(model: object) -> tuple[int, tuple[str, ...]] | None:
    from peerd.task.transformers import TunedModel

    if isinstance(model, TunedModel) and model.fine_tune == "lora":
        return model.lora.rank, model.lora.targets
    return None
