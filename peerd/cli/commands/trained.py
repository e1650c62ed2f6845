"""The commands that use a trained model, and the options that choose which."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from peerd.cli.options import json_option, pass_home
from peerd.cli.terminal import say, table
from peerd.config.home import Home
from peerd.errors import ConfigError, PeerdError, printable

if TYPE_CHECKING:
    from peerd.inference.generate import Writer
    from peerd.inference.loading import TrainedModel
    from peerd.objectives.objective import Objective

# Control codes and direction overrides: other sites' text taught the model what to write.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

MAX_MATRIX_CLASSES = 20  # a wider confusion matrix is left to --json
MAX_NAME_CHARACTERS = 40

Figures = Mapping[str, Any]


def model_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add --model and --allow, and pass `model` and `allow`."""
    model = click.option(
        "--model",
        metavar="NAME|DIR",
        help="`working`, `best`, a saved version or an export. Default: see `peerd model list`.",
    )
    allow = click.option(
        "--allow",
        multiple=True,
        metavar="FACTORY",
        help="Let an export import this package.module:factory.",
    )
    return model(allow(function))


def choose_model(home: Home, model: str | None, allow: Sequence[str] = ()) -> "TrainedModel":
    """A saved version wins over a folder of the same name, which `./NAME` still reaches."""
    from peerd.store import statements, versions

    is_export = model not in (None, versions.WORKING) and not versions.is_saved(home, model or "")
    is_export &= model != versions.BEST or Path(model, versions.MANIFEST).exists()
    if model is not None and is_export and not Path(model).is_dir():
        raise PeerdError(
            f"'{printable(model)}' is neither a saved version nor a folder; give a name from"
            " `peerd model list`, or a folder that `peerd export` wrote."
        )
    if allow and not is_export:
        raise click.UsageError("--allow is for an export; a node has policy.allowed_models.")
    from peerd.inference.loading import load_export, load_trained
    from peerd.training.team import choose_devices

    if model is not None and is_export:
        trained, device = load_export(model, allowed_models=allow or None), choose_devices("auto")
    else:
        trained = load_trained(home, model)
        device = choose_devices(statements.load_config(home).worker.device)
    trained.model.to(device[0])
    if model is None and trained.version.name != versions.WORKING:
        name = trained.version.name
        which = f"saved version {name}" if versions.is_saved(home, name) else "best round"
        say(f"Using the {which}; `peerd model load working` ends that.")
    return trained


@click.command("evaluate")
@click.option("--data", required=True, type=click.Path(path_type=Path), help="Labelled data.")
@json_option
@click.option(
    "--compare-local", is_flag=True, help="Also train on this site's data alone, and score that."
)
@model_options
@pass_home
def evaluate(
    home: Home,
    data: Path,
    as_json: bool,
    compare_local: bool,
    model: str | None,
    allow: tuple[str, ...],
) -> None:
    """Score the model on labelled data.

    \b
    Example:
      peerd evaluate --data held-out.csv --compare-local
    """
    trained = choose_model(home, model, allow)
    figures = trained.evaluate(data)
    if compare_local:
        figures["local"] = score_alone(home, trained, data)
    if as_json:
        click.echo(json.dumps(figures, indent=2))
    else:
        click.echo("\n".join(describe_scores(trained.objective, figures)))


def score_alone(home: Home, trained: "TrainedModel", data: Path) -> dict[str, Any]:
    from peerd.data.open import part_to_score
    from peerd.inference.alone import train_alone
    from peerd.store import statements

    config = statements.load_config(home)
    if config.data is None:
        raise ConfigError(
            f"{home.config} names no data to train on; run --compare-local at a site that has some."
        )
    own = home.resolve(config.data)
    if own.resolve() == part_to_score(trained.task, data).resolve():
        say("--data is this site's training data, which flatters training alone; use other data.")
    rounds = trained.version.stored.round
    say(f"Training for {rounds} rounds on this site's data alone.")
    figures = train_alone(trained, own, statements.load_credential(home).seat.name).evaluate(data)
    return figures | {"model_digest": None}


