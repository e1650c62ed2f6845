"""Draft the [data] of a table. Whatever is guessed or left out gets a comment."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from peerd.data.decoding import UNSTATED, Dialect
from peerd.data.files import problem
from peerd.data.labels import Vocabulary
from peerd.data.profile import MAX_CLASSES, toml
from peerd.data.tables.flag_columns import unknown_marks
from peerd.data.tables.roles import PATIENT_KEY, PERSON, ColumnFacts, ColumnRole
from peerd.data.tables.sheet import Sheet, locate, open_sheet, records, refuse_without_header
from peerd.data.targets import EVENT_VALUES
from peerd.errors import printable
from peerd.task.cells import code_key, heading_key

LABEL_HEADINGS = ("label", "target", "class", "outcome", "survived", "diagnosis")
MAX_DRAFTED_CODES = 50
MIN_CODE_ROWS = 5  # a rarer code says too much about the few who have it

_TIME = re.compile(
    r"t|(fu|surv|survival|follow ?up|os|pfs|dfs|rfs)? ?(time|days|months|years)|duration"
    r"|time to \w+|(overall )?survival (days|months|years)"
)
_CENSOR = re.compile("cens|cnsr", re.I)
_EVENT = re.compile(r"e|(\w+ )?(event|status)|fustat|death|dead|died|deceased|os|pfs|dfs|rfs")


@dataclass(frozen=True)
class Wishes:
    """What the user has said of the columns. An empty name asks for a guess."""

    labels: Sequence[str] = ()
    dialect: Dialect = UNSTATED
    time: str | None = None
    event: str | None = None
    group: str | None = None
    text: str | None = None


def draft_table(path: Path, wishes: Wishes) -> list[str]:
    named = filter(None, [*wishes.labels, wishes.time, wishes.event, wishes.group, wishes.text])
    with open_sheet(path, set(map(heading_key, named)), wishes.dialect) as sheet:
        if sheet.encoding and sheet.encoding.doubtful:
            raise problem(path, sheet.encoding.note)
        refuse_without_header(sheet)
        names = [heading.strip() for heading in sheet.header[1] if heading.strip()]
        columns = {
            at: ColumnFacts(sheet, n) for at, n in zip(locate(sheet, names, {}), names, strict=True)
        }
        skipped: Counter[str] = Counter()
        for _, cells in records(sheet, skipped):
            for at, column in columns.items():
                column.add(cells[at])
    if not any(column.cells for column in columns.values()):
        raise problem(sheet.name, "has a header but no rows; add a row for each sample")
    cut = [column.name for at, column in columns.items() if sheet.short and at >= min(sheet.short)]
    lines = _Draft(sheet, list(columns.values()), wishes, cut).lines()
    notes = [f"Skipped here: {reason} ({count:,})" for reason, count in skipped.items()]
    if sheet.header[0] > 1:
        notes.append(f"The header is taken to be line {sheet.header[0]}")
    if sheet.encoding and sheet.encoding.assumed:
        notes.append("The file was read as Windows-1252; if names look wrong, give --encoding")
    return ['kind = "table"', *(f"# {note}." for note in notes), *lines]


class _Draft:
    """Takes the targets and the group out of the columns, and gives the rest their roles."""

    def __init__(
        self, sheet: Sheet, columns: Sequence[ColumnFacts], wishes: Wishes, cut: Sequence[str]
    ) -> None:
        self._place, self._wishes = sheet.name, wishes
        self._spare = {column.name: column for column in columns}
        self._missing: dict[str, list[str]] = {}
        self._group = self._choose_group()
        patients = len(self._group.cells) if self._group else None
        self._roles = {column.name: column.role(patients) for column in columns}
        self._roles |= dict.fromkeys(cut, ColumnRole("unusable", "some rows end before it"))

    def lines(self) -> list[str]:
        lines = self._survival() or self._labels()
        if self._group:
            guess = "" if self._wishes.group else "a guess; "
            why = "its rows are held out together, and its values stay here"
            lines.append(f"group = {toml(self._group.name)}  # {guess}{why}")
        else:
            lines.append('split = "hash"  # or group = "COLUMN", if a patient has several rows')
        lines.append("validation_split = 0.1")
        inputs, tables = self._text() or self._inputs()
        if self._missing:
            marks = ", ".join(f"{_key(name)} = {toml(v)}" for name, v in self._missing.items())
            inputs.append(f"missing = {{ {marks} }}  # a guess")
        left_out = [f"# Left out: {printable(n)} ({printable(self._why(n))})" for n in self._spare]
        return [*lines, *inputs, *left_out, *tables]

    def _why(self, name: str) -> str:
        return self._roles[name].why or "a text classifier reads only the text"

    def _take(self, name: str, option: str = "label") -> ColumnFacts:
        by_key = {heading_key(spare): spare for spare in self._spare}
        if name not in self._spare and heading_key(name) not in by_key:
            choices = ", ".join(list(self._spare)[:30])
            raise problem(
                self._place, f'has no column "{name}" left; give --{option} one of {choices}'
            )
        column = self._spare.pop(name if name in self._spare else by_key[heading_key(name)])
        if column.unknowns and option != "group":
            self._missing[column.name] = column.unknowns
        return column

    def _with_role(self, *kinds: str) -> list[ColumnFacts]:
        return [column for name, column in self._spare.items() if self._roles[name].kind in kinds]

    def _choose_group(self) -> ColumnFacts | None:
        if self._wishes.group:
            return self._take(self._wishes.group, "group")
        asked = set(map(heading_key, self._wishes.labels))
        repeated = [c for c in self._spare.values() if c.repeats and len(c.cells) > 2]
        found = [c for form in (PATIENT_KEY, PERSON) for c in repeated if form.fullmatch(c.words)]
        found = [column for column in found if heading_key(column.name) not in asked]
        return self._take(found[0].name, "group") if found else None

    def _survival(self) -> list[str]:
        wishes, spare = self._wishes, self._spare.values()
        asked = wishes.time is not None or wishes.event is not None
        if not asked and (wishes.labels or wishes.text is not None or self._usual_label()):
            return []
        times = [
            c.name for c in spare if _TIME.fullmatch(c.words) and c.profile.numeric and c.cells
        ]
        events = [c.name for c in spare if _EVENT.fullmatch(c.words) and is_yes_or_no(c)]
        if not asked:  # "marital status" beside "years" is no survival
            events = [
                name for name in events if not re.search("(?i)(?<!vital)(?<!os).status", name)
            ]
        time, event = wishes.time or next(iter(times), ""), wishes.event or next(iter(events), "")
        if not (time and event):
            if asked:
                raise problem(
                    self._place, "shows no survival; name its columns with --time and --event"
                )
            return []
        times_at, events_at = self._take(time, "time"), self._take(event, "event")
        if not times_at.profile.numeric:
            raise problem(
                self._place, f'"{time}" is not all numbers; give --time the length of follow-up'
            )
        if not is_yes_or_no(events_at):
            sentence = f'"{event}" does not say whether the event happened'
            raise problem(self._place, f"{sentence}; write 1 if it did, and 0 if not")
        return [
            f"time = {toml(times_at.name)}"
            + "  # a guess; --label drafts no survival" * (not wishes.time),
            f"event = {toml(events_at.name)}"
            + "  # a guess" * (not wishes.event)
            + "  # 1 must mean an event, not a censored time" * bool(_CENSOR.search(event)),
        ]

    def _usual_label(self) -> str | None:
        by_key = {heading_key(name): name for name in self._spare}
        return next((by_key[key] for key in LABEL_HEADINGS if key in by_key), None)

    def _labels(self) -> list[str]:
        given = self._wishes.labels
        if len(given) > 1:
            columns = [self._take(name) for name in given]
            self._missing |= unknown_marks(self._place, columns)
            return [f"labels = {toml([column.name for column in columns])}"]
        fitting = [
            name
            for name, column in self._spare.items()
            if self._roles[name].kind not in ("private", "date", "text")
            and column.profile.usable_as_label
        ]
        guess = self._usual_label() or (fitting or [*self._spare] or [""])[-1]
        label = self._take(given[0] if given else guess)
        role, profile = self._roles[label.name], label.profile
        if role.kind in ("private", "date") and not (given and role.why.startswith("it may")):
            what = f"would put personal data into the task ({role.why or 'dates'})"
            raise problem(
                self._place, f'the label "{label.name}" {what}; name another with --label'
            )
        lines = [f"label = {toml(label.name)}" + "  # a guess" * (not given)]
        if role.kind != "codes" and label.is_a_measurement and not profile.numeric:
            such = (
                f', such as "{printable(label.marked_numbers[0])}"' if label.marked_numbers else ""
            )
            rows = sum(label.cells[cell] for cell in label.others)
            return [
                *lines,
                "# No classes are listed, so the model predicts the label as a number.",
                f"# Its cells with text ({rows:,}{such}) need correcting, or go in `missing`.",
            ]
        if not profile.usable_as_label or (role.kind == "text" and not label.repeats):
            needs = (
                f"needs numbers, or 2 to {MAX_CLASSES} classes; name another column with --label"
            )
            raise problem(self._place, f'the label "{label.name}" {needs}')
        if role.kind == "codes" and len(label.cells) <= MAX_CLASSES:
            return [*lines, f"classes = {toml(sorted({cell.upper() for cell in label.cells}))}"]
        return [*lines, profile.classes_line() + _dash_note(label)]

    def _text(self) -> tuple[list[str], list[str]] | None:
        wish, texts = self._wishes.text, self._with_role("text")
        if wish is None and (
            not texts or self._with_role("numeric", "categorical", "date", "codes")
        ):
            return None
        if not wish and not texts:
            raise problem(self._place, "shows no column of free text; name it with --text")
        longest = max(texts, key=lambda column: sum(map(len, column.cells)), default=None)
        column = self._take(wish or (longest.name if longest else ""), "text")
        return [f"text = {toml(column.name)}" + "  # a guess" * (not wish)], []

    def _inputs(self) -> tuple[list[str], list[str]]:
        codes = {c.name: _common_codes(c) for c in self._with_role("codes")}
        for name in [name for name, listed in codes.items() if not listed]:
            self._roles[name] = ColumnRole(
                "unusable", "codes that are all rare; list some under [data.codes]"
            )
        numeric, dates, categories, coded = (
            [self._take(column.name) for column in self._with_role(kind)]
            for kind in ("numeric", "date", "categorical", "codes")
        )
        if not (numeric or dates or categories or coded):
            reasons = "".join(f'; "{n}": {self._why(n)}' for n in list(self._spare)[:3])
            raise problem(
                self._place,
                f"has no usable column besides the label{reasons}; add numbers or categories",
            )
        lines = [f"numeric = {toml([column.name for column in numeric])}"]
        for column in numeric:
            if mark := _outlying_mark(column):
                lines.append(
                    f"# If {mark} in {printable(column.name)} is no value, put it in `missing`."
                )
        if dates:
            lines.append(
                f"dates = {toml([c.name for c in dates])}  # keep those known before the outcome"
            )
        tables = []
        if categories:
            tables += ["", "[data.categorical]  # add the values that only other sites have"]
            tables += [
                f"{_key(c.name)} = {toml(c.profile.classes)}{_dash_note(c)}" for c in categories
            ]
        if coded:
            tables += [
                "",
                '[data.codes]  # the most common here; "E11*" is any code that starts so',
            ]
            tables += [f"{_key(column.name)} = {toml(codes[column.name])}" for column in coded]
        return lines, tables


def is_yes_or_no(column: ColumnFacts) -> bool:
    vocabulary = Vocabulary(EVENT_VALUES, column.unknowns)
    return bool(column.cells) and all(vocabulary.code(cell) >= -1 for cell in column.cells)


def _dash_note(column: ColumnFacts) -> str:
    return '  # "-" counts as missing, unless you list it' * column.has_a_dash


def _outlying_mark(column: ColumnFacts) -> int | None:
    """A value such as 999 or -9, far from all the others."""
    values = [value for value in column.profile.values if isinstance(value, int | float)]
    if len(values) > 2 and values[-1] in (99, 999, 9999, 99999) and values[-1] > 3 * values[-2]:
        return int(values[-1])
    if len(values) > 2 and values[0] in (-1, -9, -99, -999, -9999) and values[1] >= 0:
        return int(values[0])
    return None


def _common_codes(column: ColumnFacts) -> list[str]:
    """The common codes, and then the common first three characters of the rest."""
    least = min(MIN_CODE_ROWS, max(2, sum(column.cells.values()) // 20))
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for code, count in column.code_counts().items():
        if re.fullmatch(r"\w*\d[\w./-]*", code):
            counts[spellings.setdefault(code_key(code), code)] += count
    for code, count in list(counts.items()):
        if count < least and len(stem := code_key(code)) >= 3:
            counts[f"{stem[:3].upper()}*"] += count
    return sorted(code for code, count in counts.most_common(MAX_DRAFTED_CODES) if count >= least)


def _key(name: str) -> str:
    return name if re.fullmatch("[A-Za-z0-9_-]+", name) else toml(name)
