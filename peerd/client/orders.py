"""The daemon's latest word, passed from the thread that listens to the thread that trains."""

import threading

from peerd.api.trainer_messages import Hurry, ToTrainer, Train


class Orders:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._hurried: Train | None = None
        self.newest: Train | None = None

    def post(self, message: ToTrainer) -> None:
        with self._changed:
            if isinstance(message, Train):
                self.newest = message
            elif (
                isinstance(message, Hurry) and self.newest and self.newest.ticket == message.ticket
            ):
                self._hurried = self.newest
            self._changed.notify_all()

    def after(self, served: Train | None, timeout: float | None = None) -> Train | None:
        """The newest order once it is not `served`; None if that takes longer than `timeout`."""
        with self._changed:
            return (
                self.newest
                if self._changed.wait_for(lambda: self.replaced(served), timeout)
                else None
            )

    def replaced(self, order: Train | None) -> bool:
        return self.newest is not order

    def hurried(self, order: Train) -> bool:
        return self._hurried is order
