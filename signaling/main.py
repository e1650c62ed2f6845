"""The `peerd-signaling` command."""

import asyncio
import contextlib
import dataclasses
import math
import re
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import structlog
import uvloop

from peerd import __version__
from peerd.errors import ConfigError, PeerdError
from peerd.runtime.gate import listen
from peerd.runtime.service import Notifier, configure_logging
from peerd.runtime.sockets import describe, is_loopback, join_address, split_address
from signaling.server import Server, serve_metrics
from signaling.stun import serve_stun
from signaling.switchboard import Settings

Address = tuple[str, int]
Command = Callable[..., None]
log = structlog.get_logger()

# What aiortc parses and can then use: no IPv6 literal, STUN over UDP only, and TLS over TCP only.
SERVER_FORM = r"[A-Za-z0-9_.-]+(:(?P<port>[0-9]{1,5}))?"
ICE_URL_FORMS = {
    "stun": ["stun:{}"],
    "turn": [r"turn:{}(\?transport=(udp|tcp))?", r"turns:{}(\?transport=tcp)?"],
}
MAX_SEGMENT_BYTES = 1200  # with all headers, this fits IPv6's smallest MTU


def _address(context: click.Context, option: click.Parameter, text: str | None) -> Address | None:
    try:
        return None if text is None else split_address(text)
    except ValueError:
        raise click.BadParameter("write it as HOST:PORT, such as 0.0.0.0:8750.") from None


def _swarms(
    context: click.Context, option: click.Parameter, keys: tuple[str, ...]
) -> frozenset[bytes] | None:
    with contextlib.suppress(ValueError):
        swarms = frozenset(map(bytes.fromhex, keys))
        if all(len(swarm) == 32 for swarm in swarms):
            return swarms or None
    raise click.BadParameter("give the 64 hex digits that a refused node shows in `peerd status`.")


