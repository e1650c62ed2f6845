"""The log of committed rounds: one JSON line each, where a later line replaces an earlier one."""

import os

import msgspec

from peerd.protocol.report import RoundReport
from peerd.store.files import hand_over
from peerd.store.home import Home

_decoder = msgspec.json.Decoder(RoundReport)


def append_round(home: Home, report: RoundReport) -> None:
    with open(home.round_log, "ab+") as file:
        size = file.tell()
        torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" * torn + msgspec.json.encode(report) + b"\n")
    if size == 0:
        hand_over(home.round_log)


def read_rounds(home: Home, task_version: int) -> list[RoundReport]:
    """One task's rounds, the oldest first. A line torn by a crash or a full disk is passed over."""
    rounds: dict[int, RoundReport] = {}
    if home.round_log.exists():
        with open(home.round_log, "rb") as file:
            for line in file:
                try:
                    report = _decoder.decode(line)
                except (msgspec.DecodeError, UnicodeError):
                    continue
                if report.task_version == task_version:
                    rounds[report.round] = report
    return [rounds[number] for number in sorted(rounds)]
