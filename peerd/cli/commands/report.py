"""`peerd report`: the study so far, from what a home holds."""

import json
from pathlib import Path

import click

from peerd.cli.options import json_option, pass_home
from peerd.cli.terminal import say
from peerd.config.home import Home
from peerd.errors import printable


@click.command("report")
@click.argument(
    "folder", metavar="[DIR]", required=False, type=click.Path(exists=True, file_okay=False)
)
@click.option(
    "--task", "version", type=int, metavar="N", help="Report on this task. Default: the newest."
)
@json_option
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write one self-contained page, to pass on or to print.",
)
@pass_home
def command(
    home: Home, folder: str | None, version: int | None, as_json: bool, html: Path | None
) -> None:
    """Show the study so far: the cohort, coefficients, scores and methods.

    It needs no daemon and no data. DIR is a home, or a folder that `peerd simulate` kept.

    \b
    Example:
      peerd report --html study.html
    """
    from peerd.cli.report.gather import gather
    from peerd.cli.report.page import as_page
    from peerd.cli.report.sections import introduction, sections
    from peerd.cli.report.text import as_text

    task, report = gather(Home.locate(folder) if folder else home, version)
    title, opening, parts = (
        task.title or task.name,
        introduction(task, report),
        sections(task, report),
    )
    if html:
        html.write_text(as_page(title, opening, parts), "utf-8")
        say(f"Wrote {html}.")
    if as_json:
        click.echo(json.dumps(report, indent=2))
    elif not html:
        name, departures = report["this_site"]["name"], report["this_site"]["departures"]
        if departures:
            parts[f"Where {printable(name)} departs from the other sites"] = departures
        click.echo(as_text(title, opening, parts))
