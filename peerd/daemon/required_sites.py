"""Why a site that `aggregation.required` names is holding rounds up."""

import difflib
from collections.abc import Iterator, Sequence, Set

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.errors import printable
from peerd.membership.seats import MemberId
from peerd.protocol.members import Members


def required_problems(
    members: Members, required: Sequence[str], able: Set[MemberId]
) -> Iterator[Problem]:
    seats = members.seats().values()
    training = {seat.name for seat in seats if not seat.evaluator}
    revoked = {revocation.name for revocation in members.registry.revoked.values()}
    missing = members.missing(required, able)
    causes = []
    for name in (name for name in missing if name not in training):
        if any(seat.name == name for seat in seats):
            causes.append(f"'{name}', which is an evaluator and trains nothing")
        elif name in revoked:
            causes.append(f"'{name}', whose seat was revoked")
        else:
            nearest = difflib.get_close_matches(name, training.difference(required), 1)
            hint = f" (the nearest is '{nearest[0]}')" if nearest else ""
            causes.append(f"'{name}', but no seat has that name{hint}")
    if causes:
        yield kinds.REQUIRED_UNKNOWN(causes=printable("; and ".join(causes), 1000))
    if absent := [name for name in missing if name in training]:
        yield kinds.REQUIRED_MISSING(names=printable(", ".join(absent), 1000))
