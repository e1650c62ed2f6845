"""Comparing models before round 0, so that a difference is named rather than averaged."""

from collections import Counter
from collections.abc import Mapping

from peerd.membership.seats import MemberId
from peerd.protocol.context import Context
from peerd.protocol.messages import Status, WantLayout
from peerd.weights.layout import ModelLayout


def ask_for_unknown(ctx: Context, own: ModelLayout | None) -> None:
    if own is None and not ctx.is_hub(ctx.me):
        return
    for member, status in ctx.statuses().items():
        known = (None, own and own.digest, (held := ctx.peers[member].layout) and held.digest)
        if status.layout not in known:
            ctx.send([member], WantLayout())


def differing(ctx: Context, own: ModelLayout | None) -> dict[MemberId, ModelLayout]:
    """The linked members whose model is known, and is not `own`."""
    return {
        member: theirs
        for member, status in ctx.statuses().items()
        if (theirs := ctx.peers[member].layout) is not None
        and theirs.digest == status.layout != (own and own.digest)
    }


def most_common(ctx: Context) -> ModelLayout | None:
    """A hub has no model of its own, and goes with the largest group of members."""
    layouts = list(differing(ctx, None).values())
    counts = Counter(layout.digest for layout in layouts)
    return max(layouts, key=lambda b: (counts[b.digest], b.digest), default=None)


def outvoting(
    ctx: Context, own: ModelLayout, statuses: Mapping[MemberId, Status]
) -> ModelLayout | None:
    """The swarm's model, if it is not `own`: the head's, or else that of more members."""
    if ctx.state is not None:
        return ctx.state.layout if ctx.state.layout.digest != own.digest else None
    counts = Counter(s.layout for member, s in statuses.items() if not ctx.is_hub(member))
    rivals = differing(ctx, own).values()
    return next((b for b in rivals if counts[b.digest] > max(1, counts[own.digest])), None)
