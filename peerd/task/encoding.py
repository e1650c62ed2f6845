"""The encoding of a task, a table or a text, whichever editor or spreadsheet saved it."""

import codecs

WESTERN = "cp1252"
UNKNOWN = "iso8859-1"  # takes any bytes, so that the library never falls back on a guess


def encoding_of(sample: bytes, stated: str | None = None) -> str:
    """The one that a byte-order mark shows, else UTF-8, else `stated` or Windows-1252."""
    # UTF-16 without a mark is valid UTF-8, but for the zero half of each Latin letter and digit.
    zeros = sample[0:4096:2].count(0) - sample[1:4096:2].count(0)
    wide = ["utf-16-be" if zeros > 0 else "utf-16-le"] * (32 * abs(zeros) > len(sample[:4096]))
    if sample.isascii() and not wide:
        return "utf-8"
    from bs4 import UnicodeDammit  # slow to import, and every command reads a config

    read = UnicodeDammit(sample, user_encodings=[*wide, "utf-8", stated or WESTERN, UNKNOWN])
    return codecs.lookup(read.detector.sniffed_encoding or read.original_encoding or UNKNOWN).name


def is_encoding(name: str) -> bool:
    try:
        return isinstance(b"text".decode(name, "replace"), str)
    except (LookupError, ValueError):
        return False
