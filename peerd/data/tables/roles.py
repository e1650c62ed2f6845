"""Guess what a column holds, from its heading and its cells, for the draft of a task.

Every member reads the task, so a column that might tell who someone is gives it no value.
"""

import re
from collections import Counter
from functools import cached_property
from typing import Literal, NamedTuple

from peerd.data.profile import Profile
from peerd.data.tables.dates import DateColumn, parse_date
from peerd.data.tables.numbers import UNKNOWN_WORDS, parse_number
from peerd.data.tables.sheet import Sheet
from peerd.errors import DataError
from peerd.task.cells import MISSING_MARKS, cell_key, fold, split_codes

MAX_KEPT_CELLS = 5000  # different numbers of one column, and as many again that are not
MAX_TEXT_CATEGORIES = 50
MAX_NUMBER_CATEGORIES = 4  # whole numbers with more values than this count as numeric
MIN_TEXT_WORDS = 4  # in the usual cell of free text

_PATIENT = "patient|pat|pt|subject|subj|person|participant|case|nhs|medical record|hospital"
_SUFFIX = "id|ids|identifier|number|no|nr|num|nbr|code|key"
# These are matched against a heading's words, in lower case and with one space between them.
PATIENT_KEY = re.compile(rf"(.* )?(({_PATIENT}) ?({_SUFFIX})|mrn|pid|ssn|usubjid|record id)|id|eid")
_IDENTIFIER = re.compile(
    r"(.* )?(id|u?uid|guid|identifier|accession|passport|barcode|pseudonym)|id .*|unnamed 0"
    rf"|(.* )?(row|record|study|encounter|account|insurance|security|sample|serial) ?({_SUFFIX})"
)
PERSON = re.compile(
    r"((first|last|full|sur|given|family|maiden|fore|vor|nach|patient|pat|pt|f|l) ?)?names?"
    r"|nom|pr[eé]nom|nombre|apellidos?|naam|initials|patient|subject|participant|фио|имя|фамилия|姓名"
)
_PERSONAL = re.compile(
    r"\b(names?|doctor|dr|physician|surgeon|consultant|clinician|gp|nurse|provider|attending|kin"
    r"|arzt|(entered|signed|seen|created|referred) by|e ?mail|(tele)?phone|address|street)\b"
)
_THING = re.compile(r"\b(drug|test|diagnosis|disease|ward|unit|class|type|procedure|specialty)\b")
_PRIVATE_NUMBER = re.compile(r"(.* )?(post ?code|postal code|zip( ?code)?|plz|(tele)?phone.*|fax)")
_BIRTH = re.compile(r"birth|\bdob\b|\bborn\b|geb|naissance|nacimiento")
_LATER = re.compile(r"death|died|\bdod\b|discharge|follow|last|\bend\b|relapse|event|censor")
_CODES = re.compile(
    r"\b(icd|dx|diagnos|cpt|opcs|snomed|atc|loinc|drg|procedure|morphology|(diag|codes?)\d*\b)"
)
_NOTES = re.compile(r"\b(notes?|comments?|remarks?|report|text)\b")
_AMOUNT = re.compile(
    r"\b(age|years?|months|days|time|number|num|n|count|score|cost|duration|length|size|weight)\b"
)

_ICD10 = re.compile(r"[A-Z]\d\d\.\d{1,4}")
_NEARLY_A_NUMBER = re.compile(
    r"([<>≤≥~]=?)? ?[-+$€£]?\d[\d.,]* ?(%|°?[a-zμ]{1,5}(/[a-z\d]{1,4})?)?"
)
# An address, a name as DICOM and HL7 write it, or a telephone number.
_CONTACT = re.compile(r".*(\w@\w|[^\W\d]\^[^\W\d]|\d{3}[- ]\d{2,4}[- ]\d{3}|\d{7})")
_MONTH = re.compile(
    r"(jan|feb|mar|apr|may|june?|july?|aug|sept?|oct|nov|dec)(r?uary|ch|il|ust|[eo]m?ber)?"
    r"[-/ .']*(\d\d){1,2}|(19|20)\d\d[-/m]\d\d?|\d\d?[-/](19|20)\d\d"
)
_NUMBERED = re.compile(r"(\D{1,12})\d+")


