"""The base class and bounded field types of task and config files."""

from collections.abc import Iterable, Iterator, Set
from typing import Annotated, Any

import msgspec
from msgspec import Meta

# A key of the section ("" for the section itself), and the rest of a sentence that starts with
# that key and ends with the fix, such as ("momentum", 'has no effect with "adam"; remove it').
Complaint = tuple[str, str]

Keys = tuple[str | int, ...]  # the way from the top of a file to a value
Fault = tuple[Keys, str]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One TOML table."""

    @property
    def tag(self) -> str:
        """The `kind` of a table that has several."""
        return str(self.__struct_config__.tag)

    def complaints(self, task: Any, given: Set[str], /) -> Iterator[Complaint]:
        """What is wrong between settings that are each valid alone.

        The parser calls this on every section, with the whole task (or config) and the keys
        that the file sets in this table.
        """
        return iter(())


def unused(keys: Iterable[str], given: Set[str], reason: str) -> Iterator[Complaint]:
    """Refuse those of `keys` that are set, though they have no effect for `reason`."""
    return ((key, f"has no effect {reason}; remove it") for key in keys if key in given)


def only_read(read: Set[str], given: Set[str], reason: str) -> Iterator[Complaint]:
    """Name all the unread keys at once, so that one edit is enough."""
    if unread := [key for key in given if key not in read]:
        others = f", and also {', '.join(unread[1:])}" if len(unread) > 1 else ""
        yield unread[0], f"has no effect {reason}; remove it{others}"


def one_of(choices: Iterable[object]) -> str:
    *others, last = (
        f'"{choice}"' if isinstance(choice, str) else str(choice) for choice in choices
    )
    return f"{', '.join(others)} or {last}" if others else last


# Every float has both bounds, or NaN and infinity would pass.
Count = Annotated[int, Meta(ge=1, le=10**9)]
Natural = Annotated[int, Meta(ge=0, le=10**9)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, Meta(ge=0, le=1e12)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Port = Annotated[int, Meta(ge=0, le=65535)]
