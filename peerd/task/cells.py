"""When two spellings name the same column or value, in a task and in a data file.

An export holds a copy of this file, so it imports only the standard library.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import takewhile

MAX_MAGNITUDE = 1e18  # of a number in a table; its square must fit the swarm's sums
MISSING_MARKS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "#n/a", "#na", "<na>"}
    | {"nan", "-nan", "null", "(null)", "nil", "none", "missing", "\\n", "#null!"}
)

Cell = str | int | float | bool

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(e[+-]?[0-9]{1,2})?")


def text_of(value: Cell) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def fold(text: str) -> str:
    """Drop what a reader does not see or mind: case, padding and Unicode's alternative forms."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE)).replace("\u2212", "-")
    return " ".join(text.casefold().split())


def heading_key(name: str) -> str:
    """Equal for "Resting BP", "resting_bp" and "RestingBP"."""
    return re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", fold(name))


def cell_key(value: Cell) -> str | Decimal:
    """Equal for 1, "1.0" and " 01", or for "Male" and "male"."""
    text = fold(text_of(value))
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def key_among(values: Sequence[Cell]) -> Callable[[Cell], str | Decimal]:
    """`cell_key`, unless only their spelling tells the values apart, as with 401.1 and 401.10."""
    texts = {fold(value) for value in values if isinstance(value, str)}
    if len(set(map(cell_key, texts))) == len(texts):
        return cell_key
    return lambda value: fold(text_of(value))


def code_key(code: str) -> str:
    """Equal for "E11.9" and "e119", but not for "401.1" and "401.10"."""
    return fold(code).replace(".", "")


def split_codes(cell: str) -> list[str]:
    """The codes in "I10; E11.9", "I10 E11.9" or "['I10']". Words after a code are left out."""
    codes = []
    for item in re.split(r"[;,|\n]", cell):
        words = re.sub(r"""[\[\]{}"']""", " ", item).split()
        codes += list(takewhile(re.compile(r"\d").search, words)) or [" ".join(words)]
    return [code for code in codes if fold(code) not in MISSING_MARKS]
