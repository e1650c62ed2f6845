import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
LINES = chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
ALLOWED = {r.name: r.specifier for r in map(Requirement, LINES) if r.name != "peerd"}


def pins(name):
    lines = (CHECKOUT / name).read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def test_every_dependency_has_a_floor_and_the_lowest_constraints_pin_it():
    floors = {
        name: next((bound.version for bound in bounds if bound.operator == ">="), None)
        for name, bounds in ALLOWED.items()
    }
    assert floors == pins("constraints-lowest.txt")


@pytest.mark.parametrize(("name", "version"), pins("constraints.txt").items())
def test_what_make_installs_is_allowed(name, version):
    assert version in ALLOWED[name]
