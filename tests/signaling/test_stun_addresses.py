"""The STUN server on a host with several addresses."""

import subprocess
import sys

import pytest

from tests.support import netns

ASK = """
import socket, sys
from aioice import stun
with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.settimeout(60)
    udp.sendto(bytes(stun.Message(stun.Method.BINDING, stun.Class.REQUEST)), (sys.argv[1], 8750))
    answer, (source, _) = udp.recvfrom(1000)
    print(source, stun.parse_message(answer).attributes["XOR-MAPPED-ADDRESS"][0])
"""


@pytest.mark.parametrize("listen", ["0.0.0.0:8750", "[::]:8750"])
def test_the_answer_comes_from_the_address_that_was_asked(internet, listen):
    server, site = internet.public_host(), internet.public_host()
    server.ip(f"address add {(second := f'{netns.PUBLIC}.99')}/24 dev wan")
    command = [sys.executable, "-m", "signaling", "--listen", listen]
    process = server.spawn(*command, stderr=subprocess.PIPE, text=True)
    assert any("listening" in line for line in process.stderr)
    for address in (server.address, second):
        assert site.run(sys.executable, "-c", ASK, address).split() == [address, site.address]
