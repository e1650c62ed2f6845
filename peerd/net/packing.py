"""Small messages share one Deflate stream a link, as in RFC 7692, since they repeat their ids."""

import zlib

from peerd.errors import PeerError

MAX_PACKED_BYTES = 1 << 14  # before packing; larger messages travel as they are
_WINDOW_BITS, _MEMORY_LEVEL = -13, 4  # about 60 kB for both directions of a link
_FLUSH_MARK = b"\x00\x00\xff\xff"


class Packer:
    def __init__(self) -> None:
        self._stream = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL)

    def pack(self, message: bytes) -> bytes:
        packed = self._stream.compress(message) + self._stream.flush(zlib.Z_SYNC_FLUSH)
        return packed.removesuffix(_FLUSH_MARK)


class Unpacker:
    """It must be given each packed message once, and in order."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(_WINDOW_BITS)

    def unpack(self, packed: bytes) -> bytes:
        try:
            message = self._stream.decompress(packed + _FLUSH_MARK, MAX_PACKED_BYTES + 1)
        except zlib.error:
            raise PeerError("sent a malformed packed message") from None
        if len(message) > MAX_PACKED_BYTES or self._stream.eof:
            raise PeerError("sent a packed message of a wrong size")
        return message
