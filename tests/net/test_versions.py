"""Members of two wire versions: they tell each other so, and never link.

version_1.json holds what release 051a1cd wrote for the keys of `fixed_identity`.
"""

import asyncio
import json
import os
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from peerd.config.settings import NetworkConfig
from peerd.errors import PeerError
from peerd.membership.keys import SigningKey
from peerd.membership.seats import claim_seat, issue_seat
from peerd.net import signals, wire
from peerd.net.client import SignalingClient
from peerd.net.lanes import Lanes
from tests.support.meshes import cancel, linked, only, talks, ticks
from tests.support.waiting import until

RECORDED = json.loads(Path(__file__).with_name("version_1.json").read_text())
RELEASED = {name: bytes.fromhex(digits) for name, digits in RECORDED.items()}
CONTACT = signals.Contact(["tls"], b"c" * 32, ["192.0.2.1:1"])
NO_ADDRESS = signals.Contact(["tls", "webrtc", "relay"], bytes(32), [])


def fixed_identity():
    owner, seat_key, key = (SigningKey(bytes([number]) * 32) for number in (1, 2, 3))
    return claim_seat(issue_seat(owner, "a", seat_key, 2**36), seat_key, key, 1)


def test_what_is_signed_has_the_bytes_of_version_1():
    me = fixed_identity()
    greeting = signals.Greeting(b"n" * 32, None, None, CONTACT)
    assert signals.seal(me, "0" * 32, greeting, version=1) == RELEASED["signal"]
    assert signals.unseal(RELEASED["signal"], me.swarm).sender == me.credential
    signature = me.key.sign(wire.LOGIN_PURPOSE, b"n" * 32)
    login = wire.Login(wire.SIGNALING_VERSION, me.credential, signature)
    assert wire.encode(login) == RELEASED["login"]
    lanes = Lanes(me, None, only("tls"), lambda member, packet: None)
    assert lanes.proof(b"l" * 32, CONTACT) == RELEASED["lane_proof"]


@pytest.mark.parametrize(("signed", "shown"), [(1, 2), (2, 1)])
def test_a_carrier_cannot_change_the_version(signed, shown):
    me = fixed_identity()
    sealed = signals.seal(me, "0" * 32, signals.Refusal(bytes(32), ""), version=signed)
    changed = replace(msgspec.msgpack.decode(sealed, type=signals.Signal), version=shown)
    with pytest.raises(PeerError, match="wrongly signed"):
        signals.unseal(wire.encode(changed), me.swarm)


class OldMember:
    """Signs as version 1, and goes along with any handshake that it is offered."""

    def __init__(self, network, identity):
        self.identity, self.heard = identity, []
        self.client = SignalingClient(identity, network.url, None, self)

    async def __aenter__(self):
        self.task = asyncio.create_task(self.client.run())
        await until(lambda: self.client.services)
        return self

    async def __aexit__(self, *_):
        await cancel(self.task)

    def say(self, node, body):
        sealed = signals.seal(self.identity, node.id, body, version=1)
        self.client.send(node.id, wire.encode(wire.Forward(node.id, sealed)))

    def greet(self, node, echo=None):
        self.say(node, signals.Greeting(os.urandom(32), echo, None, NO_ADDRESS))

    def signal(self, sealed):
        self.heard.append(signals.unseal(sealed, self.identity.swarm))

    def services_changed(self, services): ...

    def presence(self, member, credentials): ...

    def relayed(self, packet):
        self.heard.append(packet)


@pytest.mark.parametrize("is_wanted", [True, False])
@pytest.mark.parametrize(("old_name", "new_name"), ["ab", "ba"])
async def test_an_old_member_is_told_the_version_and_gets_no_further(
    network, fast_ticks, old_name, new_name, is_wanted
):
    network.start_server(relay=True)
    new = network.node(new_name, NetworkConfig())
    new.unwanted = set() if is_wanted else {old_name}
    await until(lambda: new.mesh.signaling_connected)
    async with OldMember(network, network.owner.identity(old_name)) as old:
        old.greet(new)
        nonce = (await until(lambda: old.heard))[0].read().nonce
        old.greet(new, echo=nonce)
        old.say(new, signals.Start(os.urandom(32), nonce, NO_ADDRESS))
        problem = await until(lambda: new.problem("version_mismatch"))
        await ticks(5)
    assert problem.remedy == f"Upgrade peerd on {old_name}."
    answers = {(heard.version, type(heard.read())) for heard in old.heard}
    assert answers == {(signals.WIRE_VERSION, signals.Greeting)}
    assert new.events == []


async def test_the_warning_ends_when_a_member_that_is_not_wanted_upgrades(network, fast_ticks):
    network.start_server()
    a, identity = network.node("a"), network.owner.identity("b")
    a.unwanted = {"b"}
    await until(lambda: a.mesh.signaling_connected)
    async with OldMember(network, identity) as old:
        old.greet(a)
        await until(lambda: a.problem("version_mismatch"))
    b = network.node(identity)
    b.unwanted = {"a"}
    await until(lambda: b.mesh.signaling_connected)
    await ticks(5)
    assert a.problems() == []


async def test_a_refused_member_is_not_asked_to_upgrade(network, fast_ticks):
    network.start_server()
    a = network.node("a")
    await until(lambda: a.mesh.signaling_connected)
    async with OldMember(network, network.owner.identity("b")) as old:
        old.greet(a)
        await until(lambda: a.problem("version_mismatch"))
        a.refused["b"] = "its seat is revoked"
        assert a.problems() == []


async def test_a_signal_recorded_before_an_upgrade_does_nothing_after_it(network, fast_ticks):
    network.start_server()
    a, b = await network.pair()
    async with OldMember(network, network.owner.identity("c")) as carrier:
        carrier.identity = b.identity
        carrier.greet(a)
        await ticks(5)
    await linked(a, b)
    await talks(a, b)
    assert a.history(b) == ["up"] and not a.problem("version_mismatch")
