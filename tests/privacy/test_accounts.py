"""A task keeps its account in the ledger, whatever becomes of the task's schema."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

import peerd
from peerd.privacy.account import account_of, account_of_text
from peerd.task.parse import parse_task

PINNED = Path(__file__).with_name("accounts.toml")
RELEASED = tomllib.loads(PINNED.read_text("utf-8"))
CHARGE_ALL = """
import json, pathlib, sys, tomllib
from peerd.privacy.budget import PrivacyBudget
from peerd.privacy.ledger import read_ledger
from peerd.config.settings import Policy
from peerd.task.parse import parse_task

ledger = pathlib.Path("ledger.json")
for case in tomllib.loads(pathlib.Path(sys.argv[1]).read_text("utf-8")).values():
    task = parse_task(case["text"], "task.toml")
    assert (task.training.added, task.training.shuffle_seed >= 0) == (5, True)
    PrivacyBudget(task, Policy(), ledger, text=case["text"]).charge([0.0] * 156)
print(json.dumps(list(read_ledger(ledger).accounts)))
"""


@pytest.mark.parametrize("name", RELEASED)
def test_a_task_keeps_the_account_that_the_first_release_gave_it(name):
    text, account = RELEASED[name]["text"], RELEASED[name]["account"]
    assert account_of_text(text) == account
    # This fails when a key or a default changes: a file that spells it out would get a new account.
    assert account_of(msgspec.to_builtins(parse_task(text, name))) == account


def test_the_same_settings_in_other_words_share_the_account():
    text, account = RELEASED["table"]["text"], RELEASED["table"]["account"]
    reworded = text.replace("radius = 1\nepsilon = 3", "epsilon = 3.0  # as before\nradius = 1.0")
    reworded = reworded.replace("rounds = 10", "rounds = 10\nbatch_size = 32\n[aggregation]")
    assert account_of_text("\ufeff" + reworded.replace("\n", "\r")) == account
    assert account_of_text(text.replace("epsilon = 3", "epsilon = 4")) != account


def test_adding_and_renaming_fields_and_changing_a_default_changes_no_account(tmp_path):
    shutil.copytree(Path(peerd.__file__).parent, tmp_path / "peerd")
    schema = tmp_path / "peerd/task/training.py"
    source = schema.read_text("utf-8")
    for old, new in {
        "from typing import": "from msgspec import field\nfrom typing import",
        "    rounds: Count\n": "    added: Count = 5\n    rounds: Count\n",
        "seed: Natural = 0": 'shuffle_seed: Natural = field(default=0, name="seed")',
        "proximal: NonNegative = 0.0": "proximal: NonNegative = 0.5",
    }.items():
        assert old in source
        source = source.replace(old, new)
    schema.write_text(source, "utf-8")
    printed = subprocess.check_output([sys.executable, "-c", CHARGE_ALL, PINNED], cwd=tmp_path)
    private = {case["account"] for case in RELEASED.values() if "[privacy]" in case["text"]}
    assert set(json.loads(printed)) == private


def test_a_key_that_is_added_later_renews_no_target():
    text = RELEASED["table"]["text"].replace("rounds = 10", "rounds = 10\nadded = 5")
    assert account_of_text(text) == RELEASED["table"]["account"]
