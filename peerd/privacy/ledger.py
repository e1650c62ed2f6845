"""The privacy ledger: what this site's data has paid, over all tasks. It only ever grows.

Each run of the daemon counts its own updates, under a name of its own. So two ledgers can be joined
in any order and any number of times: what both know counts once, and the rest adds up.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from peerd.errors import PeerdError
from peerd.privacy.accounting import ORDERS, Cost
from peerd.store.files import make_folder, write_atomically

T = TypeVar("T")
Unit = Literal["site", "record"]
Count = Annotated[int, Meta(ge=1)]
StoredCost = Annotated[
    list[Annotated[float, Meta(ge=0, le=1e300)]],
    Meta(min_length=len(ORDERS), max_length=len(ORDERS)),
]

# One record can turn a clipped update around, which is twice the radius and four times the cost.
SITE_COST_PER_RECORD = 4


class Series(Struct, frozen=True):
    """Updates that each cost the same."""

    cost: StoredCost
    updates: dict[str, Count]  # by the run that released them

    def joined(self, other: "Series") -> "Series":
        return Series(self.cost, _union(self.updates, other.updates, max))


class Account(Struct, frozen=True):
    """What one task has spent."""

    unit: Unit
    honest_members: Count | None  # among whom the noise was shared; version 1 did not record it
    series: dict[str, Series]  # by a digest of the cost

    @classmethod
    def of(cls, unit: Unit, honest: int | None, cost: Cost, run: str, updates: int) -> "Account":
        name = hashlib.sha256(cost.astype("<f8").tobytes()).hexdigest()[:32]
        return cls(unit, honest, {name: Series(cost.tolist(), {run: updates})})

    @property
    def updates(self) -> int:
        return sum(sum(series.updates.values()) for series in self.series.values())

    @property
    def cost(self) -> Cost:
        total = np.zeros(len(ORDERS))
        for series in self.series.values():
            total += np.multiply(series.cost, sum(series.updates.values()))
        return total

    def joined(self, other: "Account") -> "Account":
        series = _union(self.series, other.series, Series.joined)
        return Account(self.unit, self.honest_members or other.honest_members, series)


class Ledger(Struct, frozen=True):
    accounts: dict[str, Account] = {}  # by a digest of the task's settings
    unprotected: bool = False  # some task without [privacy] released an update
    disclosed: list[str] = []  # what private tasks sent without noise

    def charged(self, task: str, unit: Unit, honest: int, cost: Cost, run: str) -> "Ledger":
        """The ledger after one more update."""
        (name,) = Account.of(unit, honest, cost, run, 1).series
        series = self.accounts[task].series if task in self.accounts else {}
        before = series[name].updates.get(run, 0) if name in series else 0
        return self.joined(Ledger({task: Account.of(unit, honest, cost, run, before + 1)}))

    def joined(self, other: "Ledger") -> "Ledger":
        """All that either knows of."""
        return Ledger(
            _union(self.accounts, other.accounts, Account.joined),
            self.unprotected or other.unprotected,
            sorted({*self.disclosed, *other.disclosed}),
        )

    def completed(self, honest_members: Mapping[str, int]) -> "Ledger":
        """With the number of honest members filled in for those accounts that lack it."""
        accounts = {
            task: replace(a, honest_members=a.honest_members or honest_members.get(task))
            for task, a in self.accounts.items()
        }
        return replace(self, accounts=accounts)

    def total(self, unit: Unit, trusted: int = 1) -> tuple[Unit, Cost]:
        """All that was spent, if `trusted` members of each roster were honest.

        Once any task protected only records, that is all it can promise.
        """
        if any(account.unit == "record" for account in self.accounts.values()):
            unit = "record"
        total = np.zeros(len(ORDERS))
        for account in self.accounts.values():
            # The cost is inverse to the variance, of which only the honest shares count.
            factor = max((account.honest_members or 1) / trusted, 1)
            total += account.cost * factor * (1 if account.unit == unit else SITE_COST_PER_RECORD)
        return unit, total


def _union(one: dict[str, T], other: dict[str, T], join: Callable[[T, T], T]) -> dict[str, T]:
    return one | other | {key: join(one[key], other[key]) for key in one.keys() & other.keys()}


class LedgerFiles:
    """The ledger of one home. A second file keeps it when an operator copies another over it."""

    def __init__(self, path: Path, complete: Callable[[Ledger], Ledger]) -> None:
        self._path, self._complete = path, complete
        self._paths = path, path.with_suffix(".kept.json")
        self._known = Ledger()

    def read(self) -> Ledger:
        """What the files hold now. Whatever only one of them knows is written to both."""
        ledger, stored = self._gather()
        if not stored:
            with suppress(PeerdError):  # the next charge reports a disk that cannot be written
                return self.change(lambda same: same)
        return ledger

    def change(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        with self._writing():
            ledger = change(self._gather()[0])
            for path in self._paths:
                _write(path, ledger)
            self._known = ledger
        return ledger

    def _gather(self) -> tuple[Ledger, bool]:
        first, second = map(read_ledger, self._paths)
        self._known = ledger = self._complete(first.joined(second).joined(self._known))
        return ledger, first == second == ledger

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Status, a round's job and `peerd export` may all write, so they take turns."""
        try:
            with ExitStack() as stack:
                folder = os.open(make_folder(self._path.parent), os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise PeerdError(
                f"The privacy ledger {self._path} cannot be written ({error.strerror}), so the "
                "update was not released; free some space or fix the folder's permissions."
            ) from None


class _File(Struct):
    version: int
    sha256: str
    ledger: msgspec.Raw


class _FirstAccount(Struct):
    unit: Unit
    updates: Count
    cost: StoredCost  # of all its updates


class _FirstLedger(Struct):
    accounts: dict[str, _FirstAccount] = {}
    unprotected: bool = False
    disclosed: list[str] = []


def read_ledger(path: Path) -> Ledger:
    try:
        with open(path, "rb") as stream:
            file, stat = msgspec.json.decode(stream.read(), type=_File), os.fstat(stream.fileno())
        if file.version not in (1, 2):
            raise PeerdError(
                f"The privacy ledger {path} was written by a newer peerd, so nothing more is "
                "released; upgrade peerd on this site."
            )
        if hashlib.sha256(bytes(file.ledger)).hexdigest() != file.sha256:
            raise ValueError("its checksum is wrong")
        if file.version == 2:
            return msgspec.json.decode(file.ledger, type=Ledger)
        # Two homes that each ran the same rounds wrote equal bytes, so each file counts as a run.
        run = f"file-{stat.st_ino:x}-{stat.st_mtime_ns:x}"
        return _migrated(msgspec.json.decode(file.ledger, type=_FirstLedger), run)
    except FileNotFoundError:
        return Ledger()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise PeerdError(
            f"The privacy ledger {path} cannot be read ({error}), so nothing more is released; "
            "restore its newest copy from a backup."
        ) from None


def _migrated(old: _FirstLedger, run: str) -> Ledger:
    accounts = {
        task: Account.of(a.unit, None, np.divide(a.cost, a.updates), run, a.updates)
        for task, a in old.accounts.items()
    }
    return Ledger(accounts, old.unprotected, old.disclosed)


def _write(path: Path, ledger: Ledger) -> None:
    body = msgspec.json.encode(ledger)
    write_atomically(
        path, msgspec.json.encode(_File(2, hashlib.sha256(body).hexdigest(), msgspec.Raw(body)))
    )