def _amount(context: click.Context, option: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and not 0 < amount < math.inf:
        raise click.BadParameter("give a number above zero.")
    return amount


def _limit(flag: str, default: int, meaning: str) -> Callable[[Command], Command]:
    return click.option(flag, type=click.IntRange(1), default=default, metavar="N", help=meaning)


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="peerd-signaling")
@click.option(
    "--listen",
    "address",
    default="127.0.0.1:8750",
    callback=_address,
    metavar="HOST:PORT",
    help="Where to serve WebSockets and /healthz (TCP), and STUN (UDP).",
)
@click.option("--tls-cert", metavar="FILE", help="Serve wss:// with this PEM certificate chain.")
@click.option("--tls-key", metavar="FILE", help="Its private key, if not in the same file.")
@click.option(
    "--swarm",
    "swarms",
    multiple=True,
    callback=_swarms,
    metavar="KEY",
    help="Serve only this swarm. May be repeated.",
)
@click.option("--stun/--no-stun", default=True, help="Answer STUN on the same port number.")
@click.option("--stun-url", metavar="stun:HOST:PORT", help="The STUN address to give members.")
@click.option("--turn-url", metavar="turn:HOST:PORT", help="A coturn server to give members.")
@click.option("--turn-secret-file", metavar="FILE", help="Holds coturn's static-auth-secret.")
@click.option("--relay", is_flag=True, help="Carry encrypted links that have no other way.")
@click.option("--relay-mb-per-second", type=float, callback=_amount, help="Rate for each swarm.")
@click.option("--relay-gb-per-day", type=float, callback=_amount, help="Quota for each swarm.")
@_limit("--max-connections", Settings.max_connections, "Members in all.")
@_limit("--max-per-address", Settings.max_per_address, "Members from one IP address.")
@_limit("--max-per-swarm", Settings.max_per_swarm, "Members in one swarm.")
@_limit("--max-buffered-mb", Settings.max_buffered_mb, "Memory for packets on their way.")
@click.option(
    "--metrics-listen",
    callback=_address,
    metavar="HOST:PORT",
    help="Serve Prometheus metrics there.",
)
def main(
    address: Address,
    tls_cert: str | None,
    tls_key: str | None,
    stun: bool,
    turn_secret_file: str | None,
    metrics_listen: Address | None,
    **chosen: Any,
) -> None:
    """Help the members of peerd swarms find each other. It stores nothing and can read nothing.

    \b
    Example:
      peerd-signaling --listen 0.0.0.0:443 --tls-cert chain.pem --tls-key key.pem --relay
    """
    try:
        settings = Settings(turn_secret=_read_secret(turn_secret_file), **chosen)
        _check(settings)
        tls = _load_certificate(tls_cert, tls_key)
        configure_logging()
        with contextlib.suppress(OSError, ValueError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        uvloop.run(_run(settings, address, tls, stun, metrics_listen))
    except PeerdError as error:
        click.echo(f"peerd-signaling: {error}", err=True)
        sys.exit(error.exit_code)


def _check(settings: Settings) -> None:
    if (settings.turn_url is None) != (settings.turn_secret is None):
        raise ConfigError("--turn-url and --turn-secret-file work only together; give both.")
    if (settings.relay_mb_per_second or settings.relay_gb_per_day) and not settings.relay:
        raise ConfigError("A relay quota has no effect without --relay; add that flag.")
    for scheme, url in [("stun", settings.stun_url), ("turn", settings.turn_url)]:
        if url is not None and not _is_ice_url(url, scheme):
            raise ConfigError(
                f"--{scheme}-url is not one that members can use; write it as {scheme}:HOST:PORT, "
                "with a name or an IPv4 address."
            )


def _is_ice_url(url: str, scheme: str) -> bool:
    return any(
        (parts := re.fullmatch(form.format(SERVER_FORM), url))
        and 0 < int(parts["port"] or 1) <= 65535
        for form in ICE_URL_FORMS[scheme]
    )


def _read_secret(path: str | None) -> str | None:
    if path is None:
        return None
    try:
        if secret := Path(path).read_text().strip():
            return secret
        cause = "it is empty"
    except (OSError, UnicodeError) as error:
        cause = describe(error)
    raise ConfigError(f"{path} cannot be used ({cause}); put coturn's static-auth-secret in it.")


def _load_certificate(chain: str | None, key: str | None) -> ssl.SSLContext | None:
    if chain is None:
        if key is not None:
            raise ConfigError("--tls-key has no effect without --tls-cert; give both.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(chain, key, password="")
    except OSError as error:
        raise ConfigError(
            f"{chain} and {key or 'its key'} cannot be used ({describe(error)}); "
            "name a PEM certificate chain and its unencrypted key."
        ) from error
    return context


def _listen(address: Address, flag: str) -> socket.socket:
    try:
        return listen(*address)
    except OSError as error:
        raise PeerdError(
            f"Cannot listen on {join_address(*address)} ({describe(error)}); choose another {flag}."
        ) from error


async def _run(
    settings: Settings,
    address: Address,
    tls: ssl.SSLContext | None,
    stun: bool,
    metrics_address: Address | None,
) -> None:
    notifier, stop = Notifier(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with contextlib.AsyncExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(address, "--listen"))
        host, port = listener.getsockname()[:2]
        if not is_loopback(host):
            # Or a path that drops large packets in silence would stall a member's signals.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, MAX_SEGMENT_BYTES)
        if stun:
            try:
                cleanup.callback((await serve_stun(host, port)).close)
                settings = dataclasses.replace(settings, stun_port=port)
            except OSError as error:
                log.warning("not answering STUN", udp_port=port, reason=describe(error))
        if (settings.relay or settings.turn_url) and not (settings.swarms or is_loopback(host)):
            log.warning("anyone who reaches this server may relay through it; --swarm limits that")
        server = Server(settings, tls)
        if metrics_address is not None:
            runner = await serve_metrics(server, _listen(metrics_address, "--metrics-listen"))
            cleanup.push_async_callback(runner.cleanup)
        async with asyncio.TaskGroup() as group:
            work = [
                group.create_task(job) for job in (server.serve(listener), notifier.feed_watchdog())
            ]
            url = f"{'wss' if tls else 'ws'}://{join_address(host, port)}"
            log.info("listening", url=url, relay=settings.relay)
            notifier.status(f"Listening on {url}")
            notifier.ready()
            await stop.wait()
            notifier.stopping()
            for task in work:
                task.cancel()
