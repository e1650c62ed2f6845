"""An open data channel as the lane sees it, and the version that uses only aiortc's public API."""

from typing import Protocol

from aiortc import RTCDataChannel

STOCK_QUEUE_BYTES = 32 << 10


class PipeListener(Protocol):
    def message(self, data: bytes) -> None: ...

    def heard(self) -> None:
        """The peer sent something, perhaps less than a message."""

    def room(self) -> None:
        """The pipe's queue has become short."""

    def broken(self, reason: str) -> None: ...


class Pipe(Protocol):
    @property
    def has_room(self) -> bool: ...

    @property
    def waiting_at(self) -> int | None:
        """A count that grows with progress while anything is left to send, else None."""

    @property
    def is_long_and_lossy(self) -> bool: ...

    def send(self, message: bytes) -> None: ...

    def close(self) -> None: ...


class StockPipe:
    is_long_and_lossy = False  # the public API tells nothing of loss

    def __init__(self, channel: RTCDataChannel, listener: PipeListener) -> None:
        self._channel = channel
        self._sent_bytes = 0
        channel.bufferedAmountLowThreshold = STOCK_QUEUE_BYTES
        channel.on("bufferedamountlow", listener.room)
        channel.on("message", lambda data: listener.message(data if type(data) is bytes else b""))

    @property
    def has_room(self) -> bool:
        return self._channel.bufferedAmount <= STOCK_QUEUE_BYTES

    @property
    def waiting_at(self) -> int | None:
        queued = self._channel.bufferedAmount
        return self._sent_bytes - queued if queued else None

    def send(self, message: bytes) -> None:
        if self._channel.readyState == "open":
            self._sent_bytes += len(message)
            self._channel.send(message)

    def close(self) -> None:
        self._channel.remove_all_listeners()
