"""Comparing models before round 0, so that a difference is named rather than averaged."""

from collections import Counter
from collections.abc import Mapping

from peerd.aggregation.blueprint import Blueprint
from peerd.membership.seats import MemberId
from peerd.protocol.context import Context
from peerd.protocol.messages import Status, WantBlueprint


def ask_for_unknown(ctx: Context, own: Blueprint | None) -> None:
    if own is None and not ctx.is_hub(ctx.me):
        return
    for member, status in ctx.statuses().items():
        known = (None, own and own.digest, (held := ctx.peers[member].blueprint) and held.digest)
        if status.blueprint not in known:
            ctx.send([member], WantBlueprint())


def differing(ctx: Context, own: Blueprint | None) -> dict[MemberId, Blueprint]:
    """The linked members whose model is known, and is not `own`."""
    return {
        member: theirs
        for member, status in ctx.statuses().items()
        if (theirs := ctx.peers[member].blueprint) is not None
        and theirs.digest == status.blueprint != (own and own.digest)
    }


def most_common(ctx: Context) -> Blueprint | None:
    """A hub has no model of its own, and goes with the largest group of members."""
    blueprints = list(differing(ctx, None).values())
    counts = Counter(blueprint.digest for blueprint in blueprints)
    return max(blueprints, key=lambda b: (counts[b.digest], b.digest), default=None)


def outvoting(
    ctx: Context, own: Blueprint, statuses: Mapping[MemberId, Status]
) -> Blueprint | None:
    """The swarm's model, if it is not `own`: the head's, or else that of more members."""
    if ctx.state is not None:
        return ctx.state.blueprint if ctx.state.blueprint.digest != own.digest else None
    counts = Counter(s.blueprint for member, s in statuses.items() if not ctx.is_hub(member))
    rivals = differing(ctx, own).values()
    return next((b for b in rivals if counts[b.digest] > max(1, counts[own.digest])), None)
