"""`peerd demo`: a real swarm on this machine."""

import click


@click.command("demo")
@click.option("--dashboard", is_flag=True, help="Also serve the dashboard, until Ctrl-C.")
def command(dashboard: bool) -> None:
    """Train one model across four daemons on this machine.

    Each site holds five of Fashion-MNIST's ten classes. Everything stays on loopback and in a
    temporary folder.

    \b
    Example:
      peerd demo
    """
    from peerd.cli.demo.run import run_demo

    run_demo(dashboard)
