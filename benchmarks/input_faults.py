"""Run each folder of faulty inputs, and check the result that its README calls right.

    python -m benchmarks.input_faults ../shared/faults/inputs [NAME...]

It prints a line for each folder, and exits 1 if any is wrong or has no check here.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from click.testing import CliRunner, Result

from peerd.cli.main import cli
from peerd.data.examples import Site
from peerd.data.held_out import open_parts
from peerd.task.parse import parse_task

Findings = Iterator[tuple[str, object]]  # what is right, and whether it holds

TRAINING_SECONDS = 600

CHECKS: dict[str, Callable[[], Findings]] = {}


def folder(check: Callable[[], Findings]) -> None:
    CHECKS[check.__name__.replace("_", "-")] = check


def peerd(command: str) -> Result:
    return CliRunner().invoke(cli, ["--home", "home", *command.split()], catch_exceptions=False)


def checked(data: str, task: str = "task.toml", options: str = "--no-trial") -> dict[str, Any]:
    """The check's JSON, with its refusal under "error"."""
    result = peerd(f"data check --task {task} --data {data} --json {options}")
    facts = json.loads(result.stdout or "{}")
    return facts | {
        "error": result.stderr * bool(result.exit_code),
        "said": " ".join(facts.get("notes", ())),
    }


def same(data: str, clean: str, options: str = "") -> bool:
    found = checked(data, options=f"--no-trial {options}")
    return found.get("fingerprint") == checked(clean)["fingerprint"]


def drafted(arguments: str) -> tuple[dict[str, Any], str]:
    """The draft's [data], and its text or the refusal."""
    result = peerd(f"task new {arguments}")
    Path("draft.toml").write_text(result.stdout)
    return tomllib.loads(result.stdout).get("data", {}), result.output


