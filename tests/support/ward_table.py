"""An untidy table as a ward would export it, and a task around a drafted [data] section."""

import pytest

TABLE = "Ward 3\n\npatient_id;Note;weight (kg);smokes;Outcome\n" + "".join(
    f"{n};note {n};{60 + n},5;{['yes', 'NO', ''][n % 3]};{['well', 'ill'][n % 2]}\n"
    for n in range(30)
)


ROWS = "".join(f"{20 + n},{n % 2}\n" for n in range(12))


def task_text(data, model='kind = "mlp"'):
    return f'name = "t"\nscheme = "local"\n{data}\n[model]\n{model}\n[training]\nrounds = 1\n'


@pytest.fixture
def table(tmp_path):
    (tmp_path / "ward.csv").write_text(TABLE)
    return tmp_path / "ward.csv"
