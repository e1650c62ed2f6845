"""The HTTP side of the server: /healthz, WebSockets that must prove a seat, and metrics."""

import asyncio
import secrets
import socket
import ssl
import time
from collections import Counter
from collections.abc import Iterator

import structlog
from aiohttp import ClientError, WSMsgType, web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from peerd.membership.keys import verify
from peerd.net import wire
from peerd.runtime.gate import Gate, GateLimits, keep_backlog_short
from peerd.runtime.pacing import Bucket
from peerd.runtime.tasks import Tasks
from signaling.switchboard import Member, Settings, Switchboard

STRANGERS = GateLimits(strangers=4096, per_address_per_second=500)
MAX_STRANGER_BYTES = 1 << 15  # the HTTP request and the login
SIGNALS_PER_SECOND, SIGNAL_BURST = 50, 1000
RELAY_PACKETS_PER_SECOND = 20_000
SERVICES_SECONDS = 600.0  # far below the lifetime of TURN credentials
DAY_SECONDS = 86_400

METRICS_PREFIX = "peerd_signaling_"

log = structlog.get_logger()


class _Connection(web.RequestHandler):
    """An HTTP connection that counts as a stranger until `settled`."""

    def __init__(self, server: web.Server, address: str) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self.address = address
        self.settled = asyncio.Event()
        self._allowance_bytes = MAX_STRANGER_BYTES

    def data_received(self, data: bytes) -> None:
        if not self.settled.is_set():
            self._allowance_bytes -= len(data)
        if self._allowance_bytes >= 0:
            super().data_received(data)
        elif self.transport is not None:
            self.transport.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.settled.set()

    def log_exception(self, *args: object, **kwargs: object) -> None:
        """Strangers' broken requests must not fill the log with tracebacks."""
        log.debug("bad request", address=self.address)


class Server:
    """Admits connections. None reaches the switchboard before it has proved a seat."""

    def __init__(self, settings: Settings, tls: ssl.SSLContext | None = None) -> None:
        self.switchboard = Switchboard(settings)
        self.logins: Counter[str] = Counter()
        self._tls = tls
        self._http = web.Server(self._respond)
        self._tasks = Tasks()
        self.gate = Gate(STRANGERS, self._examine, self._tasks)

    async def serve(self, listener: socket.socket) -> None:
        """Run until cancelled, then close the listener and every connection."""
        self._tasks.start(self.gate.serve(listener))
        self._tasks.start(self._refresh_services())
        try:
            await self._tasks.watch()
        finally:
            self.switchboard.stopping = True
            await self._tasks.stop()
            listener.close()
            for member in self.switchboard.members():
                member.cut_off()
            await self._http.shutdown(1.0)

    async def _examine(self, accepted: socket.socket, address: str) -> None:
        keep_backlog_short(accepted)
        connection = _Connection(self._http, address)
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_accepted_socket(
            lambda: connection, accepted, ssl=self._tls
        )
        try:
            await connection.settled.wait()
        except asyncio.CancelledError:
            transport.abort()
            raise

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        # A reverse proxy may leave its prefix on the path, so only the path's end matters.
        websocket = web.WebSocketResponse(
            timeout=1.0,
            heartbeat=wire.PING_SECONDS,
            max_msg_size=wire.MAX_PACKET_BYTES,
            compress=False,
        )
        if request.method == "GET" and websocket.can_prepare(request):
            try:
                await websocket.prepare(request)
                await self._attend(websocket, request)
            except (OSError, ClientError, *wire.MALFORMED):
                log.debug("connection ended", address=request.remote)
            except Exception:
                log.exception("connection failed", address=request.remote)
            return websocket
        if request.path.endswith("/healthz"):
            response = web.Response(text="ok\n")
        else:
            response = web.Response(status=404, text="This is a peerd signaling server.\n")
        response.force_close()
        return response

    async def _attend(self, websocket: web.WebSocketResponse, request: web.BaseRequest) -> None:
        connection, transport = request.protocol, request.transport
        assert isinstance(connection, _Connection)
        login = await self._log_in(websocket, connection.address)
        if isinstance(login, wire.Refused):
            self.logins["refused"] += 1
            log.debug("login refused", address=connection.address, reason=login.reason)
            await websocket.send_bytes(wire.encode(login))
            return
        if transport is None:
            return
        self.logins["admitted"] += 1
        connection.settled.set()
        switchboard = self.switchboard
        member = Member(
            login.credential, login.probe, connection.address, transport, switchboard.budget
        )
        swarm = switchboard.join(member)
        writer = self._tasks.start(member.write(websocket, swarm.relay_rate))
        try:
            await self._pass_packets(websocket, member)
        finally:
            writer.cancel()
            switchboard.leave(member)

    async def _log_in(
        self, websocket: web.WebSocketResponse, address: str
    ) -> wire.Login | wire.Refused:
        nonce, ours = secrets.token_bytes(32), wire.SIGNALING_VERSION
        await websocket.send_bytes(wire.encode(wire.Challenge(ours, nonce)))
        packet = await _receive(websocket)
        if (theirs := wire.decode_version(packet).version) != ours:
            return wire.Refused(*wire.version_mismatch(ours, theirs, "the server", "this node"))
        login = wire.decode_login(packet)
        credential = login.credential
        is_holder = verify(credential.key, login.signature, wire.LOGIN_PURPOSE, nonce)
        if not (is_holder and credential.is_genuine()):
            return wire.Refused("its seat is not genuine.", "Ask the owner for a new invitation.")
        return self.switchboard.refusal(credential, address) or login

    async def _pass_packets(self, websocket: web.WebSocketResponse, member: Member) -> None:
        signals = Bucket(SIGNALS_PER_SECOND, SIGNAL_BURST)
        relayed = Bucket(RELAY_PACKETS_PER_SECOND, RELAY_PACKETS_PER_SECOND)
        while True:
            packet = await _receive(websocket)
            if wire.is_relayed(packet):
                self.switchboard.relay(member, packet)
                await member.wait_for_room()
                delay = relayed.borrow(1)
            else:
                self.switchboard.forward(member, packet)
                delay = signals.borrow(1)
            if delay:
                await asyncio.sleep(delay)

    async def _refresh_services(self) -> None:
        day_began = time.monotonic()
        while True:
            await asyncio.sleep(SERVICES_SECONDS)
            if time.monotonic() - day_began >= DAY_SECONDS:
                day_began += DAY_SECONDS
                self.switchboard.start_new_day()
            for member in self.switchboard.members():
                self.switchboard.tell_services(member)