class ColumnRole(NamedTuple):
    kind: Literal["numeric", "categorical", "date", "codes", "text", "private", "unusable"]
    why: str = ""  # it is left out


class ColumnFacts:
    def __init__(self, sheet: Sheet, name: str) -> None:
        self.name, self._sheet = name, sheet
        self.words = " ".join(
            re.findall(r"[^\W_]+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
        )
        self._labels = sheet.value_labels.get(name, {})
        self._counts: Counter[str] = Counter()  # in the order in which they first stand

    def add(self, cell: str) -> None:
        cell, kept = self._labels.get(cell, cell).strip(), len(self._counts)
        full = kept >= MAX_KEPT_CELLS and (kept >= 2 * MAX_KEPT_CELLS or parse_number(cell))
        if not full or cell in self._counts:
            self._counts[cell] += 1

    @cached_property
    def profile(self) -> Profile:
        profile = Profile()
        for cell in self._counts:
            if cell not in self.unknowns:
                profile.add(cell)
        return profile

    @cached_property
    def cells(self) -> dict[str, int]:
        """How often each occurs, without those that are missing."""
        return {c: n for c, n in self._counts.items() if cell_key(c) not in MISSING_MARKS}

    @cached_property
    def others(self) -> list[str]:
        """The cells that are no numbers."""
        return [cell for cell in self.cells if not parse_number(cell)]

    @cached_property
    def unknowns(self) -> list[str]:
        """Words such as "unknown", in a column that otherwise holds numbers."""
        among_numbers = len(self.cells) - len(self.others) > 1
        only = among_numbers and all(fold(cell) in UNKNOWN_WORDS for cell in self.others)
        return self.others if only else []

    @property
    def has_a_dash(self) -> bool:
        return "-" in self._counts and "-" not in self.profile.classes

    @property
    def repeats(self) -> bool:
        return any(count > 1 for count in self.cells.values())

    @cached_property
    def marked_numbers(self) -> list[str]:
        """Such as "<0.5" and "92%", if the column is a measurement all the same."""
        marked = [cell for cell in self.others if _NEARLY_A_NUMBER.fullmatch(fold(cell))]
        plain = len(self.cells) - len(self.others)
        many = len(self.cells) > MAX_NUMBER_CATEGORIES or (plain > 1 and not self.profile.whole)
        signs = any("%" in cell or (plain > 1 and cell[0] in "<>≤≥") for cell in marked)
        return marked if (many or signs) and plain + len(marked) >= 0.8 * len(self.cells) else []

    @property
    def is_a_measurement(self) -> bool:
        numbers = len(self.cells) - len(self.others)
        mostly = numbers > MAX_NUMBER_CATEGORIES and numbers >= 2 * len(self.others)
        return self.profile.numeric or bool(self.marked_numbers) or mostly

    def code_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for cell, count in self.cells.items():
            counts.update(dict.fromkeys((code.upper() for code in split_codes(cell)), count))
        return counts

    def role(self, patients: int | None = None) -> ColumnRole:
        """`patients` is their number, where each has several rows."""
        cells, distinct = self.cells, len(self.profile.values)
        present = sum(cells.values())
        if not cells:
            return ColumnRole("unusable", "empty")
        if self._identifies():
            return ColumnRole("private", "an identifier")
        if sum(bool(parse_date(cell)) for cell in list(cells)[:100]) * 2 > min(len(cells), 100):
            return self._date_role()
        if all(_MONTH.fullmatch(fold(cell)) for cell in cells):
            return ColumnRole("private", "months; write them as dates, like 2024-03-01")
        if self._holds_codes():
            return ColumnRole("codes")
        if self.profile.numeric:
            few = self.profile.whole and 1 < distinct <= MAX_NUMBER_CATEGORIES
            return ColumnRole("categorical" if few and 2 * distinct <= present else "numeric")
        if self.is_a_measurement:
            such = f', such as "{self.marked_numbers[0]}"' if self.marked_numbers else ""
            return ColumnRole(
                "unusable", f"numbers with text{such}; correct them and list it as numeric"
            )
        if self._names_people():
            return ColumnRole("private", "it may hold names or other personal details")
        # A remark that was typed once may name anyone, however regular the other cells are.
        remark = any(count == 1 and len(cell.split()) > 2 for cell, count in cells.items())
        long = sum(len(cell.split()) for cell in cells) >= MIN_TEXT_WORDS * len(cells)
        many = distinct > MAX_TEXT_CATEGORIES or 2 * distinct > min(present, patients or present)
        if (long and many) or (remark and _NOTES.search(self.words)):
            return ColumnRole("text", "free text; --text drafts a classifier that reads it")
        if remark and not many:
            return ColumnRole(
                "unusable", "a phrase stands only once; list its values if none is personal"
            )
        if not many:
            return ColumnRole("categorical")
        return ColumnRole("unusable", "too many different values for its number of samples")

    def _identifies(self) -> bool:
        if any(form.fullmatch(self.words) for form in (PATIENT_KEY, _IDENTIFIER, _PRIVATE_NUMBER)):
            return True
        cells = list(self.cells)
        if PERSON.fullmatch(self.words) and len(cells) > 2:
            return True
        if len(cells) < 5 or not all(c.isdecimal() and len(c) < 30 for c in cells):
            return False
        if not self.repeats and not _AMOUNT.search(self.words):  # a row's number
            numbers = list(map(int, cells))
            unnamed = self.words in ("", "x", "index", "row", "no", "nr", "1", "column1", "v1")
            if numbers == sorted(numbers) and (unnamed or numbers[-1] <= len(numbers)):
                return True
        long = len(set(map(len, cells))) == 1 and len(cells[0]) >= 7
        return long and not parse_date(cells[0]) and not _CODES.search(self.words)

    def _date_role(self) -> ColumnRole:
        if _BIRTH.search(self.words):
            return ColumnRole("private", "a date of birth; use the age instead")
        if _LATER.search(self.words):
            return ColumnRole("private", "a date that may give the outcome away")
        dates = DateColumn(self._sheet, self.name)
        try:
            dates.extend(list(self.cells), [1] * len(self.cells))
            dates.finish("")
        except DataError:
            return ColumnRole("private", "dates that are unclear; write them like 2024-03-01")
        return ColumnRole("date")

    def _holds_codes(self) -> bool:
        named = _CODES.search(self.words) and not _AMOUNT.search(self.words)
        if not named and not any(map(_ICD10.search, self.cells)):
            return False
        codes = self.code_counts()
        coded = [code for code in codes if re.fullmatch(r"[A-Z]{0,3}\d[\w./-]+", code)]
        return len(coded) >= 0.8 * len(codes) > 0

    def _names_people(self) -> bool:
        cells = list(self.cells)
        if (PERSON.fullmatch(self.words) or _PERSONAL.search(self.words)) and not _THING.search(
            self.words
        ):
            return not {fold(cell) for cell in cells} <= {"yes", "no", "y", "n"}
        if any(
            _CONTACT.match(cell[:200]) or parse_date(cell) for cell in cells[:MAX_TEXT_CATEGORIES]
        ):
            return len(cells) <= MAX_TEXT_CATEGORIES  # or it gives the task no values anyway
        stems = {match[1] if (match := _NUMBERED.fullmatch(cell)) else None for cell in cells}
        if None not in stems and len(stems) == 1 and len(cells) > 3:  # P01, P02, but not T1 to T4
            return len(cells) > 6 or all(cell[-2:].isdecimal() for cell in cells)
        # "Ada King" and "KING, Ada", but not "Type A" and "Type B".
        parts = [cell.replace(",", " ").split() for cell in cells]
        names = [p for p in parts if 1 < len(p) < 5 and all(w[0].isupper() for w in p)]
        starts = {fold(words[0]).rstrip(".") for words in names}
        titled = bool(starts & {"patient", "dr", "mr", "mrs", "ms", "prof"})
        return titled or (len(names) >= 0.9 * len(cells) and 2 * len(starts) > len(cells) > 2)
