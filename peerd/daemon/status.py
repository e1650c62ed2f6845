"""A node's view of itself and of every other member, and all that it finds wrong.

The table of warning kinds decides which of the problems are shown.
"""

import errno
import os
import shutil
from collections.abc import Iterator

from peerd import __version__
from peerd.aggregation.codecs.packed import bits_for
from peerd.api import warning_kinds as kinds
from peerd.api.reports import ExchangeReport, PeerReport, Problem, State, StatusReport
from peerd.daemon.node import Node
from peerd.daemon.required_sites import required_problems
from peerd.daemon.session import Session, unready
from peerd.daemon.trainer_bridge import SILENT_SECONDS
from peerd.errors import PeerdError, printable
from peerd.membership.keys import fingerprint
from peerd.membership.registry import Registry
from peerd.membership.seats import Credential
from peerd.protocol.events import View
from peerd.protocol.members import Members
from peerd.protocol.messages import Activity
from peerd.protocol.retries import FAILURES_WORTH_A_WARNING
from peerd.store.queue import queued_names

STATES: dict[Activity, State] = {
    "idle": "waiting_for_peers",
    "loading": "training",
    "syncing": "syncing",
    "training": "training",
    "ready": "waiting_for_peers",
    "aggregating": "aggregating",
    "paused": "paused",
    "finished": "finished",
    "error": "error",
}

DOMINANT_SHARE = 0.9
SPARE_DISK_BYTES = 1 << 20
ABLE = ("loading", "syncing", "training", "ready", "aggregating", "finished")


def status_of(node: Node) -> StatusReport:
    session, mesh = node.session, node.links.mesh
    view, task, journal = session.view(), session.task, session.journal
    registry, me = session.members.registry, session.members.me
    number = view.head.round if view.head else 0
    others = [c for m, c in registry.members.items() if m != me and registry.admitted(m)]
    others.sort(key=lambda member: member.name)
    warnings, awaited = problems(node), unready(view)
    has_cause = any(warning.severity == "error" for warning in warnings)
    stalled = not view.finished and journal.is_overdue(has_cause=has_cause)
    rounds_left = 0 if view.finished else task.training.rounds - number
    return StatusReport(
        version=__version__,
        name=node.identity.credential.name,
        fingerprint=node.identity.credential.fingerprint,
        swarm=fingerprint(node.identity.swarm),
        task=task.name,
        task_version=session.signed_task.version,
        scheme=task.scheme,
        aggregation="none" if task.scheme == "local" else task.aggregation.kind,
        state=state_of(node),
        round=number,
        rounds=task.training.rounds,
        model_digest=view.head.model_digest.hex() if view.head else None,
        min_peers=task.min_peers,
        peers=[_peer(node, view, member, awaited.get(member.id)) for member in others],
        warnings=warnings,
        contributed=journal.contributed(node.identity.credential.name),
        signaling_connected=mesh.signaling_connected,
        pid=os.getpid(),
        worker_pid=session.supervisor.pid,
        round_progress=journal.progress,
        seconds_left=None if stalled else journal.seconds_left(rounds_left),
        seconds_since_round=journal.seconds_since_round(),
        stalled=stalled,
        metrics=journal.metrics,
        classes=getattr(task.data, "class_names", []),
        confusion=journal.confusion,
        confusion_round=journal.confusion_round if journal.confusion else None,
        model=task.model.tag,
        owner=os.path.exists(node.home.owner_key),
        evaluator=session.members.evaluates(me),
        trains=session.members.trains(me),
        overlap=task.aggregation.overlap,
        adds_noise=task.privacy is not None,
        best_round=session.figures.best_round(view, journal.scores_written),
        study=session.figures.report(view),
        privacy=session.budget.report(),
        bytes_sent=mesh.bytes_sent,
        bytes_received=mesh.bytes_received,
        bytes_since=node.links.began,
        rate=node.links.rates.site,
        exchange=_exchange(node, view),
        attempts_failed=session.failed_attempts,
        worker_restarts=session.supervisor.restarts,
        queue=_queue(node),
    )


def _queue(node: Node) -> list[str]:
    try:
        return queued_names(node.home)
    except (PeerdError, OSError):  # status must answer, and `queue_problem` says why
        return []


def _exchange(node: Node, view: View) -> ExchangeReport | None:
    if view.exchanged is None:
        return None
    rates, name = node.links.rates, node.session.members.registry.name
    return ExchangeReport(
        progress=view.exchanged,
        send_rate=rates.now.sent if rates.now else None,
        receive_rate=rates.now.received if rates.now else None,
        slowest=name(rates.slowest) if rates.slowest else None,
        slices={name(member): share for member, share in view.slices.items()},
    )


