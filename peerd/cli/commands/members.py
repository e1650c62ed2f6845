"""`peerd members`."""

import json
import time
from dataclasses import asdict, dataclass

import click

from peerd.api.client import Client, NoDaemon
from peerd.cli.options import pass_home
from peerd.cli.terminal import short_fingerprint, table
from peerd.config.home import Home
from peerd.errors import printable


@dataclass(frozen=True)
class MemberRow:
    name: str
    id: str
    fingerprint: str | None  # None until this node has heard of the seat's claim
    seat: str  # this node, member, invited, expired, claimed twice or revoked
    connected: bool | None  # None for this node, and without a daemon


@click.command("members")
@click.option("--full", is_flag=True, help="Show whole fingerprints, as `policy.members` takes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_home
def command(home: Home, full: bool, as_json: bool) -> None:
    """List the swarm's seats, with the fingerprint of each site's key.

    The owner also sees invitations that nobody has used yet.

    \b
    Example:
      peerd members --full
    """
    try:
        members = stored_members(home)
    except PermissionError:
        members = reported_members(home)
    members.sort(key=lambda member: (member.name, member.id))
    if as_json:
        click.echo(json.dumps([asdict(member) for member in members], indent=2))
        return
    rows = [
        [
            printable(member.name),
            (str if full else short_fingerprint)(member.fingerprint or "-"),
            member.seat,
            {True: "yes", False: "no", None: "-"}[member.connected],
        ]
        for member in members
    ]
    click.echo("\n".join(table(["name", "key", "seat", "connected"], rows)))


def stored_members(home: Home) -> list[MemberRow]:
    from peerd.store import admin, statements

    own, registry = statements.load_credential(home), statements.load_registry(home)
    try:
        connected = {member.id: member.connected for member in reported_members(home)}
    except NoDaemon:
        connected = {}
    # Each kind of record replaces what the kinds before it say of a seat.
    seats = {
        seat.id: (seat.name, "invited" if seat.expires >= time.time() else "expired")
        for seat in admin.issued_seats(home)
    }
    seats |= {claim.id: (claim.name, "member") for claim in registry.members.values()}
    seats[own.id] = (own.name, "this node")
    seats |= {claim.id: (claim.name, "claimed twice") for claim in registry.rivals.values()}
    seats |= {gone.member: (gone.name, "revoked") for gone in registry.revoked.values()}
    keys = {claim.id: claim.fingerprint for claim in registry.members.values()}
    return [
        MemberRow(name, member, keys.get(member), seat, connected.get(member))
        for member, (name, seat) in seats.items()
    ]


def reported_members(home: Home) -> list[MemberRow]:
    """What the daemon tells its socket's group, which may not read the home."""
    status = Client(home).get("/v1/status")
    return [
        MemberRow(status["name"], "", status["fingerprint"], "this node", None),
        *(
            MemberRow(peer["name"], peer["id"], peer["fingerprint"], "member", peer["connected"])
            for peer in status["peers"]
        ),
    ]
