"""How many packets one connection may have in flight.

Reno (RFC 5681), with the round-trip time as a second signal: the window stops growing once a queue
builds, so that urgent frames stay quick, and a loss that comes with no queue is taken for noise.
"""

import math

MIN_WINDOW_PACKETS = 4
START_WINDOW_PACKETS = 16
MAX_WINDOW_PACKETS = 2048
# Delay never pushes the window below this, or flows that heed only loss would starve it.
ASSURED_WINDOW_PACKETS = 32
TOLERATED_QUEUE_SECONDS = 0.025
JITTER_SECONDS = 0.002
KEPT_AFTER_CONGESTION = 0.5
KEPT_AFTER_NOISE = 0.8
GROWTH_WITHOUT_QUEUE = 1 / 32  # of the window, per round trip

LONG_PATH_SECONDS = 0.010
LOSSY_PATH_LOSSES = 3


class Congestion:
    def __init__(self) -> None:
        self.window: float = START_WINDOW_PACKETS
        self.round_trip = 0.25  # smoothed; a guess until the first sample
        self.deviation = 0.0
        self.shortest = math.inf
        self.is_long_and_lossy = False
        self._slow_start_below: float = MAX_WINDOW_PACKETS
        self._noise_losses = 0

    def measured(self, seconds: float) -> None:
        if self.shortest == math.inf:
            self.round_trip, self.deviation = seconds, seconds / 2
        self.shortest = min(self.shortest, seconds)
        self.deviation += (abs(self.round_trip - seconds) - self.deviation) / 4
        self.round_trip += (seconds - self.round_trip) / 8

    def delivered(self, packets: int) -> None:
        """Only while the window is what holds the sender back."""
        queue_is_long = self._queue > max(TOLERATED_QUEUE_SECONDS, self.shortest)
        if queue_is_long and self.window > ASSURED_WINDOW_PACKETS:
            self.window -= 1
            self._slow_start_below = self.window
        elif self.window < self._slow_start_below:
            self.window += packets
        else:
            share = 0 if self._sees_queue else GROWTH_WITHOUT_QUEUE
            self.window += packets * max(1 / self.window, share)
        self.window = min(self.window, MAX_WINDOW_PACKETS)

    def lost(self) -> None:
        """At most once for each window of packets."""
        kept = KEPT_AFTER_CONGESTION if self._sees_queue else KEPT_AFTER_NOISE
        self.window = self._slow_start_below = max(MIN_WINDOW_PACKETS, self.window * kept)
        if not self._sees_queue and LONG_PATH_SECONDS <= self.shortest < math.inf:
            self._noise_losses += 1
            self.is_long_and_lossy = self._noise_losses >= LOSSY_PATH_LOSSES

    def restart(self) -> None:
        """After a silence, what is known of the path may no longer hold."""
        self._slow_start_below = max(self._slow_start_below, self.window)
        self.window = min(self.window, START_WINDOW_PACKETS)
        self.shortest = math.inf

    @property
    def _queue(self) -> float:
        return self.round_trip - self.shortest

    @property
    def _sees_queue(self) -> bool:
        return self._queue > self.shortest / 4 + JITTER_SECONDS
