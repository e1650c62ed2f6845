"""Why links are missing, in words for the operator. A root cause hides its symptoms."""

from peerd.api.reports import Problem
from peerd.errors import printable
from peerd.net.direct import STALL_REMEDY, STALLS
from peerd.net.directory import Directory
from peerd.net.peer import RemoteMember
from peerd.net.signals import WIRE_VERSION
from peerd.net.wire import version_mismatch

UNREACHABLE_TICKS = 20


def find_problems(directory: Directory) -> list[Problem]:
    lanes, client = directory.lanes, directory.client
    found = [client.problem] if client and client.problem else []
    if len(directory.present.get(lanes.identity.id, [])) > 1:
        found.append(
            Problem(
                "seat_in_use",
                "Another process is connected to the signaling server with this node's seat.",
                "Stop the other one. If it is not yours, ask the owner to revoke the seat.",
            )
        )
    if lanes.direct.failures:
        found.append(
            Problem(
                "direct_port_unavailable",
                f"The direct lane cannot listen on {'; '.join(lanes.direct.failures.values())}.",
                "Free the port, or change `network.bind`, `direct_port` or `port_range` "
                "in config.toml and restart.",
            )
        )
    if client and client.services and client.services.relay_quota_spent:
        found.append(
            Problem(
                "relay_quota_spent",
                "This swarm has used up today's quota on the relay.",
                "Ask the server's operator to raise --relay-gb-per-day, or open another lane.",
            )
        )
    about_peers = (_about(peer, directory) for peer in directory.peers.values() if not peer.linked)
    rest = [*about_peers, _about_stalls(directory), lanes.untuned]
    return found + [problem for problem in rest if problem is not None]


def _about_stalls(directory: Directory) -> Problem | None:
    names = sorted(
        printable(peer.credential.name)
        for peer in directory.peers.values()
        if peer.linked
        and not peer.linked.link.has("tls")
        and peer.lane_failures.get("tls", "").endswith(STALLS)
    )
    if not names:
        return None
    return Problem(
        "direct_lane_stalls",
        f"The direct lane to {', '.join(names)} is not used: {STALLS}. A slower lane is.",
        STALL_REMEDY,
    )


def _about(peer: RemoteMember, directory: Directory) -> Problem | None:
    name = printable(peer.credential.name)
    if not peer.missed_ticks or peer.is_refused:  # a revoked member is not missed
        return None
    if peer.version is not None:
        us = printable(directory.lanes.identity.credential.name)
        cause, remedy = version_mismatch(WIRE_VERSION, peer.version, us, name)
        return Problem("version_mismatch", f"{cause} They wait for each other.", remedy)
    if not peer.wanted:
        return None
    if peer.dropped_for is not None and peer.session is None:
        return Problem(
            "peer_dropped",
            f"The link to {name} was dropped: {peer.dropped_for}.",
            f"It is tried again by itself. If this repeats, ask {name} to check its installation.",
        )
    if peer.refuses_us is not None:
        return Problem(
            "peer_refuses",
            f"{name} refuses a link with this node: {peer.refuses_us.rstrip('.')}.",
            f"Ask {name} or the swarm's owner.",
        )
    if peer.shares_no_lane:
        return Problem(
            "peer_unreachable",
            f"This node and {name} have no lane in common.",
            "Turn on the same one of `network.webrtc`, `direct` and `relay` at both sites.",
        )
    if peer.missed_ticks < UNREACHABLE_TICKS:
        return None
    others = directory.peers.values()
    if not peer.has_answered and any(other.version and other.missed_ticks for other in others):
        return None  # a member of version 1 that wants only its hub does not answer us at all
    causes = "; ".join(f"{lane}: {cause}" for lane, cause in peer.lane_failures.items())
    remedy = "Run `peerd doctor` at both sites."
    if not directory.lanes.services.relay:
        remedy += " If neither can open its firewall, start peerd-signaling with --relay."
    return Problem(
        "peer_unreachable",
        f"{name} is online, but no link to it opens ({causes or 'no answer'}).",
        remedy,
    )
