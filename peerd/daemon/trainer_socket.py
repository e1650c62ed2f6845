"""The daemon's end of the trainer's socket."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from peerd.api.trainer_messages import ToDaemon, ToTrainer
from peerd.config.home import socket_address
from peerd.errors import PeerdError

_decoder: msgspec.json.Decoder[ToDaemon] = msgspec.json.Decoder(ToDaemon)


class TrainerConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: ToTrainer) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.encode(message) + b"\n")

    async def messages(self) -> AsyncIterator[ToDaemon]:
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield _decoder.decode(line)
        except ConnectionError:
            return
        except (msgspec.DecodeError, ValueError) as error:
            raise PeerdError(
                f"The trainer sent a message that the daemon cannot read ({error});"
                " use the same version of peerd for both."
            ) from None

    def close(self) -> None:
        self._writer.close()


def listen(path: Path, mode: int) -> socket.socket:
    """The home's lock is held, so a socket that is already there is a dead daemon's."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with socket_address(path) as address:
        listener.bind(address)
    os.chmod(path, mode)  # nobody can connect before `listen`
    listener.listen()
    return listener
