"""The table of warnings is the only place that declares them, and the docs follow it."""

import ast
import re
from pathlib import Path
from string import Formatter

import msgspec
import pytest

from peerd.api import warning_kinds
from peerd.api.reports import Problem
from peerd.api.warning_kinds import KINDS, WarningKind, visible
from tests.support.machines import CHECKOUT


def shown(codes, **options):
    found = [Problem(code, "", "") for code in codes.split()]
    return " ".join(problem.code for problem in visible(found, **options))


def calls_outside_the_table():
    for path in (CHECKOUT / "peerd").rglob("*.py"):
        if path.name != Path(warning_kinds.__file__).name:
            yield from (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Call))


def fields(template):
    return {name for _, name, _, _ in Formatter().parse(template) if name}


def test_troubleshooting_gives_exactly_the_codes_and_severities_of_the_table():
    page = (CHECKOUT / "docs" / "troubleshooting.md").read_text()
    rows = re.findall(r"(?m)^\| `([a-z_]+)` \| (.*?) \|", page)
    assert sorted(rows) == sorted((kind.code, kind.severity) for kind in KINDS.values())


def test_every_warning_comes_from_the_table_with_the_facts_that_its_wording_needs():
    raised = set()
    for call in calls_outside_the_table():
        name = ast.unparse(call.func).rpartition(".")[2]
        assert name != "Problem", ast.unparse(call)
        if isinstance(kind := getattr(warning_kinds, name, None), WarningKind):
            facts = {keyword.arg for keyword in call.keywords}
            assert facts == fields(kind.message) | fields(kind.remedy), ast.unparse(call)
            raised.add(kind.code)
    assert raised == KINDS.keys()


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ("below_min_peers worker_failed disk_full data_changed", "disk_full data_changed"),
        ("model_mismatch hub_missing below_min_peers left_out", "model_mismatch hub_missing"),
        ("mean_refused attempts_failing", "mean_refused"),
        ("mean_refused below_min_peers", "below_min_peers"),
        # A warning that is hidden hides nothing.
        ("privacy_budget mean_refused below_min_peers", "privacy_budget mean_refused"),
        ("worker_failed never_contributed", "worker_failed never_contributed"),
        ("version_mismatch peer_unreachable", "version_mismatch peer_unreachable"),
        ("not_in_the_table disk_full", "not_in_the_table disk_full"),
        (" ".join(KINDS), "revoked"),
    ],
)
def test_a_cause_hides_its_symptoms_in_whatever_order_they_are_found(found, expected):
    assert shown(found) == expected
    assert shown(" ".join(reversed(found.split()))).split() == expected.split()[::-1]


def test_one_members_link_gets_one_explanation():
    assert shown("peer_unreachable peer_refuses peer_dropped", one_member=True) == "peer_dropped"


def test_braces_in_a_fact_or_a_given_remedy_stay_text():
    problem = warning_kinds.WORKER_FAILED("Mend {this}.", cause="KeyError: {'a'}")
    assert (problem.message, problem.remedy) == ("KeyError: {'a'}", "Mend {this}.")


def test_a_warning_from_an_older_trainer_counts_as_serious():
    sent = b'{"code": "optimizer_reset", "message": "", "remedy": ""}'
    assert msgspec.json.decode(sent, type=Problem).severity == "warning"
