"""How fast this site and each of its links have been seen to move the blocks of an exchange."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from peerd.membership.seats import MemberId
from peerd.net.interface import MAX_BULK_BYTES, LinkInfo
from peerd.net.link import TICK_SECONDS

SAMPLE_SECONDS = 0.25
WINDOWS = (2, 3, 4, 8, 16, 32, 64, 128)  # in samples
SHOWN_WINDOW = 8
# A shorter or smaller exchange has little to gain, and says more of the CPU than of the links.
FEWEST_SECONDS, FEWEST_BYTES = 2.0, 1 << 20
REMEMBERED_EXCHANGES = 4


class Flow(NamedTuple):
    sent: float = 0.0
    received: float = 0.0

    def highest(self, other: "Flow") -> "Flow":
        return Flow(*map(max, self, other))


Flows = dict[MemberId, Flow]


@dataclass(eq=False)
class _Exchange:
    began: float
    first: Flows
    site: Flow = field(default_factory=Flow)
    links: Flows = field(default_factory=dict)  # of those that have carried a block


class Rates:
    """A rate is the most that a stretch of an exchange proves, in the slower direction.

    So it is a lower bound, and a close one only for whoever held the exchange up. All are in bytes
    a second.
    """

    def __init__(self) -> None:
        self.now: Flow | None = None  # of the whole site, during an exchange
        self._samples: deque[tuple[float, Flows]] = deque(maxlen=WINDOWS[-1] + 1)
        self._current: _Exchange | None = None
        self._measured: deque[_Exchange] = deque(maxlen=REMEMBERED_EXCHANGES)

    @property
    def site(self) -> float | None:
        """The best of the last exchanges, since in any one the others may have held it back."""
        return max((min(each.site) for each in self._measured), default=0) or None

    def of_link(self, member: MemberId) -> float | None:
        rates = (min(each.links.get(member, Flow())) for each in reversed(self._measured))
        return next(filter(None, rates), None)

    @property
    def slowest(self) -> MemberId | None:
        links = self._current.links if self._current else {}
        return min(links, key=lambda member: (min(links[member]), sum(links[member])), default=None)

    def begin(self, links: Mapping[MemberId, LinkInfo], now: float) -> None:
        self.end()
        self._current = _Exchange(now, _counts(links))
        self._samples.append((now, self._current.first))

    def end(self) -> None:
        self.now = self._current = None
        self._samples.clear()

    def sample(self, links: Mapping[MemberId, LinkInfo], now: float) -> None:
        if (exchange := self._current) is None:
            return
        self._samples.append((now, counts := _counts(links)))
        for window in {min(each, len(self._samples) - 1) for each in WINDOWS} - {1}:
            then, before = self._samples[-1 - window]
            moved, seconds = _since(before, counts), now - then
            proven = {m: _proven(flow, seconds) for m, flow in moved.items() if any(flow)}
            exchange.site = exchange.site.highest(_total(proven.values()))
            for member, flow in proven.items():
                exchange.links[member] = flow.highest(exchange.links.get(member, Flow()))
            if window == min(SHOWN_WINDOW, len(self._samples) - 1):
                self.now = Flow(*(count / seconds for count in _total(moved.values())))
        large = sum(_total(_since(exchange.first, counts).values())) >= FEWEST_BYTES
        if large and now - exchange.began >= FEWEST_SECONDS and exchange not in self._measured:
            self._measured.append(exchange)


def _counts(links: Mapping[MemberId, LinkInfo]) -> Flows:
    return {m: Flow(link.bulk_delivered, link.bulk_received) for m, link in links.items()}


def _since(before: Flows, counts: Flows) -> Flows:
    """A link that was made anew counts from zero again."""
    return {
        member: Flow(max(count.sent - earlier.sent, 0), max(count.received - earlier.received, 0))
        for member, count in counts.items()
        if (earlier := before.get(member)) is not None
    }


def _proven(moved: Flow, seconds: float) -> Flow:
    """The first block may have come nearly whole before, and acknowledgements wait for a tick."""
    sent, received = (max(count - MAX_BULK_BYTES, 0) for count in moved)
    return Flow(sent / (seconds + TICK_SECONDS), received / seconds)


def _total(flows: Iterable[Flow]) -> Flow:
    return Flow(*map(sum, zip(*flows, strict=True)))
