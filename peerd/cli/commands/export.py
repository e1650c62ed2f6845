"""`peerd export`: write the model to a folder that works without the swarm."""

from pathlib import Path

import click

from peerd.cli.options import pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home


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
def command(home: Home, folder: Path, model: str | None, onnx: bool, merge: bool) -> None:
    """Write the weights, preprocessing, labels and a model card to a new folder.

    \b
    Example:
      peerd export ./heart-model --onnx
    """
    from peerd.inference.export import export
    from peerd.privacy.budget import PrivacyBudget
    from peerd.store import statements, versions

    policy = statements.load_config(home).policy
    version = versions.open_version(home, model)
    spent = PrivacyBudget(
        version.stored.task, policy, home.ledger, text=version.stored.task_text
    ).report()
    export(home, version, folder, onnx=onnx, merge=merge, spent=spent)
    say(f"Wrote round {version.stored.round} ({version.name}) to {folder}; see its README.md.")
