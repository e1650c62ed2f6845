"""How fast this site and each of its links have been seen to move the blocks of an exchange."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from peerd.membership.seats import MemberId
from peerd.net.interface import LinkInfo

WINDOW_SAMPLES = 2  # of a second each; shorter, and whole blocks would make the peaks too high
FEWEST_BYTES = 1 << 20  # an exchange that moves less says nothing of the links
REMEMBERED_EXCHANGES = 4


class Flow(NamedTuple):
    sent: float = 0.0
    received: float = 0.0

    def highest(self, other: "Flow") -> "Flow":
        return Flow(*map(max, self, other))

    @property
    def slower(self) -> float | None:
        return min(filter(None, self), default=None)


@dataclass
class _Peaks:
    site: Flow = field(default_factory=Flow)
    links: dict[MemberId, Flow] = field(default_factory=dict)
    moved: float = 0.0


class Rates:
    """A rate is the peak over two seconds in the slower direction, and so a lower bound.

    All are in bytes a second. An exchange that is over sooner measures nothing.
    """

    def __init__(self) -> None:
        self.now: Flow | None = None  # of the whole site, during an exchange
        self._samples: deque[tuple[float, dict[MemberId, Flow]]] = deque(maxlen=WINDOW_SAMPLES + 1)
        self._peaks: _Peaks | None = None
        self._measured: deque[_Peaks] = deque(maxlen=REMEMBERED_EXCHANGES)

    @property
    def site(self) -> float | None:
        """The best of the last exchanges, since in any one the others may have held it back."""
        return max(filter(None, (peaks.site.slower for peaks in self._measured)), default=None)

    def of_link(self, member: MemberId) -> float | None:
        newest = (each.links.get(member, Flow()).slower for each in reversed(self._measured))
        return next(filter(None, newest), None)

    @property
    def slowest(self) -> MemberId | None:
        """Of the links that have carried blocks in this exchange."""
        links = self._peaks.links if self._peaks else {}
        rates = [(rate, member) for member, flow in links.items() if (rate := flow.slower)]
        return min(rates)[1] if rates else None

    def begin(self, links: Mapping[MemberId, LinkInfo], now: float) -> None:
        self.end()
        self._peaks = _Peaks()
        self.sample(links, now)

    def end(self) -> None:
        self.now = self._peaks = None
        self._samples.clear()

    def sample(self, links: Mapping[MemberId, LinkInfo], now: float) -> None:
        if (peaks := self._peaks) is None:
            return
        counts = {m: Flow(link.bulk_delivered, link.bulk_received) for m, link in links.items()}
        if self._samples:
            peaks.moved += sum(map(sum, _since(self._samples[-1][1], counts, 1).values()))
        self._samples.append((now, counts))
        then, before = self._samples[0]
        if now - then < WINDOW_SAMPLES / 2:
            return
        flows = _since(before, counts, now - then)
        self.now = Flow(*map(sum, zip(*flows.values(), strict=True)))
        if len(self._samples) > WINDOW_SAMPLES:
            peaks.site = peaks.site.highest(self.now)
            for member, flow in flows.items():
                peaks.links[member] = flow.highest(peaks.links.get(member, Flow()))
            if peaks.moved >= FEWEST_BYTES and not any(each is peaks for each in self._measured):
                self._measured.append(peaks)


def _since(
    before: Mapping[MemberId, Flow], counts: Mapping[MemberId, Flow], seconds: float
) -> dict[MemberId, Flow]:
    """A link that was made anew counts from zero."""
    return {
        member: Flow(*(max(a - b, 0) / seconds for a, b in zip(count, earlier, strict=True)))
        for member, count in counts.items()
        if (earlier := before.get(member)) is not None
    }
