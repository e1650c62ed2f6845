"""From CSV files to the report in two commands, and the page in a browser with no network."""

import json
import shutil

import numpy as np
import psutil
import pytest

from peerd.cli.report.blocks import number
from tests.support.browser import chromium
from tests.support.cohorts import clinic, study_text, write_columns
from tests.support.commands import peerd

AGE = "<img src=//127.0.0.1:9/x onerror=alert(1)>"
ILL = "</svg></style><script>alert(2)</script>"
WARD = "a & \x1b[31mb"
DATA = f"""
label = "outcome"
classes = ["well", {json.dumps(ILL)}]
numeric = [{json.dumps(AGE)}, "dose"]
categorical = {{ ward = [{json.dumps(WARD)}, "b", "c", "rare"] }}
validation_split = 0.3
"""
SITES = ["north", "south", "west", "east"]


@pytest.fixture(scope="module")
def kept(tmp_path_factory, forked):
    """Three sites train and east scores. West has its ages in months, and two rare rows."""
    folder = tmp_path_factory.mktemp("study")
    for seed, name in enumerate(SITES):
        site = clinic(seed)
        site[AGE] = site.pop("age") * (12 if name == "west" else 1)
        site["outcome"] = np.where(site["outcome"] == "ill", ILL, "well")
        site["ward"] = np.where(site["ward"] == "a", WARD, site["ward"])
        site["ward"][: 2 * (name == "west")] = "rare"
        write_columns(folder / f"{name}.csv", site)
    task = study_text(DATA, model="linear").replace("rounds = 2", "rounds = 30")
    (folder / "task.toml").write_text(f"title = {json.dumps('</title>' + AGE)}\n{task}")
    options = [word for name in SITES[:3] for word in ("--data", folder / f"{name}.csv")]
    options += ["--evaluator", folder / "east.csv", "--validation", f"north={folder / 'east.csv'}"]
    options += ["--test", folder / "south.csv", "--keep", folder / "kept", "--json"]
    forked.start()  # its parents stay, and whatever they fork must not
    before = psutil.Process().children(recursive=True)
    run = peerd("simulate", folder / "task.toml", *options)
    assert psutil.Process().children(recursive=True) == before
    scored = peerd("evaluate", "--home", folder / "kept", "--data", folder / "south.csv", "--json")
    assert json.loads(run.stdout) == json.loads(scored.stdout) | {"sites": SITES}
    said = run.stderr
    assert f'"{AGE}" is much higher' in said and "north: " not in said
    assert f"peerd report {folder / 'kept'}" in said
    return folder / "kept"


def report_at(home):
    return json.loads(peerd("report", "--home", home, "--json").stdout)


def test_all_sites_report_the_same_figures_and_only_one_its_departure(kept):
    reports = {name: report_at(kept / name) for name in SITES}
    departing = [name for name in SITES if reports[name]["this_site"]["departures"]]
    assert departing == ["west"]
    for key in ("cohort", "scores", "best_round", "coefficients", "model_digest"):
        assert all(report[key] == reports["north"][key] for report in reports.values())
    cohort, scores, fit = (reports["north"][key] for key in ("cohort", "scores", "fit"))
    assert (cohort["samples"], cohort["sites"]) == (1000, 4)
    assert (scores["samples"], scores["sites"]) == (200 + 60 + 60 + 200, 4)
    assert (fit["samples"], fit["sites"]) == (200 + 140 + 140, 3)
    assert scores["round"] == reports["north"]["round"] and reports["north"]["finished"]
    assert cohort["columns"]["ward"]["counts"]["rare"] is None
    assert "is much higher" in peerd("data", "check", "--no-trial", "--home", kept / "west").stdout
    text = peerd("report", kept / "west").stdout
    assert "is much higher" in text and AGE in text and "\x1b" not in text


def test_the_page_needs_no_network_and_hostile_names_stay_text(kept, tmp_path):
    shutil.copytree(kept / "west", tmp_path / "copy")
    peerd("report", tmp_path / "copy", "--html", tmp_path / "study.html")
    report, address, happened = report_at(kept), (tmp_path / "study.html").as_uri(), []
    with chromium() as browser:
        # Without its policy too, the page must ask for nothing.
        page = browser.new_context(offline=True, bypass_csp=True).new_page()
        for event in ("request", "dialog", "pageerror", "console"):
            page.on(event, lambda what: happened.append(getattr(what, "url", what)))
        page.goto(address)
        assert happened == [address] and page.locator("script, img").count() == 0
        assert page.title() == "</title>" + AGE
        text = page.inner_text("body")
        assert f"outcome: {ILL}" in text and ILL in page.inner_text(".legend")
        assert page.locator("th", has_text=AGE).count() == 2  # the cohort and the coefficients
        assert number(report["scores"]["auroc"]) in text and report["model_digest"] in text
        assert "much higher" not in text
        curve = page.locator("svg[aria-label^=Sensitivity] circle")
        assert curve.count() == len(report["scores"]["thresholds"]) + 2
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_home_without_a_study_has_a_report_too(home, tmp_path):
    report = report_at(home.path)
    assert report["cohort"] is report["scores"] is report["coefficients"] is None
    assert report["model_digest"] in peerd("report", home.path).stdout
    peerd("report", home.path, "--html", tmp_path / "page.html")
    assert "holds no task 7" in peerd("report", home.path, "--task", 7, code=1).stderr
    assert "holds no node" in peerd("report", tmp_path, code=78).stderr


@pytest.mark.parametrize(
    ("value", "beside", "text"),
    [
        (53.51087, 9.42, "53.51"),
        (-0.00001, 0.5, "0.000"),
        (1234567.8, 2e4, "1,234,568"),
        (1.23456e-9, 1e-10, "1.235e-09"),
        (0.0, None, "0"),
    ],
)
def test_a_number_has_the_digits_that_its_error_allows(value, beside, text):
    assert number(value, beside) == text
