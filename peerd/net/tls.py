"""A lane of frames inside TLS 1.3, over any byte stream: a TCP socket, or the relay.

Each process makes a certificate when it starts, and names its digest in signals signed with the
member's key. The dialer checks that digest, and then proves its own key inside the tunnel.
Last, each side sends padding, so that no lane opens on a path that drops full-size packets.
"""

import asyncio
import datetime
import os
import ssl
import struct
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from peerd.membership.keys import sha256
from peerd.net.interface import MAX_FRAME_BYTES, Buffer, LaneListener, LaneName, Traffic

PROOF_BYTES = 32 + 64  # the link's id, and a signature
PADDING_BYTES = 10_000  # more than a jumbo frame, and one TLS record
MAX_HANDSHAKE_BYTES = 1 << 14
MAX_QUEUED_BYTES = 64 << 20
SMALL_FRAME_BYTES = 1 << 12
_ACCEPTED = b"\1"
_LENGTH = struct.Struct("!I")

Result = TypeVar("Result")


class TlsCertificate:
    """The TLS settings of this process, with a certificate that lives only as long as it does."""

    def __init__(self) -> None:
        key = Ed25519PrivateKey.generate()
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "peerd")])
        certificate = x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=datetime.datetime(2000, 1, 1),
            not_valid_after=datetime.datetime(9999, 1, 1),
        ).sign(key, None)
        self.digest = sha256(certificate.public_bytes(Encoding.DER))

        self.serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.serving.minimum_version = ssl.TLSVersion.TLSv1_3
        self.serving.num_tickets = 0
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        with _as_file(secret + certificate.public_bytes(Encoding.PEM)) as path:
            self.serving.load_cert_chain(path)

        # The lane compares the certificate with a signed digest, which is stricter than any CA.
        self.dialing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.dialing.minimum_version = ssl.TLSVersion.TLSv1_3
        self.dialing.check_hostname = False
        self.dialing.verify_mode = ssl.CERT_NONE


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` loads keys only from a path. On Linux that path need not touch a disk."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("peerd-tls"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name


class Carrier(Protocol):
    """Takes the ciphertext. It calls the lane's `received`, `pause`, `resume` and `lost`."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class TlsLane:
    def __init__(
        self,
        name: LaneName,
        route: str,
        carrier: Carrier,
        context: ssl.SSLContext,
        traffic: Traffic,
    ) -> None:
        self.name = name
        self.route = route
        self._carrier = carrier
        self._traffic = traffic
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        serving = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=serving)
        self._listener: LaneListener | None = None
        self._arrival = asyncio.Event()
        self._allowance_bytes = MAX_HANDSHAKE_BYTES  # what may come before `start`
        self._closed: str | None = None
        self._paused = False
        self._urgent: deque[tuple[Buffer, ...]] = deque()
        self._bulk: deque[tuple[Buffer, ...]] = deque()
        self._queued_bytes = 0
        self._buffer = memoryview(bytearray(SMALL_FRAME_BYTES))
        self._filled = 0
        self._frame_size: int | None = None  # None while its length is being read

    async def introduce(self, certificate: bytes, proof: bytes) -> None:
        """The dialer's handshake. Raises `OSError` unless both sides accept the other."""
        await self._complete(self._tls.do_handshake)
        if sha256(self._tls.getpeercert(binary_form=True) or b"") != certificate:
            raise ConnectionError("another certificate answered")
        self._allowance_bytes = MAX_QUEUED_BYTES
        self._tls.write(proof)
        await self._complete(lambda: self._tls.read(PADDING_BYTES))
        self._tls.write(bytes(PADDING_BYTES))
        await self._complete(lambda: self._tls.read(len(_ACCEPTED)))

    async def read_proof(self) -> bytes:
        """The listener's handshake. It goes on with `accept` or `close`."""
        await self._complete(self._tls.do_handshake)
        return await self._complete(lambda: self._tls.read(PROOF_BYTES))

    async def accept(self) -> None:
        # Ours goes first, so the dialer's shows that both directions work.
        self._tls.write(bytes(PADDING_BYTES))
        await self._complete(lambda: self._tls.read(PADDING_BYTES))
        self._tls.write(_ACCEPTED)
        self._flush()

    async def _complete(self, step: Callable[[], Result]) -> Result:
        while self._closed is None:
            try:
                return step()
            except ssl.SSLWantReadError:
                self._flush()
                self._arrival.clear()
                await self._arrival.wait()
        raise ConnectionError(self._closed)

    def start(self, listener: LaneListener) -> None:
        self._listener = listener
        if self._closed is not None:  # since the handshake, when nobody was listening
            asyncio.get_running_loop().call_soon(self._report, self._closed)
        self._read_frames(listener)

    def send(self, *parts: Buffer, urgent: bool) -> None:
        if self._closed is not None:
            return
        (self._urgent if urgent else self._bulk).append(parts)
        self._queued_bytes += sum(map(len, parts))
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self.lost("the peer does not read")
        self._write_frames()

    def close(self) -> None:
        self._listener = None
        self.lost("closed")

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._write_frames()

    def lost(self, reason: str) -> None:
        if self._closed is None:
            self._closed = reason
            self._urgent.clear()
            self._bulk.clear()
            self._arrival.set()
            self._carrier.close()
            asyncio.get_running_loop().call_soon(self._report, reason)

    def _report(self, reason: str) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.closed(reason)

    def received(self, data: Buffer) -> None:
        if self._closed is not None:
            return
        self._traffic.received += len(data)
        self._incoming.write(data)
        if self._listener is not None:
            self._listener.heard()
            self._read_frames(self._listener)
            return
        self._arrival.set()
        self._allowance_bytes -= len(data)
        if self._allowance_bytes < 0:
            self.lost("the handshake is too long")

    def _read_frames(self, listener: LaneListener) -> None:
        while self._closed is None and self._fill(self._frame_size or _LENGTH.size):
            size, self._frame_size, self._filled = self._frame_size, None, 0
            if size is not None:
                listener.frame(self._buffer[:size])
                continue
            (size,) = _LENGTH.unpack_from(self._buffer)
            if not 0 < size <= MAX_FRAME_BYTES:
                self.lost("a frame had a wrong size")
                return
            if size > len(self._buffer):
                self._buffer = memoryview(bytearray(size))
            self._frame_size = size

    def _fill(self, size: int) -> bool:
        """Decrypt straight into the frame's buffer, and say whether it holds `size` bytes."""
        read, buffer, filled = self._tls.read, self._buffer, self._filled
        if filled < size and not (self._incoming.pending or self._tls.pending()):
            return False
        try:
            while filled < size:
                count: int = read(size - filled, buffer[filled:])  # type: ignore[assignment]
                if not count:
                    raise ssl.SSLZeroReturnError
                filled += count
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            self.lost("the TLS stream was damaged or ended")
        self._filled = filled
        return filled == size

    def _write_frames(self) -> None:
        while not self._paused and (queue := self._urgent or self._bulk):
            *prefixes, last = parts = queue.popleft()
            size = sum(map(len, parts))
            self._queued_bytes -= size
            if size <= SMALL_FRAME_BYTES or not last:
                self._tls.write(b"".join((_LENGTH.pack(size), *parts)))
            else:
                self._tls.write(b"".join((_LENGTH.pack(size), *prefixes)))
                self._tls.write(last)
            self._flush()

    def _flush(self) -> None:
        if data := self._outgoing.read():
            self._traffic.sent += len(data)
            self._carrier.write(data)
