"""`peerd generate`: stream text from the language model."""

import math
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from peerd.cli.choosing import choose_model, model_options
from peerd.cli.options import pass_home
from peerd.config.home import Home
from peerd.errors import printable

if TYPE_CHECKING:
    from peerd.inference.generate import Writer

# Control codes and direction overrides: other sites' text taught the model what to write.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def finite(_: click.Context, __: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter("it must be a finite number.")
    return value


@click.command("generate", context_settings={"show_default": True})
@click.argument("prompt", required=False)
@click.option("--chat", is_flag=True, help="Answer PROMPT; without one, each line that you type.")
@click.option("--system", metavar="TEXT", help="The chat's system turn.")
@click.option("--max-tokens", type=click.IntRange(1), default=200, help="The most to write.")
@click.option(
    "--temperature",
    type=click.FloatRange(0),
    default=0.8,
    callback=finite,
    help="0 always takes the likeliest token.",
)
@click.option("--top-k", type=click.IntRange(1), help="Draw from this many likeliest tokens.")
@click.option(
    "--top-p",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    callback=finite,
    help="Draw from the likeliest tokens that together reach this chance.",
)
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), help="The same seed, the same text.")
@model_options
@pass_home
def command(
    home: Home,
    prompt: str | None,
    chat: bool,
    system: str | None,
    seed: int | None,
    model: str | None,
    allow: tuple[str, ...],
    **sampling: Any,
) -> None:
    """Continue a text, or chat, with the language model.

    A PROMPT of - is read from standard input.

    \b
    Examples:
      peerd generate "ROMEO:" --top-k 40 --seed 1
      peerd generate --chat "Name three rivers."
    """
    if system is not None and not chat:
        raise click.UsageError("--system has no effect without --chat.")
    from peerd.inference.generate import Writer
    from peerd.models.gpt.sampling import Sampling

    trained = choose_model(home, model, allow)
    writer = Writer(trained.model, trained.task, trained.site, Sampling(**sampling), seed)
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if chat:
        converse(writer, system, typed_lines() if prompt is None else [prompt])
    else:
        text = well_formed(prompt or "")
        show(writer.continuation(text), opening=text)


def converse(writer: "Writer", system: str | None, questions: Iterable[str]) -> None:
    from peerd.data.text.records import Turn

    turns = [Turn("system", well_formed(system))] if system else []
    for question in questions:
        turns.append(Turn("user", well_formed(question)))
        turns.append(Turn("assistant", show(writer.answer(turns))))


def typed_lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            click.echo("> ", nl=False, err=True)
        if not (line := sys.stdin.buffer.readline()):
            return
        if question := line.decode("utf-8-sig", "replace").strip():
            yield question


def well_formed(text: str) -> str:
    """An argument that was not UTF-8 arrives with lone surrogates, which tokenizers refuse."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def show(pieces: Iterable[str], opening: str = "") -> str:
    """Print each piece as it comes, and return them joined."""
    write(opening)
    written = []
    for piece in pieces:
        write(piece)
        written.append(piece)
    write("\n")
    return "".join(written)


def write(text: str) -> None:
    safe = UNSAFE.sub(lambda match: printable(match.group()), text)
    click.echo(safe.encode(sys.stdout.encoding or "utf-8", "backslashreplace"), nl=False)