def state_of(node: Node) -> State:
    session, view = node.session, node.session.view()
    activity = view.activity
    alone = session.task.scheme != "local" and not node.links.linked
    if activity == "finished" and session.journal.unannounced:
        return "training"  # the final model is still being evaluated
    if activity == "finished" and view.scoring:
        return "aggregating"  # the final model's pooled scores
    if view.paused and activity not in ("finished", "error"):
        return "paused"
    if (
        alone
        and activity in ("idle", "loading", "ready")
        and not node.links.mesh.signaling_connected
    ):
        return "connecting"
    return STATES[activity]


def _peer(node: Node, view: View, member: Credential, awaited: str | None) -> PeerReport:
    link = node.links.mesh.links().get(member.id)
    report = PeerReport(
        name=member.name, id=member.id, fingerprint=member.fingerprint, connected=link is not None
    )
    report.trains = node.session.members.trains(member.id)
    report.contributed = node.session.journal.contributed(member.name)
    if link is not None:
        report.lane, report.route = link.lane, link.route
        report.round_trip_seconds = link.round_trip_seconds
        report.link_rate = node.links.rates.of_link(member.id)
    if status := view.heard.get(member.id):
        report.state, report.metrics = STATES[status.activity], status.metrics
        report.rate = status.rate
        report.round = status.head.round if status.head else 0
        report.model_digest = status.head.model_digest.hex() if status.head else None
        report.awaited = awaited
    if view.awaited is not None:
        what, members = view.awaited
        report.awaited = f"has yet to send its {what}" if member.id in members else None
    if reason := view.left_out.get(member.id):
        report.left_out, report.awaited = printable(reason), None
    return report


def problems(node: Node) -> list[Problem]:
    session, view = node.session, node.session.view()
    found = [*_of_disk(node, view), *_of_trainer(session, view), *node.links.mesh.problems()]
    if view.finished:
        found += _of_finished_task(session)
    elif not view.paused:
        found += _of_swarm(session, view)
    return kinds.visible([*found, *_of_seats(session), *_of_records(node, view)])


def _of_disk(node: Node, view: View) -> Iterator[Problem]:
    trouble, path = view.trouble, node.home.path
    needed = SPARE_DISK_BYTES + 2 * view.head_bytes
    full = isinstance(trouble, OSError) and trouble.errno in (errno.ENOSPC, errno.EDQUOT)
    if full or (not view.finished and shutil.disk_usage(path).free < needed):
        yield kinds.DISK_FULL(path=path)
    if trouble is not None:
        yield kinds.ROUND_STEP_FAILED(cause=printable(str(trouble)) or "no memory", path=path)


def _of_trainer(session: Session, view: View) -> Iterator[Problem]:
    bridge = session.bridge
    if held := session.refused or session.exhausted:
        yield held
        yield from _mean_refused(session)  # also when paused: it may have used the budget up
    if (failure := bridge.failure) is not None:
        remedy = None
        if bridge.external:
            remedy = "Fix the cause, then start the training script again."
        elif failure.permanent:
            remedy = "Fix the cause, then run `peerd reload`."
        yield kinds.WORKER_FAILED(remedy, cause=printable(failure.message, 1000))
    if bridge.silent_seconds >= SILENT_SECONDS:
        yield kinds.WORKER_SILENT(seconds=bridge.silent_seconds)
    if session.trains and bridge.activity == "idle" and not view.finished:
        yield kinds.NO_TRAINER()


