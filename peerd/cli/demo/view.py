"""What the demo shows. Progress goes to standard error and the result to standard output."""

import shutil
import sys
from collections.abc import Mapping
from typing import Any

import click

from peerd.cli.demo.sites import CLASSES_AT
from peerd.cli.terminal import bar, say, size, table
from peerd.local.swarm import LocalSwarm
from peerd.task.data import ImageData

Report = Mapping[str, Any]
CLEAR_LINE = "\r\x1b[K"


def introduction(swarm: LocalSwarm) -> list[str]:
    assert isinstance(swarm.task.data, ImageData)
    names = swarm.task.data.class_names
    rows = [[site, ", ".join(names[c] for c in classes)] for site, classes in CLASSES_AT.items()]
    return [
        "Four sites hold 1,500 Fashion-MNIST images each, of only five of the ten classes.",
        "",
        *table(["site", "classes"], rows),
        "",
        f"Starting a signaling server at {swarm.signaling_url} and a daemon for each site.",
        f"While it runs, try: peerd status --home {swarm.home(swarm.names[0]).path}",
        "",
    ]


def show_activity(statuses: Mapping[str, Report | None]) -> None:
    """On a terminal, one line that is redrawn in place."""
    if sys.stderr.isatty():
        states = (
            f"{name} {status['state'].partition('_')[0] if status else 'starting'}"
            for name, status in statuses.items()
        )
        line = " · ".join(states)[: shutil.get_terminal_size().columns - 1]
        click.echo(CLEAR_LINE + click.style(line, dim=True), nl=False, err=True)


def show_round(figures: Report, rounds: int) -> None:
    accuracy = figures["accuracy"]
    say(
        f"{CLEAR_LINE * sys.stderr.isatty()}round {figures['round']:2}/{rounds}  "
        f"model {figures['model_digest'][:8]}  {bar(accuracy)}  {accuracy:5.1%} on all ten classes"
    )


def agreement(statuses: Mapping[str, Report]) -> str:
    reports = list(statuses.values())
    lanes = {peer["lane"] for status in reports for peer in status["peers"] if peer["lane"]}
    sent = size(sum(status["bytes_sent"] for status in reports))
    return (
        f"\nAll {len(reports)} sites hold model {reports[0]['model_digest'][:8]}, after sending "
        f"{sent} over {' and '.join(sorted(lanes))} with {reports[0]['aggregation']} aggregation."
    )


def comparison(shared: Report, alone: Report, site: str) -> list[str]:
    def cell(share: float) -> str:
        return f"{bar(share, 16)} {share:4.0%}"

    rows = [
        [ours["name"], cell(ours["recall"]), cell(theirs["recall"])]
        for ours, theirs in zip(shared["classes"], alone["classes"], strict=True)
    ]
    return [
        *table(["class", "shared model", f"{site} alone"], rows),
        "",
        f"On {shared['samples']:,} test images of all ten classes:",
        f"  shared model  {shared['accuracy']:.1%}",
        f"  {site + ' alone':12}  {alone['accuracy']:.1%}",
    ]
