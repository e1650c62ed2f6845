"""Checks a peer's session description before aiortc acts on it."""

from aiortc.sdp import SessionDescription

from peerd.errors import PeerError
from peerd.net.addresses import may_dial
from peerd.net.webrtc.pieces import MAX_PIECE_BYTES

MAX_SDP_BYTES = 16 << 10
MAX_CANDIDATES = 32
CANDIDATE = "a=candidate:"


def checked(sdp: str, bound: list[str]) -> str:
    """The description without the candidates that must not be tried, or `PeerError`."""
    if len(sdp) > MAX_SDP_BYTES:
        raise PeerError(f"its session description is over {MAX_SDP_BYTES} bytes")
    lines = sdp.splitlines()
    lines = [line for line in lines if not line.startswith(CANDIDATE) or _is_usable(line, bound)]
    if sum(line.startswith(CANDIDATE) for line in lines) > MAX_CANDIDATES:
        raise PeerError(f"its session description has over {MAX_CANDIDATES} candidates")
    cleaned = "\r\n".join(lines) + "\r\n"
    try:
        session = SessionDescription.parse(cleaned)
        (media,) = session.media
    except Exception:  # the parser raises whatever it trips over
        raise PeerError("its session description is malformed") from None
    if media.kind != "application" or not media.sctp_port or not 0 < media.sctp_port < 1 << 16:
        raise PeerError("its session description is not that of a data channel")
    if any(group.items != [media.rtp.muxId] for group in session.group):
        raise PeerError("its session description bundles a stream that it does not have")
    if not media.dtls or not media.dtls.fingerprints:
        raise PeerError("its session description has no certificate fingerprint")
    if media.sctpCapabilities and 0 != media.sctpCapabilities.maxMessageSize < MAX_PIECE_BYTES:
        raise PeerError(f"it does not take messages of {MAX_PIECE_BYTES} bytes")
    return cleaned


def _is_usable(line: str, bound: list[str]) -> bool:
    """Only one host's IP address will do: a name would make aioice query the local network."""
    try:
        _, component, transport, _, host, port, *_ = line.split()
        if not may_dial(host, bound):
            return False
        return component == "1" and transport.lower() == "udp" and 0 < int(port) < 1 << 16
    except ValueError:
        return False
