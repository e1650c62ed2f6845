"""Every use of a private name of aiortc or aioice."""

from typing import Any

from aiortc import RTCDataChannel

from peerd.net.webrtc.ice import Gatherer, IceSettings
from peerd.net.webrtc.pipe import Pipe, PipeListener, StockPipe


def _agent(channel: RTCDataChannel) -> Any:
    return channel.transport.transport.transport._connection


def install_gatherer(channel: RTCDataChannel, settings: IceSettings) -> Gatherer:
    """Applies to every version: without it, a node would bind addresses it was told not to."""
    agent = _agent(channel)
    gatherer = Gatherer(settings, agent, adopt=agent._protocols.append)
    agent.get_component_candidates = lambda **_: gatherer.gather()
    return gatherer


def candidate_types(channel: RTCDataChannel) -> set[str]:
    """Of the two ends of the path in use."""
    pairs = _agent(channel)._nominated.values()
    return {end.type for pair in pairs for end in (pair.local_candidate, pair.remote_candidate)}


def open_pipe(channel: RTCDataChannel, listener: PipeListener) -> Pipe:
    return StockPipe(channel, listener)
