"""`peerd predict`: run a trained model on new data."""

import sys
from pathlib import Path

import click

from peerd.cli.choosing import choose_model, model_options
from peerd.cli.options import pass_home
from peerd.config.home import Home


@click.command("predict")
@click.option(
    "--data", required=True, type=click.Path(path_type=Path), help="A table or images, unlabelled."
)
@model_options
@pass_home
def command(home: Home, data: Path, model: str | None, allow: tuple[str, ...]) -> None:
    """Print a prediction for each row or image, as CSV.

    \b
    Example:
      peerd predict --data new-patients.csv > predictions.csv
    """
    trained = choose_model(home, model, allow)
    from peerd.inference.prediction import write_csv

    write_csv(trained.predict(data), trained.classes, sys.stdout)
