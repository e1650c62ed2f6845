"""`peerd simulate` names its sites, and fails with a site's own words. test_report.py runs one."""

from pathlib import Path

import pytest

from peerd.local.simulation import name_sites
from tests.support.commands import peerd
from tests.support.manual import patients
from tests.support.reports import external_task

pytestmark = pytest.mark.usefixtures("no_node_of_this_machine")

TASK = """name = "trial"
[data]
kind = "table"
label = "diagnosis"
classes = ["well", "ill"]
numeric = ["age", "pressure"]
[model]
kind = "mlp"
[training]
rounds = 2
"""
SITES = ["--data", "north.csv", "--data", "south.csv", "--data", "west.csv"]


@pytest.fixture(autouse=True)
def files(no_node_of_this_machine):
    Path("task.toml").write_text(TASK)
    for seed, name in enumerate(["north", "south", "west", "test"]):
        Path(f"{name}.csv").write_text(patients(seed))


def test_a_fault_in_a_sites_data_ends_the_run_with_its_message():
    Path("task.toml").write_text('scheme = "local"\n' + TASK)
    Path("west.csv").write_text("age,pressure,diagnosis\n50,high,ill\n")
    assert "peerd: west: " in (said := peerd("simulate", "task.toml", *SITES[4:], code=1).stderr)
    assert '"high"' in said


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["a/north.csv.gz", "b/south.csv"], ["north", "south"]),
        (["st.mary.csv", "a/../b"], ["st.mary", "b"]),
        (["a/data.csv", "b/data.csv"], ["a", "b"]),
        (["a/data.csv", "a/data.csv"], ["data-1", "data-2"]),
        (["St Mary=a/data.csv", "b/site=2.csv"], ["St Mary", "site=2"]),
    ],
)
def test_sites_are_named_by_their_files(arguments, names):
    for path in map(Path, ["a/north.csv.gz", "b/south.csv", "a/data.csv", "b/data.csv"]):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    Path("b/site=2.csv").touch()
    Path("st.mary.csv").touch()
    assert list(name_sites(arguments)) == names


@pytest.mark.parametrize(
    ("task", "words", "code", "said"),
    [
        (TASK, SITES[:4], 78, "needs 3 sites, and 2 were given"),
        (TASK, [*SITES, "--data", "east.csv"], 78, "east.csv does not exist"),
        (TASK, [*SITES, "--data", "west=test.csv"], 78, "Two sites are named 'west'"),
        (TASK, [*SITES, "--keep", "."], 1, "not an empty folder"),
        ('scheme = "local"\n' + TASK, SITES, 78, "give one --data"),
        (TASK.replace('"mlp"', '"custom"\nfactory = "a:b"'), SITES, 78, "pass --allow a:b"),
        (TASK + '[aggregation]\nrequired = ["east"]', SITES, 78, "requires east"),
        (TASK, [*SITES, "--validation", "test.csv"], 78, "once for each --data"),
        (TASK, [*SITES, "--evaluator", "test.csv"], 78, "--evaluator has no effect"),
        (external_task(), SITES, 2, "--script"),
    ],
)
def test_a_run_that_could_not_finish_is_refused_at_once(task, words, code, said):
    Path("task.toml").write_text(task)
    assert said in peerd("simulate", "task.toml", *words, code=code).stderr
