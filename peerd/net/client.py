"""Keeps this node logged in at the signaling server, through a proxy if the site has one."""

import asyncio
import contextlib
import ssl
import time
import urllib.request
from typing import Protocol
from urllib.parse import urlsplit

import aiohttp
import structlog

from peerd.api import warning_kinds as kinds
from peerd.api.reports import Problem
from peerd.errors import ConfigError, printable
from peerd.membership.seats import Credential, Identity, MemberId
from peerd.net import wire
from peerd.runtime.gate import keep_backlog_short
from peerd.runtime.pacing import Backoff, FairQueue
from peerd.runtime.sockets import describe

LOGIN_SECONDS = 15.0
CLOSE_SECONDS = 0.5
RETRY_FIRST_SECONDS, RETRY_CAP_SECONDS = 0.25, 5.0
STEADY_SECONDS = 10.0  # a connection that lasted this long resets the back-off
MAX_QUEUED_BYTES = 64 << 20

log = structlog.get_logger()


class SignalingError(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


class ClientListener(Protocol):
    def services_changed(self, services: wire.Services | None) -> None:
        """None once the connection is lost."""

    def presence(self, member: MemberId, credentials: list[Credential]) -> None: ...

    def signal(self, sealed: bytes) -> None: ...

    def relayed(self, packet: bytes) -> None: ...


class SignalingClient:
    def __init__(
        self,
        identity: Identity,
        url: str,
        ca_file: str | None,
        listener: ClientListener,
        *,
        probe: bool = False,
    ) -> None:
        self._identity = identity
        self._url = url
        self._probe = probe
        self._ca_file = ca_file
        self._listener = listener
        self._tls = _trust(ca_file) if url.startswith("wss:") else True
        self._queue: FairQueue[bytes] = FairQueue()
        self._queued_bytes = 0
        self.services: wire.Services | None = None
        self.problem: Problem | None = None

    def send(self, member: MemberId, packet: bytes) -> None:
        """Queue a packet that concerns `member`. Without a connection it is lost."""
        if self.services is not None and self._queued_bytes < MAX_QUEUED_BYTES:
            self._queued_bytes += len(packet)
            self._queue.put(member, packet)

    async def run(self) -> None:
        backoff = Backoff(RETRY_FIRST_SECONDS, RETRY_CAP_SECONDS)
        while True:
            began = time.monotonic()
            try:
                await self.connect_once()
            except SignalingError as error:
                if error.problem != self.problem:
                    log.warning("no signaling", code=error.problem.code, reason=str(error))
                self.problem = error.problem
            if time.monotonic() - began > STEADY_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.delay())

    async def connect_once(self) -> None:
        """Log in and serve the listener. Ends with a `SignalingError` that says why."""
        hooks = aiohttp.TraceConfig()
        hooks.on_request_redirect.append(_refuse_redirect)
        http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), trace_configs=[hooks])
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                socket = await self._connect(http)
                await self._log_in(socket)
            await self._serve(socket)
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error
        except wire.MALFORMED as error:
            cause = f"The server at {self._url} does not speak peerd's signaling protocol."
            remedy = "Check `signaling` in config.toml."
            raise SignalingError(kinds.SIGNALING_UNREACHABLE(remedy, cause=cause)) from error
        finally:
            self._queue.clear()
            self._queued_bytes = 0
            if self.services is not None:
                self.services = None
                self._listener.services_changed(None)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):  # a frozen server takes no last bytes
                    await http.close()

    async def _connect(self, http: aiohttp.ClientSession) -> aiohttp.ClientWebSocketResponse:
        try:
            return await http.ws_connect(
                self._url,
                ssl=self._tls,
                proxy=proxy_for(self._url),
                heartbeat=wire.PING_SECONDS,
                max_msg_size=wire.MAX_PACKET_BYTES,
            )
        except aiohttp.ClientError:
            raise
        except ValueError as error:  # an address that cannot be parsed
            raise aiohttp.InvalidURL(self._url) from error

    async def _log_in(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        first = await _receive(socket)
        ours, theirs = wire.SIGNALING_VERSION, wire.decode_version(first).version
        if theirs != ours:
            us, them = self._identity.credential.name, f"the signaling server {self._url}"
            cause, remedy = wire.version_mismatch(ours, theirs, printable(us), them)
            raise SignalingError(kinds.VERSION_MISMATCH(cause=cause, advice=remedy))
        signature = self._identity.key.sign(wire.LOGIN_PURPOSE, wire.decode_challenge(first).nonce)
        login = wire.Login(ours, self._identity.credential, signature, self._probe)
        await socket.send_bytes(wire.encode(login))
        self._handle(await _receive(socket))

    async def _serve(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        keep_backlog_short(socket.get_extra_info("socket"))
        writer = asyncio.create_task(self._write(socket))
        try:
            while True:
                self._handle(await _receive(socket))
        finally:
            writer.cancel()

    async def _write(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError):  # the reader sees the same failure
            while True:
                packet = await self._queue.get()
                self._queued_bytes -= len(packet)
                await socket.send_bytes(packet)

    def _handle(self, data: bytes) -> None:
        if wire.is_relayed(data):
            self._listener.relayed(data)
            return
        match packet := wire.decode_to_member(data):
            case wire.Refused(reason, remedy):
                raise SignalingError(
                    kinds.SIGNALING_REFUSED(cause=printable(reason), advice=printable(remedy))
                )
            case wire.Services():
                if self.services is None:
                    log.info("signaling connected", url=self._url)
                self.services, self.problem = packet, None
                self._listener.services_changed(packet)
            case wire.Presence(member, credentials):
                self._listener.presence(member, credentials)
            case wire.Forward(_, sealed):
                self._listener.signal(sealed)

    def _unreachable(self, error: Exception) -> SignalingError:
        remedy = None
        match error:
            case aiohttp.ClientConnectorCertificateError():
                cause = getattr(error.certificate_error, "verify_message", "not valid")
                cause = f"its certificate is not trusted ({cause})"
                remedy = "If it comes from a private CA, set `network.ca_file` in config.toml."
                if self._ca_file is not None:
                    remedy = f"Check its name and dates, and that its CA is in {self._ca_file}."
            case aiohttp.ClientHttpProxyError():
                cause = f"the proxy answered HTTP {error.status}"
                remedy = "Check HTTPS_PROXY, and ask for the proxy to allow CONNECT to that server."
            case aiohttp.ClientProxyConnectionError() | aiohttp.InvalidURL():
                cause = "the proxy cannot be reached, or an address is not valid"
                remedy = "Check HTTPS_PROXY and NO_PROXY, and `signaling` in config.toml."
            case aiohttp.ClientResponseError():
                cause = f"it answered HTTP {error.status} and opened no WebSocket"
                remedy = "Check the URL's path, and that a reverse proxy passes on Upgrade headers."
            case aiohttp.ClientConnectorError():
                cause = describe(error.os_error)
            case _:
                cause = describe(error)
        message = f"The signaling server {self._url} cannot be reached: {printable(cause)}."
        return SignalingError(kinds.SIGNALING_UNREACHABLE(remedy, cause=message))


def proxy_for(url: str) -> str | None:
    """The HTTP proxy that HTTPS_PROXY and NO_PROXY choose. Only wss:// can be tunnelled."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get("https")
    if parts.scheme != "wss" or not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _refuse_redirect(
    http: aiohttp.ClientSession, context: object, redirect: aiohttp.TraceRequestRedirectParams
) -> None:
    """aiohttp would follow it to any host, and from wss:// to an unencrypted connection."""
    response = redirect.response
    response.close()
    raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)


def _trust(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file is not None:
        # From Python 3.13 on, this flag refuses the CA that a plain `openssl req -x509` makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ConfigError(
                f"config.toml: network.ca_file: {ca_file} cannot be used ({describe(error)}); "
                "name a PEM file of CA certificates."
            ) from error
    return context


async def _receive(socket: aiohttp.ClientWebSocketResponse) -> bytes:
    message = await socket.receive()
    if message.type != aiohttp.WSMsgType.BINARY:
        raise ConnectionError("the connection was closed")
    data: bytes = message.data
    return data
