"""Decode text whichever editor or spreadsheet saved it."""

import codecs

LEGACY = "peerd-windows-1252"  # an error handler: bytes that are not UTF-8 are Windows-1252


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(LEGACY, _as_windows_1252)


def detect_encoding(start: bytes) -> str:
    """The encoding that the first bytes of a file show."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero half of each separator, digit and Latin letter.
    even, odd = start[0:1024:2].count(0), start[1:1024:2].count(0)
    if abs(even - odd) * 8 > len(start[:1024]):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


def is_encoding(name: str) -> bool:
    try:
        return isinstance(b"text".decode(name, "replace"), str)
    except (LookupError, ValueError):
        return False
