import pytest

from tests.results.homes import TABLE, task_text, trained_home, write_table


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A trained table classifier, in the home that commands use by default."""
    text = task_text(TABLE, title="<script> | [link](x)")
    home = trained_home(tmp_path / "home", text, write_table(tmp_path / "train.csv", 0))
    monkeypatch.setenv("PEERD_HOME", str(home.path))
    return home


@pytest.fixture
def held_out(tmp_path):
    return write_table(tmp_path / "held-out.csv", 1, rows=700)
