"""Why a node is not training, as coded warnings. A root cause hides its symptoms."""

import errno
import shutil
from collections.abc import Iterator

from peerd.api.reports import Problem
from peerd.daemon.node import Node
from peerd.daemon.trainer_bridge import SILENT_SECONDS
from peerd.errors import printable
from peerd.protocol import layouts
from peerd.protocol.effects import AttemptFailed

DOMINANT_SHARE = 0.9
FAILURES_WORTH_A_WARNING = 3
SPARE_DISK_BYTES = 1 << 20
TROUBLE_SHOWN_SECONDS = 30.0
ABLE = ("loading", "syncing", "training", "ready", "aggregating", "finished")


def problems(node: Node) -> list[Problem]:
    ctx = node.session.machine.ctx
    if ctx.me in ctx.registry.revoked:
        remedy = "Ask the owner for a new invitation, and join with it in a new home."
        return [Problem("revoked", "The swarm's owner has revoked this site's seat.", remedy)]
    own = [*_of_disk(node)] or [*_of_trainer(node)]
    swarm = [] if own or ctx.finished or node.session.machine.paused else [*_of_swarm(node)]
    if ctx.finished:
        swarm = [*_of_finished_task(node)]
    return [*own, *node.links.mesh.problems(), *swarm, *_worth_knowing(node)]


def _of_disk(node: Node) -> Iterator[Problem]:
    ctx, path = node.session.machine.ctx, node.home.path
    trouble = ctx.trouble if ctx.now < ctx.troubled_until + TROUBLE_SHOWN_SECONDS else None
    needed = SPARE_DISK_BYTES + (2 * len(ctx.state.data) if ctx.state else 0)
    full = isinstance(trouble, OSError) and trouble.errno in (errno.ENOSPC, errno.EDQUOT)
    if full or (not ctx.finished and shutil.disk_usage(path).free < needed):
        yield Problem(
            "disk_full",
            f"The disk that holds {path} is full. No committed round is lost.",
            "Free some space or lower keep_rounds; the node goes on by itself.",
        )
    elif trouble is not None and node.session.exhausted is None:
        yield Problem(
            "round_step_failed",
            f"A step of the round failed at this site: {printable(str(trouble)) or 'no memory'}.",
            f"Check the machine's memory and the disk under {path}; the node tries again.",
        )


def _of_trainer(node: Node) -> Iterator[Problem]:
    session, bridge = node.session, node.session.bridge
    if held := session.refused or session.exhausted:
        yield held
        if (refused := session.last_failure) and refused.mean_refused:  # which used the budget up
            yield _mean_refused(refused)
    elif (failure := bridge.failure) is not None:
        if bridge.external:
            remedy = "Fix the cause, then start the training script again."
        elif failure.permanent:
            remedy = "Fix the cause, then run `peerd reload`."
        else:
            remedy = "The worker restarts by itself; if this repeats, fix the cause."
        yield Problem("worker_failed", printable(failure.message, 1000), remedy)
    elif bridge.silent_seconds >= SILENT_SECONDS:
        yield Problem(
            "worker_silent",
            f"The trainer has been silent for {bridge.silent_seconds} s, so others do not wait.",
            "Check whether it is stopped or swapping. A built-in worker is replaced by itself.",
        )
    elif session.trains and bridge.activity == "idle" and not session.machine.ctx.finished:
        yield Problem(
            "no_trainer",
            "The task's model is external, and no training script is attached.",
            "Start the script that calls `peerd.attach`.",
        )


def _of_swarm(node: Node) -> Iterator[Problem]:
    session, machine, ctx = node.session, node.session.machine, node.session.machine.ctx
    hub, own = ctx.task.aggregation.hub, machine.layout
    statuses = machine.statuses()
    able = {m for m, s in statuses.items() if s.activity in ABLE or m == ctx.me}
    able = {member for member in able if not ctx.is_hub(member)}
    differing = layouts.differing(ctx, own) if own else {}
    for member, theirs in differing.items():
        assert own is not None
        yield Problem(
            "model_mismatch",
            printable(f"{ctx.names([member])} has another model: {own.difference(theirs)}.", 600),
            "Build the same model at every site.",
        )
    if machine.catchup.lacks_source:
        yield Problem(
            "file_missing",
            "The task comes with a file (a tokenizer or weights) that no connected site holds.",
            "Start the owner's daemon until one other site has fetched it.",
        )
    elif hub is not None and not any(map(ctx.is_hub, statuses)):
        yield _hub_missing(node, hub)
    elif len(able) < ctx.task.min_peers:
        yield _below_threshold(node, able)
    elif ctx.head is None and (pinned := machine.pinned) and (absent := set(pinned) - able):
        publish = "the owner run `peerd task publish` to start anew."
        gone = absent & ctx.registry.revoked.keys()
        yield Problem(
            "statistics_pinned",
            f"The table statistics can be summed again only with {printable(ctx.names(absent))}.",
            f"Have {publish}" if gone else f"Bring that site back, or have {publish}",
        )
    elif reason := machine.left_out.get(ctx.me):
        message = f"This site is left out of rounds {printable(reason)}."
        yield Problem("left_out", message, "Run `peerd doctor`; the site is taken back by itself.")
    elif (failure := session.last_failure) and failure.mean_refused:
        yield _mean_refused(failure)
    elif failure and session.failures_in_a_row >= FAILURES_WORTH_A_WARNING:
        yield Problem(
            "attempts_failing",
            f"{session.failures_in_a_row} attempts in a row failed: {printable(failure.reason)}.",
            "Run `peerd doctor` here and at the site named; the node keeps trying.",
        )


