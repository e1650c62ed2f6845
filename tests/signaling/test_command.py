"""`peerd-signaling` as a process, and the mistakes that an operator can make with it."""

import asyncio
import os
import signal
import socket
import sys

import aiohttp
import pytest
from aioice import stun
from click.testing import CliRunner

from signaling.main import main
from tests.support.certificates import private_ca
from tests.support.meshes import Tap, linked, make_blocks, only, send_blocks
from tests.support.waiting import until


async def test_a_service_relays_over_wss_for_a_site_behind_a_proxy(network, tmp_path, monkeypatch):
    loop = asyncio.get_running_loop()
    await network.stop_server()
    ca, chain, key = private_ca(tmp_path)
    (home := tmp_path / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        metrics = f"127.0.0.1:{spare.getsockname()[1]}"
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind("\0" + (name := os.urandom(8).hex()))
    manager.setblocking(False)
    server = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", "signaling", "--listen", f"127.0.0.1:{network.port}", "--relay"],
        *["--tls-cert", chain, "--tls-key", key, "--metrics-listen", metrics],
        *["--swarm", network.owner.key.public.hex()],
        env=os.environ
        | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "2000000", "HOME": str(home)},
        cwd=home,
        stderr=asyncio.subprocess.PIPE,
    )

    async def notified(word):
        while await loop.sock_recv(manager, 1000) != word:
            pass

    try:
        await notified(b"READY=1")
        await notified(b"WATCHDOG=1")
        with socket.socket(type=socket.SOCK_DGRAM) as asker:
            asker.setblocking(False)
            asker.connect(("127.0.0.1", network.port))
            asker.send(bytes(stun.Message(stun.Method.BINDING, stun.Class.REQUEST)))
            answer = stun.parse_message(await loop.sock_recv(asker, 1000))
            assert answer.attributes["XOR-MAPPED-ADDRESS"] == asker.getsockname()

        url = f"wss://127.0.0.1:{network.port}/a/prefix"
        for variable in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        async with Tap() as proxy:
            monkeypatch.setenv("HTTPS_PROXY", f"http://user:word@127.0.0.1:{proxy.port}")
            a = network.node("a", only("relay", ca_file=ca), url)
            await until(lambda: a.mesh.signaling_connected)
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
            b = network.node("b", only("relay", ca_file=ca), url)
            distrustful = network.node("c", only("relay"), url)
            await linked(a, b, lane="relay")
            send_blocks(a, b, blocks := make_blocks(20))
            await until(lambda: dict(b.blocks) == blocks)
            (request,) = proxy.requests
            assert request.startswith(f"CONNECT 127.0.0.1:{network.port} ")
            assert "Basic dXNlcjp3b3Jk" in request and len(proxy.seen) > 5e6
            problem = await until(lambda: distrustful.problem("signaling_unreachable"))
            assert "not trusted" in problem.message and "ca_file" in problem.remedy

            async with (
                aiohttp.ClientSession() as http,
                http.get(f"http://{metrics}/metrics") as got,
            ):
                assert "peerd_signaling_members 2.0" in await got.text()
            server.send_signal(signal.SIGTERM)
            await notified(b"STOPPING=1")
            _, log = await server.communicate()
        assert server.returncode == 0 and b"Traceback" not in log
        assert list(home.iterdir()) == []
    finally:
        manager.close()
        if server.returncode is None:
            server.kill()
            await server.wait()


@pytest.mark.parametrize(
    ("flags", "code", "hint"),
    [
        ("--listen 8750", 2, "HOST:PORT"),
        ("--listen 127.0.0.1:99999", 2, "HOST:PORT"),
        ("--swarm abc", 2, "64 hex digits"),
        ("--relay --relay-gb-per-day nan", 2, "above zero"),
        ("--relay-gb-per-day 1", 78, "without --relay"),
        ("--turn-url turn:127.0.0.1:3478", 78, "--turn-secret-file"),
        ("--turn-url turn:127.0.0.1:3478 --turn-secret-file missing", 78, "missing cannot be used"),
        ("--stun-url 127.0.0.1", 78, "stun:HOST:PORT"),
        ("--stun-url stun:127.0.0.1:99999", 78, "stun:HOST:PORT"),
        ("--stun-url stun:[::1]:3478", 78, "IPv4"),
        ("--stun-url stun:127.0.0.1?transport=udp", 78, "stun:HOST:PORT"),
        ("--stun-url stuns:127.0.0.1", 78, "stun:HOST:PORT"),
        ("--turn-url turn:[::1]:3478 --turn-secret-file {secret}", 78, "IPv4"),
        ("--turn-url turns:127.0.0.1?transport=udp --turn-secret-file {secret}", 78, "turn:HOST"),
        ("--tls-cert missing.pem", 78, "missing.pem"),
        ("--tls-key key.pem", 78, "--tls-cert"),
        ("--listen 127.0.0.1:{taken}", 1, "address already in use"),
    ],
)
def test_a_mistake_gets_a_sentence(flags, code, hint, monkeypatch, tmp_path):
    (secret := tmp_path / "secret").write_text("word")
    monkeypatch.setattr("signaling.main.configure_logging", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(
            main, flags.format(taken=taken.getsockname()[1], secret=secret).split()
        )
    assert (result.exit_code, hint in result.output) == (code, True), result.output