async def _receive(websocket: web.WebSocketResponse) -> bytes:
    message = await websocket.receive()
    if message.type != WSMsgType.BINARY:
        raise ConnectionError
    data: bytes = message.data
    return data


class _ServerCollector(Collector):
    def __init__(self, server: Server) -> None:
        self._server = server

    def collect(self) -> Iterator[Metric]:
        switchboard, gate = self._server.switchboard, self._server.gate
        for name, meaning, level in [
            ("members", "Connections that have proved a seat.", switchboard.connections),
            ("swarms", "Swarms with a connected member.", len(switchboard.swarms)),
            ("strangers", "Connections that have yet to prove a seat.", gate.strangers),
            ("buffered_bytes", "Bytes that wait to be sent.", switchboard.budget.used_bytes),
        ]:
            yield GaugeMetricFamily(METRICS_PREFIX + name, meaning, value=level)
        for name, meaning, total in [
            ("relayed_bytes", "Bytes relayed between members.", switchboard.relayed_bytes),
            ("turned_away", "Connections closed by a limit before a login.", gate.turned_away),
        ]:
            yield CounterMetricFamily(METRICS_PREFIX + name, meaning, value=total)
        for name, meaning, counts, results in [
            ("logins", "Logins, by result.", self._server.logins, ("admitted", "refused")),
            ("signals", "Signals, by result.", switchboard.signals, ("forwarded", "dropped")),
        ]:
            family = CounterMetricFamily(METRICS_PREFIX + name, meaning, labels=["result"])
            for result in results:
                family.add_metric([result], counts[result])
            yield family


async def serve_metrics(server: Server, listener: socket.socket) -> web.AppRunner:
    """For Prometheus, on a port of their own. They name no swarm and no member."""
    registry = CollectorRegistry()
    registry.register(_ServerCollector(server))
    ProcessCollector(registry=registry)

    async def scrape(request: web.Request) -> web.Response:
        body = generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner
