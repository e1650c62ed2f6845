"""`peerd audit`: read and check the node's record of rounds, rosters, tasks and revocations."""

import json
from datetime import UTC, datetime

import click

from peerd.cli.options import json_option, pass_home
from peerd.config.home import Home
from peerd.errors import PeerdError, printable
from peerd.store.audit import MAX_LINE_BYTES, AuditLog
from peerd.store.statements import load_credential


@click.group()
def command() -> None:
    """Read and check this node's audit log.

    Example: peerd audit verify
    """


@command.command()
@click.option("--expect", metavar="HASH", help="A hash from an earlier run, which must be there.")
@json_option
@pass_home
def verify(home: Home, expect: str | None, as_json: bool) -> None:
    """Check that no entry was changed, removed or moved.

    Keep the hash that this prints on another machine. Given to --expect later, it proves that the
    entries up to it are unchanged, even against someone who can rewrite the whole log.

    Example: peerd audit verify --expect HASH
    """
    count, lost, unmarked, newest, found = 0, 0, 0, None, expect is None
    for entry, newest in _log(home).entries():
        count += 1
        lost += entry.fields.get("lost_entries", 0) if entry.kind == "gap" else 0
        unmarked += entry.kind == "mark_lost"
        found = found or newest == (expect or "").strip().lower()
    if not found:
        raise PeerdError(
            f"{home.audit} has no entry with that hash, so it was rewritten or is another "
            "node's; compare it with a backup."
        )
    if as_json:
        doubts = {"lost_entries": lost, "lost_marks": unmarked}
        click.echo(json.dumps({"entries": count, "hash": newest, **doubts}))
    else:
        click.echo(f"Intact. Entries: {count}. Newest hash: {newest or 'none'}")
        if lost:
            click.echo(f"Entries that the disk refused at the time: {lost}.")
        if unmarked:
            click.echo("The end mark was lost, so entries may be missing before a mark_lost entry.")


@command.command()
@click.option("--kind", help="Only entries of this kind, such as round, task or revocation.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@pass_home
def show(home: Home, kind: str | None, as_json: bool) -> None:
    """Print the entries, oldest first, checking each.

    Example: peerd audit show --kind revocation
    """
    for entry, digest in _log(home).entries():
        if kind not in (None, entry.kind):
            continue
        if as_json:
            row = {"number": entry.number, "time": entry.time, "kind": entry.kind, "hash": digest}
            click.echo(json.dumps({**row, "fields": entry.fields}))
        else:
            when = datetime.fromtimestamp(entry.time, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
            fields = " ".join(
                f"{name}={json.dumps(value, ensure_ascii=False)}"
                for name, value in entry.fields.items()
            )
            line = f"{entry.number:>5}  {when}  {entry.kind:<12} {fields}"
            click.echo(printable(line, MAX_LINE_BYTES))


def _log(home: Home) -> AuditLog:
    load_credential(home)  # a mistyped home must not pass for an empty, intact log
    return AuditLog(home.audit)