def _hub_missing(node: Node, hub: str) -> Problem:
    registry = node.session.machine.ctx.registry
    revoked = any(revocation.name == hub for revocation in registry.revoked.values())
    if revoked and hub not in map(registry.name, filter(registry.admitted, registry.members)):
        cause = "was revoked"
        remedy = "Have the owner invite a new hub under that name, or publish a task without it."
    else:
        cause, remedy = "is not connected", "Start the hub's daemon; rounds resume by themselves."
    message = f"The hub, {printable(hub)}, {cause}, and rounds go through it."
    return Problem("hub_missing", message, remedy)


def _of_finished_task(node: Node) -> Iterator[Problem]:
    """Every site ends on the final model and says `finished`, whether or not it gave anything."""
    journal, me = node.session.journal, node.identity.credential.name
    absent = {name for name in node.sites() if journal.contributed(name) is False}
    if me in absent:
        yield Problem(
            "never_contributed",
            "This site took part in no round, so the final model was not trained on its data.",
            "Fix the cause, which the log has; then have the owner run `peerd task publish`.",
        )
    if names := ", ".join(sorted(absent - {me})):
        yield Problem(
            "site_never_contributed",
            f"{printable(names)} took part in none of the rounds that this site saw"
            f" ({len(journal.rounds)} of {node.session.task.training.rounds}).",
            "Run `peerd status` there. The owner can then publish the task again, or revoke it.",
        )


def _mean_refused(failure: AttemptFailed) -> Problem:
    return Problem(
        "mean_refused",
        f"In round {failure.round}, {printable(failure.reason)}. The last good model stays.",
        "One of these sites is faulty or dishonest; pause them in turn, or revoke it.",
    )


def _below_threshold(node: Node, able: set[str]) -> Problem:
    ctx = node.session.machine.ctx
    absent = [m for m in ctx.registry.members if ctx.registry.admitted(m) and not ctx.is_hub(m)]
    names = printable(ctx.names(set(absent) - able))
    return Problem(
        "below_min_peers",
        f"{len(able)} of the {ctx.task.min_peers} sites that a round needs can take part."
        + (f" Waiting for {names}." if names else ""),
        "Start the other sites, or invite more; rounds begin by themselves.",
    )


def _worth_knowing(node: Node) -> Iterator[Problem]:
    session, ctx = node.session, node.session.machine.ctx
    for member in ctx.registry.rivals.keys() - ctx.registry.revoked.keys():
        first, second = ctx.registry.members[member], ctx.registry.rivals[member]
        yield Problem(
            "seat_claimed_twice",
            f"The seat '{printable(first.name)}' was claimed by {first.fingerprint}"
            f" and by {second.fingerprint}. It counts once.",
            "The invitation may have leaked; have the owner revoke the seat and invite again.",
        )
    yield from node.gossip.problems()
    yield from session.problems()
    yield from node.data.problems()
    if node.metrics_problem is not None:
        yield node.metrics_problem
    statuses = [peer.status for peer in ctx.peers.values() if peer.status]
    if any(
        s.task == ctx.signed_task.version and s.task_digest != ctx.task_digest for s in statuses
    ):
        message = f"The owner signed two different tasks as version {ctx.signed_task.version}."
        yield Problem("task_conflict", message, "Have the owner run `peerd task publish` again.")
    yield from session.round_store.problems()
    if ctx.task.secure and session.share is not None and session.share > DOMINANT_SHARE:
        yield Problem(
            "dominant_weight",
            f"This site has {session.share:.0%} of the weight, so the mean is nearly its update.",
            'Ask the owner for a task with aggregation.weights = "equal".',
        )
