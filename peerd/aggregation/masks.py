"""Masks: uniform ring elements from AES-CTR, keyed through HKDF and bound to one attempt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from peerd.aggregation.ring import BLOCK_VALUES, Words
from peerd.membership.keys import sha256

_ZEROS = memoryview(bytes(8 * BLOCK_VALUES))  # for words of up to 64 bits
_AES_BLOCK_BYTES = 16
_CACHE_LINE_BYTES = 64
_KEY_BYTES = 16  # NIST's first post-quantum category, and a fifth faster than 32


def seed_hash(seed: bytes) -> bytes:
    return sha256(b"peerd own seed", seed)


def scratch_for_block() -> NDArray[np.uint8]:
    memory = np.empty(len(_ZEROS) + _AES_BLOCK_BYTES + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :]


class Stream:
    """The key is new for every attempt and use, so the counter can start at zero."""

    def __init__(self, secret: bytes, context: bytes, use: bytes = b"update") -> None:
        key = HKDF(hashes.SHA256(), _KEY_BYTES, salt=context, info=b"peerd mask " + use).derive(
            secret
        )
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(_AES_BLOCK_BYTES))).encryptor()

    def read(self, size: int) -> bytes:
        return self._cipher.update(bytes(size))

    def fill(self, target: memoryview, size: int) -> None:
        self._cipher.update_into(_ZEROS[:size], target)

    def read_into(self, scratch: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
        self.fill(scratch.data, size)
        return scratch[:size]


class Masks:
    """Streams to add and to subtract. `apply` takes the vector's blocks in order."""

    def __init__(self, added: Sequence[Stream] = (), subtracted: Sequence[Stream] = ()) -> None:
        self._streams = [(np.add, s) for s in added] + [(np.subtract, s) for s in subtracted]
        self._scratch = scratch_for_block()

    def apply(self, words: Words, out: Words) -> Words:
        """The masked words are written to `out`, unless there is no stream."""
        size, target = words.nbytes, self._scratch.data
        mask = self._scratch[:size].view(words.dtype)
        for operation, stream in self._streams:
            stream.fill(target, size)
            words = operation(words, mask, out)
        return words


@dataclass(frozen=True)
class Pairs:
    """A member's shared secrets. The lower id of a pair adds their stream, the higher subtracts."""

    added: Sequence[bytes] = ()
    subtracted: Sequence[bytes] = ()


def masking(seed: bytes, pairs: Pairs, context: bytes) -> Masks:
    return Masks(
        [Stream(secret, context) for secret in (seed, *pairs.added)],
        [Stream(secret, context) for secret in pairs.subtracted],
    )


def unmasking(seeds: Iterable[bytes], context: bytes) -> Masks:
    """The pairwise streams have cancelled in the sum, so only the own streams are left."""
    return Masks(subtracted=[Stream(seed, context) for seed in seeds])


def shares_of_zero(pairs: Pairs, context: bytes, size: int) -> Iterator[int]:
    """Numbers from `size` bytes of each pair's stream, which cancel over the roster."""
    streams = [(1, Stream(secret, context, b"statistics")) for secret in pairs.added]
    streams += [(-1, Stream(secret, context, b"statistics")) for secret in pairs.subtracted]
    while True:
        yield sum(sign * int.from_bytes(stream.read(size), "little") for sign, stream in streams)
