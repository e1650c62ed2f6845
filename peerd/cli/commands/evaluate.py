"""`peerd evaluate`: score a trained model on labelled data."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from peerd.cli.choosing import choose_model, model_options
from peerd.cli.options import pass_home
from peerd.cli.score_view import describe_scores
from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import ConfigError

if TYPE_CHECKING:
    from peerd.inference.loading import TrainedModel


@click.command("evaluate")
@click.option("--data", required=True, type=click.Path(path_type=Path), help="Labelled data.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--compare-local", is_flag=True, help="Also train on this site's data alone, and score that."
)
@model_options
@pass_home
def command(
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
