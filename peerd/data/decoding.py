"""Find the encoding of a data file of any size, and tell when it is likely to be the wrong one."""

import codecs
import re
from typing import IO, NamedTuple

from peerd.task.encoding import UNKNOWN, WESTERN, encoding_of

SAMPLE_BYTES = 2**20

REMEDY = "save it as UTF-8, or name its encoding with --encoding or `encoding` in config.toml"

_NOT_WESTERN = re.compile(
    r"(?!(.)\1{3})[\xa1-\xff]{4}"  # a word in another script
    r"|[a-z]{2}[\xb9\xb3\xbf][a-z]"  # Polish
)
_PARTLY_UTF8 = re.compile(rb"\xc3[\xa0-\xbf]|\xe2\x80")  # an accented letter, a dash or a quote


class Dialect(NamedTuple):
    """What a site says of its files, for where they do not show it themselves."""

    encoding: str | None = None
    decimal_mark: str | None = None
    date_order: str | None = None


UNSTATED = Dialect()


class FileEncoding(NamedTuple):
    name: str
    assumed: bool = False  # neither the file nor the site says so
    doubtful: bool = False  # assumed, and the text does not look like it

    @property
    def note(self) -> str:
        if not self.assumed:
            return ""
        if self.doubtful:
            return f"its text is neither UTF-8 nor Windows-1252; {REMEDY}"
        return f"its text was read as Windows-1252; if that is wrong, {REMEDY}"


def file_encoding(file: IO[bytes], stated: str | None) -> FileEncoding:
    """Goes by the first block that is not plain ASCII, and returns to the file's start."""
    while (sample := file.read(SAMPLE_BYTES)).isascii() and sample and b"\0" not in sample:
        pass
    sample += file.readline(SAMPLE_BYTES)
    file.seek(0)
    return sample_encoding(sample, stated)


def sample_encoding(sample: bytes, stated: str | None) -> FileEncoding:
    if len(sample) >= SAMPLE_BYTES and not sample.endswith(b"\n"):  # it may end inside a character
        sample = sample[:-4] + sample[-4:].rstrip(bytes(range(0x80, 0xC0)))[:-1]
    name = encoding_of(sample, stated)
    if name not in (WESTERN, UNKNOWN):
        return FileEncoding(name)
    if stated:
        return FileEncoding(codecs.lookup(stated).name)
    if _PARTLY_UTF8.search(sample):
        return FileEncoding("utf-8", assumed=True, doubtful=True)
    doubtful = name == UNKNOWN or bool(_NOT_WESTERN.search(sample.decode(WESTERN)))
    return FileEncoding(WESTERN, assumed=True, doubtful=doubtful)