def train() -> None:
    command = [sys.executable, "-m", "peerd", "--home", "home", "run"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        try:
            deadline = time.monotonic() + TRAINING_SECONDS
            while json.loads(peerd("status --json").stdout or "{}").get("state") != "finished":
                if time.monotonic() > deadline or daemon.poll() is not None:
                    raise subprocess.SubprocessError("the daemon did not finish")
                time.sleep(0.5)
        finally:
            daemon.terminate()


@folder
def best_round_unnamed() -> Findings:
    peerd("create task.toml --data data.csv")
    train()
    lines = peerd("model list").output.splitlines()
    yield "round 3 is named the best", any("best" in s and re.search(r"\b3\b", s) for s in lines)


@folder
def chat_fields_dropped() -> Findings:
    for stripped in sorted(Path().glob("*.stripped.jsonl")):
        name = stripped.name.replace(".stripped", "")
        yield name, not same(name, stripped.name) or checked(name)["skipped"]


@folder
def decimal_mark_borrowed() -> Findings:
    yield (
        "clean or refused",
        same("data.csv", "clean.csv") or "1015 or" in checked("data.csv")["error"],
    )


@folder
def draft_index_columns() -> Findings:
    data, _ = drafted("--from data.csv")
    yield "inputs", data["numeric"] == ["Body Mass Index", "Charlson index", "shock_index", "age"]
    yield "no categories", "categorical" not in data


@folder
def draft_lab_values() -> Findings:
    data, text = drafted("--from data.csv --label crp")
    yield "a number to predict", "classes" not in data and "<0.5" in text
    yield "flagged", all(f"{name} (numbers with text" in text for name in ("spo2", "egfr"))


@folder
def draft_names_and_dates() -> Findings:
    data, text = drafted("--from data.csv")
    yield "left out", data and not re.search("Patient [A-D]|195[0-9]", text) and "dates" not in data


@folder
def draft_none_category() -> Findings:
    data, _ = drafted("--from data.csv --label grade")
    values = data["categorical"]
    yield (
        "listed",
        "None" in values["pain"] and "-" in values["protein"] and "Nil" in data["classes"],
    )
    yield "no row is lost", checked("data.csv", "draft.toml")["skipped"] == 0


@folder
def draft_wrong_shape() -> Findings:
    yield "scans", "is not a class" in drafted("--from scans")[1]
    yield "no-header.csv", "no header row" in drafted("--from no-header.csv")[1]
    yield "notes-above.csv", drafted("--from notes-above.csv")[0]["numeric"] == ["age", "weight"]


@folder
def duplicates() -> Findings:
    scans = checked("scans")
    said = " ".join([scans["said"], scans["error"], *scans.get("skipped_reasons", ())])
    yield (
        "a file under both classes",
        re.search("(?i)conflict|different labels|another label", said),
    )
    yield "a file listed twice", re.search("(?i)repeat|twice|duplicate|more than once", said)
    yield "twice.csv", "12 of 24 rows repeat" in checked("twice.csv", "table.toml")["said"]


@folder
def headerless() -> Findings:
    yield "the draft", "no header row" in drafted("--from data.csv")[1]
    yield "the check", "no header row" in checked("data.csv")["error"]
    yield "stops.csv", '["<=50K", "<=50K."]' in checked("stops.csv")["error"]


@folder
def image_forms_refused() -> Findings:
    for data in ("splits.npz", "hf", "hf/metadata.jsonl"):
        yield data, checked(data).get("samples")


@folder
def images_uncounted() -> Findings:
    unlisted, bare, absent = map(checked, ("unlisted", "no-suffix", "absent"))
    yield "unlisted", (unlisted["samples"], unlisted["skipped"]) == (4, 6)
    yield "no-suffix", bare["samples"] + bare["skipped"] == 6
    yield (
        "absent",
        absent.get("skipped") == 5 or re.search(r"\b(5 |4 more|4 other)", absent["error"]),
    )


@folder
def other_code_pages() -> Findings:
    yield "a request", "save it as UTF-8" in checked("russian.txt")["error"]
    yield "with its encoding", same("russian.txt", "utf8.txt", "--encoding cp1251")
    yield "no garbled draft", not drafted("--from table.csv")[0]
    yield "a right one", drafted("--from table.csv --encoding cp1251")[0]["label"] == "исход"


@folder
def private_trial_loss() -> Findings:
    trials = [checked("data.csv", options="")["trial"] for _ in range(24)]
    yield "a loss each time", all(trial["loss"] is not None for trial in trials)


@folder
def r_row_names() -> Findings:
    for data in ("data.tsv", "filled.tsv"):
        yield data, same(data, "clean.csv") or "row names" in checked(data)["error"]


@folder
def sixteen_bit_black() -> Findings:
    for data in ("low", "twelve-bit"):
        yield data, re.search("black|dark|window", checked(data)["said"])


@folder
def split_unstable() -> Findings:
    text = Path("task.toml").read_text()
    hashed = text.replace("[data]", '[data]\nsplit = "hash"')
    for name, task, site in (
        ("at a node", text, Site(cache=Path("cache"))),
        ("by hash", hashed, Site()),
    ):
        before, after = (
            open_parts(parse_task(task, name), Path(data), site)
            for data in ("before.csv", "after.csv")
        )
        yield name, len(after.held_out) and not set(after.held_out) & set(before.trained)


@folder
def table_forms_refused() -> Findings:
    for data in ("short-rows.csv", "spss-null.csv", "spaces.txt"):
        yield data, checked(data).get("samples") == 2
    yield "units-row.csv", drafted("--from units-row.csv")[0]["numeric"] == ["age", "weight"]
    Path("one.toml").write_text(
        Path("missing.toml").read_text().replace("[99]", "{ weight = [99] }")
    )
    yield "age-99.csv", checked("age-99.csv", "one.toml")["missing"] == {"weight": 1}


@folder
def text_forms_refused() -> Findings:
    for data in sorted(Path().glob("*.jsonl")):
        yield data.name, checked(data.name).get("samples")
    yield "the draft", drafted("chat --from messages.jsonl")[0].get("kind") == "text"


@folder
def warm_start_order() -> Findings:
    peerd("create task.toml --data data.csv")
    train()
    if (published := peerd("task publish next.toml --from-round 2")).exit_code:
        yield "refused for its classes", "class" in published.stderr
    else:
        train()
        yield (
            "reordered",
            json.loads(peerd("evaluate --data data.csv --json").stdout)["accuracy"] > 0.9,
        )


def wrong_in(source: Path) -> list[str]:
    if source.name not in CHECKS:
        return ["no check is written for it"]
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(source, scratch, dirs_exist_ok=True, copy_function=shutil.copyfile)
        Path(scratch).chmod(0o700)
        with chdir(scratch):
            try:
                return [what for what, holds in CHECKS[source.name]() if not holds]
            except (KeyError, subprocess.SubprocessError) as error:  # a command failed outright
                return [repr(error)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("names", nargs="*", help="default: every folder")
    options = parser.parse_args()
    if not options.inputs.is_dir():
        print(f"Skipped: it needs the faulty inputs in {options.inputs}.")
        return
    folders = [path for path in sorted(options.inputs.resolve().iterdir()) if path.is_dir()]
    results = []
    for source in folders:
        if not options.names or source.name in options.names:
            results.append(wrong := wrong_in(source))
            print(
                f"{source.name:24}{'WRONG: ' + '; '.join(wrong) if wrong else 'right'}", flush=True
            )
    print(f"{results.count([])} of {len(results)} right")
    sys.exit(any(results))


if __name__ == "__main__":
    main()
