"""The privacy ledger: what this site's data has paid, over all tasks. It only ever grows."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from peerd.aggregation.accounting import ORDERS, Cost
from peerd.errors import PeerdError
from peerd.membership.keys import sha256
from peerd.store.files import write_atomically

Unit = Literal["site", "record"]

# One record can turn a clipped update around, which is twice the radius and four times the cost.
SITE_COST_PER_RECORD = 4


class Account(Struct, frozen=True):
    """What one task has spent."""

    unit: Unit
    updates: int
    cost: Annotated[
        list[Annotated[float, Meta(ge=0, le=1e300)]],
        Meta(min_length=len(ORDERS), max_length=len(ORDERS)),
    ]


class Ledger(Struct, frozen=True):
    accounts: dict[str, Account] = {}  # by a digest of the task's settings
    unprotected: bool = False  # some task without [privacy] released an update
    disclosed: list[str] = []  # what private tasks sent without noise

    def charged(self, task: str, unit: Unit, cost: Cost) -> "Ledger":
        """The ledger after one more update."""
        before = self.accounts.get(task, Account(unit, 0, [0.0] * len(ORDERS)))
        after = Account(unit, before.updates + 1, (cost + before.cost).tolist())
        return replace(self, accounts={**self.accounts, task: after})

    def joined(self, other: "Ledger") -> "Ledger":
        """All that either knows of. Where both have a task, the one that went further counts."""
        entries = [*self.accounts.items(), *other.accounts.items()]
        return Ledger(
            dict(sorted(entries, key=lambda entry: entry[1].updates)),
            self.unprotected or other.unprotected,
            sorted({*self.disclosed, *other.disclosed}),
        )

    def total(self, unit: Unit) -> tuple[Unit, Cost]:
        """All that was spent. Once any task protected only records, that is all it can promise."""
        if any(account.unit == "record" for account in self.accounts.values()):
            unit = "record"
        total = np.zeros(len(ORDERS))
        for account in self.accounts.values():
            total += np.multiply(account.cost, 1 if account.unit == unit else SITE_COST_PER_RECORD)
        return unit, total


class _File(Struct):
    version: Literal[1]
    sha256: str
    ledger: msgspec.Raw


def read_ledger(path: Path) -> Ledger:
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_File)
        if sha256(bytes(file.ledger)).hex() != file.sha256:
            raise ValueError("its checksum is wrong")
        return msgspec.json.decode(file.ledger, type=Ledger)
    except FileNotFoundError:
        return Ledger()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise PeerdError(
            f"The privacy ledger {path} cannot be read ({error}), so nothing more is released; "
            "restore its newest copy from a backup."
        ) from None


def write_ledger(path: Path, ledger: Ledger) -> None:
    body = msgspec.json.encode(ledger)
    try:
        write_atomically(path, msgspec.json.encode(_File(1, sha256(body).hex(), msgspec.Raw(body))))
    except OSError as error:
        raise PeerdError(
            f"The privacy ledger {path} cannot be written ({error.strerror}), so the update was "
            "not released; free some space or fix the folder's permissions."
        ) from None
