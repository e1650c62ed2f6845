"""Tests mirror the source, share code only through support/, and name nothing private.

Ruff's SLF001 finds private attributes. The private names in imports and strings are found here.
"""

import ast
import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
TESTS = CHECKOUT / "tests"
NOT_SHARED = re.compile(r"benchmarks\b|tests\.(?!support\b)")
PRIVATE_PATH = re.compile(r"(peerd|signaling)(\.\w+)*\._(?!_)")
PRIVATE_NAME = re.compile(r"_(?!_)\w+$")
BY_NAME = {"setattr", "getattr", "delattr", "hasattr", "patch", "object"}


def offences(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names) | ast.ImportFrom(names=names):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for path in (prefix + alias.name for alias in names):
                    if NOT_SHARED.match(path) or PRIVATE_PATH.match(path):
                        yield path
            case ast.Constant(str(text)) if PRIVATE_PATH.search(text):
                yield text
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [_, name, *_]):
                is_private = isinstance(name, ast.Constant) and PRIVATE_NAME.match(str(name.value))
                if called in BY_NAME and is_private:
                    yield name.value


def test_no_test_imports_a_test_or_a_benchmark_or_names_what_is_private():
    found = {
        str(path.relative_to(TESTS)): list(offences(path.read_text("utf-8")))
        for path in TESTS.rglob("*.py")
    }
    assert {name: paths for name, paths in found.items() if paths} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from tests.net.test_mesh import LANES",
        "from tests.net import conftest",
        "import benchmarks.scale",
        "from peerd.net.direct import _Connection",
        "monkeypatch.setattr(Mesh, '_leave', None)",
        "monkeypatch.setattr('peerd.net.mesh.Mesh." + "_leave', None)",
    ],
)
def test_each_kind_of_offence_is_found(source):
    assert len(list(offences(source))) == 1


def test_each_test_stands_in_the_folder_of_a_package_and_each_helper_in_support():
    for path in TESTS.rglob("*.py"):
        folder = path.parent.relative_to(TESTS)
        is_helper = not path.name.startswith("test_") and path.name != "conftest.py"
        assert is_helper == folder.is_relative_to("support"), path
        if not is_helper and str(folder) not in ("project", "signaling"):
            assert (CHECKOUT / "peerd" / folder / "__init__.py").exists(), path
