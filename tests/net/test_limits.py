"""What strangers and members can cost a node, and which addresses it dials."""

import asyncio
import contextlib
import errno
import ssl
from unittest.mock import Mock

import pytest
from structlog.testing import capture_logs

from peerd.config.settings import NetworkConfig
from peerd.errors import ConfigError
from peerd.net import direct, link
from peerd.net.addresses import bind_addresses, interface_addresses, may_dial
from peerd.net.interface import MAX_FRAME_BYTES, MAX_MESSAGE_BYTES
from peerd.net.lanes import ice_settings
from peerd.net.wire import Services
from peerd.runtime.gate import GateLimits
from tests.support.certificates import private_ca
from tests.support.meshes import Tap, cancel, linked, only, pair_through, talks
from tests.support.waiting import until


async def is_cut_after(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        writer.write(data)
        await reader.read()
    return True


async def test_strangers_at_the_direct_port_are_cut_off_early(network, monkeypatch):
    monkeypatch.setattr(direct, "STRANGERS", GateLimits(3, 10**6, seconds=1000))
    network.start_server()
    a, b = await network.pair()
    assert await is_cut_after(a.direct_port, b"GET / HTTP/1.1\r\n\r\n")
    record = b"\x16\3\1\x20\0"
    endless_hello = record + b"\1\1\0\0" + bytes(0x2000 - 4) + (record + bytes(0x2000)) * 3
    assert await is_cut_after(a.direct_port, endless_hello)

    idle = [asyncio.create_task(is_cut_after(b.direct_port, b"")) for _ in range(8)]
    await until(lambda: sum(task.done() for task in idle) == 5)
    c = network.node("c")
    await linked(a, b, c)
    await talks(a, b)
    for task in idle:
        task.cancel()


async def test_one_address_cannot_connect_without_end(network, monkeypatch):
    monkeypatch.setattr(direct, "STRANGERS", GateLimits(2, 0.001, seconds=1000))
    network.start_server()
    a = network.node("a")
    await until(lambda: a.mesh.signaling_connected)
    for data in (b"not TLS", b"not TLS", b""):
        assert await is_cut_after(a.direct_port, data)


async def test_an_oversized_frame_is_refused_by_its_length(network):
    class Overstated(bytes):
        def __len__(self):
            return MAX_FRAME_BYTES + 1

    network.start_server()
    a, b = await network.pair()
    with capture_logs() as logged:
        b.session(a).link.outbox.channel.lane.send(Overstated(b"only the start"), urgent=True)
        await until(lambda: "a frame had a wrong size" in [entry.get("reason") for entry in logged])


async def test_messages_for_a_peer_that_takes_none_are_bounded(network, monkeypatch):
    monkeypatch.setattr(link, "DEAD_TICKS", 10**6)
    network.start_server()
    async with Tap() as tap:
        a, b = await pair_through(network, tap, only("tls"))
        tap.flowing.clear()
        lane, message = a.open_lane(b, "tls"), bytes(MAX_MESSAGE_BYTES)
        lane.send = Mock(wraps=lane.send)
        for _ in range(100):
            a.mesh.send(b.id, message)
        handed_over = sum(len(part) for call in lane.send.call_args_list for part in call.args)
        assert 0 < handed_over <= link.MAX_UNACKNOWLEDGED_MESSAGE_BYTES
        await until(lambda: a.reasons == ["too many messages went unacknowledged"])


async def test_a_missing_ca_file_gets_a_sentence(network):
    with pytest.raises(ConfigError, match=r"network\.ca_file: missing\.pem cannot be used"):
        network.node("a", only("relay", ca_file="missing.pem"), "wss://127.0.0.1:1")


def test_addresses_follow_the_signaling_url_and_the_config():
    assert bind_addresses(NetworkConfig(), "ws://localhost:1") == ["127.0.0.1"]
    assert bind_addresses(NetworkConfig(), "ws://[::1]:1") == ["::1"]
    assert bind_addresses(NetworkConfig(), "wss://example.org") == []
    assert bind_addresses(NetworkConfig(bind=["192.0.2.1"]), "ws://127.0.0.1:1") == ["192.0.2.1"]
    stun = Services(stun_port=443)
    assert (
        ice_settings(NetworkConfig(), "wss://example.org/x", stun).stun_url
        == "stun:example.org:443"
    )
    assert ice_settings(NetworkConfig(), "wss://[2001:db8::1]", stun).stun_url is None
    assert ice_settings(NetworkConfig(), "wss://example.org", Services()).stun_url is None


@pytest.mark.parametrize(
    ("address", "bound", "allowed"),
    [
        ("192.0.2.1", [], True),
        ("192.0.2.1", ["127.0.0.1"], False),
        ("127.0.0.1", ["127.0.0.1"], True),
        ("127.0.0.1", [], False),
        ("::ffff:127.0.0.1", [], False),
        ("169.254.1.1", [], False),
        ("fe80::1", [], False),
        ("0.0.0.0", [], False),
        ("224.0.0.1", [], False),
    ],
)
def test_a_peer_cannot_name_addresses_that_are_local_to_this_host(address, bound, allowed):
    assert may_dial(address, bound) == allowed


@pytest.mark.parametrize(
    "proxy", ["http://[broken", "127.0.0.1:no-port", "http://127.0.0.1:{port}"]
)
async def test_a_wrong_proxy_is_a_warning_that_names_the_variable(network, monkeypatch, proxy):
    network.start_server()  # it answers CONNECT with 404
    for variable in ("https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", proxy.format(port=network.port))
    a = network.node("a", only("relay"), f"wss://127.0.0.1:{network.port}")
    assert "HTTPS_PROXY" in (await until(lambda: a.problem("signaling_unreachable"))).remedy


def test_interfaces_that_cannot_be_listed_are_no_crash(monkeypatch):
    def fail():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("ifaddr.get_adapters", fail)
    assert interface_addresses() == []


async def test_a_redirect_to_another_address_is_not_followed(network):
    server = network.start_server()

    async def redirect(reader, writer):
        with contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 302 Found\r\nContent-Length: 0\r\n")
            writer.write(b"Location: http://127.0.0.1:%d/\r\n\r\n" % network.port)

    async with await asyncio.start_server(redirect, "127.0.0.1", 0) as front:
        a = network.node("a", url=f"ws://127.0.0.1:{front.sockets[0].getsockname()[1]}")
        await until(lambda: server.logins or "HTTP 302" in str(a.problems()))
        await cancel(a.task)
    assert not server.logins


async def test_an_oversized_message_is_left_out_and_reported(network):
    network.start_server()
    a, b = await network.pair()
    a.mesh.send(b.id, bytes(MAX_MESSAGE_BYTES + 1))
    a.mesh.send(b.id, largest := bytes(MAX_MESSAGE_BYTES))
    await until(lambda: b.messages)
    assert b.messages == [largest] and a.history(b) == ["up"]
    assert str(MAX_MESSAGE_BYTES + 1) in a.problem("message_too_large").message


async def test_a_plain_private_ca_is_trusted_and_no_other(network, tmp_path, monkeypatch):
    default_context = ssl.create_default_context

    def as_in_python_3_13():
        context = default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    (tmp_path / "other").mkdir()
    ca, chain, key = private_ca(tmp_path, plain=True)
    other_ca, *_ = private_ca(tmp_path / "other")
    serving = default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(chain, key)
    network.start_server(serving)
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    url = f"wss://127.0.0.1:{network.port}"
    a = network.node("a", only("tls", ca_file=ca), url)
    b = network.node("b", only("tls", ca_file=other_ca), url)
    await until(lambda: a.mesh.signaling_connected or a.problems())
    assert a.problems() == []
    assert other_ca in (await until(lambda: b.problem("signaling_unreachable"))).remedy
