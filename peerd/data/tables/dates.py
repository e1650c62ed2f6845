"""Read a column of dates as years with a fraction, which is how a model takes them.

Messages never quote a cell, since a date can identify a patient and messages reach the log.
"""

import math
import re
from array import array
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from peerd.data.files import problem
from peerd.data.tables.sheet import Sheet
from peerd.task.cells import MISSING_MARKS, Cell, cell_key, fold

YEAR = timedelta(days=365.2425)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3])
}
_TIME = (
    r"(?:(?:,? |t|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_DAY, _NAME = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<name>[a-z]{3,9})\.?"
_SPELLINGS = [
    re.compile(date + _TIME, re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>(?:18|19|2\d)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)(?P<between>[-/.]) ?(?P<month>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
        rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?(?P<year>\d{{4}}|\d\d)",
        rf"{_NAME}[-/ ]{_DAY},?[-/ ](?P<year>\d{{4}}|\d\d)",
    )
]


class ParsedDate(NamedTuple):
    """The years if the day stands first, and if the month does. NaN where that is no date."""

    day_first: float
    month_first: float
    dotted: bool = False  # 01.02.2024, which is written with the day first
    short_year: bool = False


def parse_date(cell: str) -> ParsedDate | None:
    text = fold(cell[:100])
    if not (match := next(filter(None, (form.fullmatch(text) for form in _SPELLINGS)), None)):
        return None
    parts = {name: part for name, part in match.groupdict().items() if part}
    month = _MONTH_NUMBERS.get(parts["name"], 0) if "name" in parts else int(parts["month"])
    day_first = month_first = _years(parts, month, int(parts["day"]))
    if "between" in parts:
        month_first = _years(parts, int(parts["day"]), month)
    if math.isnan(day_first) and math.isnan(month_first):
        return None
    return ParsedDate(day_first, month_first, parts.get("between") == ".", len(parts["year"]) == 2)


def _years(parts: dict[str, str], month: int, day: int) -> float:
    hour, minute = int(parts.get("hour", 0)), int(parts.get("minute", 0))
    if "half" in parts:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    zone = parts.get("zone", "+0")
    ahead = timedelta(hours=int(zone), minutes=int(zone[0] + parts.get("zone_minutes", "0")))
    try:
        moment = datetime(int(parts["year"]) or 2000, month, day, hour, minute, tzinfo=UTC)
    except ValueError:
        return math.nan
    seconds = timedelta(seconds=float(parts.get("second", 0)))
    return EPOCH.year + (moment - EPOCH + seconds - ahead) / YEAR


class DateColumn:
    def __init__(self, sheet: Sheet, name: str, missing: Sequence[Cell] = ()) -> None:
        self._sheet, self._name = sheet, name
        self._marks = MISSING_MARKS | {"nat", "0000-00-00", *map(cell_key, missing)}
        # A mark such as 1900-01-01 holds however the file spells that day.
        self._missing_days = {date[0] for date in map(parse_date, map(str, missing)) if date}
        self._years = {"day": array("d"), "month": array("d")}
        self._ruled_out: dict[str, int] = {}  # an order, and the first line that cannot have it
        self._first_doubt = 0
        self._dotted = True

    def extend(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        known: dict[str, ParsedDate] = {}
        for cell, line in zip(cells, lines, strict=True):
            if cell not in known:
                known[cell] = self._one(cell, line)
            self._years["day"].append(known[cell].day_first)
            self._years["month"].append(known[cell].month_first)

    def _one(self, cell: str, line: int) -> ParsedDate:
        if cell_key(cell) in self._marks:
            return ParsedDate(math.nan, math.nan)
        date, cause = parse_date(cell), "is not a date"
        if date and date.short_year:
            date, cause = None, "has a year of two digits, which leaves the century open"
        elif re.fullmatch(r"\s*[0-9]{5}([.,][0-9]+)?\s*", cell):
            cause = "holds a count of days, as Excel and SAS do where a date has no format"
        if date is None:
            sentence = f"the cell {cause}; write dates like 2024-03-01"
            raise problem(self._sheet.place(line, self._name), sentence)
        if math.isnan(date.day_first) or math.isnan(date.month_first):
            self._ruled_out.setdefault("day" if math.isnan(date.day_first) else "month", line)
        elif date.day_first != date.month_first:
            self._first_doubt = self._first_doubt or line
            self._dotted &= date.dotted
        return date

    def finish(self, file_mark: str) -> NDArray[np.float64]:
        years = np.frombuffer(self._years[self._order()])
        years[np.isin(years, list(self._missing_days))] = math.nan
        return years

    def _order(self) -> str:
        possible = [order for order in self._years if order not in self._ruled_out]
        if not possible:
            day, month = self._ruled_out["month"], self._ruled_out["day"]
            sentence = f"the day stands first here, and the month on line {month}; use one order"
            raise problem(self._sheet.place(day, self._name), sentence)
        stated = self._sheet.dialect.date_order
        if len(possible) == 1 or (not stated and (self._dotted or not self._first_doubt)):
            return possible[0]
        if stated:
            return stated.removesuffix("-first")
        raise problem(
            self._sheet.place(self._first_doubt, self._name),
            "no date in the column shows whether the day or the month stands first; write dates "
            'like 2024-03-01, or set date_order = "day-first" or "month-first" in config.toml',
        )
