"""An export of a table's model predicts the same with no peerd."""

import csv
import json
import subprocess
import sys

import pytest

from tests.support.commands import peerd
from tests.support.trained_homes import task_text, trained_home

INPUTS = """kind = "table"
numeric = ["dose"]
dates = ["seen"]
categorical = { ward = [1, 2], pain = ["None", "Mild"] }
codes = { icd = ["I10", "E11*"] }
missing = { dose = [-9] }
"""
CLASSES = 'label = "ill"\nclasses = ["no", "=yes"]'
CASES = {
    "batch norm": (CLASSES, 'kind = "mlp"\nnorm = "batch"'),
    "layer norm": ('label = "days"', 'kind = "mlp"\nnorm = "group"'),
    "labels": ('labels = ["died"]', 'kind = "mlp"\nnorm = "batch"\nlocal = ["BatchNorm*"]'),
    "logistic": (CLASSES, 'kind = "linear"\npenalty = 0.1'),
    "cox": ('time = "days"\nevent = "died"', 'kind = "linear"\npenalty = 0.1'),
}
UNTIDY = """Pain,ward,dose,seen,icd
 none,1.0,NA,2021-03-01,i10; e11.9
MILD,02,-9.0,?,E119
N/A,TRUE,41.5,2020-01-01T10:00+02:00,
,,7,,I100
"""
WITHOUT_PEERD = (
    "import runpy, sys; sys.modules['peerd'] = sys.modules['torch'] = None; sys.argv.pop(0);"
    "sys.path.insert(0, sys.argv[0]);"
    "runpy.run_path(sys.argv[0] + '/predict.py', run_name='__main__')"
)


def alone(folder, table):
    command = [sys.executable, "-B", "-c", WITHOUT_PEERD, str(folder), str(table)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def cells(text):
    header, *rows = csv.reader(text.splitlines())
    names = {"no": 0, "'=yes": 1, "": 0, "died": 1}
    return header, [float(names.get(cell, cell)) for row in rows for cell in row]


@pytest.mark.parametrize("case", CASES)
def test_the_exported_script_predicts_as_peerd_does(case, tmp_path):
    (train := tmp_path / "train.csv").write_text(
        "dose,seen,ward,pain,icd,ill,days,died\n"
        + "".join(
            f"{n * 7 % 50 or ''},202{n % 4}-01-01,{n % 3 or ''},{['None', 'Mild'][n // 2 % 2]},"
            f"{['I10', 'E11.2', 'Z99'][n // 3 % 3]},{['no', '=yes'][n % 5 > 2]},{n + 1},{n % 2}\n"
            for n in range(60)
        )
    )
    target, model = CASES[case]
    text = task_text(INPUTS + target, model)
    text = text.partition("round_steps")[0] if "linear" in model else text
    home = trained_home(tmp_path / "home", text, train)
    peerd("export", folder := tmp_path / "export", "--home", home.path)
    (table := tmp_path / "new.csv").write_text(UNTIDY)
    header, expected = cells(peerd("predict", "--model", folder, "--data", table).stdout)
    assert cells(alone(folder, table).stdout) == (
        header,
        pytest.approx(expected, rel=1e-4, abs=1e-5),
    )
    assert "n/a" in json.loads((folder / "preprocessing.json").read_text())["missing"]
    assert "python predict.py" in (folder / "README.md").read_text()
    if case == "cox":
        table.write_text(UNTIDY.replace("MILD", "Severe"))
        assert "line 3: 'Severe' is no value of 'pain'" in alone(folder, table).stderr
