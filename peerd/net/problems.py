"""Why links are missing, in words for the operator."""

from collections.abc import Iterator

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.errors import printable
from peerd.net.direct import STALL_REMEDY, STALLS
from peerd.net.directory import Directory
from peerd.net.peer import RemoteMember
from peerd.net.signals import WIRE_VERSION
from peerd.net.wire import version_mismatch

UNREACHABLE_TICKS = 20


def find_problems(directory: Directory) -> Iterator[Problem]:
    lanes, client = directory.lanes, directory.client
    if client and client.problem:
        yield client.problem
    if len(directory.present.get(lanes.identity.id, [])) > 1:
        yield kinds.SEAT_IN_USE()
    if lanes.direct.failures:
        yield kinds.DIRECT_PORT_UNAVAILABLE(addresses="; ".join(lanes.direct.failures.values()))
    if client and client.services and client.services.relay_quota_spent:
        yield kinds.RELAY_QUOTA_SPENT()
    for peer in directory.peers.values():
        if not peer.linked and peer.missed_ticks and not peer.is_refused:  # as a revoked one is
            yield from kinds.visible(_about(peer, directory), one_member=True)
    if names := sorted(
        printable(p.credential.name) for p in directory.peers.values() if _stalls(p)
    ):
        yield kinds.DIRECT_LANE_STALLS(names=", ".join(names), cause=STALLS, advice=STALL_REMEDY)
    if lanes.untuned:
        yield lanes.untuned


def _stalls(peer: RemoteMember) -> bool:
    on_other_lane = peer.linked is not None and not peer.linked.link.has("tls")
    return on_other_lane and peer.lane_failures.get("tls", "").endswith(STALLS)


def _about(peer: RemoteMember, directory: Directory) -> Iterator[Problem]:
    name = printable(peer.credential.name)
    if peer.version is not None:
        us = printable(directory.lanes.identity.credential.name)
        cause, remedy = version_mismatch(WIRE_VERSION, peer.version, us, name)
        yield kinds.VERSION_MISMATCH(cause=f"{cause} They wait for each other.", advice=remedy)
    if not peer.wanted:
        return
    if peer.dropped_for is not None and peer.session is None:
        yield kinds.PEER_DROPPED(name=name, cause=peer.dropped_for)
    if peer.refuses_us is not None:
        yield kinds.PEER_REFUSES(name=name, cause=peer.refuses_us.rstrip("."))
    if peer.shares_no_lane:
        remedy = "Turn on the same one of `network.webrtc`, `direct` and `relay` at both sites."
        yield kinds.PEER_UNREACHABLE(remedy, cause=f"This node and {name} have no lane in common.")
    elif peer.missed_ticks >= UNREACHABLE_TICKS:
        others = directory.peers.values()
        if not peer.has_answered and any(other.version and other.missed_ticks for other in others):
            return  # a member of version 1 that wants only its hub does not answer us at all
        causes = "; ".join(f"{lane}: {cause}" for lane, cause in peer.lane_failures.items())
        remedy = kinds.PEER_UNREACHABLE.remedy
        if not directory.lanes.services.relay:
            remedy += " If neither can open its firewall, start peerd-signaling with --relay."
        cause = f"{name} is online, but no link to it opens ({causes or 'no answer'})."
        yield kinds.PEER_UNREACHABLE(remedy, cause=cause)
