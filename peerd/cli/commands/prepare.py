"""The commands that prepare for a task: check this site's data, and train a tokenizer."""

import json
import sys
from pathlib import Path

import click

from peerd.cli.options import encoding_option, json_option, pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import PeerdError, printable

PROGRESS_STEPS = 10


@click.group("data")
def data() -> None:
    """Check this site's data against a task.

    \b
    Example:
      peerd data check --task task.toml --data patients.csv
    """


@data.command()
@click.option("--task", "task_file", metavar="FILE", help="Default: the node's current task.")
@click.option(
    "--data",
    type=click.Path(path_type=Path, readable=False),
    metavar="PATH",
    help="Default: the node's own data.",
)
@click.option("--allow", multiple=True, metavar="FACTORY", help="Let the trial import this model.")
@click.option("--no-trial", is_flag=True, help="Only read the data; build no model.")
@encoding_option
@json_option
@pass_home
def check(
    home: Home,
    task_file: str | None,
    data: Path | None,
    allow: tuple[str, ...],
    no_trial: bool,
    encoding: str | None,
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

    with data_check.subject(home, task_file, data, allow, encoding) as subject:
        summary, trial, failure = data_check.examine(subject, trial=not no_trial)
    departures = [] if task_file or data else departures_at(home)
    if as_json:
        facts = data_check.as_json(summary, trial) | {"departures": departures}
        click.echo(json.dumps(facts, indent=2))
    else:
        click.echo("\n".join(data_check.as_lines(summary, trial)))
        if departures:
            click.echo("\n  ".join(["\nWhen the cohort was described:", *departures]))
    if failure:
        raise failure


def departures_at(home: Home) -> list[str]:
    from peerd.store.statements import load_signed_task
    from peerd.study.departures import site_departures

    return site_departures(home, load_signed_task(home).version)


@click.group("tokenizer")
def tokenizer() -> None:
    """Train a tokenizer for a text task, or describe one.

    \b
    Example:
      peerd tokenizer train --data public.txt --size 4096
    """


@tokenizer.command(context_settings={"show_default": True})
@click.option(
    "--data",
    type=click.Path(path_type=Path, readable=False),
    required=True,
    help="Text or conversations: a file or a folder.",
)
@click.option("--size", type=int, default=4096, help="The number of tokens to aim for.")
@click.option(
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    default="tokenizer.json",
    help="The file to write.",
)
@encoding_option
@json_option
def train(data: Path, size: int, output: Path, encoding: str | None, as_json: bool) -> None:
    """Train byte-level BPE.

    Every member receives the vocabulary, and it can reveal the text that it came from.

    \b
    Example:
      peerd tokenizer train --data public.txt --size 4096 --output tokenizer.json
    """
    from peerd.data.text.corpus import Corpus
    from peerd.data.text.tokenizer import MAX_VOCABULARY, MIN_VOCABULARY, bpe_file

    if not MIN_VOCABULARY <= size <= MAX_VOCABULARY:
        limits = f"it must be from {MIN_VOCABULARY} to {MAX_VOCABULARY}."
        raise click.BadParameter(limits, param_hint="--size")
    if output.suffix != ".json":
        raise click.BadParameter("its name must end in .json.", param_hint="--output")
    if output.exists() or not output.parent.is_dir():
        raise PeerdError(f"{output} exists, or its folder does not; name another with --output.")
    # On a terminal the library draws its own bars, for merging too.
    on_terminal = sys.stderr.isatty()
    reported = PROGRESS_STEPS if on_terminal else 0

    def report(share: float) -> None:
        nonlocal reported
        if (step := int(share * PROGRESS_STEPS)) > reported:
            reported = step
            say(f"Counted {share:.0%} of the text." + (" Merging pairs." if share == 1 else ""))

    output.write_bytes(bpe_file(Corpus(data, encoding), size, report, show_merges=on_terminal))
    if describe(output, as_json) < size:
        say(f"The text has too few repeated pairs for {size} tokens.")
    say(f'Keep it beside the task, and set tokenizer = "{printable(output.name)}" in [data].')
    say("Warning: every member receives this vocabulary, which can reveal words of the text.")


@tokenizer.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@json_option
def show(file: Path, as_json: bool) -> None:
    """Print a tokenizer's id, its size and the id of its training data.

    \b
    Example:
      peerd tokenizer show tokenizer.json
    """
    describe(file, as_json)


def describe(file: Path, as_json: bool) -> int:
    """Returns the tokenizer's size."""
    from peerd.data.text.tokenizer import Tokenizer, read_tokenizer

    tokenizer = Tokenizer(read_tokenizer(file), str(file))
    facts = {"id": tokenizer.id, "size": tokenizer.size, "trained_on": tokenizer.trained_on}
    lines = (f"{key:<12}{printable(str(value or 'unknown'))}" for key, value in facts.items())
    click.echo(json.dumps(facts) if as_json else "\n".join(lines))
    return tokenizer.size
