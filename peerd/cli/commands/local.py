"""The commands that start a whole swarm on this machine."""

import json

import click

from peerd.cli.options import json_option
from peerd.membership.seats import MAX_ROSTER


@click.command("demo")
@click.option("--dashboard", is_flag=True, help="Also serve the dashboard, until Ctrl-C.")
def demo(dashboard: bool) -> None:
    """Train one model across four daemons on this machine.

    Each site holds five of Fashion-MNIST's ten classes. Everything stays on loopback and in a
    temporary folder.

    \b
    Example:
      peerd demo
    """
    from peerd.cli.demo.run import run_demo

    run_demo(dashboard)


@click.command("bench")
@click.option("--peers", type=click.IntRange(min=3), default=3, show_default=True, metavar="N")
@click.option(
    "--params",
    type=click.IntRange(1, 2**34),
    default=1_000_000,
    show_default=True,
    metavar="D",
    help="How many float32 values each peer holds.",
)
@click.option(
    "--rounds",
    type=click.IntRange(2, 10_000),
    default=5,
    show_default=True,
    metavar="R",
    help="The first is a warm-up.",
)
@click.option(
    "--lane", type=click.Choice(["webrtc", "tls", "relay"]), default="webrtc", show_default=True
)
@click.option("--bits", type=click.Choice(["32", "16"]), default="32", show_default=True)
@json_option
def bench(peers: int, params: int, rounds: int, lane: str, bits: str, as_json: bool) -> None:
    """Time secure rounds between real processes on this machine.

    A round lasts from the first peer being ready to the last one holding the mean.

    \b
    Example:
      peerd bench --peers 8 --params 10000000 --rounds 6 --lane tls
    """
    if peers > MAX_ROSTER:
        raise click.BadParameter(
            f"a roster holds at most {MAX_ROSTER} members.", param_hint="--peers"
        )
    from peerd.cli.bench import run_bench

    result = run_bench(peers, params, rounds, lane, int(bits))
    click.echo(
        json.dumps(result)
        if as_json
        else f"{peers} peers, {params:,} parameters, {result['lane']} lane:"
        f" {result['seconds_per_round']:.3f} s and {result['wire_bytes_per_round'] / 1e6:,.1f} MB"
        f" a round; largest error {result['max_abs_error']:.1e}"
    )
