"""Links and messages, as they reach the round machine.

A late or repeated message is ignored. One that no honest member would send raises `PeerError`
before it changes anything.
"""

from peerd.errors import PeerError, printable
from peerd.membership.seats import MemberId
from peerd.protocol import download, layouts
from peerd.protocol.catchup import checked, commits
from peerd.protocol.context import Peer
from peerd.protocol.head import Certificate
from peerd.protocol.machine import Machine
from peerd.protocol.messages import (
    Abort,
    Bulk,
    BulkHeader,
    Confirm,
    Fetch,
    HaveLayout,
    KeyProof,
    Keys,
    Message,
    Missing,
    Proposal,
    RelayedStatuses,
    Seeds,
    Status,
    Votes,
    WantLayout,
    WantSum,
)


def link_up(machine: Machine, member: MemberId) -> None:
    link_down(machine, member)
    machine.ctx.peers[member] = Peer()
    machine.beat_at = 0.0


def link_down(machine: Machine, member: MemberId) -> None:
    if machine.ctx.peers.pop(member, None) is None:
        return
    if machine.watch is not None:
        machine.watch.broken.add(member)
    if machine.ctx.is_hub(member):
        machine.relayed = {}
    machine.beat_at = 0.0


def receive(machine: Machine, sender: MemberId, message: Message) -> None:
    ctx, attempt, opening = machine.ctx, machine.attempt, machine.opening
    # A failed attempt has not taken in all that came before, so it cannot judge what follows.
    if attempt and (attempt.failure or sender not in ctx.neighbours(attempt.proposal)):
        attempt = None
    match message:
        case _ if sender not in ctx.peers:
            pass
        case Status():
            _on_status(machine, sender, message)
        case Proposal():
            _consider(machine, sender, message)
        case Keys():
            _on_keys(machine, sender, message)
        case KeyProof() if attempt and message.attempt == attempt.proposal.id:
            attempt.on_proof(sender, message)
        case Confirm() if attempt and message.attempt == attempt.proposal.id:
            attempt.on_confirm(sender, message)
        case Seeds() if attempt and message.attempt == attempt.proposal.id:
            attempt.on_seeds(sender, message)
        case Seeds() if opening and message.attempt == opening.proposal.id:
            opening.on_seeds(sender, message.seeds)
        case WantSum() if opening and message.attempt == opening.proposal.id:
            opening.on_want_sum(sender)
        case Abort() if attempt and machine.watch and message.attempt == attempt.proposal.id:
            reason = f"{ctx.names([sender])} gave up: {printable(message.reason)}"
            if message.refused:
                attempt.fail(reason, sender)
            elif not attempt.agreed:
                machine.watch.called_off(attempt, reason)
        case Votes() if ctx.is_news(message.certificate.head):
            _on_votes(machine, sender, message.certificate)
        case Fetch():
            download.serve(ctx, sender, message)
        case Missing() if wanted := machine.catchup.download_of(message.digest):
            wanted.unhelpful.add(sender)
        case WantLayout() if layout := machine.layout:
            ctx.send([sender], HaveLayout(layout))
        case HaveLayout():
            ctx.peers[sender].layout = message.layout
        case RelayedStatuses() if ctx.is_hub(sender):
            machine.relayed = message.statuses


def receive_bulk(
    machine: Machine, sender: MemberId, header: BulkHeader, payload: memoryview
) -> None:
    attempt, opening = machine.attempt, machine.opening
    if header.kind is Bulk.CHUNK:
        if wanted := machine.catchup.download_of(header.subject):
            wanted.on_chunk(sender, header.number, payload)
    elif attempt and header.subject == attempt.proposal.id and attempt.failure is None:
        attempt.on_block(sender, header, payload)
    elif opening and header.subject == opening.proposal.id:
        opening.on_block(header, payload)


def _on_status(machine: Machine, sender: MemberId, status: Status) -> None:
    peer = machine.ctx.peers[sender]
    old = peer.status
    if old is not None and (status.task, status.serial) <= (old.task, old.serial):
        return
    if (pin := status.pinned) and status.task_digest == machine.ctx.task_digest:
        whole = list(pin) == sorted(set(pin)) and len(pin) >= machine.ctx.task.min_peers
        if not whole or sender not in pin:
            raise PeerError("it is bound to a roster that it cannot have been in")
    peer.status = status
    if old is None or old.task != status.task:
        machine.ctx.send([sender], machine.status)  # its machine is new, and has not heard ours
    if old is None or old.layout != status.layout:
        layouts.ask_for_unknown(machine.ctx, machine.layout)


def _on_keys(machine: Machine, sender: MemberId, keys: Keys) -> None:
    _consider(machine, sender, keys.proposal)
    attempt = machine.attempt
    if attempt and attempt.proposal.id == keys.proposal.id and attempt.failure is None:
        attempt.on_keys(sender, keys)


def _consider(machine: Machine, sender: MemberId, proposal: Proposal) -> None:
    if not machine.may_enter(proposal):
        return  # the sender will see from our status that the ticket is gone
    if reason := _objection(machine, sender, proposal):
        machine.ctx.send([sender], Abort(proposal.id, reason, refused=True))
    else:
        machine.enter(proposal)


def _objection(machine: Machine, sender: MemberId, proposal: Proposal) -> str | None:
    """Every member checks all of this itself, whoever proposed."""
    ctx, roster, hub = machine.ctx, proposal.roster, proposal.hub
    ours = (ctx.task_digest, ctx.head, machine.status.layout)
    if (proposal.task_digest, proposal.base, proposal.layout) != ours:
        return "the proposal is for another task, head or model"
    if list(roster) != sorted(set(roster)) or proposal.tickets.keys() != {*roster, hub} - {None}:
        return "the roster is malformed"
    if len(roster) < ctx.task.min_peers:
        return f"the roster is below min_peers = {ctx.task.min_peers}"
    if any(not ctx.admitted(member) or ctx.is_hub(member) for member in roster):
        return "the roster holds a seat that is not admitted here"
    if ctx.task.aggregation.hub is not None:
        if hub != sender or not ctx.is_hub(sender) or ctx.me not in roster:
            return "only the task's hub may propose"
    elif hub is not None or sender not in roster:
        return "only a member of the roster may propose it"
    if machine.pinned not in (None, roster):
        return "the same values were already summed with another roster"
    return None


def _on_votes(machine: Machine, sender: MemberId, certificate: Certificate) -> None:
    if (proven := checked(machine.ctx, certificate)) is None:
        return
    if machine.opening is not None:
        machine.opening.on_votes(sender, proven)
    if commits(machine.ctx, proven):
        machine.note_committed(proven)
