"""Start the demo's swarm, follow it, and compare its model with one that a site trained alone."""

import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from peerd.cli.demo import view
from peerd.cli.demo.sites import TASK, deal
from peerd.cli.terminal import say
from peerd.errors import PeerdError, printable
from peerd.local.process_group import orderly_exit
from peerd.local.swarm import LocalSwarm

CONFIG = '[network]\ndirect = false\nrelay = false\n\n[worker]\ndevice = "cpu"\nthreads = 1\n'
POLL_SECONDS = 0.25
STALL_SECONDS = 240.0  # without a new round


def run_demo(dashboard: bool) -> None:
    with orderly_exit(), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peerd-demo-")))
        sites, test = deal(folder)
        swarm = stack.enter_context(LocalSwarm(folder, TASK.read_text(), sites, CONFIG))
        owner = swarm.names[0]
        say("\n".join(view.introduction(swarm)))
        try:
            swarm.start()
            if dashboard:
                from peerd.cli.dashboard import serve_in_background

                url = stack.enter_context(serve_in_background(swarm.home(owner)))
                say(f"Dashboard of {owner}: {url}\n")
            follow(swarm, test)
            statuses = swarm.wait_finished(STALL_SECONDS)
        except PeerdError as error:  # the logs are about to be deleted with the folder
            for note in getattr(error, "__notes__", ()):
                say("\n".join(map(printable, note.splitlines())))
            raise
        say(view.agreement(statuses))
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
        view.show_activity(statuses)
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
        view.show_round(figures, rounds)


def compare(swarm: LocalSwarm, name: str, data: Path, test: Path) -> None:
    from peerd.inference.alone import train_alone
    from peerd.inference.loading import load_trained

    say(f"Now {name} trains the same model for as many steps, alone.\n")
    shared = load_trained(swarm.home(name))
    alone = train_alone(shared, data, name)
    click.echo("\n".join(view.comparison(shared.evaluate(test), alone.evaluate(test), name)))
