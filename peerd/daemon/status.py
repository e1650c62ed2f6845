"""A node's view of itself and of every other member."""

import os

from peerd import __version__
from peerd.api.reports import PeerReport, State, StatusReport
from peerd.daemon.health import problems
from peerd.daemon.node import Node
from peerd.errors import printable
from peerd.membership.keys import fingerprint
from peerd.membership.seats import Credential
from peerd.protocol.events import View
from peerd.protocol.messages import Activity
from peerd.protocol.planner import WORTH_WAITING_FOR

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


def status_of(node: Node) -> StatusReport:
    session, mesh = node.session, node.links.mesh
    view, task, journal = session.view(), session.task, session.journal
    registry, me = session.members.registry, session.members.me
    number = view.head.round if view.head else 0
    others = [c for m, c in registry.members.items() if m != me and registry.admitted(m)]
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
        peers=[_peer(node, view, member) for member in sorted(others, key=lambda c: c.name)],
        warnings=problems(node),
        contributed=journal.contributed(node.identity.credential.name),
        signaling_connected=mesh.signaling_connected,
        pid=os.getpid(),
        worker_pid=session.supervisor.pid,
        round_progress=journal.progress,
        seconds_left=journal.seconds_left(task.training.rounds - number),
        metrics=journal.metrics,
        classes=getattr(task.data, "class_names", []),
        confusion=journal.confusion,
        privacy=session.budget.report(),
        bytes_sent=mesh.bytes_sent,
        bytes_received=mesh.bytes_received,
        attempts_failed=session.failed_attempts,
        worker_restarts=session.supervisor.restarts,
    )


def state_of(node: Node) -> State:
    session, view = node.session, node.session.view()
    activity = view.activity
    alone = session.task.scheme != "local" and not node.links.linked
    if activity == "finished" and session.journal.unannounced:
        return "training"  # the final model is still being evaluated
    if view.paused and activity not in ("finished", "error"):
        return "paused"
    if (
        alone
        and activity in ("idle", "loading", "ready")
        and not node.links.mesh.signaling_connected
    ):
        return "connecting"
    return STATES[activity]


def _peer(node: Node, view: View, member: Credential) -> PeerReport:
    link = node.links.mesh.links().get(member.id)
    report = PeerReport(
        name=member.name, id=member.id, fingerprint=member.fingerprint, connected=link is not None
    )
    report.contributed = node.session.journal.contributed(member.name)
    if link is not None:
        report.lane, report.route = link.lane, link.route
        report.round_trip_seconds = link.round_trip_seconds
    if status := view.heard.get(member.id):
        report.state, report.metrics = STATES[status.activity], status.metrics
        report.round = status.head.round if status.head else 0
        report.model_digest = status.head.model_digest.hex() if status.head else None
        if view.activity == "ready" and status.ticket is None:
            report.awaited = WORTH_WAITING_FOR.get(status.activity)
    if view.awaited is not None:
        what, members = view.awaited
        report.awaited = f"has yet to send its {what}" if member.id in members else None
    if reason := view.left_out.get(member.id):
        report.left_out, report.awaited = printable(reason), None
    return report
