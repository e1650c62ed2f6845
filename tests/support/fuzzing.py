"""The parsers that read what others send, each with a source of damaged inputs."""

import base64
import random
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from peerd.aggregation.codecs import choose_codec
from peerd.aggregation.codecs.base import Declaration
from peerd.config.policy import task_refusal
from peerd.config.settings import Policy
from peerd.errors import ConfigError, PeerError
from peerd.membership.invitation import Invitation, parse_invitation
from peerd.membership.keys import SigningKey
from peerd.membership.seats import claim_seat, issue_seat
from peerd.membership.signed_task import FileRef, sign_revocation, sign_task
from peerd.net import signals, wire
from peerd.net.channel import bulk_prefix, split_bulk
from peerd.net.webrtc import pieces
from peerd.net.webrtc.connection import checked_sdp
from peerd.privacy.budget import PrivacyBudget
from peerd.protocol import messages as m
from peerd.protocol.effects import Bulk, BulkHeader
from peerd.protocol.head import Certificate, Head, Outcome
from peerd.protocol.sum.messages import Confirm, KeyProof, Keys, Pledge, Seeds, WantBlocks, WantSum
from peerd.task.catalogue import template, template_names
from peerd.task.parse import decode_text, parse_task
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights
from signaling.stun import COOKIE, binding_response
from tests.support.mutations import damage_bytes, damage_packed, damage_toml
from tests.support.privacy_tasks import MLP, task_text

OWNER, SEAT_KEY, NODE_KEY = (SigningKey(bytes([number]) * 32) for number in range(3))
ME = claim_seat(issue_seat(OWNER, "site", SEAT_KEY, 100), SEAT_KEY, NODE_KEY, 1)
HASH, SIGNATURE = bytes(range(32)), bytes(64)
SIGNED_TASK = sign_task(OWNER, 1, task_text(), {"weights": FileRef(HASH, 10)})
DECLARATION = Declaration(5, (0, -3))
SDP = (
    "v=0\r\no=- 1 1 IN IP4 0.0.0.0\r\ns=-\r\nt=0 0\r\n"
    "m=application 9 UDP/DTLS/SCTP webrtc-datachannel\r\nc=IN IP4 127.0.0.1\r\na=mid:0\r\n"
    "a=sctp-port:5000\r\na=max-message-size:65536\r\na=ice-ufrag:abcd\r\na=ice-pwd:efgh\r\n"
    "a=candidate:1 1 udp 2130706431 127.0.0.1 4000 typ host\r\n"
    "a=fingerprint:sha-256 AB:CD\r\na=setup:actpass\r\n"
)


class Target(NamedTuple):
    make: Callable[[random.Random], Any]
    parse: Callable[[Any], object]
    refusals: Any  # the only exceptions that its callers handle


def round_messages():
    head, roster = Head(1, 2, HASH, HASH), (ME.id, "a" * 32, "b" * 32)
    status = m.Status(
        task=1,
        serial=2,
        task_digest=HASH,
        activity="ready",
        head=head,
        links=frozenset(roster[:1]),
        shunned={ME.id: "why"},
        metrics={"loss": 1.0},
    )
    proposal = m.Proposal(HASH, HASH, head, HASH, roster, None, dict.fromkeys(roster, 1))
    outcome = Outcome(HASH, head, FileRef(HASH, 10), roster)
    return [
        *(status, m.RelayedStatuses({ME.id: status}), proposal),
        Keys(proposal.id, ME.id, Pledge(HASH, HASH, HASH, wire.encode(DECLARATION)), SIGNATURE),
        KeyProof(HASH, ME.id, ME.id, HASH, SIGNATURE),
        *(Confirm(HASH, ME.id, HASH, SIGNATURE), Seeds(HASH, {ME.id: HASH})),
        *(m.Votes(Certificate(outcome, {ME.id: SIGNATURE})), m.Abort(HASH, "why")),
        *(m.Vote(HASH, ME.id, head, outcome.file, SIGNATURE), m.WantProposal(HASH)),
        WantBlocks(HASH, HASH),
        *(WantSum(HASH), m.WantLayout(), m.Fetch(HASH, 1), m.Missing(HASH)),
        m.HaveLayout(ModelLayout((TensorSpec("w", "F32", (2, 3), True),), {"v": "ab"}, 3)),
        m.News(SIGNED_TASK, (ME.credential,), (sign_revocation(OWNER, ME.id, "site", 1),)),
    ]


def read_message(data):
    """With the hashes that a node takes before it has checked anything else."""
    message = m.decode(data)
    if isinstance(message, m.HaveLayout):
        return message.layout.digest, message.layout.weight_bytes
    return message.id if isinstance(message, m.Proposal) else message


def declaration_reader():
    """The weight and bounds in a pledge are bytes to the message decoder. The codec reads them."""
    layout = ModelLayout(tuple(TensorSpec(name, "F32", (2,), True) for name in "vw"), {}, 0)
    codec = choose_codec(parse_task(task_text(), "task.toml"), Weights.blank(layout))
    return lambda data: None if codec.objection(data, wire.encode(DECLARATION)) else data


