"""Start the demo's swarm, follow it, and compare its model with one that a site trained alone.

The data is dealt out so that no site can learn the task alone. Progress goes to standard error and
the result to standard output.
"""

import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np

from peerd.cli.terminal import bar, say, size, table
from peerd.errors import PeerdError, printable
from peerd.local.process_group import orderly_exit
from peerd.local.swarm import LocalSwarm
from peerd.task.data import ImageData

CONFIG = '[network]\ndirect = false\nrelay = false\n\n[worker]\ndevice = "cpu"\nthreads = 1\n'
POLL_SECONDS = 0.25
STALL_SECONDS = 240.0  # without a new round

IMAGES = Path(__file__).with_name("fashion-mnist.npz")
TASK = Path(__file__).with_name("task.toml")

# Every class is at two sites, which hold different images of it.
CLASSES_AT = {
    "berlin": (0, 1, 2, 3, 4),
    "lagos": (5, 6, 7, 8, 9),
    "lima": (0, 2, 4, 5, 7),
    "osaka": (1, 3, 6, 8, 9),
}

Report = Mapping[str, Any]
CLEAR_LINE = "\r\x1b[K"


def run_demo(dashboard: bool) -> None:
    with orderly_exit(), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peerd-demo-")))
        sites, test = deal(folder)
        swarm = stack.enter_context(LocalSwarm(folder, TASK.read_text(), sites, CONFIG))
        owner = swarm.names[0]
        say("\n".join(introduction(swarm)))
        try:
            swarm.start()
            if dashboard:
                from peerd.cli.dashboard.server import serve_in_background

                url = stack.enter_context(serve_in_background(swarm.home(owner)))
                say(f"Dashboard of {owner}: {url}\n")
            follow(swarm, test)
            statuses = swarm.wait_finished(STALL_SECONDS)
        except PeerdError as error:  # the logs are about to be deleted with the folder
            for note in getattr(error, "__notes__", ()):
                say("\n".join(map(printable, note.splitlines())))
            raise
        say(agreement(statuses))
        compare(swarm, owner, sites[owner], test)
        if dashboard:
            say(f"\nThe dashboard stays at {url} until Ctrl-C.")
            signal.pause()


def follow(swarm: LocalSwarm, test: Path) -> None:
    """Show each round as it commits, scored on the test images."""
    import torch

    from peerd.inference.loading import load_trained

    torch.set_num_threads(1)  # the daemons need the cores
    owner, rounds, shown = swarm.names[0], swarm.task.training.rounds, 0

    def newer_round() -> bool:
        statuses = {name: swarm.status(name) for name in swarm.names}
        show_activity(statuses)
        if stopped := set(swarm.names) - set(swarm.running()):
            name = stopped.pop()
            error = PeerdError(f"The daemon of {name} stopped; its log is above.")
            error.add_note(swarm.log(name))
            raise error
        time.sleep(POLL_SECONDS)
        status = statuses[owner]
        return bool(status and status["round"] > shown)

    while shown < rounds:
        swarm.wait(newer_round, STALL_SECONDS)
        figures = load_trained(swarm.home(owner)).evaluate(test)
        shown = figures["round"]
        show_round(figures, rounds)


def compare(swarm: LocalSwarm, name: str, data: Path, test: Path) -> None:
    from peerd.inference.alone import train_alone
    from peerd.inference.loading import load_trained

    say(f"Now {name} trains the same model for as many steps, alone.\n")
    shared = load_trained(swarm.home(name))
    alone = train_alone(shared, data, name)
    click.echo("\n".join(comparison(shared.evaluate(test), alone.evaluate(test), name)))


def deal(folder: Path) -> tuple[dict[str, Path], Path]:
    """Write each site's file, and one of test images that no site holds."""
    sites = {name: folder / f"{name}.npz" for name in CLASSES_AT}
    test = folder / "test.npz"
    with np.load(IMAGES) as packed:
        images, labels = packed["train_images"], packed["train_labels"]
        np.savez(test, images=packed["test_images"], labels=packed["test_labels"])
    dealt: Counter[int] = Counter()
    for name, classes in CLASSES_AT.items():
        rows = np.concatenate([np.flatnonzero(labels == c)[dealt[c] :: 2] for c in classes])
        dealt.update(classes)
        np.savez(sites[name], images=images[rows], labels=labels[rows])
    return sites, test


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
