"""What is signed or hashed has the first release's bytes, whatever becomes of the structs."""

import base64
import zlib

import msgspec
import pytest

from peerd.membership.invitation import Invitation
from peerd.membership.keys import SigningKey, sha256
from peerd.membership.seats import Seat, claim_seat, issue_seat
from peerd.membership.signed_task import FileRef, SignedTask, sign_revocation, sign_task
from peerd.protocol.head import Head, Outcome
from peerd.protocol.messages import Proposal
from peerd.weights.layout import ModelLayout, TensorSpec
from peerd.weights.values import Weights

# The start of each one's SHA-256, as commit 051a1cd computes it.
RELEASED = {
    "seat": "cdda7707869bf53868cd7509",
    "claim": "aa8d14e22de686ca14e9df66",
    "task": "0e97f34550d41c5154e0b6d9",
    "task_digest": "61a1f5e1d48734f44d655ee9",
    "revocation": "a4d19b5753f1ebc6f8d240af",
    "vote": "81e18c62de14f5ac3cb24f89",
    "layout": "df8d6f16969096f117e94ba8",
    "file": "a9874fece66d205932a49897",
    "invitation": "873892bea4601ed8aff283b9",
    "attempt": "2e291e47cbd0598f2f06e3a1",
}


def as_it_is(kind):
    return kind


def with_another_field(kind):
    return msgspec.defstruct(kind.__name__, [("added", int, 7)], bases=(kind,), frozen=True)


def with_renamed_fields(kind):
    fields = [(field.name, field.type) for field in msgspec.structs.fields(kind)]
    return msgspec.defstruct(kind.__name__, fields, bases=(kind,), frozen=True, rename="upper")


@pytest.mark.parametrize("changed", [as_it_is, with_another_field, with_renamed_fields])
def test_signed_and_hashed_bytes_are_those_of_the_first_release(changed):
    owner, seat_key, node_key = (SigningKey(bytes([number]) * 32) for number in range(3))
    seat = changed(Seat)(*msgspec.structs.astuple(issue_seat(owner, "north", seat_key, 100)))
    me = claim_seat(seat, seat_key, node_key, 1)
    file = changed(FileRef)(bytes(range(32)), 10)
    files = {"weights": file, "tokenizer": changed(FileRef)(bytes(32), 7)}
    signed_task = changed(SignedTask)(*msgspec.structs.astuple(sign_task(owner, 2, "text", files)))
    head, spec = changed(Head)(2, 3, b"d" * 32, b"m" * 32), changed(TensorSpec)
    tensors = spec("w", "F32", (2, 3), True), spec("n", "U8", (), False)
    layout = changed(ModelLayout)(tensors, {"z": "ab", "é": "cd", "b": "ef"}, 3)
    line = changed(Invitation)("ws://127.0.0.1:1", seat, seat_key.secret, signed_task).line()
    roster, tickets = ("a" * 32, "b" * 32), {"b" * 32: 1, "a" * 32: 2}
    outcome = changed(Outcome)(signed_task.digest, head, file, (me.id,))
    made = {
        "seat": seat.signature,
        "claim": me.credential.signature,
        "task": signed_task.signature,
        "task_digest": signed_task.digest,
        "revocation": sign_revocation(owner, me.id, "north", 2).signature,
        "vote": node_key.sign("head", outcome.plain()),
        "layout": layout.digest,
        "file": Weights.blank(layout).digests()[0],
        "invitation": zlib.decompress(base64.urlsafe_b64decode(line[7:] + "==")),
        "attempt": changed(Proposal)(
            b"n" * 32, b"c" * 32, head, b"b" * 32, roster, None, tickets, None, None
        ).id,
    }
    assert {name: sha256(data).hex()[:24] for name, data in made.items()} == RELEASED
