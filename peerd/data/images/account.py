"""Account for every file: those that were skipped and why, and those that repeat."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.splits import Keys, copy_numbers, mixed
from peerd.data.tables.sheet import Sheet
from peerd.errors import DataError
from peerd.extras import install_command

MAX_NAMED = 10  # files in one note
SCAN_LIBRARIES = ("pydicom", "nibabel", "pylibjpeg")


class FileAccount:
    """Names can identify patients. They are for `peerd data check`, and never for a log."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)
        self._rows: Mapping[str, int] = {}  # skipped, by reason
        self.encoding: str | None = None  # of the table that lists the images
        self._remarks: list[str] = []

    def read_from(self, sheet: Sheet, skipped: Mapping[str, int]) -> None:
        self._rows = skipped
        if sheet.encoding:
            self.encoding = sheet.encoding.name

    def skip(self, reason: str, name: str) -> None:
        self._names[reason].append(name)

    def remark(self, what: str, names: Sequence[str], advice: str = "") -> None:
        if names:
            self._remarks.append(f"{what} ({len(names):,}): {listed(names)}. {advice}".rstrip())

    def note(self, sentence: str) -> None:
        self._remarks.append(sentence)

    def note_repeats(self, keys: Keys, labels: NDArray[Any], names: Sequence[str]) -> None:
        """`keys` stand for the pixels, and `labels` has a row for each."""
        again = copy_numbers(keys) > 0
        alike = copy_numbers(mixed(keys, *labels.reshape(len(keys), -1).T)) > 0
        for what, chosen, advice in (
            ("Repeats of an earlier image", again & alike, "Each copy is used; remove them."),
            ("Repeats of an earlier image, with a conflicting label", again & ~alike, "Keep one."),
        ):
            self.remark(what, [names[at] for at in np.flatnonzero(chosen).tolist()], advice)

    @property
    def skipped(self) -> dict[str, int]:
        named = {f"{why}, such as {names[0]}": len(names) for why, names in self._names.items()}
        return {**{why: count for why, count in self._rows.items() if count}, **named}

    @property
    def notes(self) -> list[str]:
        several = ((why, names) for why, names in self._names.items() if len(names) > 1)
        return [*self._remarks, *(f"Skipped as {why}: {listed(names)}." for why, names in several)]

    def nothing_usable(self, path: Path, fix: str) -> DataError:
        reasons = "".join(f" ({count} skipped: {why})" for why, count in self.skipped.items())
        return problem(path, f"gives no usable image{reasons[:450]}; {fix}")


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more


def needs_extra() -> str:
    return f"DICOM and NIfTI need an extra; run `{install_command('scans')}`"


@contextmanager
def naming_the_extra(path: Path) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in SCAN_LIBRARIES:
            raise
        raise problem(path, needs_extra()) from None
