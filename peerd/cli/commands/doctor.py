"""`peerd doctor`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from peerd.api.client import Client
from peerd.cli.options import json_option, pass_home
from peerd.cli.terminal import say, table
from peerd.config.home import Home
from peerd.errors import PeerdError, printable

if TYPE_CHECKING:
    from peerd.net.doctor import Diagnosis, NodeSetup

STATUS_SECONDS = 5.0
PROXY_VARIABLES = ("https_proxy", "no_proxy")
COLOURS = {"ok": "green", "failed": "red", "skipped": "yellow", "offline": "yellow"}


@click.command("doctor")
@json_option
@click.option(
    "--timeout",
    type=click.IntRange(1, 600),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="How long each lane may take to open.",
)
@pass_home
def command(home: Home, as_json: bool, timeout: int) -> None:
    """Try the network, and say what to ask of the firewall and how long a round takes.

    It tries signaling, STUN, TURN and each lane to each member that is online. It needs no daemon
    here and disturbs none. It exits with 1 if the server or such a member cannot be reached.
    From the rates that a running daemon has measured, it forecasts a round and suggests settings.

    \b
    Example:
      peerd doctor
    """
    import msgspec
    import uvloop

    from peerd.cli.round_forecast import RoundForecast, as_lines, forecast_of
    from peerd.net.doctor import Check, Diagnosis, Doctor

    _silence_the_mesh()
    forecast = None
    if setup := _setup_of(home):
        progress = (lambda step: say(f"{step}…")) if sys.stderr.isatty() else (lambda step: None)
        diagnosis = uvloop.run(Doctor(setup, timeout, progress).examine())
        found = forecast_of(home, Client(home, STATUS_SECONDS))
        if isinstance(found, RoundForecast):
            forecast = found
        else:
            diagnosis.checks.append(Check("forecast", "skipped", found))
    else:
        diagnosis = Diagnosis(True, [Check("signaling", "skipped", "this node trains alone")])
    if as_json:
        report = msgspec.to_builtins(diagnosis) | {"forecast": forecast}
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        click.echo("\n".join([render(diagnosis), *(["", *as_lines(forecast)] if forecast else [])]))
    sys.exit(0 if diagnosis.ok else 1)


def _silence_the_mesh() -> None:
    import logging

    import structlog

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))


def _setup_of(home: Home) -> "NodeSetup | None":
    from peerd.net.doctor import PEER_PROBLEMS, NodeSetup
    from peerd.store import statements

    identity, config = statements.load_identity(home), statements.load_config(home)
    task = statements.task_of(statements.load_signed_task(home))
    statements.check_server_named(home, config, task)
    if config.signaling is None:
        return None
    registry = statements.load_registry(home)
    hub = task.aggregation.hub if task.scheme == "federated" else None

    def is_wanted(member: str, name: str) -> bool:
        is_other = member != identity.id and member not in registry.revoked
        return is_other and hub in (None, name, identity.credential.name)

    names = {member: registry.name(member) for member in registry.members}
    known = {member: name for member, name in names.items() if is_wanted(member, name)}
    try:
        status = Client(home, STATUS_SECONDS).get("/v1/status")
    except PeerdError:
        return NodeSetup(identity, config.signaling, config.network, known, is_wanted, None)
    lanes = {peer["id"]: peer["lane"] for peer in status["peers"] if peer["connected"]}
    # A member of an older version does not answer a probe, but it does greet the daemon.
    notes = [
        f"{w['message']} {w['remedy']}" for w in status["warnings"] if w["code"] in PEER_PROBLEMS
    ]
    notes += _adopt_proxy(status["pid"])
    return NodeSetup(identity, config.signaling, config.network, known, is_wanted, lanes, (*notes,))


def _adopt_proxy(pid: int) -> list[str]:
    """Take the daemon's proxy variables unless some are set here: sudo passes none of a unit's."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:  # another user's daemon, or a system without /proc
        return []
    variables = (entry.partition("=") for entry in entries)
    its = {name: value for name, _, value in variables if name.lower() in PROXY_VARIABLES}
    own = {name: value for name, value in os.environ.items() if name.lower() in PROXY_VARIABLES}
    if not own:
        os.environ.update(its)
    elif own != its:
        return ["This check used this shell's HTTPS_PROXY and NO_PROXY. The daemon's differ."]
    return []


def render(diagnosis: "Diagnosis") -> str:
    def word(result: str) -> str:
        return click.style(result, fg=COLOURS[result])

    rows = [[check.name, word(check.result), check.detail] for check in diagnosis.checks]
    for peer in diagnosis.peers:
        name = printable(peer.name)
        if not peer.online:
            rows.append([name, word("offline"), "its daemon is not at the signaling server"])
        for lane, tried in peer.lanes.items():
            rows.append([f"{name}: {lane}", word("ok" if tried.works else "failed"), tried.detail])
    lines = table(["check", "result", "detail"], rows)
    online = sum(peer.online for peer in diagnosis.peers)
    if cut_off := [printable(peer.name) for peer in diagnosis.peers if peer.is_cut_off]:
        lines += ["", f"No lane opens to {', '.join(cut_off)}."]
    elif online:
        lines += ["", "Every member that is online can be reached."]
    elif diagnosis.checks[0].result == "ok":
        lines += ["", "No other member is online, so no lane was tried."]
    return "\n".join([*lines, *(f"- {advice}" for advice in diagnosis.advice)])
