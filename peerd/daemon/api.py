"""The local API: HTTP and JSON on a Unix socket, and the opt-in port for Prometheus."""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from aiohttp import web

from peerd.daemon.metrics import CONTENT_TYPE, render_metrics
from peerd.daemon.node import Node
from peerd.daemon.status import status_of
from peerd.errors import ConfigError, PeerdError
from peerd.store.round_log import read_rounds

KEEP_ALIVE_SECONDS = 10.0  # a comment on a quiet event stream, which also finds dead listeners

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Api:
    def __init__(self, node: Node, reload: Callable[[], Awaitable[None]]) -> None:
        self._node, self._reload = node, reload

    def local(self) -> web.Application:
        app = web.Application(middlewares=[_guard])
        app.router.add_get("/v1/status", self._status)
        app.router.add_get("/v1/rounds", self._rounds)
        app.router.add_get("/v1/events", self._events)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_post("/v1/{action:pause|resume|reload}", self._act)
        return app

    def metrics_only(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        return app

    async def _status(self, request: web.Request) -> web.Response:
        return _json(status_of(self._node))

    async def _rounds(self, request: web.Request) -> web.Response:
        ctx = self._node.session.machine.ctx
        newest = ctx.head.round if ctx.head else 0
        rounds = await asyncio.to_thread(read_rounds, self._node.home, ctx.charter.version)
        return _json([report for report in rounds if report.round <= newest])

    async def _events(self, request: web.Request) -> web.StreamResponse:
        headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
        response = web.StreamResponse(headers=headers)
        with self._node.events.listen() as queue, suppress(ConnectionError):
            await response.prepare(request)
            while True:
                try:
                    event = await asyncio.wait_for(queue.get(), KEEP_ALIVE_SECONDS)
                except TimeoutError:
                    await response.write(b":\n\n")
                else:
                    data = msgspec.json.encode(event)
                    await response.write(b"event: %s\ndata: %s\n\n" % (event.kind.encode(), data))
        return response

    async def _metrics(self, request: web.Request) -> web.Response:
        body = render_metrics(status_of(self._node), self._node.session.journal.latest)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def _act(self, request: web.Request) -> web.Response:
        if (action := request.match_info["action"]) == "reload":
            await self._reload()
        else:
            await self._node.settled.wait()
            self._node.set_paused(action == "pause")
        return _json(status_of(self._node))


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The socket's group may read. Only the daemon's own user and root may change anything."""
    if request.method == "POST" and not _may_change(request):
        return _error(403, "Only the daemon's own user and root may change it; try with sudo.")
    try:
        return await handler(request)
    except web.HTTPException as error:
        return _error(error.status, f"{error.reason}; see docs/commands.md for the routes.")
    except (PeerdError, OSError) as error:
        return _error(400 if isinstance(error, ConfigError) else 500, str(error))


def _may_change(request: web.Request) -> bool:
    if not hasattr(socket, "SO_PEERCRED"):
        return True  # there the socket's mode admits only its owner
    if request.transport is None:
        return False
    peer = request.transport.get_extra_info("socket")
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return struct.unpack("iII", credentials)[1] in (0, os.geteuid())


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(content) + b"\n", status=status, content_type="application/json"
    )


def _error(status: int, sentence: str) -> web.Response:
    return _json({"error": sentence}, status)