@click.command("predict")
@click.option(
    "--data", required=True, type=click.Path(path_type=Path), help="A table or images, unlabelled."
)
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A new folder for predicted masks. Default: predicted-masks.",
)
@model_options
@pass_home
def predict(
    home: Home, data: Path, output: Path | None, model: str | None, allow: tuple[str, ...]
) -> None:
    """Print a prediction for each row or image, as CSV. Masks are written as files.

    \b
    Example:
      peerd predict --data new-patients.csv > predictions.csv
    """
    trained = choose_model(home, model, allow)
    from peerd.inference.loading import write_csv

    objective, predictions = trained.objective, trained.predict(data, output)
    write_csv(
        predictions, trained.classes, sys.stdout, objective.predicted, objective.column_prefix
    )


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
def generate(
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
    from peerd.models.gpt.model import Sampling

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
    from peerd.data.text.conversations import Turn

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


@click.command("export")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--model", metavar="NAME", help="A saved version or `working`. Default: the one in use."
)
@click.option("--onnx", is_flag=True, help="Also write model.onnx.")
@click.option(
    "--merge/--no-merge", default=True, help="Merge LoRA adapters into the weights, or keep them."
)
@pass_home
def export(home: Home, folder: Path, model: str | None, onnx: bool, merge: bool) -> None:
    """Write the weights, preprocessing, labels and a model card to a new folder.

    \b
    Example:
      peerd export ./heart-model --onnx
    """
    from peerd.inference.export import export as write_export
    from peerd.privacy.budget import PrivacyBudget
    from peerd.store import statements, versions

    policy = statements.load_config(home).policy
    version = versions.open_version(home, model)
    spent = PrivacyBudget(
        version.stored.task, policy, home.ledger, text=version.stored.task_text
    ).report()
    write_export(home, version, folder, onnx=onnx, merge=merge, spent=spent)
    say(f"Wrote round {version.stored.round} ({version.name}) to {folder}; see its README.md.")
    if version.stored.local:
        say("It holds this site's own local tensors (model.local), which no other site has seen.")


def shown(value: float | None) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e6 else f"{value:.3e}"


def describe_scores(objective: "Objective", figures: Figures) -> list[str]:
    local = figures.get("local")
    models = {"shared": figures, "this site alone": local} if local else {"value": figures}
    rows = [[key, *(shown(model[key]) for model in models.values())] for key in objective.headlines]
    lines = table([f"round {figures['round']}", *models], rows)
    if figures["skipped"]:
        lines.append(f"Skipped {figures['skipped']:,}; `peerd data check` says why.")
    if "classes" in figures:
        lines += describe_classes(figures)
    for key, heading in objective.listed.items():
        lines += ["", *describe_entries(heading, figures[key])]
    return [*lines, "", verdict(objective, figures, local)] if local else lines


def describe_entries(heading: str, entries: Sequence[Figures]) -> list[str]:
    keys = [key for key in entries[0] if key != "name"]
    rows = [
        [printable(entry["name"], MAX_NAME_CHARACTERS), *(shown(entry[key]) for key in keys)]
        for entry in entries
    ]
    return table([heading, *keys], rows)


def describe_classes(figures: Figures) -> list[str]:
    keys = ("precision", "recall", "auroc", "support")
    classes = figures["classes"]
    names = [printable(entry["name"], MAX_NAME_CHARACTERS) for entry in classes]
    rows = [
        [name, *(shown(c[key]) for key in keys)] for name, c in zip(names, classes, strict=True)
    ]
    lines = ["", *table(["class", *keys], rows)]
    if figures["auroc_samples"] < figures["samples"]:
        lines.append(f"AUROC is of {figures['auroc_samples']:,} samples drawn at random.")
    if len(names) <= MAX_MATRIX_CLASSES:
        counts = zip(names, figures["confusion"], strict=True)
        matrix = [[name, *map(str, row)] for name, row in counts]
        lines += ["", *table(["true \\ predicted", *names], matrix)]
    return lines


def verdict(objective: "Objective", shared: Figures, local: Figures) -> str:
    key = objective.compared_by
    if shared[key] is None or local[key] is None:
        return f"These samples do not define the {key}, so the models cannot be compared by it."
    gain = (shared[key] - local[key]) * (1 if objective.higher_is_better else -1)
    if key == "accuracy":
        margin = f"{abs(gain) * 100:.1f} points of accuracy"
        level = margin.startswith("0.0 ")
    else:
        margin = f"{shown(abs(gain))} in {key}"
        level = shown(local[key]) == shown(shared[key])
    sample = f"On these {shared['samples']:,} samples the shared model is"
    if level:
        return f"{sample} level with training alone."
    return f"{sample} {'better' if gain > 0 else 'worse'} than training alone, by {margin}."
