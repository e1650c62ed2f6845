"""Serves HTTP on a socket with a bounded number of connections.

Every connection costs a descriptor, which the trainer and the store need more. asyncio's own
servers accept without limit, so this one accepts by itself.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

ACCEPT_RETRY_SECONDS = 0.1  # while the process has no descriptor to spare


@asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, limit: int, streams: Collection[str] = ()
) -> AsyncIterator[None]:
    """A connection beyond `limit` closes the oldest idle one, or else the oldest busy one.

    Those that read one of the routes in `streams` go last.
    """
    routes: dict[asyncio.BaseTransport | None, str] = {}  # of the requests being answered

    @web.middleware
    async def note_route(request: web.Request, handler: Handler) -> web.StreamResponse:
        routes[transport := request.transport] = request.path
        try:
            return await handler(request)
        finally:
            routes.pop(transport, None)

    async def accept(server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
                await loop.connect_accepted_socket(server, connection)
            except OSError:
                await asyncio.sleep(ACCEPT_RETRY_SECONDS)
            held = [handler.transport for handler in server.connections if handler.transport]
            if len(held) > limit:
                min(held[:-1], key=lambda t: (t in routes, routes.get(t) in streams)).abort()

    app.middlewares.append(note_route)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=False)
    await runner.setup()
    assert runner.server is not None
    listener.setblocking(False)
    accepting = asyncio.create_task(accept(runner.server))
    try:
        yield
    finally:
        accepting.cancel()
        await asyncio.wait([accepting])
        listener.close()
        await runner.cleanup()