def _of_swarm(session: Session, view: View) -> Iterator[Problem]:
    members, needed = session.members, session.task.min_peers
    able = {m for m, status in view.statuses.items() if status.activity in ABLE or m == members.me}
    if members.hub is None and session.task.aggregation.sliced:  # owners of slices forward
        able |= {m for s in view.statuses.values() for m in s.links if m not in view.heard}
    able &= members.trainers() | ({members.me} if members.trains(members.me) else set())
    for member, difference in view.differences.items():
        cause = f"{members.names([member])} has another model: {difference}."
        yield kinds.MODEL_MISMATCH(cause=printable(cause, 600))
    asked, latest = session.task.aggregation.bits, session.journal.latest
    if latest and (bits := bits_for(asked, len(latest.participants))) != asked:
        yield kinds.RING_WIDENED(sites=len(latest.participants), bits=bits)
    if view.lacks_source:
        yield kinds.FILE_MISSING()
    if members.hub is not None and not any(map(members.is_hub, view.statuses)):
        yield _hub_missing(members.registry, members.hub)
    if len(able) < needed:
        names = printable(members.names(members.trainers() - able))
        waiting = f" Waiting for {names}." if names else ""
        advice = _resume_advice(members, view, needed - len(able))
        yield kinds.BELOW_MIN_PEERS(advice, able=len(able), needed=needed, waiting=waiting)
    yield from required_problems(members, session.task.aggregation.required, able)
    if view.outside_fit and members.me in members.trainers():
        yield kinds.OUTSIDE_FIT()
    elif absent := set(view.statistics_roster or ()) - able:
        remedy = None
        if absent & members.registry.revoked.keys():
            remedy = "Have the owner run `peerd task publish` to start anew."
        names = printable(members.names(absent))
        if view.head is None:
            yield kinds.STATISTICS_PINNED(remedy, names=names)
        else:
            yield kinds.FIT_PINNED(remedy, names=names)
    if reason := view.left_out.get(members.me):
        yield kinds.LEFT_OUT(reason=printable(reason))
    if not (session.refused or session.exhausted):  # or it was found with the trainer's
        yield from _mean_refused(session)
    failure, count = session.last_failure, session.failures_in_a_row
    if failure and count >= FAILURES_WORTH_A_WARNING:
        yield kinds.ATTEMPTS_FAILING(count=count, reason=printable(failure.reason))


def _resume_advice(members: Members, view: View, lacking: int) -> str | None:
    paused = {m for m, status in view.statuses.items() if status.activity == "paused"}
    if not (paused := paused & members.trainers()):
        return None
    names, verb = printable(members.names(paused)), "is" if len(paused) == 1 else "are"
    others = ", and start the other sites" if len(paused) < lacking else ""
    return f"{names} {verb} paused. Run `peerd resume` there{others}."


def _hub_missing(registry: Registry, hub: str) -> Problem:
    revoked = any(revocation.name == hub for revocation in registry.revoked.values())
    if revoked and hub not in map(registry.name, filter(registry.admitted, registry.members)):
        remedy = "Have the owner invite a new hub under that name, or publish a task without it."
        return kinds.HUB_MISSING(remedy, hub=printable(hub), cause="was revoked")
    return kinds.HUB_MISSING(hub=printable(hub), cause="is not connected")


def _mean_refused(session: Session) -> Iterator[Problem]:
    if (failure := session.last_failure) and failure.mean_refused:
        yield kinds.MEAN_REFUSED(round=failure.round, reason=printable(failure.reason))


def _of_finished_task(session: Session) -> Iterator[Problem]:
    """Every site ends on the final model and says `finished`, whether or not it gave anything."""
    journal, members = session.journal, session.members
    sites, me = map(members.registry.name, members.trainers()), members.identity.credential.name
    absent = {name for name in sites if journal.contributed(name) is False}
    if me in absent:
        yield kinds.NEVER_CONTRIBUTED()
    if names := printable(", ".join(sorted(absent - {me}))):
        seen, rounds = len(journal.rounds), session.task.training.rounds
        yield kinds.SITE_NEVER_CONTRIBUTED(names=names, seen=seen, rounds=rounds)


def _of_seats(session: Session) -> Iterator[Problem]:
    registry = session.members.registry
    if session.members.me in registry.revoked:
        yield kinds.REVOKED()
    for member in registry.rivals.keys() - registry.revoked.keys():
        first, second = registry.members[member], registry.rivals[member]
        yield kinds.SEAT_CLAIMED_TWICE(
            name=printable(first.name), first=first.fingerprint, second=second.fingerprint
        )


def _of_records(node: Node, view: View) -> Iterator[Problem]:
    """What the node's parts have noted along the way."""
    session = node.session
    yield from node.gossip.problems()
    yield from session.bridge.warnings.values()
    if session.exposed is not None:
        yield session.exposed
    if view.forgotten is not None:
        yield kinds.HOME_RESTORED(round=view.forgotten)
    if view.withholds_statistics:
        anew = "The fit needs this site, so have the owner run `peerd task publish`."
        yield kinds.SPENT_RECORD_LOST(anew if view.head else None, path=node.home.spent)
    yield from session.data.problems()
    yield from session.figures.problems(view, session.bridge.own_cohort)
    yield from filter(None, [node.metrics_problem, node.queue_problem])
    if view.task_conflict:
        yield kinds.TASK_CONFLICT(version=session.signed_task.version)
    yield from session.round_store.problems()
    if session.task.secure and session.share is not None and session.share > DOMINANT_SHARE:
        yield kinds.DOMINANT_WEIGHT(share=session.share)