def packed(*seeds):
    encoded = [wire.encode(seed) for seed in seeds]
    return lambda random: damage_packed(random.choice(encoded), random)


def raw(seed):
    return lambda random: damage_bytes(seed, random)


def read_signal_body(body):
    return signals.Signal(1, ME.credential, ME.id, "daemons", body, SIGNATURE).read()


def read_bulk(data):
    return BulkHeader.decode(split_bulk(memoryview(data))[0])


def join_pieces(data):
    joiner = pieces.Joiner()
    return [joiner.add(data[start : start + 12]) for start in range(0, len(data), 12)]


def damaged_invitation(random):
    invitation = Invitation("ws://127.0.0.1:1", ME.credential.seat, SEAT_KEY.secret, SIGNED_TASK)
    if random.random() < 0.3:
        return damage_bytes(invitation.line().encode(), random).decode(errors="replace")
    body = damage_packed(wire.encode(invitation), random)
    body = bytes(1 << 24) if random.random() < 1e-3 else body  # tiny, until it is unpacked
    return "peerd1-" + base64.urlsafe_b64encode(zlib.compress(body, 1)).decode().rstrip("=")


def task_seeds():
    """The templates, with their commented settings also switched on, one at a time."""
    privacy = 'unit = "site"\nradius = 1.0\nepsilon = 3.0\ndelta = 1e-6\nhonest_members = 2'
    seeds = [task_text(privacy), task_text('unit = "record"\nradius = 1\nepsilon = 3', model=MLP)]
    seeds *= 20
    for text in map(template, template_names()):
        options = [found.start() for found in re.finditer(r"(?m)^# \w+ = ", text)]
        seeds += [text, *(text[:start] + text[start + 2 :] for start in options)]
    return [re.sub(r"(?m)^(#.*)?\n", "", seed) for seed in seeds]


def read_task(data):
    """As far as a daemon goes with a new task before its site has agreed to it."""
    task = parse_task(decode_text(data, "task.toml"), "task.toml")
    return task_refusal(task, Policy(max_epsilon=1)), PrivacyBudget(
        task, Policy(), Path("ledger.json")
    )


def targets():
    contact, tasks = signals.Contact(["tls"], HASH, ["127.0.0.1:1"]), task_seeds()
    greeting = signals.Greeting(HASH, HASH, None, contact)
    bodies = [greeting, signals.Start(HASH, HASH, contact), signals.Offer(HASH, 1, SDP)]
    sealed = signals.seal(ME, ME.id, greeting)
    forward, bad = wire.Forward(ME.id, sealed), wire.MALFORMED
    to_member = packed(forward, wire.Presence(ME.id, [ME.credential]), wire.Services("a", 1))
    gossip = packed(signals.Neighbours([ME.credential]), signals.Carried(sealed))
    bulk = bulk_prefix(1, BulkHeader(HASH, Bulk.SUM, 1).encode()) + bytes(64)
    three = b"".join(pieces.HEADER.pack(0, 1, index, 3) + b"abc" for index in range(3))
    return {
        "round message": Target(packed(*round_messages()), read_message, PeerError),
        "declaration": Target(packed(DECLARATION), declaration_reader(), PeerError),
        "bulk frame": Target(raw(bulk), read_bulk, PeerError),
        "data channel pieces": Target(raw(three), join_pieces, PeerError),
        "gossip": Target(gossip, signals.read_gossip, PeerError),
        "signal": Target(
            lambda random: damage_packed(sealed, random),
            lambda data: signals.unseal(data, ME.swarm),
            PeerError,
        ),
        "signal body": Target(packed(*bodies), read_signal_body, PeerError),
        "session description": Target(
            raw(SDP.encode()),
            lambda data: checked_sdp(data.decode(errors="replace"), ["127.0.0.1"]),
            PeerError,
        ),
        "login": Target(
            packed(wire.Login(1, ME.credential, SIGNATURE)),
            lambda data: (wire.decode_version(data), wire.decode_login(data)),
            bad,
        ),
        "packet to the server": Target(packed(forward), wire.decode_forward, bad),
        "packet to a member": Target(to_member, wire.decode_to_member, bad),
        "stun": Target(
            raw(b"\0\1\0\0" + COOKIE + bytes(12)),
            lambda data: binding_response(data, "127.0.0.1", 1),
            (),
        ),
        "invitation": Target(damaged_invitation, lambda t: parse_invitation(t, "x"), ConfigError),
        "task": Target(lambda random: damage_toml(tasks, random), read_task, ConfigError),
    }


def outcomes(target, count, seed):
    """Whether each input was "accepted" or "refused". A crash carries the input in a note."""
    source = random.Random(seed)
    for number in range(count):
        data = target.make(source)
        try:
            try:
                outcome = "refused" if target.parse(data) is None else "accepted"
            except target.refusals as error:
                outcome = "refused"
                if isinstance(error, PeerError | ConfigError):  # these are shown to people
                    assert str(error).isprintable() and len(str(error)) < 2000
        except Exception as error:
            error.add_note(f"input {number} of seed {seed}: {data[:3000]!r}")
            raise
        yield outcome
