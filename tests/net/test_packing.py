"""The Deflate stream of a link's small messages."""

import os
import zlib

import pytest

from peerd.errors import PeerError
from peerd.net.packing import MAX_PACKED_BYTES, Packer, Unpacker


def test_messages_come_out_whole_and_a_repeated_id_costs_a_few_bytes():
    packer, unpacker, name = Packer(), Unpacker(), os.urandom(32)
    messages = [name + b"1", name + b"2", os.urandom(MAX_PACKED_BYTES), bytes(MAX_PACKED_BYTES)]
    packed = list(map(packer.pack, messages))
    assert list(map(unpacker.unpack, packed)) == messages and len(packed[1]) < 8


@pytest.mark.parametrize(
    "packed",
    [b"\xff" * 9, Packer().pack(bytes(1 << 20)), zlib.compress(b"the end", wbits=-13)],
    ids=["garbage", "too large", "ends the stream"],
)
def test_a_bad_packed_message_drops_the_peer(packed):
    with pytest.raises(PeerError, match="packed message"):
        Unpacker().unpack(packed)
