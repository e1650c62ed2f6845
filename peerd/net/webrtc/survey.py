"""Gathers candidates as a lane would, only to see what the STUN and TURN servers answer."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

from aioice import Candidate, Connection, stun

from peerd.net.webrtc.ice import (
    SERVER_ERRORS,
    SERVER_TIMEOUT_SECONDS,
    Gatherer,
    IceSettings,
    address_seen_by,
)


@dataclass(frozen=True)
class Survey:
    addresses: dict[str, tuple[str, int]]  # one for each type of candidate that was found
    problems: dict[str, BaseException]
    is_behind_nat: bool
    is_symmetric: bool | None  # known only if a second server answers

    @property
    def turn_refusal(self) -> int | None:
        error = self.problems.get("relay")
        if not isinstance(error, stun.TransactionFailed):
            return None
        return int(error.response.attributes.get("ERROR-CODE", [0])[0])


async def survey(settings: IceSettings) -> Survey:
    sockets: list[Any] = []
    gatherer = Gatherer(settings, Connection(ice_controlling=False), sockets.append)
    try:
        found = {candidate.type: candidate for candidate in await gatherer.gather()}
        public = found.get("srflx")
        is_behind_nat = public is not None and public.host != public.related_address
        is_symmetric = None
        if public and is_behind_nat and settings.turn_url:
            is_symmetric = await _differs_at(settings.turn_url, public, sockets)
        addresses = {kind: (candidate.host, candidate.port) for kind, candidate in found.items()}
        return Survey(addresses, gatherer.problems, is_behind_nat, is_symmetric)
    finally:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SERVER_TIMEOUT_SECONDS):
                await asyncio.gather(*(socket.close() for socket in sockets))


async def _differs_at(url: str, public: Candidate, sockets: list[Any]) -> bool | None:
    """Whether another server sees the same socket at another address."""
    base = next(s for s in sockets if s.local_candidate.host == public.related_address)
    try:
        async with asyncio.timeout(SERVER_TIMEOUT_SECONDS):
            return await address_seen_by(url, base) != (public.host, public.port)
    except SERVER_ERRORS:
        return None
